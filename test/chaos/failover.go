package main

import (
	"context"
	"time"

	"example.com/walpost/test/testbed"
)

// failover stops a synchronous standby, kills the primary while commits wait, and
// promotes the standby. The writers learn from it that those commits never happened,
// so the audit counts any of their events as a ghost.
func (r *round) failover(ctx context.Context, _ *instance, f fault) error {
	standby, err := r.postgres.Standby(ctx, "standby")
	if err != nil {
		return err
	}
	defer standby.Close()
	if err := r.makeSynchronous(ctx); err != nil {
		return err
	}
	if err := r.copySlot(ctx, standby); err != nil {
		return err
	}
	leader, err := r.working(ctx, r.relays...)
	if err != nil {
		return err
	}

	if err := standby.Stop(ctx, testbed.Immediate); err != nil {
		return err
	}
	if err := r.db.WaitFor(ctx, `SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`); err != nil {
		return err
	}
	if f.cut { // so that the next session's first write is lost too
		if err := r.restart(leader); err != nil {
			return err
		}
	}
	time.Sleep(f.delay + f.length)
	if err := r.postgres.Stop(ctx, testbed.Immediate); err != nil {
		return err
	}
	return r.postgres.FailOverTo(ctx, standby)
}

// makeSynchronous leaves synchronized_standby_slots empty, so that only the relay holds events back.
func (r *round) makeSynchronous(ctx context.Context) error {
	for _, statement := range []string{`ALTER SYSTEM SET synchronous_standby_names = 'standby'`, `SELECT pg_reload_conf()`} {
		if _, err := r.db.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return r.db.WaitFor(ctx, `SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'`)
}

// copySlot returns once the standby has a slot that it could be read from.
func (r *round) copySlot(ctx context.Context, standby *testbed.Postgres) error {
	for _, statement := range []string{`ALTER SYSTEM SET wal_keep_size = '1GB'`, `SELECT pg_reload_conf()`} {
		if err := standby.Exec(ctx, statement); err != nil {
			return err
		}
	}
	// The standby has no earlier WAL. A relay that confirms this has also read the new setting.
	var now string
	if err := r.db.QueryRow(ctx, `SELECT pg_current_wal_lsn()::text`).Scan(&now); err != nil {
		return err
	}
	slot := "walpost_" + r.db.Name
	err := r.db.WaitFor(ctx, `SELECT restart_lsn > $2::text::pg_lsn FROM pg_replication_slots WHERE slot_name = $1`, slot, now)
	if err != nil {
		return err
	}
	if r.postgres.Version() < 17 {
		return standby.CopySlotAndSnapshots(ctx, r.postgres, slot)
	}
	copied, err := r.db.On(ctx, standby)
	if err != nil {
		return err
	}
	defer copied.Close()
	// A reload wakes the process that copies slots, which would else sleep for up to 30 s.
	return copied.WaitFor(ctx, `SELECT synced AND NOT temporary
		FROM pg_reload_conf(), pg_sleep(0.1), pg_replication_slots WHERE slot_name = $1`, slot)
}
