package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func TestEveryMarkerGetsItsDoneValue(t *testing.T) {
	const columns = `CREATE TABLE outbox (id serial PRIMARY KEY, key text DEFAULT 'k', payload text, `
	for name, c := range map[string]struct {
		schema, done string
		flags        []string
	}{
		"enum":                {`CREATE TYPE s AS ENUM ('NEW', 'SENT', 'FAILED'); ` + columns + `state s DEFAULT 'NEW', sent_at timestamp)`, `state = 'SENT' AND sent_at IS NOT NULL`, nil},
		"check":               {columns + `status varchar(12) NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'dispatched', 'dead')))`, `status = 'dispatched'`, nil},
		"values present":      {columns + `status text DEFAULT 'Pending'); INSERT INTO outbox (status) VALUES ('Completed')`, `status = 'Completed'`, nil},
		"case of the default": {columns + `status text DEFAULT 'PENDING', is_sent boolean)`, `status = 'PUBLISHED' AND is_sent`, nil},
		"padded":              {columns + `status char(10) DEFAULT 'NEW'); INSERT INTO outbox (status) VALUES ('DONE')`, `status = 'DONE'`, nil},
		"true while waiting":  {columns + `pending boolean NOT NULL DEFAULT true); INSERT INTO outbox (pending) VALUES (false)`, `NOT pending`, nil},
		"given":               {columns + `status text DEFAULT 'pending')`, `status = 'it''s out'`, []string{"--published-value", "it's out"}},
		"integer":             {columns + `status smallint NOT NULL DEFAULT 1)`, `status = 2`, []string{"--published-value", "2"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, c.schema, `INSERT INTO outbox (payload) VALUES ('old')`)
			r.start(append(c.flags, "--topic", r.kind)...)
			r.sql(`INSERT INTO outbox (payload) VALUES ('new')`)
			r.await(`SELECT bool_and((` + c.done + `) IS TRUE) FROM outbox`)
			require.Equal(t, []string{"k=old", "k=new"}, keysAndValues(r.records(2)))
		})
	}
}

const insertPolled = `INSERT INTO outbox (aggregate_type, aggregate_id) VALUES ($1, $2)`

func TestNoMarkBeforeTheAcknowledgement(t *testing.T) {
	r := newRig(t, servers{faulty: true}, polledTable)
	relay := r.start()
	r.broker.Freeze()
	r.sql(insertPolled, r.kind, "k")
	r.must(relay.WaitMetric(t.Context(), "walpost_oldest_pending_age_seconds", func(age float64) bool { return age > 1 }))
	require.Equal(t, "pending", testbed.Value[string](t, r.db, `SELECT status FROM outbox`))
	r.broker.Thaw()
	r.await(nonePending)
}

func TestKeepNeedsNoWritePrivilege(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
	r.sql(r.MustExec(t, 0, "setup", "--print-sql", "--role", r.kind, "--after-publish", "keep").Stdout)
	require.False(t, testbed.Value[bool](t, r.db, `SELECT has_any_column_privilege($1::name, 'outbox', 'INSERT, UPDATE') OR has_table_privilege($1::name, 'outbox', 'DELETE')`, r.kind))
	asReader := "--database-url=" + r.db.URL + "&user=" + r.kind
	r.refuses(2, run(asReader), "GRANT UPDATE")
	r.refuses(2, run(asReader, "--after-publish", "delete"), "GRANT DELETE")

	r.sql(insertPolled, r.kind, "old")
	relay := r.start(asReader, "--after-publish", "keep")
	r.sql(insertPolled, r.kind, "new")
	r.records(2)
	r.must(relay.Stop(t.Context()))
	require.True(t, testbed.Value[bool](t, r.db, `SELECT bool_and(status = 'pending' AND xmax = 0) FROM outbox`))
	for line := range strings.Lines(relay.Log()) {
		// Neither is about the table, and any broker can be slow.
		if !strings.Contains(line, "max_slot_wal_keep_size") && !strings.Contains(line, "waiting for the broker") {
			require.NotRegexp(t, `"level":"(warn|error)"`, line)
		}
	}
}

func TestLockedRowsAreMarkedLater(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, polledTable)
	r.must(r.start().Stop(t.Context()))
	r.sql(insertPolled, r.kind, "locked")
	lock, err := r.db.Begin(t.Context())
	r.must(err)
	_, err = lock.Exec(t.Context(), `SELECT FROM outbox FOR UPDATE`)
	r.must(err)
	r.sql(insertPolled, r.kind, "free")

	relay := r.start()
	r.await(`SELECT status = 'published' FROM outbox WHERE aggregate_id = 'free'`)
	require.Equal(t, []string{"locked"}, testbed.Value[[]string](t, r.db, `SELECT array_agg(aggregate_id) FROM outbox WHERE status = 'pending'`))
	relay.Kill()
	r.start()
	r.must(lock.Rollback(t.Context()))
	r.await(nonePending)
	r.records(2)
}

