// Built with split.go, this makes a cgo program: linked by the C toolchain, against libc, with C
// code ahead of Go's in its text.
package main

// static int answer(void) { return 42; }
import "C"

func init() { C.answer() }
