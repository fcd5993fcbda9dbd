package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres logs the name of each slot that it decodes.
func TestCatchUpBorrowsOnlyWhatItMay(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"max_replication_slots": "6"}},
		`CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id text DEFAULT 'k', payload text DEFAULT repeat('x', 1200))`)
	const events = 60_000 // over 64 MB of WAL
	flags := func(slot string) []string { return []string{"--slot", slot, "--topic", r.kind, "--backfill", "none"} }
	for _, slot := range []string{"streams", "crowded"} {
		r.must(r.start(flags(slot)...).Stop(t.Context()))
	}
	r.sql(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1 .. %d LOOP INSERT INTO outbox DEFAULT VALUES; COMMIT; END LOOP; END $$`, events))

	r.awaitPublished(r.start(append(flags("streams"), "--catch-up", "stream")...), events)
	require.NotContains(t, r.db.Server.Log(), "walpost_leap_", "--catch-up stream")

	r.sql(`SELECT pg_create_physical_replication_slot('standby' || i) FROM generate_series(1, 2) i`)
	r.awaitPublished(r.start(flags("crowded")...), events)
	require.NotContains(t, r.db.Server.Log(), "walpost_leap_", "with two slots free")
}

func TestLookingAtARelayLeavesWALSendersForABackup(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"max_wal_senders": "2"}}, orderedTable)
	r.must(r.start().Stop(t.Context()))
	r.freeSlot()
	r.emit(1, "a")
	require.Contains(t, r.MustExec(t, 0, "status", "--json").Stdout, "leaves a reserve")
	require.NotContains(t, r.db.Server.Log(), "walpost_status_")
	r.doctor(0).says(t, "warning", "no replication connection was tried", "max_wal_senders")
	r.refuses(1, []string{"tail"}, "leaves a reserve")
}

func TestBackfillLeavesAReserveOfConnections(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable)
	r.emit(3, "a")
	r.sql(`ALTER DATABASE ` + r.db.Name + ` CONNECTION LIMIT 3`) // which does not bind a superuser
	r.sql(`ALTER DATABASE ` + r.db.Name + ` SET log_statement = 'all'`)
	r.start()
	r.awaitMarked()
	require.NotContains(t, r.db.Server.Log(), "set_config('idle_in_transaction_session_timeout'", "a second connection was set up")
}
