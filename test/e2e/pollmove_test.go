package e2e

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

func TestPollKeepsDeadLettersThroughTheMove(t *testing.T) {
	r := newLettersRig(t, withoutDecoding())
	flags := []string{"--topic=" + r.topic}
	polling := append([]string{poll, "--max-attempts=1"}, flags...)
	relay := r.start(polling...)
	ids := r.commit("a!", "b", "a")
	discarded := r.audit.Add(r.topic, "c")
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload) VALUES ($1, $2, 'c', 'Changed', $3)`, discarded, r.kind, oversized)
	r.audit.Settle(audit.RolledBack, discarded)
	r.awaitLetters(ids[0], ids[2], discarded)
	r.MustExec(t, 0, "dlq", "discard", discarded, "--yes")
	r.await(`SELECT state = 'discarded' FROM walpost.dead_letters WHERE event_id = $1`, discarded)
	relay.Kill()

	r.commit("a", "c")
	r.refuses(2, run(flags...), "walpost needs logical", "--source poll")
	writers := r.write(audit.Workload{Keys: 10, MaxRows: 5, Pause: 2 * time.Millisecond})
	relay = r.start(polling...)
	r.refuses(2, run(flags...), "walpost needs logical") // as a standby too
	r.sql(`ALTER SYSTEM SET wal_level = logical`)
	r.sql(`ALTER SYSTEM SET max_wal_senders = 10`)
	r.must(r.db.Server.Restart(t.Context(), testbed.Fast))
	r.awaitFurther(relay, 100)
	r.must(relay.Stop(t.Context()))

	relay = r.start(flags...)
	r.await(`SELECT state = 'streaming' FROM walpost.relays`)
	r.commit("a")
	r.awaitFurther(relay, 100)
	r.must(writers.Stop())
	r.await(`SELECT count(*) = 5 FROM walpost.dead_letters`)
	r.raiseLimit()
	r.MustExec(t, 0, "dlq", "retry", "--all")
	r.await(`SELECT bool_and(published_at IS NOT NULL) FROM outbox WHERE id <> $1`, discarded)
	require.Zero(t, r.verify().Duplicates)
}

func TestPollAfterTheWAL(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	r.must(r.start().Stop(t.Context()))
	r.emit(3, "a")
	r.sql(`DELETE FROM outbox`) // only the slot has these
	r.refuses(2, run(poll), "walpost detach --drain")
	old := r.start()
	r.refuses(2, run(poll), "walpost detach --drain") // as a standby too
	r.MustExec(t, 0, "detach", "--drain", "--yes")
	r.emit(3, "a")
	relay := r.start(poll)
	r.await(allMarked)
	_, err := old.Wait(t.Context())
	r.must(err)
	r.must(relay.Stop(t.Context()))

	// A slot of the relay's name is dropped only if a move to the WAL made it.
	r.sql(`SELECT pg_create_logical_replication_slot(slot, 'pgoutput') FROM walpost.relays`)
	r.refuses(2, run(poll), "is not walpost's")
	r.refuses(2, run(), "is not walpost's")
	r.sql(`UPDATE walpost.relays SET settings = settings || '{"moving": true}'`)
	r.emit(3, "a")
	relay = r.start(poll)
	r.await(allMarked + ` AND NOT EXISTS (SELECT` + ourSlot + `)`)
	r.must(relay.Stop(t.Context()))
	require.Zero(t, r.verify().Duplicates)
	r.MustExec(t, 0, "teardown", "--yes")
	r.await(noWALObjects)
}

// Were it to stand by, it would make a slot again as soon as the polling relay stopped.
func TestARelayThatMissedItsDetachDoesNotUndoIt(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	for _, polling := range []bool{true, false} {
		proxy := testbed.NewProxy(t, r.db.Server.Addr())
		old := r.start("--database-url", r.db.URLVia(proxy))
		r.await(`SELECT state = 'streaming' FROM walpost.relays`)
		proxy.Refuse()
		r.MustExec(t, 0, "detach", "--yes")
		relay := r.start(poll)
		r.await(`SELECT state = 'polling' FROM walpost.relays`)
		if !polling {
			r.must(relay.Stop(t.Context()))
		}
		r.must(proxy.Listen())
		r.exits(old, 2, "was detached and now polls")
		r.await(`SELECT NOT EXISTS (SELECT` + ourSlot + `)`)
		relay.Kill()
	}
}

func TestAStandbyThatSawTheMoveDoesNotUndoADetach(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	poller, proxy := r.start(poll), testbed.NewProxy(t, r.db.Server.Addr())
	mover, standby := r.start(), r.start("--database-url", r.db.URLVia(proxy)+"&application_name=standby")
	proxy.Freeze()
	r.must(poller.Stop(t.Context()))
	r.await(`SELECT state = 'streaming' FROM walpost.relays`)
	proxy.Thaw()
	for range 2 { // so that it has read the row, which it does once a second
		r.await(`SELECT query_start > $1::timestamptz + interval '1 s' FROM pg_stat_activity WHERE application_name = 'standby'`,
			testbed.Value[time.Time](t, r.db, `SELECT now()`))
	}
	proxy.Refuse()
	r.MustExec(t, 0, "detach", "--yes")
	_, err := mover.Wait(t.Context())
	r.must(err)
	r.start(poll)
	r.await(`SELECT state = 'polling' FROM walpost.relays`)
	r.must(proxy.Listen())
	r.exits(standby, 2, "was detached and now polls")
}

// The test holds the lock as a poller does before its first save.
func TestAStandbyExitsWhenPollingBegins(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	proxy := testbed.NewProxy(t, r.db.Server.Addr())
	old := r.start("--database-url", r.db.URLVia(proxy))
	lock := testbed.Value[string](t, r.db, `SELECT classid || ', ' || objid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
		WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2`)
	proxy.Refuse()
	r.MustExec(t, 0, "detach", "--yes")
	holder, err := pgx.Connect(t.Context(), r.db.URL)
	r.must(err)
	_, err = holder.Exec(t.Context(), "SELECT pg_advisory_lock("+lock+")")
	r.must(err)
	r.must(proxy.Listen())
	r.must(old.WaitLog(t.Context(), "standing by"))

	proxy.Freeze()
	r.start(poll)
	r.must(holder.Close(t.Context()))
	r.await(`SELECT state = 'polling' FROM walpost.relays`)
	proxy.Thaw()
	r.exits(old, 2, "was detached and now polls")
}

func TestAPollingStandbyExitsAfterTheMove(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	poller, proxy := r.start(poll), testbed.NewProxy(t, r.db.Server.Addr())
	standby := r.start(poll, "--database-url", r.db.URLVia(proxy))
	proxy.Freeze()
	r.start()
	r.must(poller.Stop(t.Context()))
	r.await(`SELECT state = 'streaming' FROM walpost.relays`)
	proxy.Thaw()
	r.exits(standby, 2, "reads the WAL: leave out --source poll")
}

func TestPollAfterKeep(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	r.must(r.start("--after-publish=keep").Stop(t.Context()))
	r.MustExec(t, 0, "detach", "--yes")
	r.refuses(2, run(poll, "--reset=after-publish"), "still look pending", "--backfill pending")
	r.start(poll, "--reset=after-publish", "--backfill=pending")
}
