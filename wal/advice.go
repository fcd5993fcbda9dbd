package wal

import (
	"context"
	"fmt"

	"example.com/walpost/internal/pg"
)

// Advice is something about the server that does not stop a relay, and may hurt later.
type Advice struct {
	Subject string
	Text    string
	Fix     string // empty if all is well
}

// Advise looks at the server's version, the WAL's cap, open transactions and readiness for a failover.
func Advise(ctx context.Context, q pg.Querier) ([]Advice, error) {
	advice, err := AdviseOnVersion(ctx, q)
	if err != nil {
		return nil, err
	}
	var walCap, idleTimeout string
	var longOpen bool
	// A role that may not see when a transaction began can still see how many came after it.
	err = q.QueryRow(ctx, `
		SELECT current_setting('max_slot_wal_keep_size'), coalesce(current_setting('idle_replication_slot_timeout', true), '0'),
		       EXISTS (SELECT FROM pg_stat_activity
		               WHERE backend_xid IS NOT NULL AND coalesce(xact_start < now() - interval '1 min', age(backend_xid) > 50000))
		       OR EXISTS (SELECT FROM pg_prepared_xacts WHERE prepared < now() - interval '1 min')`).Scan(&walCap, &idleTimeout, &longOpen)
	if err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	capped := Advice{"WAL cap", "a slot holds at most " + walCap, ""}
	if walCap == "-1" {
		capped.Text = "max_slot_wal_keep_size is not set, so the slot of a stopped relay holds WAL until the disk is full; choose a size that the disk can spare"
		capped.Fix = "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();"
	}
	advice = append(advice, capped)
	if idleTimeout != "0" {
		advice = append(advice, Advice{
			"idle slots", "Postgres invalidates the slot of a relay that is stopped for " + idleTimeout + ", which is a gap",
			"ALTER SYSTEM SET idle_replication_slot_timeout = 0; SELECT pg_reload_conf();",
		})
	}
	open := Advice{"transactions", "none has been writing for long", ""}
	if longOpen {
		blockers, err := Blockers(ctx, q)
		if err != nil {
			return nil, fmt.Errorf("list open transactions: %w", err)
		}
		for _, oldest := range blockers[:min(1, len(blockers))] {
			open.Text = oldest + " has been writing for long: until it ends, no slot can be made and none frees WAL"
			open.Fix = "end it, if need be with SELECT pg_terminate_backend(<pid>) or ROLLBACK PREPARED"
		}
	}
	failover, err := adviseOnFailover(ctx, q)
	if err != nil {
		return nil, err
	}
	return append(advice, open, failover), nil
}

// newestTested is the newest major version of Postgres that the test suites run on.
const newestTested = 19

// AdviseOnVersion returns a warning if the server is newer than any that walpost was tested on.
// It needs no replication, so a polling relay can ask too.
func AdviseOnVersion(ctx context.Context, q pg.Querier) ([]Advice, error) {
	var version int
	if err := q.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000`).Scan(&version); err != nil {
		return nil, fmt.Errorf("read the server's version: %w", err)
	}
	if version <= newestTested {
		return nil, nil
	}
	return []Advice{{
		Subject: "version",
		Text: fmt.Sprintf("Postgres %d is newer than this walpost was tested on (%d), and may leave rows out in ways that it cannot see",
			version, newestTested),
		Fix: "upgrade walpost",
	}}, nil
}
