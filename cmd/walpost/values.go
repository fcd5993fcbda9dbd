package main

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// credentials finds a connection string that holds a password.
var credentials = regexp.MustCompile(`(?i)://[^/@\s]*:\S*@|[;?&]password=|\bhost=.*\spassword=`)

// popValue takes a flag's text. Most flags' values are logged, stored or sent, so only those that never show theirs may
// get credentials. No error in this file quotes a value either.
func popValue(ctx *kong.DecodeContext) (string, error) {
	var value string
	if err := ctx.Scan.PopValueInto("string", &value); err != nil {
		return "", err
	}
	name := ctx.Value.Name
	discreet := name == "brokers" || strings.HasSuffix(name, "-url") || strings.HasSuffix(name, "-file")
	switch {
	case !discreet && credentials.MatchString(value):
		return "", errors.New("its value is a connection string with a password, which belongs in --database-url or --brokers")
	case name == "database-url" && value == "":
		// This is what a shell makes of an unset variable, and the default host may be another database.
		return "", errors.New("it is empty: give postgres://user:password@host:5432/database, or leave it out to use the PG* variables")
	}
	return value, nil
}

// item is one of a comma-separated list, in which double quotes protect commas.
var item = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)

// names is a repeatable flag that also takes a list, as its variable must.
type names []string

func (n *names) Decode(ctx *kong.DecodeContext) error {
	list, err := popValue(ctx)
	if err != nil {
		return err
	}
	before := len(*n)
	for _, name := range item.FindAllString(list, -1) {
		if name = strings.TrimSpace(name); name != "" {
			*n = append(*n, name)
		}
	}
	if len(*n) == before {
		return errors.New("its value names nothing")
	}
	return nil
}

// pairs is like names, for A=B. An item with no = continues the pair before it.
type pairs []string

func (p *pairs) Decode(ctx *kong.DecodeContext) error {
	var items names
	err := items.Decode(ctx)
	for i, item := range items {
		if i > 0 && !strings.Contains(item, "=") {
			(*p)[len(*p)-1] += "," + item
		} else {
			*p = append(*p, item)
		}
	}
	return err
}

// decodeString reads every string flag, and an enum's value in any letter case.
func decodeString(ctx *kong.DecodeContext, target reflect.Value) error {
	value, err := popValue(ctx)
	if err != nil {
		return err
	}
	if ctx.Value.Enum != "" {
		value = strings.ToLower(strings.TrimSpace(value))
		if !ctx.Value.EnumMap()[value] {
			choices := slices.DeleteFunc(ctx.Value.EnumSlice(), func(choice string) bool { return choice == "" })
			return fmt.Errorf("expected one of %s", strings.Join(choices, ", "))
		}
	}
	target.SetString(value)
	return nil
}

// period is a positive duration that may also be given in days or weeks.
type period time.Duration

var inDays = regexp.MustCompile(`^(\d{1,4})(?:(days?|d)|weeks?|w)(.*)$`)

func (p *period) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if m := inDays.FindStringSubmatch(s); m != nil {
		days, _ := strconv.Atoi(m[1]) // at most four digits
		if m[2] == "" {
			days *= 7
		}
		s = fmt.Sprintf("%dh%s", 24*days, m[3])
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return errors.New("expected a length of time such as 90m, 12h, 7d or 2w")
	}
	*p = period(d)
	return nil
}

// moment is a time, or how long ago it was. With no zone it is local.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	var ago period
	if ago.UnmarshalText([]byte(strings.TrimSuffix(s, " ago"))) == nil {
		m.at = time.Now().Add(-time.Duration(ago))
		return nil
	}
	s = strings.Replace(strings.ToUpper(s), " ", "T", 1)
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly,
	} {
		if at, err := time.ParseInLocation(layout, s, time.Local); err == nil {
			m.at = at
			return nil
		}
	}
	return errors.New("expected a time such as 2026-03-01, 2026-03-01T14:00:00Z, or 2h for two hours ago")
}
