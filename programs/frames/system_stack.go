// Starts goroutines whose stacks have to grow, which Go does on the thread's system stack.
package main

//go:noinline
func descend(depth int) int {
	var padding [128]byte
	padding[depth%128] = 1
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + int(padding[3])
}

func main() {
	done := make(chan int)
	for round := 0; round < 5000; round++ {
		go func() { done <- descend(400) }()
		<-done
	}
}
