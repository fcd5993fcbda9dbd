package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

var bothDeliveries = []string{"at-least-once", "exactly-once"}

// loseSlot stops the relay and drops its slot.
func (r *rig) loseSlot(relay *testbed.Relay) {
	r.Helper()
	r.must(relay.Stop(r.Context()))
	r.freeSlot()
	r.sql(`SELECT pg_drop_replication_slot(slot_name)` + ourSlot)
}

// background starts a command other than run.
func (r *rig) background(args ...string) *testbed.Relay {
	r.Helper()
	command, err := r.StartCommand(args...)
	r.must(err)
	r.Cleanup(command.Close)
	return command
}

// holdTransaction leaves a writing transaction open, which a new slot waits for.
func (r *rig) holdTransaction() (release func()) {
	r.Helper()
	tx, err := r.db.Begin(r.Context())
	r.must(err)
	_, err = tx.Exec(r.Context(), `SET LOCAL application_name = 'the blocker'; SELECT pg_current_xact_id()`)
	r.must(err)
	release = func() { _ = tx.Rollback(context.Background()) } // a second call does nothing
	r.Cleanup(release)
	return release
}

func TestRecoverSaysFirstAndLeavesOutDeadLetters(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	relay := r.start()
	r.emit(3, "a")
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), 'not legal', 'x')`)
	r.await(`SELECT EXISTS (TABLE walpost.dead_letters)`)
	r.refuses(2, []string{"recover", "--yes"}, "a relay is running")
	r.must(relay.Stop(t.Context()))
	require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, "nothing to recover")
	r.loseSlot(relay)
	r.emit(5, "a")

	const state = `SELECT (SELECT r::text FROM walpost.relays r) || (SELECT count(*)` + ourSlot + `)`
	before := testbed.Value[string](t, r.db, state)
	said := r.MustExec(t, 0, "recover", "--dry-run").Stdout
	for _, phrase := range []string{"is gone", "dead letters aside: 5 now", "Cannot bring back", "nothing was changed"} {
		require.Contains(t, said, phrase)
	}
	r.refuses(2, []string{"recover"}, "--yes")
	r.refuses(2, []string{"recover", "--accept", "--yes"}, "without it")
	require.Equal(t, before, testbed.Value[string](t, r.db, state))

	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	require.Zero(t, r.verify().Duplicates)
	r.await(`SELECT count(published_at) = 8 FROM outbox`)
	require.Equal(t, 1, testbed.Value[int](t, r.db, `SELECT count(*) FROM walpost.dead_letters`))
}

func TestRecoverOfKeptRows(t *testing.T) {
	t.Parallel()
	const undated = `ALTER TABLE outbox DROP created_at`
	const older = `UPDATE walpost.relays SET settings = settings - 'horizon'` // as earlier releases left it
	for name, c := range map[string]struct {
		alter, refusal string
		flags          []string
		sent           int // of 2 old rows, 3 recent ones, and 4 missed
	}{
		"by the margin":      {alter: older, sent: 7},
		"since":              {flags: []string{"--since", "30s"}, sent: 4},
		"all":                {flags: []string{"--backfill", "all"}, sent: 9},
		"undated needs word": {alter: undated, refusal: "--backfill all", flags: []string{"--backfill", "none"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, orderedTable, `ALTER TABLE outbox DROP published_at`)
			r.refuses(2, run("--on-gap", "recover"), "--after-publish")
			relay := r.start()
			r.emit(5, "a")
			r.awaitPublished(relay, 5)
			r.loseSlot(relay)
			r.sql(`UPDATE outbox SET created_at = now() - CASE WHEN sequence <= 2 THEN interval '1 h' ELSE '4 min' END; ` + c.alter)
			r.emit(4, "a")
			if c.refusal != "" {
				r.refuses(2, []string{"recover", "--yes"}, c.refusal)
			}
			r.MustExec(t, 0, append([]string{"recover", "--yes"}, c.flags...)...)
			r.start()
			r.emit(1, "a")
			r.records(5 + c.sent + 1)
		})
	}
}

func TestRecoverAcceptsAHarmlessChange(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	relay := r.start()
	r.emit(3, "a")
	r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = 'insert')`)
	r.emit(3, "a")
	r.awaitGap(relay, "--accept")
	r.sql(`DELETE FROM outbox`)
	r.MustExec(t, 0, "recover", "--accept", "--yes")
	r.start()
	require.Zero(t, r.verify().Duplicates)
}

