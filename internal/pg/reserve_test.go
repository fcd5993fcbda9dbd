package pg_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/pg"
	"example.com/walpost/test/testbed"
)

// The role has no privilege, and so sees little of the others' connections.
func TestBorrowingLeavesAReserve(t *testing.T) {
	server := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{
		"max_connections": "10", "superuser_reserved_connections": "3", "max_replication_slots": "3", "max_wal_senders": "3", "autovacuum": "off",
	}})
	db := server.NewDatabase(t, `CREATE ROLE plain LOGIN`)
	connect := func(options string) *pgx.Conn {
		conn, err := pgx.Connect(t.Context(), db.URL+options)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		return conn
	}
	plain := connect("&user=plain")
	require.NoError(t, db.WaitFor(t.Context(), `SELECT count(*) = 2 FROM pg_stat_activity WHERE backend_type = 'client backend'`))
	all := []pg.Resource{pg.Connection, pg.ReplicationSlot, pg.WALSender}
	require.NoError(t, pg.CanBorrow(t.Context(), plain, all...))
	onlyTheReserveIsLeft := func(resource pg.Resource, limit string) {
		t.Helper()
		err := pg.CanBorrow(t.Context(), plain, resource)
		require.ErrorIs(t, err, pg.ErrReserve)
		require.ErrorContains(t, err, limit+" has 2 of")
		require.NoError(t, pg.CanKeep(t.Context(), plain, resource))
	}

	db.MustExec(t, `ALTER ROLE plain CONNECTION LIMIT 3`)
	onlyTheReserveIsLeft(pg.Connection, "the role's connection limit")
	db.MustExec(t, `ALTER ROLE plain CONNECTION LIMIT -1; ALTER DATABASE `+db.Name+` CONNECTION LIMIT 4`)
	onlyTheReserveIsLeft(pg.Connection, "the database's connection limit")
	db.MustExec(t, `ALTER DATABASE `+db.Name+` CONNECTION LIMIT -1`)

	db.MustExec(t, `SELECT pg_create_physical_replication_slot('standby')`)
	onlyTheReserveIsLeft(pg.ReplicationSlot, "max_replication_slots")
	connect("&replication=database")
	onlyTheReserveIsLeft(pg.WALSender, "max_wal_senders")

	connect("")
	connect("")
	require.NoError(t, pg.CanBorrow(t.Context(), plain, pg.Connection))
	connect("&dbname=postgres")
	onlyTheReserveIsLeft(pg.Connection, "max_connections")
	connect("")
	require.ErrorIs(t, pg.CanKeep(t.Context(), plain, pg.Connection), pg.ErrReserve)
}
