package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/sink"
)

// LargeObjects finds events that would carry a large object's OID in place of its content.
type LargeObjects struct {
	conn     *pg.Conn
	mappings map[uint32]*decode.Mapping // of the tables whose columns could hold an OID
}

// LargeObjects returns the check for the set's tables.
func (s *Set) LargeObjects(conn *pg.Conn) LargeObjects {
	l := LargeObjects{conn: conn, mappings: map[uint32]*decode.Mapping{}}
	for _, m := range s.Mappings {
		if m.MayHoldLargeObjects() {
			l.mappings[m.Table.OID] = m
		}
	}
	return l
}

// Check returns a configuration error if one of the events is such an OID. It asks
// Postgres only if some payload is a bare number.
func (l LargeObjects) Check(ctx context.Context, events []*event.Event) error {
	var suspects map[uint32]*event.Event
	var m *decode.Mapping
	for i, e := range events {
		if i == 0 || e.Table != events[i-1].Table {
			m = l.mappings[e.Table]
		}
		if m == nil {
			continue
		}
		oid, _ := m.PossibleLargeObject(e)
		if oid == 0 {
			continue
		}
		if suspects == nil {
			suspects = map[uint32]*event.Event{}
		}
		suspects[oid] = e
	}
	if suspects == nil {
		return nil
	}
	var found uint32
	err := l.conn.Do(ctx, func(c *pgx.Conn) error {
		oids := slices.Collect(maps.Keys(suspects))
		return c.QueryRow(ctx, `SELECT oid FROM pg_largeobject_metadata WHERE oid = ANY ($1) LIMIT 1`, oids).Scan(&found)
	})
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("look for large objects: %w", err)
	}
	e := suspects[found]
	m = l.mappings[e.Table]
	_, column := m.PossibleLargeObject(e)
	return exit.Config("column %s of %s holds the OID of a large object, as Hibernate's @Lob writes it, in event %s; consumers would get that number "+
		"and not the content. Store the text itself (docs/tables.md, \"Large objects\", has the SQL), or pass --allow-large-object-ids if the number is the message",
		decode.Printable(column), decode.Printable(m.Table.String()), decode.Printable(string(e.ID)))
}

// CheckNewest is Check for a few of each table's newest rows, if the role may read them.
func (l LargeObjects) CheckNewest(ctx context.Context) error {
	const rows = 10
	for _, m := range l.mappings {
		sample, _ := table.Sample(ctx, l.conn, m, rows, false) // Guard covers what cannot be read
		events, _ := EventsOf(m, sample)
		pointers := make([]*event.Event, len(events))
		for i := range events {
			pointers[i] = &events[i]
		}
		if err := l.Check(ctx, pointers); err != nil {
			return err
		}
	}
	return nil
}

// Guard returns a sink that checks each batch before next gets it.
func (l LargeObjects) Guard(next sink.Sink) sink.Sink {
	if len(l.mappings) == 0 {
		return next
	}
	return guardedSink{Sink: next, check: l}
}

type guardedSink struct {
	sink.Sink
	check LargeObjects
}

func (g guardedSink) Send(ctx context.Context, events []*event.Event) error {
	if err := g.check.Check(ctx, events); err != nil {
		return err
	}
	return g.Sink.Send(ctx, events)
}
