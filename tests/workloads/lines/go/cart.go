// Most of `price` is on the line that is marked.
package main

var sum uint32

//go:noinline
func roundUp(n uint32) {
	for i := uint32(0); i < n; i++ { sum = sum*7 + i }
}

//go:noinline
func price(n uint32) {
	for i := uint32(0); i < n; i++ { sum = sum*3 + i }
	for i := uint32(0); i < 8*n; i++ { sum = sum*5 + i } // HOT <b>
	roundUp(n)
}

func main() {
	for {
		price(100000)
	}
}
