package table

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// ErrRewritten means that a snapshot no longer shows the table's rows. Take a new one.
var ErrRewritten = errors.New("the table was rewritten while it was being read")

// Heap is where the rows of a table or of one partition lie.
type Heap struct {
	OID, File uint32
	Pages     int64
}

// Heaps lists t's storage, and holds no lock for it. File is as of the transaction's snapshot, and Pages
// as of now.
func Heaps(ctx context.Context, q pg.Querier, t decode.Table) ([]Heap, error) {
	rows, _ := q.Query(ctx, `
		WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
		SELECT oid, relfilenode, coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int
		FROM tree JOIN pg_class USING (oid) WHERE relkind = 'r' ORDER BY oid`, t.OID)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Heap])
}

// Pages is the condition that a row lies on pages [from, to) of its heap.
func Pages(from, to int64) string {
	return fmt.Sprintf("t.ctid >= '(%d,0)'::tid AND t.ctid < '(%d,0)'::tid", from, to)
}

// turnPages is the most pages that one turn of a walk reads, over all heaps.
const turnPages = 2048

// walk visits all of t, a few pages in each transaction, until visit returns
// false. A visit is repeated if it fails on a lock. It returns the heaps walked.
func walk(ctx context.Context, conn *pg.Conn, snapshot string, t decode.Table, visit func(tx pgx.Tx, pages string) (bool, error)) ([]Heap, error) {
	var heaps []Heap
	var parts []Part
	err := Turn(ctx, conn, snapshot, func(tx pgx.Tx) (err error) {
		if heaps, err = Heaps(ctx, tx, t); err != nil {
			return err
		}
		parts, err = PartsOf(ctx, tx, t, heaps)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		more, err := walkPart(ctx, conn, snapshot, t, part, visit)
		if err != nil || !more {
			return heaps, err
		}
	}
	return heaps, nil
}

// walkPart reports whether visit wants more. It visits an empty part too, so that a missing privilege shows now.
func walkPart(
	ctx context.Context, conn *pg.Conn, snapshot string, t decode.Table, part Part, visit func(pgx.Tx, string) (bool, error),
) (more bool, err error) {
	for from, step := int64(0), int64(4); ; {
		var took time.Duration
		err := reading(ctx, conn, snapshot, t, func(tx pgx.Tx) error {
			start := time.Now()
			pages, err := part.Where(ctx, tx, Pages(from, from+step))
			if err != nil {
				return err
			}
			more, err = visit(tx, pages)
			took = time.Since(start)
			return err
		})
		from += step
		var left int64
		for _, h := range part.Heaps {
			if h.Pages > from {
				left++
			}
		}
		if err != nil || !more || left == 0 {
			return more, err
		}
		step = max(4, Pace(step, took, turnPages/left))
	}
}

// unchanged fails if a heap has been rewritten or dropped. Its rows have then
// moved, or are invisible to older snapshots, with no error.
func unchanged(ctx context.Context, conn *pg.Conn, heaps []Heap) error {
	oids, files := make([]uint32, len(heaps)), make([]uint32, len(heaps))
	for i, h := range heaps {
		oids[i], files[i] = h.OID, h.File
	}
	return Turn(ctx, conn, "", func(tx pgx.Tx) error {
		var changed bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM unnest($1::oid[], $2::oid[]) h(oid, file)
			WHERE pg_relation_filenode(oid) IS DISTINCT FROM file)`, oids, files).Scan(&changed)
		if err == nil && changed {
			return ErrRewritten
		}
		return err
	})
}
