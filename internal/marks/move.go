package marks

import (
	"context"
	"fmt"

	"example.com/walpost/internal/pg"
)

// Move gives the rows that await a mark to the same tables under new OIDs.
func Move(ctx context.Context, q pg.Querier, slot string, from, to []uint32) error {
	// Their transactions have ended, and the numbers mean nothing in a restored database.
	_, err := q.Exec(ctx, `WITH old AS (DELETE FROM walpost.unmarked WHERE slot = $1 AND table_oid = ANY ($2) AND $2::oid[] <> $3::oid[] RETURNING table_oid, row_key)
		INSERT INTO walpost.unmarked (slot, table_oid, row_key, xid)
		SELECT $1, ($3::oid[])[array_position($2::oid[], table_oid)], row_key, 0 FROM old ON CONFLICT DO NOTHING`, slot, from, to)
	if err != nil {
		return fmt.Errorf("move the rows that await a mark to the new table: %w", err)
	}
	return nil
}
