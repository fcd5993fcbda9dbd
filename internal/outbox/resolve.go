package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
	"example.com/walpost/wal"
)

// ErrUsurped is wrapped by the gap that a Resolver reports on meeting another
// table under an outbox's name. Everything before it in the stream is sound.
var ErrUsurped = errors.New("was replaced by another of the same name")

// errEarly means that the stream has a migration that the catalog does not show yet.
var errEarly = errors.New("the transaction is not yet visible")

// Resolver tells the decoder which relations of a stream are outboxes.
type Resolver struct {
	// Remapped, if set, is told of each mapping made after a schema change, and may end the stream.
	Remapped func(*decode.Mapping) error
	// Described, if set, is called whenever the stream describes a table for transaction xid, and may end it.
	Described func(xid uint32) error
	// Latest, if set, returns the coverage with the partitions that have been seen since the stream began.
	Latest func() wal.Coverage
	// Doubtful, if not nil, takes the names of the relations that may have been partitions. They are
	// then no gap, and their events have the relation's own OID as their Table.
	Doubtful map[uint32]string

	set      *Set
	conn     *pg.Conn
	coverage wal.Coverage
	mappings map[uint32]*decode.Mapping // by outbox
	seen     map[uint32]resolved        // by relation
}

type resolved struct {
	relation decode.Relation
	mapping  *decode.Mapping
}

// Resolver returns a resolver for a stream of the publication that c looked at.
func (s *Set) Resolver(conn *pg.Conn, c wal.Coverage) *Resolver {
	r := &Resolver{set: s, conn: conn, coverage: c, mappings: make(map[uint32]*decode.Mapping), seen: make(map[uint32]resolved)}
	for _, m := range s.Mappings {
		r.mappings[m.Table.OID] = m
	}
	return r
}

// Decoder returns a decoder of the stream that starts at from.
func (r *Resolver) Decoder(ctx context.Context, from event.Position, timeline int32) (d *decode.Decoder) {
	return decode.NewDecoder(from, timeline, func(rel decode.Relation) (*decode.Mapping, error) { return r.resolve(ctx, rel, d.Xid()) })
}

// resolve returns the mapping for a relation that transaction xid writes to, or
// nil if it is no outbox.
func (r *Resolver) resolve(ctx context.Context, rel decode.Relation, xid uint32) (m *decode.Mapping, err error) {
	if r.Described != nil {
		if err := r.Described(xid); err != nil {
			return nil, err
		}
	}
	// Postgres repeats the message after every vacuum.
	if last, ok := r.seen[rel.OID]; ok && last.relation.Schema == rel.Schema && last.relation.Name == rel.Name && sameColumns(last.relation.Columns, rel.Columns) {
		return last.mapping, nil
	}
	for {
		err = r.conn.Do(ctx, func(conn *pgx.Conn) error {
			m, err = r.mappingOf(ctx, conn, rel, xid)
			return err
		})
		if pg.State(err) != pg.LockNotAvailable && !errors.Is(err, errEarly) {
			break
		}
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil { // a migration is under way
			return nil, err
		}
	}
	if err != nil {
		return nil, err
	}
	// A table that has changed since these rows may change back, to the same message.
	if delete(r.seen, rel.OID); m == nil || describes(m.Table, rel) {
		r.seen[rel.OID] = resolved{rel, m}
	}
	return m, nil
}

func (r *Resolver) mappingOf(ctx context.Context, q pg.Querier, rel decode.Relation, xid uint32) (*decode.Mapping, error) {
	if r.Latest != nil {
		r.coverage = r.Latest()
	}
	for _, t := range r.coverage.Tables {
		if t.OID == rel.OID || slices.Contains(t.Partitions, rel.OID) {
			return r.remap(ctx, q, t, rel, xid)
		}
	}
	for _, t := range r.coverage.Tables {
		if t.Schema == rel.Schema && t.Name == rel.Name {
			return nil, exit.Gap("table %s %w", t.SQL(), ErrUsurped)
		}
	}
	if !r.coverage.NamesPartitions() {
		return nil, nil
	}
	outbox, sure, err := r.parentOf(ctx, q, rel, xid)
	switch {
	case err != nil || outbox == nil:
		return nil, err
	case !sure:
		return r.doubt(rel, *outbox)
	}
	return r.remap(ctx, q, *outbox, rel, xid)
}

// remap maps the outbox as it is now. Roles stay with their columns while they
// can, so that adding a column never reroutes a running relay.
func (r *Resolver) remap(ctx context.Context, q pg.Querier, outbox wal.Covered, rel decode.Relation, xid uint32) (*decode.Mapping, error) {
	old := r.mappings[outbox.OID]
	if old == nil {
		return decode.MapGone(decode.Table{OID: outbox.OID, Schema: outbox.Schema, Name: outbox.Name, Columns: rel.Columns}, r.set.options)
	}
	visible, err := marks.Visible(ctx, q, xid)
	if err != nil {
		return nil, err
	}
	tables, err := catalog.Describe(ctx, q, []uint32{outbox.OID})
	if errors.Is(err, catalog.ErrNoTable) {
		return old, nil
	} else if err != nil {
		return nil, err
	}
	if !visible && !describes(tables[0], rel) {
		return nil, errEarly
	}
	m := old.Remap(tables[0])
	r.mappings[outbox.OID] = m
	if r.Remapped != nil {
		return m, r.Remapped(m)
	}
	return m, nil
}

// describes reports whether t is the table as it was for rel, which may be a partition of it.
func describes(t decode.Table, rel decode.Relation) bool {
	if t.OID == rel.OID && (t.Schema != rel.Schema || t.Name != rel.Name) {
		return false
	}
	matched := 0
	for _, own := range t.Columns {
		if slices.ContainsFunc(rel.Columns, func(c decode.Column) bool { return c.Name == own.Name && c.Type == own.Type }) {
			matched++
		} else if !own.Generated {
			return false
		}
	}
	return matched == len(rel.Columns)
}

func sameColumns(a, b []decode.Column) bool {
	return slices.EqualFunc(a, b, func(a, b decode.Column) bool { return a.Name == b.Name && a.Type == b.Type })
}

func hasColumns(t decode.Table, columns []decode.Column) bool {
	return len(columns) == len(t.Columns) && !slices.ContainsFunc(columns, func(c decode.Column) bool {
		return !slices.ContainsFunc(t.Columns, func(own decode.Column) bool { return own.Name == c.Name })
	})
}
