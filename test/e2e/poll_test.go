package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/migrations"
	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

const (
	poll         = "--source=poll"
	allMarked    = `SELECT NOT EXISTS (SELECT FROM outbox WHERE published_at IS NULL)`
	noWALObjects = `SELECT NOT EXISTS (SELECT` + ourSlot + `) AND NOT EXISTS (SELECT FROM pg_publication)`
)

// replicaLevel is a server with the default wal_level.
func replicaLevel() servers {
	return servers{postgres: map[string]string{"wal_level": "replica"}}
}

// withoutDecoding is a server on which nothing can read the WAL. From Postgres 19 on, replica is enough for that.
func withoutDecoding() servers {
	if shared.postgres.Version() < 19 {
		return replicaLevel()
	}
	return servers{postgres: map[string]string{"wal_level": "minimal", "max_wal_senders": "0"}}
}

// awaitFurther waits until the relay has delivered n events beyond those so far.
func (r *rig) awaitFurther(relay *testbed.Relay, n int) {
	r.Helper()
	so, _ := relay.Metric(r.Context(), "walpost_events_published_total") // absent until the first
	r.awaitPublished(relay, int(so)+n)
}

func TestPollSurvivesCrashes(t *testing.T) {
	r := newRig(t, replicaLevel(), lettersTable, `CREATE ROLE poller LOGIN`)
	r.sql(r.MustExec(t, 0, "setup", poll, "--print-sql", "--role", "poller").Stdout)
	flags := []string{poll, "--database-url=" + r.db.URL + "&user=poller"}
	writers := r.write(audit.Workload{Keys: 10, MaxRows: 20, Rollbacks: 0.1, Pause: 2 * time.Millisecond})
	leader := r.start(flags...)
	for range 3 {
		r.awaitFurther(leader, 200) // first, or the newcomer could take the lock
		standby := r.start(flags...)
		leader.Kill()
		leader = standby
	}
	r.awaitFurther(leader, 200)
	r.must(r.db.Server.Restart(t.Context(), testbed.Immediate))
	r.awaitFurther(leader, 200)
	r.must(writers.Stop())
	r.verify()
	r.await(allMarked)
	r.await(noWALObjects)
}

func TestPollSendsNothingTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		table, done string
		flags       []string
	}{
		"mark":             {lettersTable, allMarked, nil},
		"delete, no order": {testbed.DebeziumTable, `SELECT count(*) = 0 FROM outbox`, []string{"--after-publish=delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, replicaLevel(), c.table)
			flags := append([]string{poll}, c.flags...)
			writers := r.write(audit.Workload{Keys: 10, MaxRows: 20, Pause: 2 * time.Millisecond})
			relay := r.start(flags...)
			r.awaitFurther(relay, 500)
			r.must(relay.Stop(t.Context()))
			relay = r.start(flags...)
			r.awaitFurther(relay, 500)
			r.sql(`VACUUM outbox`) // so that new rows lie before old ones
			r.must(r.db.Server.Restart(t.Context(), testbed.Fast))
			r.awaitFurther(relay, 500)
			r.must(writers.Stop())
			r.await(c.done)
			require.Zero(t, r.verify().Duplicates)
		})
	}
}

func TestPollDrainsABacklogInOrder(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	r.emit(40_000, "a", "b", "c") // more than one poll lists
	// Rows too large to be listed, which also lie out of order.
	r.sql(`UPDATE outbox SET payload = repeat(md5(seq::text), 1000) WHERE seq % 397 = 0 OR seq BETWEEN 990 AND 1100`)
	r.start(poll)
	r.await(allMarked)
	var large int
	for _, record := range r.records(40_000) {
		require.NotEmpty(t, record.Value)
		if len(record.Value) == 32_000 {
			large++
		}
	}
	require.Equal(t, 211, large)
	r.verify()
}

