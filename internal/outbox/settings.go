package outbox

import (
	"context"
	"slices"
	"strings"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// Options returns the settings that shape records.
func Options(s checkpoint.Settings, database string) decode.Options {
	mode := marks.Mode(s.AfterPublish)
	return decode.Options{
		Columns: s.Columns, Topic: s.Topic, Headers: s.Headers, PublishedValue: s.PublishedValue, PendingValue: s.PendingValue,
		KeyFormat: s.KeyFormat, ValueFormat: s.ValueFormat, CloudEvents: s.CloudEvents.On(), KeepIDs: s.KeepIDs.On(),
		Source: database, SourceID: s.SourceID, Memories: s.Memories, AnyTopic: !s.ToKafka(),
		Adopting: s.Adopt && s.Memories == nil,
		Unmarked: mode != "" && mode != marks.Mark, KeepRows: mode == marks.Keep, MustMark: mode == marks.Mark,
	}
}

// Shared is how many tables a command has in common with a relay.
type Shared int

// The degrees of Shared.
const (
	NoTable Shared = iota
	SomeTables
	SameTables
)

// StoredFor returns the row's settings as they apply to the named tables, which are the
// row's own if there are none. Whoever looks the names up next meets any error in them.
func StoredFor(ctx context.Context, q pg.Querier, row *checkpoint.Row, names []string) (checkpoint.Settings, Shared) {
	stored := row.Settings
	if names == nil || Same(ctx, q, row, names) == nil {
		return stored, SameTables
	}
	oids, _ := catalog.Find(ctx, q, names)
	var others []decode.Table
	for _, t := range row.Coverage.Tables {
		if !slices.Contains(oids, t.OID) {
			others = append(others, decode.Table{Schema: t.Schema, Name: t.Name})
		}
	}
	stored.Columns = decode.ColumnsWithout(stored.Columns, others)
	if len(others) == len(row.Coverage.Tables) {
		return stored, NoTable
	}
	return stored, SomeTables
}

// CheckLeftOut returns an error if the given settings leave out a stored one, and
// that would change the records or what happens to the rows of a Look's tables.
func CheckLeftOut(ctx context.Context, q pg.Querier, c wal.Coverage, given, stored checkpoint.Settings) error {
	left := given.LeftOut(stored)
	if len(left) == 0 {
		return nil
	}
	tables, err := describe(ctx, q, c)
	if err != nil {
		return err
	}
	return LeftOutError(tables.consequential(given.After(stored), left))
}

// consequential returns those of the left-out settings without which s has other effects.
func (d described) consequential(s checkpoint.Settings, left []checkpoint.Setting) []checkpoint.Setting {
	whole, wholeErr := d.mapped(s.With(left...))
	sameWithout := func(dropped func(checkpoint.Setting) bool) bool {
		part, err := d.mapped(s.With(slices.DeleteFunc(slices.Clone(left), dropped)...))
		return wholeErr == nil && err == nil && len(whole.Mappings) > 0 && whole.equivalent(part)
	}
	ofTables := func(setting checkpoint.Setting) bool { return setting.OfTables }
	if sameWithout(ofTables) {
		return slices.DeleteFunc(left, ofTables)
	}
	needed := slices.DeleteFunc(slices.Clone(left), func(setting checkpoint.Setting) bool {
		return setting.OfTables && sameWithout(func(other checkpoint.Setting) bool { return other == setting })
	})
	if !slices.ContainsFunc(needed, ofTables) {
		return left // each stands in for another
	}
	return needed
}

func (s *Set) equivalent(other *Set) bool {
	return slices.EqualFunc(s.Mappings, other.Mappings, func(a, b *decode.Mapping) bool {
		return a.Equivalent(b) && s.Mode(a) == other.Mode(b)
	})
}

// LeftOutError says which flags a run lacks. It is nil if there are none.
func LeftOutError(left []checkpoint.Setting) error {
	if len(left) == 0 {
		return nil
	}
	var resets []string
	for _, setting := range left {
		resets = append(resets, "--reset "+setting.Name)
	}
	return exit.Config("this relay last ran with %s, which this run leaves out: pass the same again, or another value, "+
		"or %s to go back to the default", Flags(left), strings.Join(slices.Compact(resets), " "))
}

// Flags spells settings as a shell takes them.
func Flags(settings []checkpoint.Setting) string {
	flags := make([]string, len(settings))
	for i, setting := range settings {
		flags[i] = "--" + setting.Name
		if setting.Name != "cloudevents" && setting.Name != "keep-ids" {
			flags[i] += " " + console.ShellWord(decode.Printable(setting.Value))
		}
	}
	return strings.Join(flags, " ")
}
