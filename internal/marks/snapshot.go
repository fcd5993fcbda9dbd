package marks

import (
	"context"
	"slices"

	"example.com/walpost/internal/pg"
)

// snapshot tells which inserts can be seen. The stream carries a commit before
// other sessions see it, so a row that is absent may be early and not deleted.
type snapshot struct {
	next    uint32
	running []uint32 // sorted
}

// takeSnapshot must precede the statements that it vouches for.
func takeSnapshot(ctx context.Context, q pg.Querier) (snapshot, error) {
	var s snapshot
	err := q.QueryRow(ctx, `SELECT pg_snapshot_xmax(s)::xid::text::bigint, ARRAY(SELECT x::xid::text::bigint FROM pg_snapshot_xip(s) x ORDER BY 1)
		FROM pg_current_snapshot() s`).Scan(&s.next, &s.running)
	return s, err
}

// sees reports whether the committed transaction xid is visible. Ids wrap around,
// and those under 1 stand for a row that was read from the table.
func (s snapshot) sees(xid int64) bool {
	_, running := slices.BinarySearch(s.running, uint32(xid))
	return xid <= 0 || uint32(xid)-s.next >= 1<<31 && !running
}
