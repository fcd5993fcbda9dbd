package status

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// findOldestRow is findOldest for a polling relay, which only its tables can answer.
func (s *Status) findOldestRow(ctx context.Context, conn *pg.Conn, found checkpoint.Found, age func(time.Time) *float64) {
	s.Oldest = new(0.0)
	if s.Letters.oldest != nil {
		s.Oldest = age(*s.Letters.oldest)
	}
	tables, err := pg.Get(ctx, conn, func(ctx context.Context, q pg.Querier) (*outbox.Set, error) {
		return outbox.Open(ctx, q, found.Coverage, found.Row.Settings)
	})
	if err != nil {
		s.Oldest, s.Why = nil, notInAMoment+err.Error()
		return
	}
	for _, m := range tables.Mappings {
		switch pending, created, err := firstPending(ctx, conn, m, s.Slot); {
		case err != nil:
			s.Oldest, s.Why = nil, notInAMoment+err.Error()
			return
		case pending && created.IsZero():
			s.Oldest, s.Why = nil, "rows of "+m.Table.String()+" are pending, and have no creation time"
			return
		case pending:
			s.Oldest = new(max(*s.Oldest, *age(created)))
		}
	}
}

const notInAMoment = "cannot find the pending rows in a moment: "

// firstPending has a transaction for each table, since the locks of many would add up.
func firstPending(ctx context.Context, conn *pg.Conn, m *decode.Mapping, slot string) (pending bool, created time.Time, err error) {
	err = conn.Tx(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL statement_timeout = '2s'; "+table.Careful); err != nil {
			return err
		}
		pending, created, err = table.FirstPending(ctx, tx, m, slot)
		return err
	})
	return pending, created, err
}
