package marks

import (
	"context"
	"slices"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// Sees returns a test of whether the statements that follow see a committed
// transaction. Ids wrap around, so it must not be kept for long.
func Sees(ctx context.Context, q pg.Querier) (func(xid uint32) bool, error) {
	s, err := takeSnapshot(ctx, q)
	return func(xid uint32) bool { return s.sees(int64(xid)) }, err
}

// Visible is Sees for one transaction.
func Visible(ctx context.Context, q pg.Querier, xid uint32) (bool, error) {
	sees, err := Sees(ctx, q)
	return sees(xid), err
}

// CountVisible returns how many of the events come before the first one whose
// transaction other sessions cannot see yet.
func CountVisible(ctx context.Context, q pg.Querier, events []event.Event) (int, error) {
	sees, err := Sees(ctx, q)
	if err != nil {
		return 0, err
	}
	first := slices.IndexFunc(events, func(e event.Event) bool { return !sees(e.Xid) })
	if first < 0 {
		return len(events), nil
	}
	return first, nil
}
