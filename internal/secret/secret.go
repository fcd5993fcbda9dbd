// Package secret reads credentials from files. Callers read at each use, so that
// rotating a file needs no restart.
package secret

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// blankEnd leaves the spaces on the last line of text, which may be part of a password.
var blankEnd = regexp.MustCompile(`[\r\n]\s*$`)

// Read returns the text of the file that flag names, less what an editor adds: a
// byte order mark and final line ends or blank lines.
// An error never shows path, which by a common slip is the secret itself.
func Read(flag, path string) (string, error) {
	data, err := os.ReadFile(path)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	if err != nil {
		return "", fmt.Errorf("%s cannot be read (%w): give the path of a file that walpost's user may read", flag, err)
	}
	// Windows PowerShell's > writes UTF-16, with a byte order mark.
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || strings.Contains(text, "\x00") {
		return "", fmt.Errorf("%s is not text: save it as UTF-8", flag)
	}
	text = blankEnd.ReplaceAllString(text, "")
	if text == "" {
		return "", fmt.Errorf("%s is empty: give a regular file that holds the value", flag)
	}
	return text, nil
}
