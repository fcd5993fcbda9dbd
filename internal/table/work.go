package table

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// A chunk of the work table holds this many rows, and at most one row beyond
// this many bytes.
const (
	chunkRows  = 1000
	chunkBytes = 1 << 20
)

// Work is a work table: the numbered rows that Copy chose and Read sends.
type Work struct{ table, slot string }

// Stored is a relay's work table. It outlives the connection.
func Stored(slot string) Work { return Work{"walpost.backfill", slot} }

// Temporary is a work table that only its connection sees.
func Temporary() Work { return Work{table: "pg_temp.walpost_work"} }

// Clear empties a relay's work table.
func Clear(ctx context.Context, q pg.Querier, slot string) error { return Stored(slot).clear(ctx, q) }

func (w Work) reset(ctx context.Context, tx pgx.Tx) error {
	if w == Temporary() {
		_, err := tx.Exec(ctx, `CREATE TEMPORARY TABLE IF NOT EXISTS walpost_work
			(slot text, last bigint, table_oid oid, whole boolean, columns smallint[], cells text[][], PRIMARY KEY (slot, last))`)
		if err != nil {
			return noTemporary(tx, err)
		}
	}
	return w.clear(ctx, tx)
}

func (w Work) clear(ctx context.Context, q pg.Querier) error {
	if _, err := q.Exec(ctx, "DELETE FROM "+w.table+" WHERE slot = $1", w.slot); err != nil {
		return fmt.Errorf("clear the work table: %w", err)
	}
	return nil
}

// chunk is a run of rows of one table, which ends with number last. It reuses its
// memory.
type chunk struct {
	last    int64
	table   uint32
	whole   bool // the rows are themselves, and not their keys
	columns []int16
	rows    [][][]byte
	cells   cells
}

// split divides the cells into rows.
func (c *chunk) split() {
	c.rows = slices.AppendSeq(c.rows[:0], slices.Chunk(c.cells.values, max(1, len(c.columns))))
}

// cells takes an array from pgx, which would otherwise allocate for each element.
type cells struct {
	arena  event.Batch
	values [][]byte
}

func (c *cells) SetDimensions([]pgtype.ArrayDimension) error {
	c.arena.Reset()
	clear(c.values)
	c.values = c.values[:0]
	return nil
}

func (c *cells) ScanIndex(int) any  { return c }
func (c *cells) ScanIndexType() any { return c }

func (c *cells) ScanBytes(value []byte) error {
	c.values = append(c.values, c.arena.Copy(value))
	return nil
}

// after reads into c the chunk that follows row number n, and returns its rows
// after that one: none at the end.
func (w Work) after(ctx context.Context, conn *pg.Conn, n int64, c *chunk) ([][][]byte, error) {
	err := Turn(ctx, conn, "", func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, "SELECT last, table_oid, whole, columns, cells FROM "+w.table+
			" WHERE slot = $1 AND last > $2 ORDER BY last LIMIT 1", w.slot, n).Scan(&c.last, &c.table, &c.whole, &c.columns, &c.cells)
	})
	c.split()
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the work table: %w", err)
	case c.last-n > int64(len(c.rows)):
		return nil, fmt.Errorf("the work table has lost the rows after number %d", n)
	}
	return c.rows[int64(len(c.rows))-(c.last-n):], nil
}
