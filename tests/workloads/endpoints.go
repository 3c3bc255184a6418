// Requests that share one handler, and differ only in their pprof labels.
//
//	endpoints split    "GET /pay" takes 75% of the time and "GET /cart" 25%, as Datadog's tracer labels them
//	endpoints unique   every request has a label value of its own
//	endpoints kinds N  N seconds of each kind of work and of label, under the label "kind"
package main

import (
	"context"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"
)

var sink uint64 = 1

// endpoints_cgo.go replaces it with a function of C.
var inC = handler

//go:noinline
func handler() {
	x := sink
	for i := 0; i < 500_000; i++ {
		x = (x ^ x>>7) * 0x9e3779b9
	}
	sink = x
}

func serve(work func(), labels ...string) {
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) { work() })
}

func repeat(work func(), seconds float64) func() {
	return func() {
		for start := time.Now(); time.Since(start).Seconds() < seconds; {
			work()
		}
	}
}

//go:noinline
func unlabelled() { handler() }

func kinds(seconds float64) {
	zeros, _ := os.Open("/dev/zero")
	buffer := make([]byte, 1<<20)
	many := []string{"kind", "many", "long", strings.Repeat("é", 100), strings.Repeat("n", 65), "x"}
	for i := 0; i < 12; i++ {
		many = append(many, "label_"+strconv.Itoa(i), strconv.Itoa(i))
	}
	// The agent has read the program by the end of this.
	serve(repeat(handler, 4*seconds), "kind", "first")
	serve(repeat(func() { zeros.Read(buffer) }, seconds), "kind", "system call")
	serve(repeat(inC, seconds), "kind", "C")
	serve(repeat(handler, seconds), many...)
	repeat(unlabelled, seconds)()
}

func main() {
	if os.Args[1] == "kinds" {
		seconds, _ := strconv.ParseFloat(os.Args[2], 64)
		kinds(seconds)
		return
	}
	for request := 1; ; request++ {
		id := strconv.Itoa(request)
		switch {
		case os.Args[1] == "unique":
			serve(handler, "user", id)
		case request%4 == 0:
			serve(handler, "trace endpoint", "GET /cart", "span id", id)
		default:
			serve(handler, "trace endpoint", "GET /pay", "span id", id)
		}
	}
}
