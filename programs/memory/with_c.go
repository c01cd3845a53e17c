// With cgo, Go's runtime gets its memory through the C library's mmap. The program leaks 5 MB from C.
package main

// #include <stdlib.h>
// static void *volatile kept;
// __attribute__((noipa)) static void leak(void) { kept = malloc(5000000); }
import "C"

func main() {
	C.leak()
}
