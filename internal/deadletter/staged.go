package deadletter

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// Staged is letters that Stage wrote, and that no checkpoint has made final.
type Staged struct {
	Rows [][]byte // the Event.Row of each
	seqs []int64
}

// ListStaged returns the letters of one table that were stored after batch. It leaves
// out those that have no row key, and those that an operator has acted on.
func ListStaged(ctx context.Context, q pg.Querier, slot string, table uint32, batch int64) (Staged, error) {
	rows, _ := q.Query(ctx, `SELECT seq, row_key FROM walpost.dead_letters
		WHERE slot = $1 AND table_oid = $2 AND stored_in > $3 AND row_key IS NOT NULL AND request IS NULL AND state <> 'discarded'`,
		slot, table, batch)
	var staged Staged
	var seq int64
	var key []string
	_, err := pgx.ForEachRow(rows, []any{&seq, &key}, func() error {
		staged.seqs, staged.Rows = append(staged.seqs, seq), append(staged.Rows, event.JoinRow(key))
		return nil
	})
	if err != nil {
		return staged, fmt.Errorf("read dead letters: %w", err)
	}
	return staged, nil
}

// Drop deletes the letters whose element of which is set.
func (s Staged) Drop(ctx context.Context, q pg.Querier, slot string, which []bool) error {
	var seqs []int64
	for i, seq := range s.seqs {
		if which[i] {
			seqs = append(seqs, seq)
		}
	}
	if _, err := q.Exec(ctx, `DELETE FROM walpost.dead_letters WHERE slot = $1 AND seq = ANY ($2)`, slot, seqs); err != nil {
		return fmt.Errorf("drop staged dead letters: %w", err)
	}
	return nil
}
