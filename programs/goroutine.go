// Works on a goroutine, in a leaf that is too small to set up a frame.
package main

//go:noinline
func leaf(steps int) int {
	sum := 0
	for step := 0; step < steps; step++ {
		sum ^= step
	}
	return sum
}

//go:noinline
func middle() int { return leaf(2000000) + 1 }

func outer(done chan int) {
	sum := 0
	for round := 0; round < 300; round++ {
		sum += middle()
	}
	done <- sum
}

func main() {
	done := make(chan int)
	go outer(done)
	<-done
}
