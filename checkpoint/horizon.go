package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// Horizon bounds the transactions that a checkpoint does not cover. A recovery
// selects by it where rows do not show whether they were delivered. The zero value,
// which earlier releases stored, bounds nothing.
type Horizon struct {
	// Xid is the oldest transaction id that was in use. Every earlier one is covered.
	Xid uint64 `json:"xid"`
	// Began is when the oldest open transaction of the database began, of those
	// that the relay's role may see.
	Began time.Time `json:"began"`
	// Origin is the xmin of a row that is never updated. Whatever keeps it, such as
	// a failover or pg_upgrade, keeps every row's xmin; restoring a dump does not.
	Origin uint32 `json:"origin"`
}

// Sample is the Horizon of any position at or past LSN.
type Sample struct {
	Horizon
	LSN event.LSN
}

// TakeSample reads a Sample. The statement's snapshot is taken before the WAL position
// is read, so a transaction that the snapshot shows as ended has its commit below it.
func TakeSample(ctx context.Context, q pg.Querier) (Sample, error) {
	var s Sample
	err := q.QueryRow(ctx, `
		SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
		       least(now(), (SELECT min(xact_start) FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL)),
		       (SELECT xmin FROM walpost.migrations ORDER BY version LIMIT 1),
		       pg_current_wal_insert_lsn() - '0/0'`).Scan(&s.Xid, &s.Began, &s.Origin, &s.LSN)
	if err != nil {
		return s, fmt.Errorf("read the oldest open transaction: %w", err)
	}
	return s, nil
}

// XidValid reports whether h.Xid can be compared with the xmin of rows in the
// database where now was taken.
func (h Horizon) XidValid(now Sample) bool {
	return h.Xid != 0 && h.Origin == now.Origin && h.Xid <= now.Xid
}

// maxSamples bounds the samples of a relay that is far behind.
const maxSamples = 256

// Samples are those that the relay has yet to reach, the oldest first.
type Samples []Sample

// Add appends a sample. When there are too many it drops every other one, which
// only makes some horizons older than they need be.
func (s *Samples) Add(sample Sample) {
	if len(*s) == maxSamples {
		for i := range maxSamples / 2 {
			(*s)[i] = (*s)[2*i]
		}
		*s = (*s)[:maxSamples/2]
	}
	*s = append(*s, sample)
}

// Reach removes the samples up to end, and returns the horizon of the last of them.
func (s *Samples) Reach(end event.LSN) (horizon Horizon, reached bool) {
	n := 0
	for n < len(*s) && (*s)[n].LSN <= end {
		horizon = (*s)[n].Horizon
		n++
	}
	*s = slices.Delete(*s, 0, n)
	return horizon, n > 0
}
