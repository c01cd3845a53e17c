// Does the work that its first argument names, for as many milliseconds of CPU time as the second says. A third
// names a file for Go's own profile.
package main

import (
	"os"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

var (
	sum  uint64
	kept [][]*int
)

// The compiler inlines this into its callers.
func mix(steps int) {
	for step := 0; step < steps; step++ {
		sum = sum*31 + 1 // hot line
	}
}

//go:noinline
func three() { mix(30000) }

//go:noinline
func one() { mix(10000) }

// An allocation of this size is made on the thread's system stack, and keeps the collector busy.
//
//go:noinline
func allocate() {
	kept = append(kept[:len(kept)%64], make([]*int, 5000))
}

// The clock is read on the system stack too.
//
//go:noinline
func readClock() { sum += uint64(time.Now().UnixNano()) }

//go:noinline
func descend(depth int, atBottom func()) int {
	var padding [128]byte
	padding[depth%128] = 1
	if depth == 0 {
		atBottom()
		return 0
	}
	return descend(depth-1, atBottom) + int(padding[3])
}

// A new goroutine's stack is small, and is grown from the system stack.
//
//go:noinline
func grow(done chan int) { done <- descend(400, func() {}) }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	if len(os.Args) > 3 {
		file, _ := os.Create(os.Args[3])
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	milliseconds, _ := strconv.Atoi(os.Args[2])
	end, done := time.Duration(milliseconds)*time.Millisecond, make(chan int)
	for cpuTime() < end {
		for round := 0; round < 50; round++ {
			switch os.Args[1] {
			case "split":
				three()
				one()
			case "system":
				allocate()
				for read := 0; read < 100; read++ {
					readClock()
				}
			case "grow":
				go grow(done)
				<-done
			case "deep":
				descend(1000, three)
			}
		}
	}
}
