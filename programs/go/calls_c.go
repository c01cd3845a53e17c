// Calls C from two functions that take turns every few microseconds, for as many milliseconds of CPU time as its
// second argument says. With "back" for the first, the C function calls Go again.
package main

/*
extern void calledBack(void);

__attribute__((noinline)) static void spin(long steps) {
    for (long step = 0; step < steps; step++) __asm__ volatile("" : "+r"(step));
}
__attribute__((noinline)) static void c_left(void) { spin(10000); __asm__ volatile(""); }
__attribute__((noinline)) static void c_right(void) { spin(10001); __asm__ volatile(""); }
__attribute__((noinline)) static void c_calls_back(void) { calledBack(); __asm__ volatile(""); }
*/
import "C"

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

var sum uint64

//export calledBack
func calledBack() {
	for step := 0; step < 100000; step++ {
		sum = sum*31 + 1
	}
}

//go:noinline
func left() { C.c_left() }

//go:noinline
func right() { C.c_right() }

//go:noinline
func outward() { C.c_calls_back() }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[2])
	end := time.Duration(milliseconds) * time.Millisecond
	for cpuTime() < end {
		for round := 0; round < 100; round++ {
			if os.Args[1] == "back" {
				outward()
			} else {
				left()
				right()
			}
		}
	}
}
