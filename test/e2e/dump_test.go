package e2e

import (
	"bytes"
	"path/filepath"

	"example.com/walpost/test/testbed"
)

// restoreDumpInto dumps a database that has orderedTable, and restores it into another or over itself.
// The flags are the relay's.
func (r *rig) restoreDumpInto(into *testbed.Database, flags ...string) {
	r.Helper()
	server := r.db.Server
	if !server.Has("pg_dump") {
		r.restoreByCopyInto(into, flags)
		return
	}
	dump := filepath.Join(server.DataDir, r.kind+".dump")
	r.must(server.Run(r.Context(), "pg_dump", "--format=custom", "--no-sync", "--file", dump, r.db.URL))
	r.must(server.Run(r.Context(), "pg_restore", "--clean", "--if-exists", "--dbname", into.URL, dump))
}

// restoreByCopyInto has the effect of pg_dump and pg_restore: every object is new, and has the old rows and
// sequence values. A pg_dump of an older version cannot be used, since it refuses a newer server.
func (r *rig) restoreByCopyInto(into *testbed.Database, flags []string) {
	r.Helper()
	ctx := r.Context()
	tables := testbed.Value[[]string](r, r.db, `SELECT array_agg(format('%I.%I', schemaname, tablename) ORDER BY schemaname, tablename)
		FROM pg_tables WHERE schemaname IN ('public', 'walpost')`)
	setSequences := testbed.Value[string](r, r.db, `SELECT string_agg(format('SELECT setval(''%I.%I'', %s)', schemaname, sequencename, last_value), ';')
		FROM pg_sequences WHERE last_value IS NOT NULL`)
	source, err := r.db.Acquire(ctx)
	r.must(err)
	defer source.Release()
	rows := make([]bytes.Buffer, len(tables))
	for i, table := range tables {
		_, err := source.Conn().PgConn().CopyTo(ctx, &rows[i], "COPY "+table+" TO STDOUT")
		r.must(err)
	}

	dropPublications := testbed.Value[string](r, into, `SELECT coalesce(string_agg(format('DROP PUBLICATION %I;', pubname), ''), '') FROM pg_publication`)
	into.MustExec(r, dropPublications+`DROP SCHEMA IF EXISTS walpost CASCADE; DROP TABLE IF EXISTS outbox`)
	into.MustExec(r, orderedTable)
	r.MustExec(r, 0, append([]string{"setup", "--database-url", into.URL}, flags...)...)

	tx, err := into.Begin(ctx)
	r.must(err)
	defer tx.Rollback(ctx)
	// As a replica, the session checks no foreign key, so the tables may come in any order.
	_, err = tx.Exec(ctx, `SET LOCAL session_replication_role = replica; DELETE FROM walpost.migrations;`+setSequences)
	r.must(err)
	for i, table := range tables {
		_, err := tx.Conn().PgConn().CopyFrom(ctx, &rows[i], "COPY "+table+" FROM STDIN")
		r.must(err)
	}
	r.must(tx.Commit(ctx))
}
