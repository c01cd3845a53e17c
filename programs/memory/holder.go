// Holds 60 MB in small blocks, and then 40 MB more in one.
package main

var rows [][]byte

//go:noinline
func fill(block []byte) []byte {
	for at := range block {
		block[at] = 1
	}
	return block
}

//go:noinline
func leak() {
	for count := 0; count < 60000; count++ {
		rows = append(rows, fill(make([]byte, 1024)))
	}
}

//go:noinline
func spike() {
	rows = append(rows, fill(make([]byte, 40000000)))
}

func main() {
	rows = make([][]byte, 0, 60001)
	leak()
	spike()
}
