package e2e

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// receiveWAL reads a new physical slot as pg_receivewal does, which not every installation has.
func (r *rig) receiveWAL(slot, application string) {
	r.Helper()
	r.sql(`SELECT pg_create_physical_replication_slot($1, true)`, slot)
	from := testbed.Value[string](r, r.db, `SELECT pg_current_wal_flush_lsn()::text`)
	conn, err := pgconn.Connect(r.Context(), r.db.URL+"&replication=true&wal_sender_timeout=0&application_name="+application)
	r.must(err)
	r.Cleanup(func() { _ = conn.Conn().Close() })
	conn.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION SLOT " + slot + " PHYSICAL " + from})
	r.must(conn.Frontend().Flush())
	r.await(`SELECT active FROM pg_replication_slots WHERE slot_name = $1`, slot)
}

func TestOnlyRealStandbysAreAdvisedAsSynchronized(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, orderedTable)
	roles := []string{"--database-url=" + r.db.URL, r.asDoctorRole("REPLICATION")}
	failover := func(role string) (advice string) {
		for _, f := range r.doctorAnyhow(role).Findings {
			if f.Check == "failover" {
				advice = f.Level + ": " + f.Message + " => " + f.Fix
			}
		}
		return advice
	}
	r.receiveWAL("archive", "pg_receivewal")
	r.receiveWAL("barman", "barman_receive_wal")
	for _, role := range roles {
		require.Contains(t, failover(role), "ok: there is no standby")
	}

	r.receiveWAL("renamed", "nightly")
	r.sql(`SELECT pg_create_physical_replication_slot('forgotten')`)
	for _, role := range roles {
		require.Contains(t, failover(role), "nothing shows whether a standby uses physical slot forgotten")
		require.NotContains(t, failover(role), "synchronized_standby_slots")
	}

	standby, err := r.db.Server.Standby(t.Context(), "second")
	r.must(err)
	t.Cleanup(standby.Close)
	r.await(`SELECT xmin IS NOT NULL FROM pg_replication_slots WHERE slot_name = 'second'`)
	want := "synchronized_standby_slots = 'second';"
	if r.db.Server.Version() < 17 {
		want = "does not copy slots to standbys"
	}
	for _, role := range roles {
		require.Contains(t, failover(role), want)
	}
	r.must(r.start().WaitLog(t.Context(), want))
	if r.db.Server.Version() < 17 {
		return
	}

	r.sql(`ALTER SYSTEM SET synchronized_standby_slots = 'second, archive'`)
	r.sql(`SELECT pg_reload_conf()`)
	r.await(`SELECT current_setting('synchronized_standby_slots') <> ''`)
	for _, role := range roles {
		require.Contains(t, failover(role), "slot archive has them, and its reader is not a standby")
	}
}

// doctorAnyhow is doctor for a test that is about one finding, whatever the others are.
func (r *rig) doctorAnyhow(flags ...string) (d diagnosis) {
	r.Helper()
	result, err := r.Exec(r.Context(), append([]string{"doctor", "--json"}, flags...)...)
	r.must(err)
	r.must(json.Unmarshal([]byte(result.Stdout), &d))
	return d
}

func TestUntestedPostgresGetsAWarning(t *testing.T) {
	r := newRig(t, servers{}, orderedTable)
	const warning = "Postgres 99 is newer than this walpost was tested on"
	require.NotContains(t, r.doctor(0).at("warning"), "is newer than")
	r.sql(`CREATE FUNCTION public.current_setting(name text) RETURNS text LANGUAGE sql
		AS $$ SELECT CASE name WHEN 'server_version_num' THEN '990000' ELSE pg_catalog.current_setting(name) END $$;
		ALTER DATABASE ` + r.db.Name + ` SET search_path = public, pg_catalog`)
	r.doctor(0).says(t, "warning", warning)
	r.doctor(0, "--source=poll").says(t, "warning", warning)
	polling := r.start("--source=poll")
	r.must(polling.WaitLog(t.Context(), warning))
	r.must(polling.Stop(t.Context()))
	if r.db.Server.Version() >= 17 { // an older one cannot parse what walpost sends to a server that new
		r.must(r.start().WaitLog(t.Context(), warning))
	}
}

func TestSlotRaisesTheWALLevelFromPostgres19(t *testing.T) {
	if shared.postgres.Version() < 19 {
		return // TestWalLevelMustBeLogical covers these
	}
	r := newRig(t, servers{postgres: map[string]string{"wal_level": "replica"}}, orderedTable)
	const lowered = `SELECT current_setting('effective_wal_level') = 'replica'`
	r.doctor(0)
	require.NotContains(t, r.MustExec(t, 0, "setup").Stdout, "wal_level")
	r.await(lowered)
	r.emit(3, "a")
	relay := r.start()
	r.emit(3, "a")
	r.awaitMarked()

	r.MustExec(t, 0, "detach", "--drain", "--yes")
	r.awaitGap(relay, "detached")
	r.await(lowered)
	r.emit(3, "a")
	r.MustExec(t, 0, "recover", "--yes")
	r.emit(3, "a")
	relay = r.start()
	r.awaitMarked()

	r.must(relay.Stop(t.Context()))
	r.freeSlot()
	r.sql(`SELECT pg_drop_replication_slot($1)`, r.ownName())
	r.await(lowered)
	r.emit(3, "a")
	r.refuses(3, run(), "is gone")
	r.MustExec(t, 0, "recover", "--yes")

	primary := r.db.Server
	r.must(primary.Restart(t.Context(), testbed.Immediate))
	standby, err := primary.Standby(t.Context(), "second")
	r.must(err)
	t.Cleanup(standby.Close)
	r.sql(`ALTER SYSTEM SET synchronized_standby_slots = 'second'`)
	r.sql(`SELECT pg_reload_conf()`)
	r.start("--database-url", strings.Replace(r.db.URL, primary.Addr(), primary.Addr()+","+standby.Addr(), 1))
	onPrimary := *r
	r.moveTo(standby, nil)
	r.must(testbed.Until(t.Context(), "the slot's copy", func(ctx context.Context) (bool, error) {
		onPrimary.emit(1, "a") // the copy is kept once the slot has moved past a record of running transactions
		synced := testbed.Value[bool](t, r.db, `SELECT count(*) = 1`+ourSlot+` AND synced AND NOT temporary`)
		return synced, primary.Exec(ctx, `SELECT pg_log_standby_snapshot()`)
	}))
	onPrimary.sql(`SELECT pg_log_standby_snapshot()`)
	onPrimary.awaitMarked()
	r.awaitMarked()
	r.must(primary.Stop(t.Context(), testbed.Immediate))
	r.sql(`SELECT pg_promote()`)
	r.emit(3, "a")
	r.awaitMarked()
	require.Zero(t, r.verify().Duplicates)
}