func TestPollKeepsASavepointsPlace(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), key text DEFAULT 'k', payload text,
		created_at timestamptz NOT NULL DEFAULT '2020-01-01 00:00:00.000001', sent_at timestamptz)`,
		`BEGIN; SAVEPOINT s; INSERT INTO outbox (payload) VALUES ('1'); RELEASE s; INSERT INTO outbox (payload) VALUES ('2'); COMMIT`,
		// Two transactions within a millisecond.
		`INSERT INTO outbox (payload, created_at) VALUES ('3', '2021-01-01'); INSERT INTO outbox (payload, created_at) VALUES ('4', '2021-01-01')`,
		`INSERT INTO outbox (payload, created_at) VALUES ('5', '2021-01-01')`)
	r.start(poll, "--topic", r.kind)
	require.Equal(t, []string{"k=1", "k=2", "k=3", "k=4", "k=5"}, keysAndValues(r.records(5)))
}

func TestPollTrustsNoCursor(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, `CREATE TABLE outbox (id serial PRIMARY KEY, key text DEFAULT 'k', payload text, sent boolean DEFAULT false)`)
	begin := func(sql string) func() {
		tx, err := r.db.Begin(t.Context())
		r.must(err)
		_, err = tx.Exec(t.Context(), sql)
		r.must(err)
		return func() { r.must(tx.Commit(t.Context())) }
	}
	insert := func(payload string) {
		r.sql(`INSERT INTO outbox (payload) VALUES ($1)`, payload)
		r.await(`SELECT sent FROM outbox WHERE payload = $1`, payload)
	}
	commitLate := begin(`SAVEPOINT s; INSERT INTO outbox (payload) VALUES ('late')`)
	r.sql(`INSERT INTO outbox (payload) VALUES ('locked')`)
	unlock := begin(`SELECT FROM outbox FOR UPDATE`)
	r.start(poll, "--topic", r.kind)
	insert("a")
	insert("b")
	commitLate()
	insert("c")
	r.sql(`UPDATE outbox SET sent = false WHERE payload = 'a'`)
	insert("d")
	require.False(t, testbed.Value[bool](t, r.db, `SELECT sent FROM outbox WHERE payload = 'locked'`))
	unlock()
	r.await(`SELECT bool_and(sent) FROM outbox`)
	require.Equal(t, []string{"k=locked", "k=a", "k=b", "k=late", "k=c", "k=a", "k=d"}, keysAndValues(r.records(7)))
}

// The rows that a failover loses have keys that new rows then get.
func TestPollMarksNothingFromALostHistory(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"wal_level": "replica"}, faulty: true},
		`CREATE TABLE outbox (id int PRIMARY KEY, key text DEFAULT 'k', payload text, sent_at timestamptz)`)
	proxy := testbed.NewProxy(t, r.db.Server.Addr())
	relay := r.start(poll, "--topic", r.kind, "--database-url", r.db.URLVia(proxy))
	r.sql(`INSERT INTO outbox (id, payload) VALUES (1, 'first')`)
	r.await(`SELECT sent_at IS NOT NULL FROM outbox`)
	r.sql(`CREATE TABLE before AS TABLE walpost.relays`)
	r.broker.Freeze()
	r.sql(`INSERT INTO outbox (id, payload) VALUES (2, 'lost')`)
	r.must(relay.WaitMetric(t.Context(), "walpost_pending_events", func(n float64) bool { return n == 1 }))
	proxy.Refuse()
	r.broker.Thaw()
	r.awaitPublished(relay, 2)
	r.sql(`DELETE FROM walpost.relays; INSERT INTO walpost.relays TABLE before; UPDATE outbox SET payload = 'new' WHERE id = 2`)
	r.must(proxy.Listen())
	r.await(`SELECT bool_and(sent_at IS NOT NULL) FROM outbox`)
	require.Equal(t, []string{"k=first", "k=lost", "k=new"}, keysAndValues(r.records(3)))
}

func TestPollFollowsTheTable(t *testing.T) {
	const create = `CREATE TABLE outbox (id serial PRIMARY KEY, key text DEFAULT 'k', payload text, sent_at timestamptz);`
	const sent = `SELECT bool_and(sent_at IS NOT NULL) FROM outbox`
	r := newRig(t, servers{}, create)
	flags := []string{poll, "--topic", r.kind}
	relay := r.start(flags...)
	for _, migration := range []string{
		`ALTER TABLE outbox ALTER payload TYPE bytea USING payload::bytea; INSERT INTO outbox (payload) VALUES ('retyped')`,
		`ALTER TABLE outbox RENAME payload TO other; ALTER TABLE outbox ADD event_type text; INSERT INTO outbox (other, event_type) VALUES ('renamed', 'New')`,
	} {
		r.sql(migration)
		r.await(sent)
	}
	r.sql(`INSERT INTO outbox (other) VALUES ('left'); ALTER TABLE outbox RENAME TO old;` + create + `INSERT INTO outbox (payload) VALUES ('new')`)
	r.exits(relay, 3)
	require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, "was replaced")
	relay = r.start(flags...)
	r.await(sent)
	records := r.records(4)
	require.Equal(t, []string{"k=retyped", "k=renamed", "k=left", "k=new"}, keysAndValues(records))
	require.Empty(t, testbed.Header(records[1], "event_type"))

	r.sql(`DROP TABLE outbox`)
	r.must(relay.WaitLog(t.Context(), "Run `walpost recover`"))
}

func TestPollGainsATable(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox (id serial PRIMARY KEY, key text, payload text); CREATE TABLE more (LIKE outbox INCLUDING ALL)`)
	flags := []string{poll, "--after-publish=delete", "--topic", r.kind, "--table=outbox"}
	r.must(r.start(flags...).Stop(t.Context()))
	r.sql(`INSERT INTO outbox VALUES (1, 'k', 'outbox'); INSERT INTO more VALUES (1, 'k', 'more')`)
	flags = append(flags, "--table=more")
	r.refuses(2, run(flags...), "walpost setup")
	r.MustExec(t, 0, append([]string{"setup"}, flags...)...)
	r.start(flags...)
	r.await(noWALObjects + ` AND NOT EXISTS (TABLE outbox UNION ALL TABLE more)`)
	require.Equal(t, []string{"k=outbox", "k=more"}, keysAndValues(r.records(2)))
}

