package console

import (
	"regexp"
	"strings"
)

var shellSafe = regexp.MustCompile(`^[\w.=-]+$`)

// ShellWord quotes s for a shell, unless that is needless.
func ShellWord(s string) string {
	if shellSafe.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
