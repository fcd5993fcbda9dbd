package marks

import (
	"context"
	"slices"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// CountVisible returns how many of the events come before the first one whose
// transaction other sessions cannot see yet.
func CountVisible(ctx context.Context, q pg.Querier, events []event.Event) (int, error) {
	now, err := takeSnapshot(ctx, q)
	if err != nil {
		return 0, err
	}
	first := slices.IndexFunc(events, func(e event.Event) bool { return !now.sees(int64(e.Xid)) })
	if first < 0 {
		return len(events), nil
	}
	return first, nil
}
