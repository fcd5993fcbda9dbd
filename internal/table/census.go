package table

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// Counts describes the rows within a selection's time and key bounds.
type Counts struct {
	Selected int64
	Done     int64 // marked, whether selected or not
	// Other counts rows that are neither pending nor done, and were left out for
	// that, by the name of their state. The names are the application's text.
	Other map[string]int64
	// Unordered is known only once the rows are staged.
	Unordered Unordered
}

// LeftOut is the sum of Other.
func (c Counts) LeftOut() (rows int64) {
	for _, n := range c.Other {
		rows += n
	}
	return rows
}

// stateNames is how many states Counts tells apart.
const stateNames = 32

// count adds the rows that meet where, and of those the ones that meet selected.
func (c *Counts) count(ctx context.Context, tx pgx.Tx, m *decode.Mapping, s Selection, where, selected string) error {
	rows, _ := tx.Query(ctx, fmt.Sprintf("SELECT %s, count(*), count(*) FILTER (WHERE %s), count(*) FILTER (WHERE %s) FROM %s t WHERE %s GROUP BY 1",
		otherState(m), Done(m), selected, m.Table.SQL(), where), Afresh)
	var state *string
	var all, done, chosen int64
	_, err := pgx.ForEachRow(rows, []any{&state, &all, &done, &chosen}, func() error {
		c.Selected += chosen
		c.Done += done
		if state == nil || s.Rows == All {
			return nil
		}
		if c.Other == nil {
			c.Other = map[string]int64{}
		}
		if c.Other[*state] == 0 && len(c.Other) >= stateNames {
			*state = "other"
		}
		c.Other[*state] += all
		return nil
	})
	return err
}

// Census counts a table's rows. It holds no snapshot, so a row that is updated
// meanwhile may count twice or not at all.
func Census(ctx context.Context, conn *pg.Conn, m *decode.Mapping, s Selection) (Counts, error) {
	var counts Counts
	bounds, err := s.bounds(ctx, conn, m)
	if err != nil {
		return counts, err
	}
	_, err = walk(ctx, conn, "", m.Table, func(tx pgx.Tx, pages string) (bool, error) {
		return true, counts.count(ctx, tx, m, s, pages+" AND "+bounds, s.state(m))
	})
	return counts, err
}

// Peek reports whether the table has any row, and any that is marked. It reads
// no further than it must.
func Peek(ctx context.Context, conn *pg.Conn, m *decode.Mapping) (hasRows, hasMarked bool, err error) {
	_, err = walk(ctx, conn, "", m.Table, func(tx pgx.Tx, pages string) (bool, error) {
		var some bool
		err := tx.QueryRow(ctx, fmt.Sprintf("SELECT count(*) > 0, coalesce(bool_or(%s), false) FROM %s t WHERE %s",
			Done(m), m.Table.SQL(), pages), Afresh).Scan(&some, &hasMarked)
		hasRows = hasRows || some
		return !hasRows || len(m.Markers) > 0 && !hasMarked, err
	})
	return hasRows, hasMarked, err
}

// Selected reports, for each Event.Row, whether the table has that row within
// s's time and key bounds, in whatever state. A nil address is never found.
func Selected(ctx context.Context, conn *pg.Conn, m *decode.Mapping, s Selection, rows [][]byte) ([]bool, error) {
	return s.has(ctx, conn, m, rows, "true")
}

// Sends is Selected for rows that are also in a state that s selects. What the
// relay's own tables say of them does not count.
func Sends(ctx context.Context, conn *pg.Conn, m *decode.Mapping, s Selection, rows [][]byte) ([]bool, error) {
	s.Slot = ""
	return s.has(ctx, conn, m, rows, s.state(m))
}

// has reports which rows are within the bounds and meet cond.
func (s Selection) has(ctx context.Context, conn *pg.Conn, m *decode.Mapping, rows [][]byte, cond string) ([]bool, error) {
	found := make([]bool, len(rows))
	bounds, err := s.bounds(ctx, conn, m)
	if err != nil || len(m.Table.Key) == 0 {
		return found, err
	}
	var addressed []int
	for i, row := range rows {
		if row != nil {
			addressed = append(addressed, i)
		}
	}
	for part := range slices.Chunk(addressed, 5*chunkRows) {
		some := make([][]byte, len(part))
		for i, at := range part {
			some[i] = rows[at]
		}
		err := reading(ctx, conn, "", m.Table, func(tx pgx.Tx) error {
			keys, err := NewKeys(ctx, tx, m.Table, m.Table.Key)
			if err != nil {
				return err
			}
			which, err := keys.Which(ctx, tx, some, bounds+" AND "+cond)
			for i, ok := range which {
				found[part[i]] = ok
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
