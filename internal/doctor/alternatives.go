package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/pg"
)

// alternative is other settings, and the flags that would give them.
type alternative struct {
	flags    string
	settings checkpoint.Settings
}

// withColumn gives a role to a column of this table, in place of any such --column.
func (c comparison) withColumn(role decode.Role, column string) checkpoint.Settings {
	s := c.Settings
	s.Columns = slices.DeleteFunc(slices.Clone(s.Columns), func(given string) bool {
		return strings.Contains(strings.ToLower(strings.ReplaceAll(given, `"`, "")), strings.ToLower(c.m.Table.Name)+"."+string(role)+"=")
	})
	s.Columns = append(s.Columns, fmt.Sprintf("%s.%s=%s", c.m.Table, role, column))
	return s
}

var plainName = regexp.MustCompile(`^\w+$`)

// spell gives a column's name as a flag takes it.
func spell(column string) string {
	if plainName.MatchString(column) && !strings.EqualFold(column, "none") {
		return column
	}
	return pg.Quote(column)
}

// encodings lists every column in every format for the key or the payload, the
// present column first.
func (c comparison) encodings(role decode.Role) (all []alternative) {
	columns := []string{""}
	for _, col := range c.m.Table.Columns {
		columns = append(columns, spell(col.Name))
	}
	for _, column := range append(columns, "none") {
		for _, format := range []string{"raw", "json", "json-schema"} {
			s, flags := c.Settings, []string{}
			if column != "" {
				target := string(role)
				if len(c.tables.Mappings) > 1 {
					target = c.m.Table.String() + "." + target
				}
				s, flags = c.withColumn(role, column), append(flags, "--column "+console.ShellWord(target+"="+column))
			}
			setting, flag := &s.KeyFormat, "--key-format "
			if role == decode.Payload {
				setting, flag = &s.ValueFormat, "--value-format "
			}
			if format != cmp.Or(*setting, "raw") {
				*setting, flags = format, append(flags, flag+format)
			}
			all = append(all, alternative{strings.Join(flags, " "), s})
		}
	}
	return all
}

// topicRules lists the rules that would give the first record's topic: with two
// columns in it, with one, and as it stands.
func (c comparison) topicRules() (all []alternative) {
	p := c.pairs[0]
	rules := []string{p.theirs.Topic}
	for i, col := range c.m.Table.Columns {
		for _, rule := range rules {
			if cell := string(p.row[i]); cell != "" && strings.Contains(rule, cell) && strings.Count(rule, "{") < 2 {
				rules = append(rules, strings.Replace(rule, cell, "{"+spell(col.Name)+"}", 1))
			}
		}
	}
	for _, rule := range slices.Backward(rules) {
		s := c.Settings
		s.Topic = rule
		all = append(all, alternative{"--topic " + console.ShellWord(rule), s})
	}
	return all
}
