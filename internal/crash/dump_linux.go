package crash

import "golang.org/x/sys/unix"

// forbidDumps covers a core_pattern that is a pipe or a socket, for which Linux ignores RLIMIT_CORE.
// It also closes the process's memory and environment to others of the same user.
func forbidDumps() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
