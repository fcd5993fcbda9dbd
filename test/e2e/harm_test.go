package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

// fillBuffers commits large events until that many relays, whose broker is
// frozen, have stopped reading and their sockets are full.
func (r *rig) fillBuffers(relays int) {
	r.Helper()
	r.must(testbed.Until(r.Context(), "the relay to stop reading", func(context.Context) (bool, error) {
		for range 4 {
			id := r.audit.Add(r.topic, "large")
			r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, $2, 'large', 'Changed', to_jsonb(repeat('x', 500000)))`, id, r.kind)
			r.audit.Settle(audit.Committed, id)
		}
		// What is not yet sent outweighs any buffer that could still grow.
		return testbed.Value[bool](r, r.db, `SELECT count(*) = $1 FROM pg_stat_activity JOIN pg_stat_replication USING (pid)
			WHERE datname = current_database() AND wait_event = 'WalSenderWriteData' AND pg_current_wal_lsn() - sent_lsn > 100000`, relays), nil
	}))
}

func TestStalledRelayHoldsUpNothing(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"wal_sender_timeout": "1s"}, faulty: true}, orderedTable)
	relay := r.start()
	r.broker.Freeze()
	r.fillBuffers(1)
	// Back-pressure outlasts every limit on silence, and is not taken for it.
	reader := testbed.Value[int](t, r.db, `SELECT active_pid`+ourSlot)
	r.must(relay.WaitMetric(t.Context(), "walpost_oldest_pending_age_seconds", func(age float64) bool { return age > 13 }))
	require.Equal(t, reader, testbed.Value[int](t, r.db, `SELECT active_pid`+ourSlot))
	require.NotContains(t, relay.Log(), "session ended")

	r.sql(`SET lock_timeout = '30s'; ALTER TABLE outbox ADD note text`)
	r.must(r.db.Server.Restart(t.Context(), testbed.Fast))
	r.broker.Cut()
	r.broker.Thaw()
	r.verify()
}

// The relay's statements give way, so that none of them is ever what a writer waits for.
func TestRelayOutwaitsAMigration(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}, faulty: true}, orderedTable)
	relay := r.start()
	r.broker.Freeze()
	r.emit(5, "a")
	migration, err := r.db.Begin(t.Context())
	r.must(err)
	_, err = migration.Exec(t.Context(), `ALTER TABLE outbox ADD note text`)
	r.must(err)
	r.broker.Thaw()
	r.await(`SELECT count(*) = 5 FROM walpost.unmarked`)
	r.must(migration.Commit(t.Context()))
	r.awaitMarked()
	require.Zero(t, r.verify().Duplicates)
	require.NotContains(t, relay.Log(), "session ended")
}

func TestNeverASynchronousStandby(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"synchronous_commit": "local"}}, orderedTable)
	set := func(names string) {
		r.sql(`ALTER SYSTEM SET synchronous_standby_names = '` + names + `'`)
		r.sql(`SELECT pg_reload_conf()`)
		r.await(`SELECT current_setting('synchronous_standby_names') = $1`, names)
	}
	relay := r.start()
	set("*")
	r.exits(relay, 2)
	for _, names := range []string{"*", `ANY 1 (other, "*")`, "FIRST 1 (other, WALPOST)"} {
		set(names)
		r.refuses(2, run(), "synchronous_standby_names", "List the real standbys by name")
	}

	// A commit that waits for a real standby is decoded before its row can be seen.
	set("absent")
	relay = r.start()
	id := r.audit.Add(r.topic, "a")
	committed := make(chan error, 1)
	go func() {
		_, err := r.db.Exec(t.Context(), `SET LOCAL synchronous_commit = on; INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES ('`+id+`', '`+r.kind+`', 'a')`)
		committed <- err
	}()
	r.must(relay.WaitLog(t.Context(), heldForStandby))
	require.Empty(t, committed)
	set("")
	r.must(<-committed)
	r.audit.Settle(audit.Committed, id)
	r.awaitMarked()
	r.must(relay.Stop(t.Context()))
	require.Zero(t, r.verify().Duplicates)
}

func TestSlotCreationNamesItsBlocker(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable)
	release := r.holdTransaction()
	relay := r.NewRelay(t)
	r.must(relay.WaitLog(t.Context(), "the blocker"))
	r.must(relay.Stop(t.Context()))
	r.await(`SELECT NOT EXISTS (TABLE pg_replication_slots) AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'walpost')`)

	// A killed relay cannot cancel. Its successor clears up.
	relay = r.NewRelay(t)
	r.must(relay.WaitLog(t.Context(), "the blocker"))
	relay.Kill()
	r.emit(3, "a")
	relay = r.NewRelay(t)
	r.must(relay.WaitLog(t.Context(), "the blocker"))
	release()
	require.Zero(t, r.verify().Duplicates)
}

func TestReplicationIsTriedAndNotInferred(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.sql(`CREATE ROLE ` + r.kind + `_group REPLICATION; CREATE ROLE ` + r.kind + ` LOGIN IN ROLE ` + r.kind + `_group`)
	r.refuses(2, run("--database-url", r.db.URL+"&user="+r.kind), `ALTER ROLE "`+r.kind+`" REPLICATION`)
}

func TestDatabasesOfOneClusterNeedNoFlag(t *testing.T) {
	r := newRig(t, servers{})
	first, consumer := r.db, r.consume(r.audit.Observe)
	for _, name := range []string{"Shop " + r.kind, "shop-" + r.kind} { // alike once made legal for a slot
		first.MustExec(t, `CREATE DATABASE "`+name+`"`)
		url := first.URL + "&dbname=" + strings.ReplaceAll(name, " ", "%20")
		r.MustExec(t, 0, "setup", "--create-table", "--database-url", url)
		r.start("--database-url", url)
		r.must(r.write(audit.Workload{URL: url, Insert: audit.RecommendedInsert, Events: 20}).Wait())
		r.must(r.audit.Wait(t.Context())) // the two share their keys
	}
	report, err := r.audit.Finish(t.Context(), consumer)
	r.must(err)
	require.Zero(t, report.Duplicates)
}
