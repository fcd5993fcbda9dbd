// Package crash decides how the process ends on a panic or a fatal runtime error.
package crash

import (
	"fmt"
	"runtime/debug"
	"syscall"
)

// Prepare makes a crash print its trace and end in SIGABRT, with no core file.
//
// Left alone, Go exits 2, which here means a wrong flag, and which systemd is told never to restart. Only the runtime
// sees every crash, and the signal is the only other ending that it offers. PID 1 is immune to that, and exits 134.
func Prepare() error {
	// Memory holds passwords and payloads, so core files must be off before the signal can make one.
	if err := syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}); err != nil {
		return fmt.Errorf("turn off core files: %w", err)
	}
	if err := forbidDumps(); err != nil {
		return fmt.Errorf("turn off core dumps: %w", err)
	}
	debug.SetTraceback("crash")
	return nil
}