func TestUnsafeTablesAreNotMarked(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE unindexed (id int, key text, payload text, sent_at timestamptz);
		CREATE TABLE unmarked (id int PRIMARY KEY, key text, payload text);
		CREATE TABLE split (id int, key text, payload text, published boolean DEFAULT false, PRIMARY KEY (id, published)) PARTITION BY LIST (published);
		CREATE TABLE split_rest PARTITION OF split DEFAULT;
		CREATE TABLE deep (id int, key text, payload text, sent_at timestamptz) PARTITION BY RANGE (id); CREATE INDEX ON deep (id);
		CREATE TABLE deep_rest PARTITION OF deep DEFAULT PARTITION BY LIST ((sent_at IS NULL))`)
	r.refuses(2, run("--table", "unindexed"), "primary key", "--after-publish keep")
	r.refuses(2, run("--table", "unindexed", "--after-publish", "delete"), "primary key")
	r.refuses(2, run("--table", "unmarked", "--after-publish", "mark"), "--column published=")
	r.refuses(2, run("--table", "split"), "partitioned by its marker")
	r.refuses(2, run("--table", "deep"), "partitioned by its marker")

	r.start("--table", "split", "--after-publish", "delete", "--topic", r.kind)
	r.sql(`INSERT INTO split VALUES (1, 'k', 'a')`)
	r.records(1)
	r.await(`SELECT count(*) = 0 FROM split`)
}

func TestWarnsOfAPollerThatStillMarks(t *testing.T) {
	const warning = "something else is marking"
	r := newRig(t, servers{}, polledTable)
	relay := r.start()
	r.sql(insertPolled, r.kind, "ours")
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id) VALUES ('` + r.kind + `', 'gone'); DELETE FROM outbox WHERE aggregate_id = 'gone'`)
	r.awaitPublished(relay, 2)
	r.must(relay.Stop(t.Context()))
	require.NotContains(t, relay.Log(), warning)

	r.sql(insertPolled, r.kind, "theirs")
	r.sql(`UPDATE outbox SET status = 'published', published_at = '2024-01-01' WHERE aggregate_id = 'theirs'`)
	r.must(r.start().WaitLog(t.Context(), warning))
	require.True(t, testbed.Value[bool](t, r.db, `SELECT published_at = '2024-01-01' FROM outbox WHERE aggregate_id = 'theirs'`))
}

func TestRetentionTakesOnlyOldMarkedRows(t *testing.T) {
	for _, how := range []string{"purge", "archive"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t, servers{}, polledTable)
			r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, status, created_at, published_at)
				SELECT $1, key, status, now() - interval '30 days', now() - days * interval '1 day'
				FROM (VALUES ('old', 'published', 8, 3000), ('recent', 'published', 6, 1), ('failed', 'failed', 8, 1), ('late', 'pending', NULL, 1)) v (key, status, days, n),
				generate_series(1, n)`, r.kind)
			flags := []string{polledTopic, "--retention", "7d"}
			if how == "archive" {
				flags = append(flags, "--archive-table", "Outbox_Archive")
				r.refuses(2, run(flags...), "CREATE TABLE")
				r.refuses(2, run(polledTopic, "--retention", "7d", "--archive-table", "outbox"), "the outbox itself")
				r.sql(`CREATE TABLE outbox_archive (archived_at timestamptz DEFAULT now(), LIKE outbox)`)
			}
			relay := r.start(flags...)
			r.await(`SELECT count(*) = 0 FROM outbox WHERE aggregate_id = 'old' OR status = 'pending'`)
			r.must(relay.Stop(t.Context()))
			require.Equal(t, []string{"failed", "late", "recent"}, testbed.Value[[]string](t, r.db, `SELECT array_agg(aggregate_id ORDER BY aggregate_id) FROM outbox`))
			if how == "archive" {
				require.True(t, testbed.Value[bool](t, r.db, `SELECT count(*) = 3000 AND count(DISTINCT id) = 3000 AND bool_and(aggregate_id = 'old') FROM outbox_archive`))
			}
			r.records(1)
		})
	}
}

func TestRetentionFollowsTheStream(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	r.start("--retention", "1s")
	r.sql(insertPolled, r.kind, "k")
	r.await(`SELECT count(*) = 0 FROM outbox`)
	r.records(1)
}

func TestRetentionFaultsComeWithTheOthers(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox (id int PRIMARY KEY, payload text)`)
	r.refuses(2, run("--retention", "7d"), "--column key=", "--retention purges only marked rows")
}
