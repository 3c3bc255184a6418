// Built with endpoints.go, this makes a cgo program, in which one kind of work is C's.
package main

// __thread long counts[9];
// void spin_in_c(void) { for (volatile int i = 0; i < 500000; i++) counts[i & 7]++; }
import "C"

func init() { inC = func() { C.spin_in_c() } }
