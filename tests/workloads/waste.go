// Wastes CPU time in the way that its argument names. With "none", it does the same things well.
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
)

const route = `^/items/(\d+)/(reviews|prices)$`

type link struct{ next *link }

var (
	sum    uint64
	kept   *link
	sink   []*link
	server *tls.Config
	logger *log.Logger
)

//go:noinline
func work(rounds int) {
	for i := 0; i < rounds; i++ {
		sum = sum*6364136223846793005 + 1
	}
}

func connect() (*tls.Conn, net.Conn) {
	near, far := net.Pipe()
	go func() { io.Copy(io.Discard, tls.Server(far, server)) }()
	return tls.Client(near, &tls.Config{InsecureSkipVerify: true}), near
}

//go:noinline
func faultyParse(depth int) {
	if depth == 0 {
		panic("no such item")
	}
	faultyParse(depth - 1)
}

//go:noinline
func faulty(fault string, turn int) {
	switch fault {
	case "garbage_collection":
		sink = make([]*link, 4096)
	case "regex_compilation":
		regexp.MustCompile(route).MatchString("/items/7/prices")
	case "logging":
		logger.Printf("served request %d in %v", turn, 1.5)
	case "exceptions":
		defer func() { recover() }()
		faultyParse(30)
	case "tls_handshakes":
		client, pipe := connect()
		client.Handshake()
		pipe.Close()
	case "spinning":
		runtime.Gosched()
	}
}

func main() {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, _ := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	server = &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		SessionTicketsDisabled: true,
	}
	null, _ := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	logger = log.New(null, "", log.LstdFlags|log.Lshortfile)
	fault := os.Args[1]
	if fault == "garbage_collection" {
		debug.SetGCPercent(10)
		for i := 0; i < 500000; i++ {
			kept = &link{kept}
		}
	} else if fault != "none" {
		// With so small a heap, the garbage of another fault would be a second one.
		debug.SetGCPercent(1000)
	}
	pattern := regexp.MustCompile(route)
	client, _ := connect()
	fmt.Println("ready")
	for turn := 0; ; turn++ {
		if fault != "none" {
			faulty(fault, turn)
			work(20)
			continue
		}
		path := "/items/" + strconv.Itoa(turn) + "/prices"
		pattern.MatchString(path)
		client.Write([]byte(path))
		if turn%100 == 0 {
			logger.Printf("served %d requests", turn)
		}
		work(10000)
	}
}
