package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

// newKeptRig has a table with no marker, and a relay's role that cannot see other roles' sessions.
func newKeptRig(t *testing.T) *rig {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable, `ALTER TABLE outbox DROP published_at`)
	r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
	r.sql(r.MustExec(t, 0, "setup", "--print-sql", "--role", r.kind).Stdout)
	r.Env = append(r.Env, "WALPOST_DATABASE_URL="+r.db.URL+"&user="+r.kind)
	return r
}

// emitUntil commits events until a query selects true.
func (r *rig) emitUntil(query string, args ...any) {
	r.Helper()
	writers := r.write(audit.Workload{Writers: 1, Pause: 20 * time.Millisecond})
	r.await(query, args...)
	r.must(writers.Stop())
}

func TestRecoverOfKeptRowsFindsALongTransaction(t *testing.T) {
	r := newKeptRig(t)
	relay := r.start()
	// Each row claims the time that now() would give after an hour.
	const insert = `INSERT INTO outbox (id, aggregatetype, aggregateid, created_at) VALUES ($1, $2, $3, now() - interval '1 hour')`
	writing, err := r.db.Begin(t.Context())
	r.must(err)
	reading, err := r.db.Begin(t.Context())
	r.must(err)
	early, late := r.audit.Add(r.topic, "early"), r.audit.Add(r.topic, "late")
	_, err = writing.Exec(t.Context(), "SAVEPOINT s")
	r.must(err)
	_, err = writing.Exec(t.Context(), insert, early, r.kind, "early")
	r.must(err)
	later := testbed.Value[time.Time](t, r.db, `SELECT now() + interval '1.5 s'`) // the relay has looked at open transactions by then
	r.emitUntil(`SELECT commit_time > $1 FROM walpost.relays`, later)
	r.loseSlot(relay)

	_, err = reading.Exec(t.Context(), insert, late, r.kind, "late")
	r.must(err)
	r.must(writing.Commit(t.Context()))
	r.must(reading.Commit(t.Context()))
	r.audit.Settle(audit.Committed, early, late)
	r.sql(`VACUUM (FREEZE) outbox`)
	said := r.MustExec(t, 0, "recover", "--yes").Stdout
	r.start()
	r.verify()
	require.Contains(t, said, "Includes 2 rows")
}

func TestRecoverOfKeptRowsLeavesOutTheirHistory(t *testing.T) {
	r := newKeptRig(t)
	relay := r.start()
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid, created_at)
		SELECT gen_random_uuid(), 'elsewhere', 'old', now() - interval '1 hour' FROM generate_series(1, 1000)`)
	r.emitUntil(`SELECT (settings->'horizon'->>'xid')::bigint > (SELECT max(xmin::text::bigint) FROM outbox WHERE aggregateid = 'old')
		FROM walpost.relays`)
	r.loseSlot(relay)
	const few = `dead letters aside: \d{1,3} now`
	require.Regexp(t, few, r.MustExec(t, 0, "recover", "--dry-run").Stdout)
	r.sql(`ALTER TABLE outbox ALTER payload TYPE text`)
	require.Regexp(t, few, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "after a rewrite")
	r.sql(`UPDATE outbox SET type = 'Restored'; UPDATE walpost.migrations SET version = version`) // as restoring a dump does
	require.Regexp(t, few, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "after a restore")
	r.sql(`UPDATE walpost.relays SET settings = jsonb_set(settings, '{horizon,origin}',
		(SELECT xmin::text::jsonb FROM walpost.migrations WHERE version = 1))`)
	require.Contains(t, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "Includes 1000 rows", "after an update")
	r.sql(`ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL); GRANT SELECT ON outbox TO ` + r.kind)
	r.sql(`INSERT INTO outbox TABLE old`)
	require.Regexp(t, few, r.MustExec(t, 0, "recover", "--dry-run").Stdout, "after a copy")
}

func TestRecoveringByItselfSaysWhatTheSlotCouldNotGive(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	r.must(r.start("--on-gap=recover").Stop(t.Context()))
	// The slot's first row lacks the column that is now the payload.
	r.sql(`ALTER TABLE outbox DROP payload`)
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), $1, 'a')`, r.kind)
	r.sql(`DELETE FROM outbox; ALTER TABLE outbox ADD payload jsonb`)
	r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = 'insert')`)
	r.emit(2, "a")
	relay := r.start("--on-gap=recover")
	r.verify()
	require.Regexp(t, `"level":"error".*cannot be read to its end.*given up`, relay.Log())
}