func TestPollRefuses(t *testing.T) {
	r := newRig(t, servers{}, lettersTable, `CREATE TABLE plain (id int PRIMARY KEY, key text, payload text);
		CREATE TABLE loose (id int, key text, payload text, sent_at timestamptz); CREATE INDEX ON loose (id)`)
	for _, flag := range []string{"--delivery exactly-once", "--adopt", "--on-gap recover", "--publication p", "--backfill all", "--backfill none"} {
		r.refuses(2, run(append(strings.Fields(flag), poll)...), "cannot honour "+strings.TrimSuffix(flag, " p"))
	}
	r.refuses(2, run("--poll-interval=1s"), "--source poll")
	r.refuses(2, run(poll, "--poll-interval=0s"), "--poll-interval")
	r.refuses(2, run(poll, "--after-publish=keep"), "--after-publish delete")
	r.refuses(2, run(poll, "--table=plain"), "--after-publish delete")
	r.refuses(2, run(poll, "--table=loose"), "primary key")
	require.False(t, testbed.Value[bool](t, r.db, `SELECT to_regnamespace('walpost') IS NOT NULL`))
	r.start(poll)
	r.refuses(2, run(poll, "--slot", r.kind), "marks or deletes the rows")
	r.refuses(2, run("--slot", r.kind), "polls")
}

