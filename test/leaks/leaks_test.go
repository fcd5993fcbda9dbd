package leaks_test

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/leaks"
)

func TestReportNamesOnlyGoroutinesThatCannotWake(t *testing.T) {
	go func() { <-t.Context().Done() }()
	require.False(t, leaks.Report(io.Discard))

	go waitForNobody()
	var report strings.Builder
	for !leaks.Report(&report) {
		runtime.Gosched()
	}
	require.Contains(t, report.String(), leaks.Heading)
	require.Contains(t, report.String(), "waitForNobody")
	require.Contains(t, report.String(), "total 1\n")
}

func waitForNobody() { <-make(chan int) }
