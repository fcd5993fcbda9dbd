package recovery

import (
	"context"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// settleStaged deals with the dead letters that an exactly-once relay stored for a batch
// that no checkpoint covers. The rows before such a letter are sent again, and it would
// overtake them. So it is dropped if its own row will be sent in its turn, and otherwise
// kept, as the only copy.
func (r Recovery) settleStaged(ctx context.Context, sources []table.Source) error {
	row := r.Row
	for _, source := range sources {
		oid := source.Mapping.Table.OID
		staged, err := pg.Get(ctx, r.Conn, func(ctx context.Context, q pg.Querier) (deadletter.Staged, error) {
			return deadletter.ListStaged(ctx, q, row.Slot, oid, row.Batch)
		})
		if err != nil {
			return err
		}
		if len(staged.Rows) == 0 {
			continue
		}
		found, err := table.Sends(ctx, r.Conn, source.Mapping, source.Selection, staged.Rows)
		if err != nil {
			return err
		}
		err = r.Conn.Do(ctx, func(conn *pgx.Conn) error { return staged.Drop(ctx, conn, row.Slot, found) })
		if err != nil {
			return err
		}
	}
	return r.Conn.Do(ctx, func(conn *pgx.Conn) error { return deadletter.Keep(ctx, conn, row.Slot, row.Batch) })
}
