// Counts the valid addresses in a list. isValid compiles its pattern anew for each.
package main

import (
	"fmt"
	"regexp"
	"strings"
)

func isValid(address string) bool {
	pattern := regexp.MustCompile(`^[a-z0-9._]+@[a-z0-9.-]+\.[a-z]{2,}$`)
	return pattern.MatchString(address)
}

func normalise(address string) string {
	return strings.ToLower(strings.TrimSpace(address))
}

func main() {
	valid := 0
	for number := 0; number < 200000; number++ {
		if isValid(normalise(fmt.Sprintf(" User%d@example.org", number))) {
			valid++
		}
	}
	fmt.Println(valid)
}
