//go:build race

package testbed

// raceDetector makes tests that run under the race detector build walpost with it.
const raceDetector = true
