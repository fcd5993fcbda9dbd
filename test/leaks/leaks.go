// Package leaks finds goroutines that wait on a channel or lock that nothing else can reach, and so can never
// run again. The garbage collector proves that, so a goroutine that is merely slow to end is never reported.
package leaks

import (
	"fmt"
	"io"
	"runtime/pprof"
	"strings"
)

// Heading is the first line of a report.
const Heading = "WARNING: GOROUTINE LEAK"

// Report writes the stacks of the leaked goroutines, and reports whether there are any.
func Report(w io.Writer) bool {
	profile := pprof.Lookup("goroutineleak")
	var stacks strings.Builder
	// Writing the profile is what looks for leaks. A Builder returns no error.
	_ = profile.WriteTo(&stacks, 1)
	if profile.Count() == 0 {
		return false
	}
	fmt.Fprintf(w, "%s\n%s", Heading, &stacks)
	return true
}
