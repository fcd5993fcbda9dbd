package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

const (
	plainTable  = `CREATE TABLE outbox (id int PRIMARY KEY, key text DEFAULT 'k', payload text, sent_at timestamptz)`
	harmlessSet = ` SET (publish = 'insert')`
)

// A commit that waits for a standby is in the stream, and not yet in the catalog.
func TestMigrationDecodedBeforeItIsVisible(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}}, plainTable)
	r.start("--topic", r.kind)
	committed := make(chan error, 1)
	go func() {
		_, err := r.db.Exec(t.Context(), `SET LOCAL synchronous_commit = on;
			ALTER TABLE outbox RENAME sent_at TO published_at; INSERT INTO outbox (id, payload) VALUES (1, '1')`)
		committed <- err
	}()
	const waiting = ` FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	r.await(`SELECT count(*) = 1` + waiting)
	r.await(`SELECT EXISTS (TABLE walpost.unmarked) OR EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'walpost' AND query LIKE '%RECURSIVE typed%'
		AND query_start > (SELECT query_start + interval '500 ms'` + waiting + `))`)
	r.sql(`SELECT pg_cancel_backend(pid)` + waiting)
	r.must(<-committed)
	r.awaitMarked()
	require.Equal(t, []string{"k=1"}, keysAndValues(r.records(1)))
}

func TestMigrationUndoneAfterItsBacklogWasRead(t *testing.T) {
	r := newRig(t, servers{}, plainTable)
	r.must(r.start("--topic", r.kind).Stop(t.Context()))
	r.sql(`INSERT INTO outbox (id, payload) VALUES (1, '1')`)
	r.sql(`ALTER TABLE outbox RENAME sent_at TO published_at`)
	r.start("--topic", r.kind)
	r.awaitMarked()
	r.sql(`ALTER TABLE outbox RENAME published_at TO sent_at`)
	r.sql(`INSERT INTO outbox (id, payload) VALUES (2, '2')`)
	r.await(`SELECT count(sent_at) = 2 FROM outbox`)
}

func TestPartitionMadeAndDetachedWhileStopped(t *testing.T) {
	r := newRig(t, servers{}, plainTable+` PARTITION BY LIST (id)`, `CREATE TABLE archive (LIKE outbox); CREATE TABLE day0 PARTITION OF outbox FOR VALUES IN (0)`)
	r.sql(`CREATE PUBLICATION ` + r.ownName() + ` FOR TABLE outbox, archive`) // so partitions send under their own names
	r.must(r.start("--topic", r.kind).Stop(t.Context()))
	r.sql(`CREATE TABLE day1 PARTITION OF outbox FOR VALUES IN (1)`)
	r.sql(`INSERT INTO outbox (id, payload) VALUES (1, 'detached'); INSERT INTO archive (id, payload) VALUES (1, 'no event')`)
	r.sql(`ALTER TABLE outbox DETACH PARTITION day1`)
	r.sql(`INSERT INTO outbox (id, payload) VALUES (0, 'last')`)
	r.start("--topic", r.kind)
	r.await(`SELECT count(sent_at) = 1 FROM outbox`)
	require.Equal(t, []string{"k=detached", "k=last"}, keysAndValues(r.records(2)))
}

func TestPurgeBetweenRecoverAndRun(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.must(r.start().Stop(t.Context()))
	r.emit(3, "a")
	r.sql(`ALTER PUBLICATION ` + r.ownName() + harmlessSet)
	r.MustExec(t, 0, "recover", "--yes")
	r.sql(`DELETE FROM outbox WHERE sequence < 3`)
	r.start()
	r.awaitMarked()
	r.records(3)
	r.verify()
}

// The rescue has moved the position past a row that it left to the work table.
func TestAnInterruptedRecoveryCannotBeAccepted(t *testing.T) {
	r := newLettersRig(t, servers{})
	r.must(r.start().Stop(t.Context()))
	r.commit("kept", "purged")
	r.sql(`DELETE FROM outbox WHERE aggregateid = 'purged'`)
	r.sql(`ALTER PUBLICATION ` + r.ownName() + harmlessSet)
	release := r.hold(`UPDATE ON walpost.relays FOR EACH ROW WHEN (NEW.gap = '')`)
	r.crashWhenHeld(r.background("recover", "--yes"), func() {
		r.sql(`SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%UPDATE walpost.' || 'relays%'`)
		release()
	})
	r.refuses(2, []string{"recover", "--accept", "--yes"}, "has not finished")
	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	r.drained()
}

func TestRecoverDoesNotTrustAnotherRelaysMarks(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.loseSlot(r.start())
	r.start("--slot", r.kind, "--topic", "elsewhere")
	r.emit(3, "a")
	r.awaitMarked()
	r.refuses(2, run("--on-gap", "recover"), "slot "+r.kind)
	require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, "first sends 3 rows")
	r.start()
	r.verify()
}

// The second session adopts the first one's letters, and never gets its position past them.
func TestTwoExactlyOnceCrashesAndThenAtLeastOnce(t *testing.T) {
	r := newLettersRig(t, servers{})
	relay := r.start(onlyOnce)
	release := r.hold(atCheckpoint)
	r.commit("a", "a!", "b", "a")
	r.arrived(2)
	r.crashWhenHeld(relay, release)
	release = r.hold(atCheckpoint)
	r.crashWhenHeld(r.NewRelay(t, onlyOnce), release)
	require.Equal(t, 2, testbed.Value[int](t, r.db, `SELECT count(*) FROM walpost.dead_letters, walpost.relays WHERE stored_in <= batch`))

	r.raiseLimit()
	r.start("--delivery=at-least-once")
	r.commit("a", "b")
	r.awaitLetters()
	r.verify()
}

func TestAnOldKeyIsNotLookedUpInNewColumns(t *testing.T) {
	r := newRig(t, servers{}, plainTable, `ALTER TABLE outbox ADD n int NOT NULL; INSERT INTO outbox VALUES (9, 'k', 'never sent', NULL, 1)`,
		`CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now'; END $$;
		CREATE TRIGGER veto BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION veto()`)
	r.start("--topic", r.kind, "--backfill", "none", "--after-publish", "delete")
	r.sql(`INSERT INTO outbox (id, payload, n) VALUES (1, 'awaits', 2)`)
	r.await(`SELECT EXISTS (TABLE walpost.unmarked)`)
	r.sql(`ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ADD PRIMARY KEY (n), ADD note text`)
	r.sql(`INSERT INTO outbox (id, payload, n) VALUES (2, 'later', 3)`)
	r.records(2)
	r.sql(`DROP TRIGGER veto ON outbox`)
	r.await(`SELECT NOT EXISTS (TABLE walpost.unmarked) AND NOT EXISTS (SELECT FROM outbox WHERE payload = 'later')`)
	require.Equal(t, 1, testbed.Value[int](t, r.db, `SELECT count(*) FROM outbox WHERE payload = 'never sent'`))
}
