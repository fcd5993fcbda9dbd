package table

import (
	"context"
	"errors"
	"fmt"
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
	// Whole copies the rows and not their keys however large they are, so that
	// deleting them loses nothing. Otherwise that is done only up to wholeBytes.
	Whole bool
	// Merged prepares for Staged.Holds and the Take methods.
	Merged bool
}

// Copy replaces the work table's content with the sources' rows as of the
// exported snapshot. It is Stage and then Store.
func Copy(ctx context.Context, conn *pg.Conn, work Work, snapshot string, sources []Source) (Counts, error) {
	staged, err := Stage(ctx, conn, snapshot, sources)
	if err != nil {
		return Counts{}, err
	}
	return staged.Store(ctx, work)
}

// Store replaces the work table's content with the staged rows, one table after
// another. It takes many transactions, so the content counts only once it has
// returned nil.
func (s *Staged) Store(ctx context.Context, work Work) (Counts, error) {
	err := Turn(ctx, s.conn, "", func(tx pgx.Tx) error { return work.reset(ctx, tx) })
	if err != nil {
		return Counts{}, err
	}
	for _, t := range s.tables {
		s.counts.Selected, err = t.number(ctx, work, s.counts.Selected)
		if err != nil {
			return Counts{}, fmt.Errorf("fill the work table: %w", err)
		}
	}
	return s.counts, nil
}

// bookmark is a staged row, and its number in the work table.
type bookmark struct {
	number int64
	row    pgtype.TID // not valid before the table's first row
}

// number moves the staged rows to the work table, numbered from after+1, and
// returns the last number.
func (t *staging) number(ctx context.Context, work Work, after int64) (int64, error) {
	mark := bookmark{number: after}
	for more := true; more; {
		var next bookmark
		err := t.inOrder(ctx, func(tx pgx.Tx) (err error) {
			next, more, err = t.storeSome(ctx, tx, work, mark)
			return err
		})
		if err != nil {
			return 0, err
		}
		mark = next
	}
	return mark.number, nil
}

// storeSome stores chunks for as long as one turn may last, and drops the staging
// table after the last.
func (t *staging) storeSome(ctx context.Context, tx pgx.Tx, work Work, mark bookmark) (_ bookmark, more bool, err error) {
	for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
		sql := fmt.Sprintf(`WITH chunk AS (%s), stored AS (
				INSERT INTO %s (slot, last, table_oid, whole, columns, cells)
				SELECT $2, $3::bigint + count(*), $4, $5, $6, array_agg(cells ORDER BY before) FROM chunk HAVING count(*) > 0
				RETURNING last)
			SELECT last, (SELECT staged FROM chunk ORDER BY before DESC LIMIT 1) FROM stored`, t.chunkSQL(t.after(mark.row)), work.table)
		row := tx.QueryRow(ctx, sql, mark.row, work.slot, mark.number, t.m.Table.OID, t.whole, t.columnNumbers())
		err := row.Scan(&mark.number, &mark.row)
		if errors.Is(err, pgx.ErrNoRows) {
			_, err = tx.Exec(ctx, "DROP TABLE "+t.name)
			return mark, false, err
		}
		if err != nil {
			return mark, false, err
		}
	}
	return mark, true, nil
}
