package marks

import (
	"context"

	"example.com/walpost/internal/pg"
)

// Sees is Visible for any number of transactions. Ids wrap around, so its result must not be kept for long.
func Sees(ctx context.Context, q pg.Querier) (func(xid uint32) bool, error) {
	s, err := takeSnapshot(ctx, q)
	return func(xid uint32) bool { return s.sees(int64(xid)) }, err
}
