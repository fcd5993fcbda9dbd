package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func TestPublicationCoversOnlyInsertsOfTheOutbox(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox (id uuid, aggregatetype text, aggregateid text, type text, payload jsonb)`, `CREATE TABLE noise AS SELECT 1 n`)
	r.MustExec(t, 0, "setup")
	r.MustExec(t, 0, "setup")
	require.True(t, testbed.Value[bool](t, r.db, `SELECT pubinsert AND pubviaroot AND NOT (pubupdate OR pubdelete OR pubtruncate OR puballtables) FROM pg_publication`))
	r.start()
	r.emit(1, "k")
	r.sql(`DELETE FROM outbox; DELETE FROM noise`) // neither has a replica identity
	r.verify()
}

func TestPrintedSQLIsEnoughForAPlainRole(t *testing.T) {
	r := newRig(t, servers{})
	role := "Relay " + r.kind
	r.sql(`CREATE ROLE "` + role + `" LOGIN REPLICATION; REVOKE TEMPORARY ON DATABASE ` + r.db.Name + ` FROM PUBLIC`)
	script := r.MustExec(t, 0, "setup", "--create-table", "--print-sql", "--role", role).Stdout
	require.False(t, testbed.Value[bool](t, r.db, `SELECT to_regnamespace('walpost') IS NOT NULL OR to_regclass('outbox') IS NOT NULL`))
	r.sql(script)

	r.sql(`SELECT walpost.emit($1, 'k', 'Before', '{}')`, r.kind)
	relay := r.start("--database-url", r.db.URL+"&user=Relay%20"+r.kind)
	r.sql(`SELECT walpost.emit($1, 'k', 'After', '{}')`, r.kind)
	r.records(2)
	r.await(`SELECT count(published_at) = 2 FROM outbox`)
	require.Equal(t, role, testbed.Value[string](t, r.db, `SELECT usename::text FROM pg_stat_activity WHERE pid = (SELECT active_pid`+ourSlot+`)`))
	r.must(relay.Stop(t.Context()))
}

func TestTeardownRemovesOnlyWhatIsOurs(t *testing.T) {
	r := newRig(t, servers{})
	r.MustExec(t, 0, "setup", "--create-table")
	relay := r.start()
	r.refuses(2, []string{"teardown", "--yes"}, "a relay is running")
	r.must(relay.Stop(t.Context()))
	r.refuses(2, []string{"teardown"}, "--yes")
	require.Contains(t, r.MustExec(t, 0, "teardown", "--dry-run").Stdout, "Drops slot")
	const left = `SELECT (SELECT count(*)` + ourSlot + `) + (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM walpost.relays)`
	require.Equal(t, 3, testbed.Value[int](t, r.db, left))

	r.MustExec(t, 0, "teardown", "--yes")
	require.Zero(t, testbed.Value[int](t, r.db, left))
	r.sql(`SELECT walpost.emit($1, 'k', 'Placed', '{}')`, r.kind)
	require.Contains(t, r.MustExec(t, 0, "teardown").Stdout, "nothing to remove")
	r.start()
	r.records(1)
}

func TestAdopt(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable, `CREATE PUBLICATION "Their Pub" FOR ALL TABLES`)
	flags := []string{"--slot", r.kind, "--adopt", "--publication", "Their Pub"}
	r.refuses(2, run(flags...), "no such slot")
	r.sql(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.kind)
	r.emit(10, "k")
	r.refuses(2, run(flags[:2]...), "--adopt")
	r.refuses(2, run(flags[:3]...), "--publication", "Their Pub")
	r.refuses(2, []string{"teardown", "--slot", r.kind, "--yes"}, "no record of slot")

	relay := r.start(flags...)
	r.emit(10, "k")
	require.Zero(t, r.verify().Duplicates)
	r.must(relay.Stop(t.Context()))
	r.must(r.start(flags...).Stop(t.Context())) // the flag may stay
	r.MustExec(t, 0, "teardown", "--slot", r.kind, "--yes")
	require.Equal(t, 1, testbed.Value[int](t, r.db, `SELECT count(*) FROM pg_publication`))
}

func TestWrongConfigurationIsExit2(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable, `CREATE TABLE other_outbox (LIKE outbox)`)
	r.refuses(2, run("--table", "nope"), "nope", "other_outbox")
	r.refuses(2, run("--slot", "Not-Legal"), "--slot", "lower-case")
	r.refuses(2, run("--compression", "rar"), "--compression")
	r.refuses(2, run("--database-url", r.db.URL+"&dbname=absent"), "absent", "--database-url")
	for _, args := range [][]string{run("--database-url", "postgres://u:s3cret@[/db"), {"run", "postgres://u:s3cret@127.0.0.1/db"}} {
		require.NotContains(t, r.MustExec(t, 2, args...).Stderr, "s3cret")
	}

	relay := r.start()
	r.refuses(2, []string{"run", "--http-addr", relay.HTTPAddr()}, "--http-addr")
	r.refuses(2, run("--table", "other_outbox"), "walpost setup")
	elsewhere := testbed.WalpostFor(r.db.Server.NewDatabase(t, testbed.DebeziumTable), r.broker)
	require.Contains(t, elsewhere.MustExec(t, 2, run("--slot", "walpost_"+r.db.Name)...).Stderr, "belongs to database")
}

func TestWalLevelMustBeLogical(t *testing.T) {
	r := newRig(t, withoutDecoding(), testbed.DebeziumTable)
	r.refuses(2, run(), "ALTER SYSTEM SET wal_level = logical")
}

func TestSetupChangesTheSetOfTables(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable, `CREATE TABLE second (LIKE outbox INCLUDING ALL, sent_at timestamptz)`)
	r.must(r.start().Stop(t.Context()))
	const second = `INSERT INTO second VALUES (gen_random_uuid(), $1, 's', 'Changed', '{}')`
	r.emit(1, "k")
	r.sql(second, r.kind)

	r.MustExec(t, 0, "setup", "--table", "outbox,second")
	relay := r.start("--table", "second", "--table", "OUTBOX")
	r.sql(second, r.kind)
	r.records(3)
	r.must(relay.Stop(t.Context()))

	r.refuses(2, []string{"setup", "--table", "second"}, "--yes")
	r.MustExec(t, 0, "setup", "--table", "second", "--yes")
	r.start("--table", "second")
	r.emit(1, "k")
	r.sql(second, r.kind)
	r.records(4)
}
