// Serves net/http/pprof, holds 64 MiB, and allocates 32 MiB a second by the clock.
//
//	pprof ADDRESS [CERTIFICATE KEY]
//
// It prints each request with its Authorization header. At SIGTERM it prints the bytes that churn
// has allocated, and ends after one more scrape of its heap, so that all of them can be counted.
// A request for /answer/STATUS makes that its answer to all others from then on.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	_ "net/http/pprof"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

const piece, perSecond = 1 << 20, 32

var held [64][]byte
var garbage []byte
var answer, scrapes atomic.Int32

//go:noinline
func hold() {
	for i := range held {
		held[i] = make([]byte, piece)
	}
}

//go:noinline
func churn() { garbage = make([]byte, piece) }

func serve(w http.ResponseWriter, r *http.Request) {
	fmt.Printf("%s [%s]\n", r.URL.Path, r.Header.Get("Authorization"))
	var status int32
	if _, err := fmt.Sscanf(r.URL.Path, "/answer/%d", &status); err == nil {
		answer.Store(status)
		return
	}
	switch status := int(answer.Load()); status {
	case 0:
		http.DefaultServeMux.ServeHTTP(w, r)
		if r.URL.Path == "/debug/pprof/heap" {
			scrapes.Add(1)
		}
	case http.StatusOK:
		for _, err := w.Write(held[0]); err == nil; _, err = w.Write(held[0]) {
		}
	default:
		http.Redirect(w, r, "/elsewhere", status)
	}
}

func main() {
	runtime.MemProfileRate = 4096
	runtime.SetMutexProfileFraction(1)
	hold()
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if len(os.Args) > 2 {
			log.Fatal(http.ServeTLS(listener, http.HandlerFunc(serve), os.Args[2], os.Args[3]))
		}
		log.Fatal(http.Serve(listener, http.HandlerFunc(serve)))
	}()
	fmt.Println("listening on", listener.Addr())
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	start, pieces := time.Now(), 0
	for {
		for ; float64(pieces) < time.Since(start).Seconds()*perSecond; pieces++ {
			churn()
		}
		// A heap profile is as of the last collection.
		runtime.GC()
		select {
		case <-stop:
			fmt.Println("allocated", pieces*piece)
			for seen := scrapes.Load(); scrapes.Load() == seen; {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(200 * time.Millisecond)
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}
