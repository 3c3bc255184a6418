// A service with a known profile: parse 40%, price 15% and render 45%, all through mix.
//
//	service SECONDS    works for that long
//	service leak       serves net/http/pprof on :6060, and leaks 8 MiB a second in remember
//
// With -ldflags='-X main.slower=yes', price does another tenth of all the work.
package main

import (
	"bytes"
	"net/http"
	_ "net/http/pprof"
	"os"
	"strconv"
	"time"
)

var slower string
var sessions [][]byte

// It is too large to be inlined unless a profile says that it is hot.
func mix(x uint64) uint64 {
	x = (x ^ x>>7) * 0x9e3779b1
	x = (x ^ x>>9) * 0x9e3779b3
	x = (x ^ x>>11) * 0x9e3779b5
	x = (x ^ x>>13) * 0x9e3779b7
	x = (x ^ x>>15) * 0x9e3779b9
	x = (x ^ x>>17) * 0x9e3779bb
	x = (x ^ x>>19) * 0x9e3779bd
	x = (x ^ x>>21) * 0x9e3779bf
	x = (x ^ x>>23) * 0x9e3779c1
	x = (x ^ x>>25) * 0x9e3779c3
	x = (x ^ x>>27) * 0x9e3779c5
	return (x ^ x>>29) * 0x9e3779c7
}

//go:noinline
func parse(x uint64) uint64 {
	for i := 0; i < 40_000; i++ {
		x = mix(x)
	}
	return x
}

//go:noinline
func price(x uint64) uint64 {
	rounds := 15_000
	if slower != "" {
		rounds += 10_000
	}
	for i := 0; i < rounds; i++ {
		x = mix(x)
	}
	return x
}

//go:noinline
func render(x uint64) uint64 {
	for i := 0; i < 45_000; i++ {
		x = mix(x)
	}
	return x
}

//go:noinline
func remember() { sessions = append(sessions, bytes.Repeat([]byte{1}, 1<<20)) }

func main() {
	if os.Args[1] == "leak" {
		go http.ListenAndServe(":6060", nil)
		for range time.Tick(time.Second / 8) {
			remember()
			parse(1)
		}
	}
	seconds, err := strconv.ParseFloat(os.Args[1], 64)
	if err != nil {
		panic(err)
	}
	for start, x := time.Now(), uint64(1); time.Since(start).Seconds() < seconds; {
		x = render(price(parse(x)))
	}
}
