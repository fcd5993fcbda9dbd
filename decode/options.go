package decode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/walpost/internal/exit"
)

// none is the column name that leaves a role empty.
const none = "none"

// Options are the flags that shape a Mapping.
type Options struct {
	// Columns are ROLE=NAME for every table, or TABLE.ROLE=NAME for one. NAME may
	// be none. The published role takes several, repeated or joined by commas.
	Columns []string
	Topic   string   // a rule, with {role}, {column} and {table}
	Headers []string // NAME=COLUMN
	// PublishedValue is what a status column is set to, and PendingValue what it
	// waits as; the latter may be several values joined by commas.
	PublishedValue, PendingValue string
	KeyFormat, ValueFormat       string // raw (or empty), json or json-schema
	CloudEvents                  bool
	Source                       string   // leads ce_source: the database's name
	Memories                     []Memory // of the last run
	SourceID                     string   // tells that database from others of its name; may be empty
	KeepIDs                      bool     // ids are never qualified
	Adopting                     bool     // this first run takes over another program's slot, and keeps its ids
	Adopted                      bool     // an earlier one did
	Unmarked                     bool     // markers are read, but never set
	KeepRows                     bool     // rows are not deleted either
	MustMark                     bool     // the user has said that there is a marker
	AnyTopic                     bool     // Kafka's rule for names does not apply
}

// Validate checks all that can be checked without seeing the tables.
func (o Options) Validate() error {
	_, problems := o.parse()
	return problems.err()
}

// problems are collected so that one message names every flag that is needed.
type problems []string

func (p *problems) add(format string, args ...any) {
	if text := Printable(fmt.Sprintf(format, args...)); !slices.Contains(*p, text) {
		*p = append(*p, text)
	}
}

func (p *problems) err() error {
	switch len(*p) {
	case 0:
		return nil
	case 1:
		return exit.Config("%s", (*p)[0])
	}
	return exit.Config("%d things to settle:\n  - %s", len(*p), strings.Join(*p, "\n  - "))
}

// settings are Options, parsed.
type settings struct {
	Options
	choices                []choice
	topic                  []topicPart
	headers                []columnHeader
	keyFormat, valueFormat format
}

// choice is one --column.
type choice struct {
	table  []Name // empty for every table
	role   Role
	column string // empty for none
}

// columnHeader is a header whose value is a column's.
type columnHeader struct {
	name   string
	column Column
}

func (o Options) parse() (settings, problems) {
	s := settings{Options: o}
	var p problems
	for _, flag := range o.Columns {
		for _, item := range splitUnquoted(flag, ',') {
			if err := s.addChoice(item); err != nil {
				p.add("--column %q: %v", item, err)
			}
		}
	}
	for _, flag := range o.Headers {
		for _, item := range splitUnquoted(flag, ',') {
			if err := s.addHeader(item); err != nil {
				p.add("--header %q: %v", item, err)
			}
		}
	}
	var err error
	if s.topic, err = parseTopic(o.Topic, o.AnyTopic); err != nil {
		p.add("--topic %q: %v", o.Topic, err)
	}
	if s.keyFormat, err = parseFormat(o.KeyFormat); err != nil {
		p.add("--key-format %q: %v", o.KeyFormat, err)
	}
	if s.valueFormat, err = parseFormat(o.ValueFormat); err != nil {
		p.add("--value-format %q: %v", o.ValueFormat, err)
	}
	return s, p
}

func (s *settings) addChoice(item string) error {
	var c choice
	switch sides := splitUnquoted(item, '='); {
	case len(sides) == 2:
		path, err := SplitName(sides[0])
		if err != nil {
			return err
		}
		last := len(path) - 1
		role, ok := parseRole(path[last].Text)
		if !ok {
			return fmt.Errorf("%s is not a role; expected ROLE=NAME, with one of the roles %s", path[last].Text, roles())
		}
		if last > 2 {
			return errors.New("expected at most SCHEMA.TABLE before the role")
		}
		c, item = choice{table: path[:last], role: role}, sides[1]
	case len(sides) == 1 && len(s.choices) > 0 && s.choices[len(s.choices)-1].role == Published:
		c = choice{table: s.choices[len(s.choices)-1].table, role: Published} // the b of published=a,b
	default:
		return errors.New("expected ROLE=NAME or TABLE.ROLE=NAME, such as key=order_id")
	}
	name, err := parseName(item)
	if err != nil {
		return fmt.Errorf("%w; give a column's name, or none", err)
	}
	if name.Quoted || !strings.EqualFold(name.Text, none) {
		c.column = name.Text
	}
	if c.role == Payload && c.column == "" {
		return errors.New("every record would be a tombstone; name the column that holds the message")
	}
	s.choices = append(s.choices, c)
	return nil
}

func parseRole(s string) (Role, bool) {
	for _, r := range roles() {
		if squash(string(r)) == squash(s) {
			return r, true
		}
	}
	return "", false
}

func (s *settings) addHeader(item string) error {
	name, column, ok := strings.Cut(item, "=")
	if name = strings.TrimSpace(name); !ok || name == "" {
		return errors.New("expected NAME=COLUMN, such as created=created_at")
	}
	parsed, err := parseName(column)
	switch {
	case err != nil:
		return err
	case name == string(ID):
		return errors.New("the id header is the event's id; choose its column with --column id=NAME")
	case hasColumnHeader(s.headers, name):
		return errors.New("that header is given twice")
	}
	s.headers = append(s.headers, columnHeader{name, Column{Name: parsed.Text}})
	return nil
}

func hasColumnHeader(headers []columnHeader, name string) bool {
	return slices.ContainsFunc(headers, func(h columnHeader) bool { return h.name == name })
}

// names reports whether the choice is for t in particular. Letter case counts
// only where two of the tables differ in nothing else.
func (c choice) names(t Table, all []Table) bool {
	same := func(t Table, equal func(a, b string) bool) bool {
		n := len(c.table)
		return n > 0 && equal(c.table[n-1].Text, t.Name) && (n == 1 || equal(c.table[0].Text, t.Schema))
	}
	exactly := func(t Table) bool { return same(t, func(a, b string) bool { return a == b }) }
	return exactly(t) || !slices.ContainsFunc(all, exactly) && same(t, strings.EqualFold)
}
