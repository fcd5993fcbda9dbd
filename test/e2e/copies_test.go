package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

func TestCopiedDatabaseIsAGap(t *testing.T) {
	t.Parallel()
	prepare := func(t *testing.T, needs servers) *rig {
		r := newRig(t, needs, orderedTable)
		relay := r.start()
		r.emit(4, "a", "b")
		r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), 'not legal', 'x')`)
		r.await(`SELECT count(published_at) = 4 AND EXISTS (TABLE walpost.dead_letters) FROM outbox`)
		r.must(relay.Stop(t.Context()))
		r.emit(4, "a", "b")
		r.freeSlot()
		return r
	}
	// The dead letter must still be known for its row.
	finish := func(r *rig, flags ...string) {
		require.Contains(r, r.MustExec(r, 0, append([]string{"recover", "--yes"}, flags...)...).Stdout, "first sends 4 rows")
		r.start(flags...)
		r.emit(4, "a", "b")
		require.Zero(r, r.verify().Duplicates)
	}

	t.Run("base backup", func(t *testing.T) {
		r := prepare(t, servers{postgres: map[string]string{}})
		r.moveTo(r.db.Server.Clone(t.Context()))
		r.refuses(3, run(), "is gone", "walpost recover")
		finish(r)
	})
	t.Run("dump restored to another cluster", func(t *testing.T) {
		r := prepare(t, servers{})
		slot := []string{"--slot", r.ownName()}
		other := testbed.NewPostgres(t, testbed.PostgresOptions{})
		into := other.NewDatabase(t)
		if into.Name == r.db.Name {
			into = other.NewDatabase(t)
		}
		r.restoreDumpInto(into)
		r.db, r.Walpost = into, testbed.WalpostFor(into, r.broker)
		r.refuses(3, run(), "renamed, restored or cloned", "--slot "+slot[1])
		r.refuses(3, run(slot...), "another cluster", "walpost recover")
		finish(r, slot...)
	})
	t.Run("dump restored in place", func(t *testing.T) {
		r := prepare(t, servers{})
		r.restoreDumpInto(r.db)
		r.refuses(3, run(), "was replaced", "walpost recover")
		finish(r)
	})
	t.Run("renamed", func(t *testing.T) {
		r := newRig(t, servers{}, testbed.DebeziumTable)
		r.must(r.start().Stop(t.Context()))
		r.emit(4, "a")
		r.sql(`DELETE FROM outbox`)
		r.db.Reset()
		r.must(r.db.Server.Exec(t.Context(), `ALTER DATABASE `+r.db.Name+` RENAME TO `+r.kind))
		url := r.db.URL + "&dbname=" + r.kind
		slot := r.ownName()
		r.db.Name = r.kind
		r.refuses(3, run("--database-url", url), "renamed", "--slot "+slot)
		r.start("--database-url", url, "--slot", slot)
		r.verify()
	})
}

// From 17 on, slots follow a promotion. Before, only one that was copied does, as
// Patroni copies it; any other is lost, and that is a gap.
func TestPromotionUnderLoad(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable)
	primary, follows := r.db.Server, r.db.Server.Version() >= 17
	standby, err := primary.Standby(t.Context(), "second")
	r.must(err)
	t.Cleanup(standby.Close)
	settings := []string{"synchronous_standby_names"}
	if follows {
		settings = append(settings, "synchronized_standby_slots")
	}
	for _, setting := range settings {
		r.sql(`ALTER SYSTEM SET ` + setting + ` = 'second'`)
	}
	r.sql(`SELECT pg_reload_conf()`)
	r.await(`SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'`)

	// The standby comes first, so every connection has to pass it by.
	url := strings.Replace(r.db.URL, primary.Addr(), standby.Addr()+","+primary.Addr(), 1)
	relay := r.start("--database-url", url, "--delivery", "exactly-once")
	other := r.start("--database-url", url, "--slot", "other", "--topic", "elsewhere", "--after-publish", "keep", "--backfill", "none")
	writers := r.write(audit.Workload{URL: url + "&target_session_attrs=primary", MaxRows: 5, Pause: 10 * time.Millisecond})
	r.moveTo(standby, nil)
	r.awaitPublished(relay, 200)
	if follows {
		r.must(testbed.Until(t.Context(), "the slot's copy", func(ctx context.Context) (bool, error) {
			// The copy is kept once the slot has moved on from a record of running transactions.
			return testbed.Value[bool](t, r.db, `SELECT count(*) = 2`+ourSlot+` AND synced AND NOT temporary`), primary.Exec(ctx, `SELECT pg_log_standby_snapshot()`)
		}))
	} else {
		r.must(standby.CopySlotAndSnapshots(t.Context(), primary, r.ownName()))
		r.awaitPublished(relay, writers.Committed()+200)
	}
	r.must(primary.Stop(t.Context(), testbed.Immediate))
	r.must(relay.WaitLog(t.Context(), "connect to Postgres"))
	r.sql(`SELECT pg_promote()`)

	r.emit(1, "after")
	r.await(`SELECT published_at IS NOT NULL FROM outbox WHERE aggregateid = 'after'`)
	r.must(writers.Stop())
	require.Zero(t, r.verify().Duplicates)
	r.awaitMarked()
	if follows {
		r.awaitPublished(other, writers.Committed()+1)
	} else {
		r.awaitGap(other, "did not survive a failover")
	}
}

func TestPollFollowsAFailoverAndARestore(t *testing.T) {
	r := newRig(t, replicaLevel(), orderedTable)
	primary := r.db.Server
	standby, err := primary.Standby(t.Context(), "standby")
	r.must(err)
	t.Cleanup(standby.Close)
	r.must(primary.Exec(t.Context(), `ALTER SYSTEM SET synchronous_standby_names = 'standby'`))
	r.must(primary.Exec(t.Context(), `SELECT pg_reload_conf()`))
	r.await(`SELECT sync_state = 'sync' FROM pg_stat_replication`)
	relay := r.start(poll, "--database-url", strings.Replace(r.db.URL, primary.Addr(), primary.Addr()+","+standby.Addr(), 1))
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), 'not legal', 'x')`)
	r.emit(100, "a", "b")
	r.awaitPublished(relay, 100)
	r.emit(100, "a", "b")
	r.must(primary.Stop(t.Context(), testbed.Immediate))
	r.moveTo(standby, nil)
	r.sql(`SELECT pg_promote()`)
	r.emit(100, "a", "b")
	r.await(`SELECT count(published_at) = 300 FROM outbox`)
	r.must(relay.Stop(t.Context()))

	r.emit(100, "a", "b")
	r.restoreDumpInto(r.db, poll)
	r.refuses(3, run(poll), "restored from a dump", "walpost recover")
	r.MustExec(t, 0, "recover", "--yes")
	r.start(poll)
	r.await(`SELECT count(published_at) = 400 AND (SELECT count(*) = 1 FROM walpost.dead_letters) FROM outbox`)
	r.verify()
}
