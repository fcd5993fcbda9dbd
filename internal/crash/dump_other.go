//go:build !linux

package crash

// forbidDumps has nothing to add where RLIMIT_CORE decides.
func forbidDumps() error { return nil }
