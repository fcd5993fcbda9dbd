// Package outbox joins a relay's settings to its tables: which they are, how
// their columns map, and what happens to a row once it is published.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// Set is a relay's tables.
type Set struct {
	Mappings []*decode.Mapping

	options      decode.Options
	afterPublish marks.Mode
}

// Find returns a Look at the named tables.
func Find(ctx context.Context, q pg.Querier, publication string, names []string) (wal.Coverage, error) {
	oids, err := catalog.Find(ctx, q, names)
	if err != nil {
		return wal.Coverage{}, err
	}
	tables, err := catalog.Describe(ctx, q, oids)
	if err != nil {
		return wal.Coverage{}, err
	}
	c := wal.Coverage{Publication: publication}
	for _, t := range tables {
		c.Tables = append(c.Tables, wal.Covered{OID: t.OID, Schema: t.Schema, Name: t.Name})
	}
	return c.Look(ctx, q)
}

// Same returns an error unless names are the tables of the row. A table that was
// renamed is still the same; one that was replaced is left to the row's Coverage.
func Same(ctx context.Context, q pg.Querier, row *checkpoint.Row, names []string) error {
	if slices.Equal(names, row.Settings.Tables) {
		return nil
	}
	named, err := Find(ctx, q, "", names)
	if errors.Is(err, catalog.ErrNoTable) {
		return exit.Config("the relay of slot %s last ran with --table %s, and now %w", row.Slot, strings.Join(row.Settings.Tables, ","), err)
	}
	if err != nil {
		return err
	}
	unknown := func(t wal.Covered) bool {
		return !slices.ContainsFunc(row.Coverage.Tables, func(known wal.Covered) bool { return known.OID == t.OID || known.SQL() == t.SQL() })
	}
	if len(named.Tables) != len(row.Coverage.Tables) || slices.ContainsFunc(named.Tables, unknown) {
		return exit.Config("the relay of slot %s serves %s, and --table names %s: to change its tables run `walpost setup` with the new --table flags; "+
			"for a second relay pass another --slot", row.Slot, row.Coverage.TableList(), named.TableList())
	}
	return nil
}

// Open maps those tables of a Look that exist. If flags are missing, it returns a
// Set beside the error, good only for Choose, so that one message can name them all.
func Open(ctx context.Context, q pg.Querier, c wal.Coverage, s checkpoint.Settings) (*Set, error) {
	tables, err := describe(ctx, q, c)
	if err != nil {
		return nil, err
	}
	return tables.mapped(s)
}

// described is what the catalog says of a relay's tables.
type described struct {
	database       string
	tables         []decode.Table
	ownPublication bool
}

func describe(ctx context.Context, q pg.Querier, c wal.Coverage) (d described, err error) {
	d.ownPublication = c.Ours
	if err := q.QueryRow(ctx, `SELECT current_database()`).Scan(&d.database); err != nil {
		return d, fmt.Errorf("read the database's name: %w", err)
	}
	var oids []uint32
	for _, t := range c.Tables {
		if t.Exists {
			oids = append(oids, t.OID)
		}
	}
	d.tables, err = catalog.Describe(ctx, q, oids)
	return d, err
}

func (d described) mapped(s checkpoint.Settings) (set *Set, err error) {
	set = &Set{options: Options(s, d.database), afterPublish: marks.Mode(s.AfterPublish)}
	// Formats 3 and 4 show an adoption only by its effects.
	set.options.Adopted = s.Adopt || !d.ownPublication && s.Backfill == BackfillNone
	if len(d.tables) == 0 {
		return set, nil
	}
	set.Mappings, err = decode.Map(d.tables, set.options)
	if err == nil {
		return set, nil
	}
	for _, m := range set.Mappings {
		err = errors.Join(err, marks.CheckShape(m, set.Mode(m)))
	}
	return set, err
}

// OfRow maps a relay's tables as its last run did.
func OfRow(ctx context.Context, q pg.Querier, row *checkpoint.Row) (*Set, error) {
	now, err := row.Coverage.Look(ctx, q)
	if err != nil {
		return nil, err
	}
	return Open(ctx, q, now, row.Settings)
}

// Mode is what happens to the table's rows once they are published.
func (s *Set) Mode(m *decode.Mapping) marks.Mode {
	switch {
	case s.afterPublish != "":
		return s.afterPublish
	case len(m.Markers) > 0 || m.MarkersUnsettled:
		return marks.Mark
	}
	return marks.Keep
}

// Memories returns what the next run must detect in the same way.
func (s *Set) Memories() []decode.Memory {
	memories := make([]decode.Memory, len(s.Mappings))
	for i, m := range s.Mappings {
		memories[i] = m.Memory()
	}
	return memories
}

// Changed lists the tables whose rows are marked or deleted.
func (s *Set) Changed() []uint32 {
	var oids []uint32
	for _, m := range s.Mappings {
		if s.Mode(m) != marks.Keep {
			oids = append(oids, m.Table.OID)
		}
	}
	return oids
}

// CheckMarks returns what keeps the tables from being marked as their modes ask.
func (s *Set) CheckMarks(ctx context.Context, q pg.Querier) error {
	var faults []error
	for _, m := range s.Mappings {
		faults = append(faults, marks.Check(ctx, q, m, s.Mode(m)))
	}
	return errors.Join(faults...)
}

// Describe returns the tables, their column mappings and their topic rules, for
// the start-up line.
func (s *Set) Describe() (tables, columns, topics, modes string) {
	join := func(of func(*decode.Mapping) string) string {
		parts := make([]string, len(s.Mappings))
		for i, m := range s.Mappings {
			parts[i] = of(m)
		}
		return strings.Join(parts, "; ")
	}
	return join(func(m *decode.Mapping) string { return m.Table.String() }),
		join((*decode.Mapping).String),
		join(func(m *decode.Mapping) string { return m.TopicRule }),
		join(func(m *decode.Mapping) string { return string(s.Mode(m)) })
}
