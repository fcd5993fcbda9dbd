package e2e

import (
	"context"
	"testing"

	"example.com/walpost/test/testbed"
)

// Patroni copies a slot in this way.
func TestSlotCopiedWithoutItsSnapshotIsAGap(t *testing.T) {
	r := newSynchronousRig(t, "on")
	primary := r.db.Server
	if primary.Version() >= 17 {
		r.must(r.standby.Exec(t.Context(), `ALTER SYSTEM SET sync_replication_slots = off`))
		r.must(r.standby.Restart(t.Context(), testbed.Fast))
	}
	r.nameStandby("second")
	relay := r.start(r.flags...)

	// The slot comes to restart from a point at which a transaction was open.
	release := r.holdTransaction()
	open := testbed.Value[string](t, r.db, `SELECT pg_current_wal_insert_lsn()::text`)
	r.must(testbed.Until(t.Context(), "the slot to move on", func(context.Context) (bool, error) {
		r.sql(`CHECKPOINT`)
		r.emit(1, "a")
		r.awaitMarked()
		return testbed.Value[bool](t, r.db, `SELECT restart_lsn >= $1::text::pg_lsn`+ourSlot, open), nil
	}))
	r.must(relay.Stop(t.Context()))
	release()
	r.must(r.standby.CopySlot(t.Context(), primary, r.ownName()))
	r.emit(3, "a")
	r.must(primary.Stop(t.Context(), testbed.Immediate))
	r.moveTo(r.standby, nil)
	r.sql(`SELECT pg_promote()`)

	relay = r.NewRelay(t)
	r.sql(`CHECKPOINT`) // its record of running transactions completes the snapshot
	r.awaitGap(relay, "without pg_logical/snapshots")
	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	r.awaitMarked()
	r.verify()
}
