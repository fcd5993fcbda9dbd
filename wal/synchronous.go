package wal

import (
	"context"
	"fmt"
	"time"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// SynchronousStandbys returns synchronous_standby_names, and fails as CheckServer
// does if that names walpost. CheckServer's other settings change only at a restart.
func SynchronousStandbys(ctx context.Context, q pg.Querier) (string, error) {
	var names, application string
	err := q.QueryRow(ctx, `SELECT current_setting('synchronous_standby_names'), current_setting('application_name')`).
		Scan(&names, &application)
	if err != nil {
		return "", fmt.Errorf("read the server's settings: %w", err)
	}
	if namesStandby(names, application) {
		return names, CheckServer(ctx, q)
	}
	return names, nil
}

// Startup is the server's last start. A commit that was then waiting for a
// synchronous standby has been visible since, whether or not a standby has it.
type Startup struct {
	at time.Time
	// recovered is the end of the last crash recovery, or 0. When a backend crashes,
	// the server recovers and keeps its start time.
	recovered event.LSN

	Standbys string    // synchronous_standby_names, as of Now
	Now      time.Time // by the server's clock
}

// ReadStartup needs no privilege.
func ReadStartup(ctx context.Context, q pg.Querier) (Startup, error) {
	var s Startup
	err := q.QueryRow(ctx, `SELECT pg_postmaster_start_time(), coalesce(pg_last_wal_replay_lsn() - '0/0', 0),
		current_setting('synchronous_standby_names'), now()`).Scan(&s.at, &s.recovered, &s.Standbys, &s.Now)
	if err != nil {
		return s, fmt.Errorf("read when the server started: %w", err)
	}
	return s, nil
}

// Precedes reports whether the event is known to have been committed after the
// startup. That is not known of a row that was read from the table.
func (s Startup) Precedes(o event.Origin) bool {
	return o.Commit != 0 && o.Commit >= s.recovered && o.Time.After(s.at)
}
