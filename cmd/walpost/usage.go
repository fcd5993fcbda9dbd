package main

import (
	"regexp"
	"strings"
)

// These find where kong's errors quote what was given.
var (
	quotedValue   = regexp.MustCompile(`( but got |=)"(?:[^"\\]|\\.)*"`)
	strayArgument = regexp.MustCompile(`(?s)^unexpected (?:flag )?argument .*?(, did you mean [a-z", -]+\?)?$`)
	unknownFlag   = regexp.MustCompile(`(?s)^(unknown flag -[\w-]*)(.*?)(, did you mean [a-z", -]+\?)?$`)
)

// usageError is kong's error without the values that it quotes, since any of them may be a secret in the wrong place.
func usageError(err error) string {
	text := err.Error()
	if m := strayArgument.FindStringSubmatch(text); m != nil {
		if m[1] != "" {
			return "unexpected argument" + m[1]
		}
		return "unexpected argument, not shown in case it is a secret: check the command's name, " +
			"put each value after its flag, and quote a value that has spaces"
	}
	if m := unknownFlag.FindStringSubmatch(text); m != nil {
		if strings.HasPrefix(m[2], " ") {
			return m[1] + " ...: a flag and its value are two arguments, unless = joins them"
		}
		return m[1] + m[3]
	}
	return quotedValue.ReplaceAllString(text, `$1"..."`)
}
