package table

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// Source is some rows of one table.
type Source struct {
	Mapping   *decode.Mapping
	Selection Selection
	Whole     bool // copy the rows and not their keys, so that deleting them loses nothing
}

// Copy replaces the work table's content with the sources' rows as of the
// exported snapshot, one table after another. It takes many transactions, so the
// content counts only once it has returned nil. With no snapshot, a row that is
// updated meanwhile may be copied twice or not at all.
func Copy(ctx context.Context, conn *pg.Conn, work Work, snapshot string, sources []Source) (Counts, error) {
	var counts Counts
	if err := Turn(ctx, conn, "", func(tx pgx.Tx) error { return work.reset(ctx, tx) }); err != nil {
		return counts, err
	}
	for _, source := range sources {
		m, s := source.Mapping, source.Selection
		c := copier{conn: conn, work: work, m: m, counts: &counts, whole: source.Whole}
		if err := c.prepare(ctx); err != nil {
			return counts, err
		}
		if err := c.stage(ctx, snapshot, s); err != nil {
			return counts, err
		}
		if err := c.number(ctx); err != nil {
			return counts, fmt.Errorf("fill the work table: %w", err)
		}
	}
	return counts, nil
}

// copier copies one table. Its rows go through a temporary table whose index
// sorts them bit by bit: a single sort would hold the connection for seconds.
type copier struct {
	conn    *pg.Conn
	work    Work
	m       *decode.Mapping
	counts  *Counts
	whole   bool
	columns []string
}

func (c *copier) prepare(ctx context.Context) error {
	return Turn(ctx, c.conn, "", func(tx pgx.Tx) error {
		// A key that can be NULL or repeated would lose or repeat rows.
		err := tx.QueryRow(ctx, `SELECT $3 OR NOT EXISTS (SELECT FROM pg_index i
			WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
			AND (SELECT count(*) FROM pg_attribute WHERE attrelid = indrelid AND attnotnull AND attname = ANY($2::name[])
				AND attnum = ANY(indkey[:indnkeyatts - 1])) = indnkeyatts)`, c.m.Table.OID, c.m.Table.Key, c.whole).Scan(&c.whole)
		if err != nil {
			return err
		}
		c.columns = c.m.Table.Key
		if c.whole {
			c.columns = names(c.m.Reads())
		}
		_, err = tx.Exec(ctx, `DROP TABLE IF EXISTS pg_temp.walpost_staging;
			CREATE TEMPORARY TABLE walpost_staging (seq bigint, word text COLLATE "C", at bigint, heap oid, place tid, size integer, cells text[]);
			CREATE INDEX ON pg_temp.walpost_staging (seq, word, at, heap, place)`)
		return noTemporary(tx, err)
	})
}

func (c *copier) stage(ctx context.Context, snapshot string, s Selection) error {
	bounds, err := s.bounds(ctx, c.conn, c.m)
	if err != nil {
		return err
	}
	heaps, err := walk(ctx, c.conn, snapshot, c.m.Table, func(tx pgx.Tx, pages string) (bool, error) {
		where := pages + " AND " + bounds
		_, err := tx.Exec(ctx, fmt.Sprintf(`INSERT INTO pg_temp.walpost_staging SELECT seq, word, at, heap, place, pg_column_size(cells), cells
			FROM (SELECT %s, t.tableoid, t.ctid, %s FROM %s t WHERE %s AND %s OFFSET 0) r(seq, word, at, heap, place, cells)`,
			order(c.m), printedArray(c.columns), c.m.Table.SQL(), where, s.state(c.m)))
		if err != nil || len(c.m.Markers) == 0 {
			return true, err
		}
		return true, c.counts.count(ctx, tx, c.m, s, where, "false")
	})
	if err != nil {
		return err
	}
	return unchanged(ctx, c.conn, heaps)
}

// bookmark is a place in the staging table's order, and the rows before it.
type bookmark struct {
	count int64
	seq   int64
	word  string
	at    int64
	heap  uint32
	place pgtype.TID
}

func (c *copier) number(ctx context.Context) error {
	sql := fmt.Sprintf(`
		WITH ahead AS (
			SELECT *, sum(size) OVER (ORDER BY seq, word, at, heap, place ROWS UNBOUNDED PRECEDING) - size AS before
			FROM (SELECT * FROM pg_temp.walpost_staging WHERE (seq, word, at, heap, place) > ($2, $3, $4, $5, $6)
				ORDER BY seq, word, at, heap, place LIMIT %d) s
		), taken AS (SELECT * FROM ahead WHERE before < %d
		), stored AS (
			INSERT INTO %s (slot, last, table_oid, whole, columns, cells)
			SELECT $7, $1::bigint + count(*), $8, $9, $10, array_agg(cells ORDER BY before) FROM taken HAVING count(*) > 0
			RETURNING last)
		SELECT last, seq, word, at, heap, place FROM stored, (SELECT * FROM taken ORDER BY before DESC LIMIT 1) t`,
		chunkRows, chunkBytes, c.work.table)
	numbers := make([]int16, len(c.columns))
	for i, name := range c.columns {
		col, _ := column(c.m.Table, name)
		numbers[i] = col.Num
	}
	mark := bookmark{count: c.counts.Selected, seq: math.MinInt64, at: math.MinInt64, place: pgtype.TID{Valid: true}}
	for done := false; !done; {
		var next bookmark
		err := Turn(ctx, c.conn, "", func(tx pgx.Tx) error {
			// The staging table has no statistics, and a sort would read all of it.
			if _, err := tx.Exec(ctx, "SET LOCAL enable_bitmapscan = off"); err != nil {
				return err
			}
			next, done = mark, false
			for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
				err := tx.QueryRow(ctx, sql, next.count, next.seq, next.word, next.at, next.heap, next.place,
					c.work.slot, c.m.Table.OID, c.whole, numbers).Scan(&next.count, &next.seq, &next.word, &next.at, &next.heap, &next.place)
				if done = errors.Is(err, pgx.ErrNoRows); done {
					_, err = tx.Exec(ctx, "DROP TABLE pg_temp.walpost_staging")
				}
				if done || err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		mark = next
	}
	c.counts.Selected = mark.count
	return nil
}