func TestPollCommands(t *testing.T) {
	r := newRig(t, withoutDecoding(), polledTable)
	doctor := func(code int, flags ...string) string {
		return strings.Join(strings.Fields(r.MustExec(t, code, append([]string{"doctor"}, flags...)...).Stdout), " ")
	}
	status := func() (s struct {
		State  string
		Oldest float64 `json:"oldest_pending_age_seconds"`
	},
	) {
		r.must(json.Unmarshal([]byte(r.MustExec(t, 0, "status", "--json").Stdout), &s))
		return s
	}
	const index = `CREATE INDEX CONCURRENTLY ON public.outbox ("created_at") WHERE "status" IN ('pending') AND "published_at" IS NULL;`
	require.Contains(t, doctor(0, poll), index)
	r.sql(index)
	r.MustExec(t, 0, "setup", poll)
	r.sql(insertPolled, r.kind, "k")
	relay := r.start(poll)
	r.await(nonePending)
	require.NotContains(t, doctor(0), "CREATE INDEX")
	require.Contains(t, doctor(1, "--source=wal"), "walpost needs logical")
	require.Equal(t, "polling", status().State)
	_, ready, err := relay.Get(t.Context(), "/readyz")
	r.must(err)
	require.Equal(t, "polling\n", ready)
	require.Zero(t, status().Oldest)
	r.refuses(2, []string{"tail"}, "doctor --sample")
	require.NotContains(t, r.MustExec(t, 2, "tail").Stderr, "wal_level")
	r.refuses(2, []string{"detach", "--yes"}, "no slot to drop")
	r.MustExec(t, 0, "replay", "--yes", "--since=1h")
	r.records(2)
	r.must(relay.WaitMetric(t.Context(), "walpost_oldest_pending_age_seconds", func(age float64) bool { return age == 0 }))

	// Idle polls, each of them made to look by another transaction, write nothing.
	writes := testbed.Value[int](t, r.db, `SELECT writes FROM walpost.relays`)
	const scans = `SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'outbox_created_at_idx'`
	r.await(fmt.Sprintf(`SELECT pg_current_xact_id() IS NOT NULL AND (%s) > %d`, scans, testbed.Value[int](t, r.db, scans)+3))
	require.Equal(t, writes, testbed.Value[int](t, r.db, `SELECT writes FROM walpost.relays`))

	r.must(relay.Stop(t.Context()))
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, created_at) VALUES ('t', 'k', now() - interval '1 hour')`)
	require.InDelta(t, 3600, status().Oldest, 60)
	require.Contains(t, r.MustExec(t, 0, "recover").Stdout, "nothing to recover")
	r.MustExec(t, 0, "teardown", "--yes")
	r.await(noWALObjects + ` AND NOT EXISTS (SELECT FROM walpost.relays)`)

	r.MustExec(t, 0, "setup", poll, "--create-table", "--table=fresh")
	require.NotContains(t, doctor(0, poll, "--table=fresh"), "CREATE INDEX")
}

// A role that does not own the schema cannot migrate it, and need not to stream.
func TestOnlyPollingNeedsTheFourthMigration(t *testing.T) {
	r := newRig(t, servers{}, lettersTable)
	r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
	script, fourth := r.MustExec(t, 0, "setup", "--print-sql", "--role", r.kind).Stdout, migrations.Scripts()[3]
	r.sql(strings.Replace(script, fourth, "", 1))
	flags := []string{"--database-url=" + r.db.URL + "&user=" + r.kind}
	r.MustExec(t, 0, "setup", flags[0])
	r.must(r.start(flags...).Stop(t.Context()))
	r.MustExec(t, 0, "setup", flags[0])
	r.refuses(2, []string{"setup", flags[0], poll}, "setup --print-sql")
	r.MustExec(t, 0, "detach", "--yes")
	r.refuses(2, run(append(flags, poll)...), "setup --print-sql")
	require.Contains(t, r.MustExec(t, 1, "doctor", flags[0], poll).Stdout, "walpost setup --source poll --print-sql")
	require.Contains(t, r.MustExec(t, 0, "doctor", poll).Stdout, "the next run migrates it")
	r.sql(fourth)
	r.start(append(flags, poll)...)
}
