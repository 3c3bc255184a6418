// See hold.c. With a second argument, each block is kept as objects of that size. Once all are kept,
// it prints its own heap profile's bytes in use.
package main

import (
	"fmt"
	"math"
	_ "net/http/pprof"
	"os"
	"runtime"
	"strconv"
	"time"
)

var kept [][]byte
var sink []byte

//go:noinline
func churn() {
	for i := 0; i < 200; i++ {
		sink = make([]byte, 4096)
	}
}

// It is inlined in remember.
func filled(size int) []byte {
	object := make([]byte, size)
	for i := 0; i < size; i += 64 {
		object[i] = 1
	}
	return object
}

//go:noinline
func remember(size int) {
	for bytes := 0; bytes < 1<<20; bytes += size {
		kept = append(kept, filled(size))
	}
}

func inUse() (bytes float64) {
	records := make([]runtime.MemProfileRecord, 1000)
	count, _ := runtime.MemProfile(records, false)
	for _, record := range records[:count] {
		size := float64(record.InUseBytes()) / float64(record.InUseObjects())
		bytes += float64(record.InUseBytes()) / (1 - math.Exp(-size/float64(runtime.MemProfileRate)))
	}
	return bytes
}

func main() {
	blocks, _ := strconv.Atoi(os.Args[1])
	size := 1 << 20
	if len(os.Args) > 2 {
		size, _ = strconv.Atoi(os.Args[2])
	}
	for turn := -100; ; turn++ {
		churn()
		if turn >= 0 && turn < blocks {
			remember(size)
		}
		if turn == blocks {
			runtime.GC()
			fmt.Printf("%.0f\n", inUse())
		}
		time.Sleep(20 * time.Millisecond)
	}
}
