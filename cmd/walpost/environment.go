package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// variable is one that some command reads.
type variable struct {
	name string
	// password is set if the value is one, which may be any text.
	password bool
	// sqlName is set if double quotes in the value mean what they do in SQL.
	sqlName bool
	// anyText is set if spaces or an empty value select something, so that leaving it out would select more.
	anyText bool
}

// variables returns those of every command's flags, and the passwords, which have no flag.
func variables(model *kong.Application) []variable {
	all := []variable{{name: kafkaPassword, password: true}, {name: brokerPassword, password: true}}
	for _, command := range model.Leaves(false) {
		for _, flag := range slices.Concat(command.AllFlags(false)...) {
			for _, name := range flag.Envs {
				all = append(all, variable{
					name:    name,
					sqlName: flag.Name == "table" || flag.Name == "archive-table",
					anyText: flag.Target.Type() == reflect.TypeFor[*string](),
				})
			}
		}
	}
	slices.SortFunc(all, func(a, b variable) int { return strings.Compare(a.name, b.name) })
	return slices.CompactFunc(all, func(a, b variable) bool { return a.name == b.name })
}

// cleanEnvironment rewrites walpost's variables as their author meant them, and unsets the empty ones.
func cleanEnvironment(known []variable) error {
	var faults []error
	for _, v := range known {
		given, set := os.LookupEnv(v.name)
		if !set {
			continue
		}
		value, err := v.clean(given)
		switch {
		case err != nil:
			faults = append(faults, err)
		case value == "" && !v.anyText:
			faults = append(faults, os.Unsetenv(v.name))
		default:
			faults = append(faults, os.Setenv(v.name, value))
		}
	}
	return errors.Join(faults...)
}

var (
	inQuotes = regexp.MustCompile(`^\s*(?:"([^"]*)"|'([^']*)')\s*$`)
	comment  = regexp.MustCompile(`^[^'"]*\s#|^("[^"]*"|'[^']*')\s+#`)
)

// clean removes what a file of variables leaves in a value: a line end, and the spaces and quotes that `docker --env-file` keeps.
func (v variable) clean(value string) (string, error) {
	value = strings.TrimRight(value, "\r\n")
	if !v.password && comment.MatchString(value) {
		return "", fmt.Errorf("%s has a # comment after its value, which would count as part of it: give the comment its own line", v.name)
	}
	if !v.password && !v.anyText {
		value = strings.TrimSpace(value)
	}
	m := inQuotes.FindStringSubmatch(value)
	if m == nil {
		return value, nil
	}
	inner := m[1] + m[2]
	switch {
	case v.password && inner != "":
		return "", fmt.Errorf("%s is in quotes: remove them, or if they are part of the password, give it in %[1]s_FILE", v.name)
	case v.sqlName && m[1] != "":
		return value, nil
	}
	return inner, nil
}

// quotesHint explains the quotes that cleanEnvironment must leave, for a command that has been refused.
func quotesHint(known []variable) string {
	for _, v := range known {
		if v.sqlName && inQuotes.MatchString(os.Getenv(v.name)) {
			return v.name + " is in double quotes, which make one name of all that they hold; `docker --env-file` does not remove them"
		}
	}
	return ""
}