// The application deletes each row as it writes it, and never pauses.
func TestRecoverKeepsWhatOnlyTheSlotHolds(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable,
		`CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM outbox WHERE sequence = NEW.sequence; RETURN NULL; END';
		CREATE TRIGGER forget AFTER INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION forget()`)
	r.must(r.start().Stop(t.Context()))
	r.emit(5, "a")
	r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = 'insert')`)
	require.Contains(t, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "5 events that only the old slot holds")
	writers := r.write(audit.Workload{Writers: 2, Keys: 5, Pause: 10 * time.Millisecond})

	release := r.holdTransaction()
	interrupted := r.background("recover", "--yes")
	r.must(interrupted.WaitLog(t.Context(), "the blocker"))
	code, err := interrupted.Terminate(t.Context())
	r.must(err)
	require.NotZero(t, code)
	release()
	r.refuses(3, run(), "walpost recover")

	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	r.must(writers.Stop())
	require.Zero(t, r.verify().Duplicates)
	r.await(`SELECT count(*) = 1 FROM pg_replication_slots`)
}

func TestRecoverPastAMissingPublication(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.must(r.start().Stop(t.Context()))
	r.emit(2, "a")
	r.sql(`DELETE FROM outbox; DROP PUBLICATION ` + r.ownName())
	r.emit(1, "a")
	r.sql(`CREATE PUBLICATION ` + r.ownName() + ` FOR TABLE outbox`)
	want := "cannot be read to its end"
	if r.db.Server.Version() >= 18 { // which skips what it cannot decode, and goes on
		r.emit(3, "b")
		r.sql(`DELETE FROM outbox WHERE aggregateid = 'b'`)
		want = "5 events that only the old slot holds"
	}
	require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, want)
	r.start()
	r.emit(1, "a")
	require.Zero(t, r.verify().Duplicates)
}

func TestRecoverAndDetachAsAPlainRole(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
	r.sql(r.MustExec(t, 0, "setup", "--print-sql", "--role", r.kind).Stdout)
	r.Env = append(r.Env, "WALPOST_DATABASE_URL="+r.db.URL+"&user="+r.kind)
	relay := r.start()
	r.sql(`ALTER PUBLICATION ` + r.ownName() + ` DROP TABLE outbox`)
	r.emit(3, "a")
	mend := `ALTER PUBLICATION "` + r.ownName() + `" ADD TABLE "public"."outbox"`
	r.awaitGap(relay, mend)
	r.refuses(2, []string{"recover", "--yes"}, mend)
	r.sql(mend)
	r.MustExec(t, 0, "recover", "--yes")

	relay = r.start()
	r.MustExec(t, 0, "detach", "--drain", "--yes")
	r.awaitGap(relay, "detached")
	r.emit(3, "a")
	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	require.Zero(t, r.verify().Duplicates)
}

func TestDetachUnderLoadRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, delivery := range bothDeliveries {
		t.Run(delivery, func(t *testing.T) {
			r := newRig(t, servers{}, orderedTable)
			flags := []string{"--delivery", delivery, "--on-gap", "recover"}
			relay := r.start(flags...)
			writers := r.write(audit.Workload{Writers: 2, Pause: 10 * time.Millisecond})
			r.awaitPublished(relay, 20)
			require.Contains(t, r.MustExec(t, 0, "detach", "--dry-run").Stdout, "Drops slot")
			before := writers.Committed()
			r.MustExec(t, 0, "detach", "--drain", "--yes")
			require.Zero(t, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))
			require.GreaterOrEqual(t, testbed.Value[int](t, r.db, `SELECT count(published_at) FROM outbox`), before)
			r.awaitGap(relay, "detached")
			require.Contains(t, r.MustExec(t, 0, "detach").Stdout, "already detached")

			r.MustExec(t, 0, "recover", "--yes")
			r.start(flags...)
			r.must(writers.Stop())
			require.Zero(t, r.verify().Duplicates)
		})
	}
}

func TestDetachWithNoRelayRunning(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.must(r.start().Stop(t.Context()))
	r.MustExec(t, 0, "detach", "--drain", "--yes")
	r.MustExec(t, 0, "recover", "--yes")
	r.emit(3, "a")
	r.refuses(2, []string{"detach", "--drain", "--yes"}, "undelivered events")
	r.MustExec(t, 0, "detach", "--yes")
	r.refuses(3, run(), "detached")
	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	require.Zero(t, r.verify().Duplicates)
}

// The relay is not reading, so the walsender that the checkpoint ends cannot say goodbye.
func TestSlotPastItsCapDuringAnOutage(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"max_slot_wal_keep_size": "32MB"}, faulty: true}, orderedTable)
	healing := r.start("--on-gap", "recover")
	stopping := r.start("--slot", "stopping", "--topic", "elsewhere", "--after-publish", "keep")
	r.must(r.start("--slot", "stopped", "--topic", "elsewhere", "--after-publish", "keep").Stop(t.Context()))
	r.broker.Freeze()
	r.fillBuffers(2)
	for range 5 {
		r.emit(2, "a", "b")
		r.sql(`SELECT pg_switch_wal()`)
	}
	limit, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	_, err := r.db.Exec(limit, `CHECKPOINT`)
	require.NoError(t, err, "the relay held up a checkpoint")

	r.awaitGap(stopping, "max_slot_wal_keep_size")
	r.refuses(3, run("--slot", "stopped", "--topic", "elsewhere"), "max_slot_wal_keep_size", "walpost recover")
	r.must(healing.WaitLog(t.Context(), "recovering from a gap"))
	r.emit(2, "a", "b")
	r.broker.Cut()
	r.broker.Thaw()
	r.verify()
	r.awaitMarked()
}

func TestGapDuringABackfillOfAllRows(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"command", "on-gap"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t, servers{}, lettersTable)
			r.emit(10_000, "a", "b")
			r.sql(`UPDATE outbox SET published_at = now()`)
			// One dead letter, at the limit, pauses the backfill after its first batch.
			r.sql(`INSERT INTO outbox (id, seq, aggregatetype, type) VALUES (gen_random_uuid(), 0, 'il legal', 'Changed')`)
			relay := r.start(polledTopic, "--backfill=all", "--max-parked=1")
			r.must(relay.WaitLog(t.Context(), "reading is paused"))
			r.must(relay.Stop(t.Context()))
			r.await(`SELECT state = 'backfilling' AND NOT (SELECT active` + ourSlot + `) FROM walpost.relays`)
			r.sql(`SELECT pg_drop_replication_slot(slot_name)` + ourSlot)
			if how == "command" {
				require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, "--backfill all had not finished")
			}
			r.start(polledTopic, "--on-gap=recover")
			r.verify()
			r.await(`SELECT state = 'streaming' FROM walpost.relays`)
			r.MustExec(t, 0, "detach", "--yes")
			require.Contains(t, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "that are pending")
		})
	}
}
