package testbed

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// SmallLockTable returns the settings of a server with room for 400 locks.
func SmallLockTable() map[string]string {
	return map[string]string{"max_locks_per_transaction": "10", "max_connections": "40", "autovacuum": "off"}
}

// LockPeak is the most locks that one of walpost's sessions was seen to hold on
// relations of the schema public, and its statement at that time.
type LockPeak struct {
	Locks int
	Query string
}

// WatchLocks samples pg_locks until the returned function is called.
func (d *Database) WatchLocks(t testing.TB) (stop func() LockPeak) {
	const sample = `SELECT coalesce(max(locks), 0), coalesce((array_agg(left(query, 300) ORDER BY locks DESC))[1], '')
		FROM pg_sleep(0.002), pg_stat_activity JOIN (
			SELECT pid, count(DISTINCT relation) AS locks FROM pg_locks
			WHERE relation IN (SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace) GROUP BY pid) l USING (pid)
		WHERE application_name LIKE 'walpost%' AND datname = current_database()`
	ctx, cancel := context.WithCancel(t.Context())
	var (
		watching sync.WaitGroup
		peak     LockPeak
		err      error
	)
	watching.Go(func() {
		for ctx.Err() == nil && err == nil {
			var now LockPeak
			err = d.QueryRow(context.WithoutCancel(ctx), sample).Scan(&now.Locks, &now.Query)
			if now.Locks > peak.Locks {
				peak = now
			}
		}
	})
	t.Cleanup(watching.Wait)
	return func() LockPeak {
		cancel()
		watching.Wait()
		require.NoError(t, err)
		return peak
	}
}
