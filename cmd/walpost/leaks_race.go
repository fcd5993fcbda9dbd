//go:build race

package main

import (
	"os"
	"time"

	"example.com/walpost/test/leaks"
)

// A build with the race detector also reports leaked goroutines. It looks for as long as the process lives, and
// not at exit, because tests end many relays with kill -9.
func init() {
	go func() {
		for range time.Tick(250 * time.Millisecond) {
			if leaks.Report(os.Stderr) {
				return
			}
		}
	}()
}
