package table

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// The most that a Sample reads of a table, and keeps.
const (
	sampleRows  = 100_000
	samplePages = 4096
	sampleParts = 8
	sampleBytes = 64 << 20
)

// Sample returns every column of up to n of the newest rows, or of the newest
// marked ones, oldest first. With no index that tells their age, it takes those
// that lie last, and among many partitions it looks in the newest. It needs only SELECT,
// and its work does not grow with the table.
func Sample(ctx context.Context, conn *pg.Conn, m *decode.Mapping, n int, marked bool) (found [][][]byte, err error) {
	wanted := "true"
	if marked {
		wanted = Done(m)
	}
	err = reading(ctx, conn, "", m.Table, func(tx pgx.Tx) error {
		parts, err := Parts(ctx, tx, m.Table)
		if err != nil {
			return err
		}
		s := sampler{tx: tx, m: m, n: n, wanted: wanted}
		for _, part := range slices.Backward(parts[max(0, len(parts)-sampleParts):]) {
			if err := Briefly(ctx, tx, func() error { return s.read(ctx, part) }); err != nil {
				return err
			}
		}
		found = s.found
		return nil
	})
	slices.Reverse(found)
	return found, err
}

// sampler gathers up to n rows that meet wanted, newest first.
type sampler struct {
	tx     pgx.Tx
	m      *decode.Mapping
	n      int
	wanted string

	arena event.Batch
	found [][][]byte
}

func (s *sampler) read(ctx context.Context, part Part) error {
	for _, role := range []decode.Role{decode.Sequence, decode.CreatedAt} {
		// A direct part lists its rows' keys, so it is read by the page.
		if col, ok := s.m.Column(role); ok && col.Indexed && !part.direct {
			return s.fetch(ctx, part, "true", Ref(col.Name))
		}
	}
	end := int64(1) // an empty table is read too, so that a missing privilege shows
	for _, h := range part.Heaps {
		end = max(end, h.Pages)
	}
	for step := int64(4); end > 0 && step < samplePages && len(s.found) < s.n; end, step = end-step, 2*step {
		if err := s.fetch(ctx, part, Pages(max(0, end-step), end), "t.ctid"); err != nil {
			return err
		}
	}
	return nil
}

func (s *sampler) fetch(ctx context.Context, part Part, filter, newest string) error {
	where, err := part.Where(ctx, s.tx, filter)
	if err != nil {
		return err
	}
	rows, _ := s.tx.Query(ctx, fmt.Sprintf("SELECT %s FROM (SELECT * FROM %s t WHERE %s ORDER BY %s DESC LIMIT %d) t WHERE %s LIMIT %d",
		each(names(s.m.Table.Columns), Ref), s.m.Table.SQL(), where, newest, sampleRows, s.wanted, s.n-len(s.found)), Afresh)
	for s.arena.Size() < sampleBytes && rows.Next() {
		var row [][]byte
		for _, value := range rows.RawValues() {
			row = append(row, s.arena.Copy(value))
		}
		s.found = append(s.found, row)
	}
	rows.Close()
	return rows.Err()
}

// Newest returns the condition that a row lies on the last pages of t's newest partitions.
func Newest(ctx context.Context, q pg.Querier, t decode.Table) (string, error) {
	const pages = 64
	parts, err := Parts(ctx, q, t)
	if err != nil {
		return "", err
	}
	part := parts[len(parts)-1]
	var end int64
	for _, h := range part.Heaps {
		end = max(end, h.Pages)
	}
	return part.Where(ctx, q, Pages(max(0, end-pages), end))
}

// Upkeep is what the catalog and the statistics say of a table's growth.
type Upkeep struct {
	Bytes         int64
	Deleted       bool // some row, at some time
	MarkerIndexed bool
}

// ReadUpkeep reads no row, and fails if the table is locked against reading.
func ReadUpkeep(ctx context.Context, q pg.Querier, m *decode.Mapping) (u Upkeep, err error) {
	heaps, err := Heaps(ctx, q, m.Table)
	if err != nil {
		return u, err
	}
	var oids []uint32
	for _, h := range heaps {
		oids = append(oids, h.OID)
	}
	var markers []int16
	for _, k := range m.Markers {
		markers, u.MarkerIndexed = append(markers, k.Column.Num), u.MarkerIndexed || k.Column.Indexed
	}
	// A partial index depends on the columns of its predicate.
	err = q.QueryRow(ctx, `
		SELECT coalesce(sum(pg_relation_size(oid)), 0), coalesce(sum(pg_stat_get_tuples_deleted(oid)) > 0, false),
		       $4 OR EXISTS (SELECT FROM pg_depend JOIN pg_index ON indexrelid = objid
		                     WHERE classid = 'pg_class'::regclass AND refobjid = $2 AND refobjsubid = ANY ($3::int2[]) AND indpred IS NOT NULL)
		FROM unnest($1::oid[]) oid`, oids, m.Table.OID, markers, u.MarkerIndexed).Scan(&u.Bytes, &u.Deleted, &u.MarkerIndexed)
	return u, err
}
