package e2e

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

const (
	heldForStandby = "waiting for a synchronous standby"
	inSyncRep      = ` FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
)

// synchronousRig is a primary with a standby, and a relay role with the least privileges.
type synchronousRig struct {
	*rig
	standby *testbed.Postgres
	flags   []string
}

func newSynchronousRig(t *testing.T, level string, flags ...string) *synchronousRig {
	settings := map[string]string{"synchronous_commit": level, "max_prepared_transactions": "1"}
	r := &synchronousRig{rig: newRig(t, servers{postgres: settings}, orderedTable, `CREATE ROLE relay LOGIN REPLICATION`)}
	r.sql(r.MustExec(t, 0, "setup", "--print-sql", "--role", "relay").Stdout)
	r.sql(`ALTER ROLE relay SET synchronous_commit = off`)
	r.flags = slices.Concat(flags, []string{"--database-url", r.db.URL + "&user=relay"})
	var err error
	r.standby, err = r.db.Server.Standby(t.Context(), "second")
	r.must(err)
	t.Cleanup(r.standby.Close)
	t.Cleanup(r.db.Server.Close) // else dropping the database would wait for the standby
	return r
}

// nameStandby sets synchronous_standby_names, and returns once commits obey it.
func (r *synchronousRig) nameStandby(name string) {
	r.Helper()
	r.sql(`ALTER SYSTEM SET synchronous_standby_names = '` + name + `'`)
	r.sql(`SELECT pg_reload_conf()`)
	r.await(`SELECT current_setting('synchronous_standby_names') = $1`, name)
	r.sql(`CHECKPOINT`) // the checkpointer tells the other processes
}

func (r *synchronousRig) stopStandby()  { r.must(r.standby.Stop(r.Context(), testbed.Immediate)) }
func (r *synchronousRig) startStandby() { r.must(r.standby.Start(r.Context())) }

// insertSQL is a statement that inserts an audited event.
func (r *synchronousRig) insertSQL(id string) string {
	return `INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES ('` + id + `', '` + r.kind + `', 'a')`
}

// commitWaiting returns once the statement's commit waits for the standby.
func (r *synchronousRig) commitWaiting(statement string) <-chan error {
	r.Helper()
	committed := make(chan error, 1)
	go func() {
		_, err := r.db.Exec(r.Context(), statement)
		committed <- err
	}()
	r.await(`SELECT count(*) = 1` + inSyncRep + ` AND usename = 'postgres'`)
	return committed
}

func (r *synchronousRig) useFaultyBroker() {
	r.broker = faultyBroker(r.T)
	r.Walpost = testbed.WalpostFor(r.db, r.broker)
}

// stallBatch leaves one event at the frozen broker, so that later ones gather behind it.
func (r *synchronousRig) stallBatch(relay *testbed.Relay) {
	r.Helper()
	r.broker.Freeze()
	r.emit(1, "a")
	r.must(relay.WaitMetric(r.Context(), "walpost_ready", func(v float64) bool { return v == 0 }))
}

// awaitHeld waits until the relay holds events, and fails unless the broker has just n.
func (r *synchronousRig) awaitHeld(relay *testbed.Relay, n int) {
	r.Helper()
	consumer := r.consume(nil)
	r.must(relay.Await(r.Context(), "events to be held", func(ctx context.Context) bool {
		code, body, _ := relay.Get(ctx, "/readyz")
		return code == http.StatusServiceUnavailable && strings.Contains(body, heldForStandby) || len(consumer.Records()) > n
	}))
	r.records(n)
	r.must(relay.WaitLog(r.Context(), heldForStandby))
}

func TestEventWaitsForTheSynchronousStandby(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, level, delivery, before, commit string }{
		{"subtransaction", "remote_write", "at-least-once", "", "BEGIN; SAVEPOINT s; INSERT; RELEASE s; COMMIT"},
		{"prepared", "remote_apply", "exactly-once", "BEGIN; INSERT; PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newSynchronousRig(t, c.level, "--delivery", c.delivery)
			relay := r.start(r.flags...)
			r.nameStandby("second")
			r.must(relay.WaitLog(t.Context(), `"synchronous_standby_names":"second"`))
			r.emit(2, "a")
			r.awaitMarked()
			id := r.audit.Add(r.topic, "a")
			r.sql(strings.Replace(c.before, "INSERT", r.insertSQL(id), 1))
			r.stopStandby()
			committed := r.commitWaiting(strings.Replace(c.commit, "INSERT", r.insertSQL(id), 1))
			r.awaitHeld(relay, 2)
			require.Contains(t, r.MustExec(t, 0, "status").Stdout, heldForStandby)

			// If the stop confirmed or checkpointed past the event, it would be lost.
			r.must(relay.Stop(t.Context()))
			r.startStandby()
			r.must(<-committed)
			r.audit.Settle(audit.Committed, id)
			r.start(r.flags...)
			r.awaitMarked()
			require.Zero(t, r.verify().Duplicates)
		})
	}
}

// The role cannot spare a second connection here, and the relay reads all four events in one batch.
func TestOnlyTheWaitingCommitAndLaterOnesAreHeld(t *testing.T) {
	r := newSynchronousRig(t, "on")
	r.sql(`ALTER ROLE relay CONNECTION LIMIT 4`)
	r.nameStandby("second")
	r.must(r.start(r.flags...).Stop(t.Context()))
	r.emit(2, "a")
	r.stopStandby()
	waiting, later := r.audit.Add(r.topic, "a"), r.audit.Add(r.topic, "a")
	committed := r.commitWaiting(r.insertSQL(waiting))
	r.sql(`SET LOCAL synchronous_commit = local; ` + r.insertSQL(later))

	relay := r.NewRelay(t, r.flags...)
	r.awaitHeld(relay, 2)
	r.await(`SELECT count(published_at) = 2 FROM outbox`)
	require.Equal(t, 2, testbed.Value[int](t, r.db, `SELECT count(*) FROM pg_stat_activity WHERE usename = 'relay'`))
	relay.Kill()
	relay = r.NewRelay(t, r.flags...)
	r.must(relay.WaitLog(t.Context(), "streaming"))
	r.nameStandby("")
	r.must(<-committed)
	r.audit.Settle(audit.Committed, waiting, later)
	r.awaitMarked()
	r.must(relay.WaitReady(t.Context()))
	require.Zero(t, r.verify().Duplicates)
}

// After a restart, a commit that was waiting is visible though no standby has it.
func TestCommitThatWaitedAtARestartIsHeld(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name  string
		mode  testbed.Shutdown
		flags []string
	}{
		{"stream", testbed.Fast, nil},
		{"stream after the writer's backend crashed", 0, nil},
		{"poll", testbed.Immediate, []string{poll}},
		{"backfill", testbed.Immediate, nil},
		{"salvage", testbed.Immediate, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newSynchronousRig(t, "local", c.flags...)
			r.nameStandby("second")
			var relay *testbed.Relay
			if c.name != "backfill" {
				relay = r.start(r.flags...)
			}
			id := r.audit.Add(r.topic, "a")
			statement := `SET LOCAL synchronous_commit = on; ` + r.insertSQL(id)
			if c.name == "salvage" {
				r.must(relay.Stop(t.Context()))
				r.sql(`UPDATE walpost.relays SET gap = 'made by a test'`)
				statement += `; DELETE FROM outbox`
				relay, r.flags = nil, append(r.flags, "--on-gap", "recover")
			}
			r.stopStandby()
			committed := r.commitWaiting(statement)
			if c.mode == 0 { // the server recovers, and keeps its start time
				r.must(syscall.Kill(testbed.Value[int](t, r.db, `SELECT pid`+inSyncRep), syscall.SIGKILL))
			} else {
				r.must(r.db.Server.Restart(t.Context(), c.mode))
			}
			require.Error(t, <-committed)
			if relay == nil {
				relay = r.NewRelay(t, r.flags...)
			}
			r.awaitHeld(relay, 0)

			r.startStandby()
			r.audit.Settle(audit.Committed, id)
			require.Zero(t, r.verify().Duplicates)
			r.must(relay.WaitReady(t.Context()))
		})
	}
}

func TestRelaysOwnSynchronousCommitDoesNoHarm(t *testing.T) {
	r := newSynchronousRig(t, "on")
	r.nameStandby("second")
	r.must(r.start(r.flags...).Stop(t.Context()))
	r.stopStandby()
	id := r.audit.Add(r.topic, "a")
	r.commitWaiting(r.insertSQL(id))
	r.must(r.db.Server.Restart(t.Context(), testbed.Immediate))
	const ours, gone = inSyncRep + ` AND usename = 'relay'`, `SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'relay'`

	// The wait ends by itself, so a killed relay leaves nothing to hold back vacuum.
	relay := r.NewRelay(t, r.flags...)
	r.await(`SELECT count(*) = 1` + ours)
	require.Zero(t, testbed.Value[int](t, r.db, `SELECT count(*) FROM pg_locks WHERE relation IS NOT NULL AND pid IN (SELECT pid`+ours+`)`))
	relay.Kill()
	r.await(gone)

	// Postgres reports a cancelled wait as a success.
	relay = r.NewRelay(t, r.flags...)
	r.await(`SELECT bool_or(pg_cancel_backend(pid))` + ours)
	r.awaitHeld(relay, 0)
	r.must(r.db.Server.Restart(t.Context(), testbed.Fast))
	r.await(`SELECT count(*) = 1` + ours)
	r.must(relay.Stop(t.Context()))
	require.Zero(t, testbed.Value[int](t, r.db, `SELECT count(*)`+ours))
	r.await(gone)
	r.records(0)
}

// The standby misses a commit and the relay's last checkpoints, and is promoted.
func TestPromotedStandbyHasEveryEventThatWasSent(t *testing.T) {
	r := newSynchronousRig(t, "on", "--delivery", "exactly-once")
	r.useFaultyBroker()
	primary := r.db.Server
	if primary.Version() >= 17 { // copying the slot by hand works on every version
		r.must(r.standby.Exec(t.Context(), `ALTER SYSTEM SET sync_replication_slots = off`))
		r.must(r.standby.Restart(t.Context(), testbed.Fast))
	}
	r.nameStandby("second")
	relay := r.start(r.flags...)
	r.must(r.standby.CopySlotAndSnapshots(t.Context(), primary, r.ownName()))
	r.emit(2, "a")
	r.awaitMarked()

	// The second of these batches ends in WAL that the standby never gets.
	r.stallBatch(relay)
	r.emit(1, "a")
	r.stopStandby()
	r.sql(`SET LOCAL synchronous_commit = local; CREATE TABLE unreplicated ()`)
	end := testbed.Value[string](t, r.db, `SELECT pg_current_wal_flush_lsn()::text`)
	r.await(`SELECT write_lsn >= $1::text::pg_lsn FROM pg_stat_replication WHERE usename = 'relay'`, end)
	r.broker.Thaw()
	r.awaitMarked()

	phantom := r.audit.Add(r.topic, "a")
	committed := r.commitWaiting(r.insertSQL(phantom))
	r.awaitHeld(relay, 4)
	r.must(relay.Stop(t.Context()))
	r.must(primary.Stop(t.Context(), testbed.Immediate))
	require.Error(t, <-committed)
	r.audit.Settle(audit.RolledBack, phantom)

	r.startStandby()
	r.moveTo(r.standby, nil)
	r.sql(`SELECT pg_promote()`)
	r.start("--delivery", "exactly-once", "--database-url", r.db.URL+"&user=relay")
	r.emit(2, "a")
	r.awaitMarked()
	require.Zero(t, r.verify().Duplicates)
}

// A promoted standby that lacked the letter could not honour the batch's position.
func TestExactlyOnceCommitWaitsUntilTheStandbyHasItsDeadLetters(t *testing.T) {
	r := newSynchronousRig(t, "on", "--delivery", "exactly-once")
	r.useFaultyBroker()
	r.nameStandby("second")
	relay := r.start(r.flags...)
	r.emit(1, "a")
	r.awaitMarked()
	r.stallBatch(relay)
	id := r.audit.Add(r.topic, "a")
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), 'not legal', 'x'); ` + r.insertSQL(id))
	r.audit.Settle(audit.Committed, id)
	r.stopStandby()
	r.broker.Thaw()
	r.awaitHeld(relay, 2)
	r.startStandby()
	require.Zero(t, r.verify().Duplicates)
}

func TestNoSynchronousStandbyCostsNoQuery(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"log_statement": "all"}}, testbed.DebeziumTable)
	relay := r.start()
	r.emit(1, "a")
	r.awaitPublished(relay, 1)
	before := len(r.db.Server.Log())
	for n := 2; n <= 5; n++ {
		r.emit(1, "a")
		r.awaitPublished(relay, n)
	}
	require.Equal(t, 2, testbed.Value[int](t, r.db, `SELECT count(*) FROM pg_stat_activity WHERE application_name = 'walpost'`))
	require.Contains(t, r.db.Server.Log()[before:], "INSERT INTO outbox")
	require.NotContains(t, r.db.Server.Log()[before:], "pg_snapshot_xip")
}
