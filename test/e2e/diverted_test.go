package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// allSeeGap checks that run, status and doctor name the same cause.
func (r *rig) allSeeGap(cause string, flags ...string) {
	r.Helper()
	r.refuses(3, run(flags...), cause)
	status, err := r.Exec(r.Context(), "status")
	r.must(err)
	require.Contains(r, status.Stdout, cause)
	r.doctor(1).says(r.T, "fault", cause)
}

// The catalogs are imitations of the extensions' own, with the columns that walpost reads.
const (
	timescaleCatalog = `CREATE SCHEMA _timescaledb_catalog; CREATE TABLE _timescaledb_catalog.hypertable (schema_name name, table_name name);`
	makeHypertable   = `INSERT INTO _timescaledb_catalog.hypertable VALUES ('public', 'outbox')`
)

func TestInheritanceChildIsAGap(t *testing.T) {
	t.Parallel()
	const route = `CREATE TABLE child () INHERITS (outbox);
		CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO child SELECT NEW.*; RETURN NULL; END';
		CREATE TRIGGER route BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION route()`
	const mend = `DROP TRIGGER route ON outbox; ALTER TABLE child NO INHERIT outbox; INSERT INTO outbox TABLE child`
	for _, source := range []string{"wal", "poll"} {
		for _, state := range []string{"running", "stopped"} {
			t.Run(source+"/"+state, func(t *testing.T) {
				r := newRig(t, servers{}, orderedTable)
				relay := r.start("--source", source)
				r.emit(3, "a")
				r.awaitMarked()
				if state == "stopped" {
					r.must(relay.Stop(t.Context()))
				}
				r.sql(route)
				if state == "running" {
					r.awaitGap(relay, "is inherited by child")
				}
				r.emit(3, "a")
				r.allSeeGap("is inherited by child", "--source", source)
				r.refuses(2, []string{"recover", "--yes"}, "ALTER TABLE child NO INHERIT")

				r.sql(mend)
				r.MustExec(t, 0, "recover", "--yes")
				r.start("--source", source)
				r.emit(3, "a")
				require.Zero(t, r.verify().Duplicates)
			})
		}
	}
}

func TestInheritanceChildThatIsGoneAgainIsAGap(t *testing.T) {
	r := newRig(t, servers{}, orderedTable+` WITH (autovacuum_enabled = off)`)
	r.must(r.start().Stop(t.Context()))
	r.sql(`CREATE TABLE child () INHERITS (outbox); DROP TABLE child`)

	// Formats 3 and 4 did not record whether the table had had a child.
	stored := testbed.Value[string](t, r.db, `SELECT coverage::text FROM walpost.relays`)
	r.sql(`UPDATE walpost.relays SET coverage = coverage #- '{tables,0,had_children}'`)
	r.doctor(0)
	r.sql(`UPDATE walpost.relays SET coverage = $1::text::jsonb`, stored)

	r.allSeeGap("had an INHERITS child")
	r.MustExec(t, 0, "recover", "--accept", "--yes")
	r.start()
	r.emit(3, "a")
	r.verify()
}

func TestDivertedInsertsAreRefusedAtFirstAndAGapLater(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setUp, divert, mend, cause string }{
		"hypertable": {timescaleCatalog, makeHypertable, `DELETE FROM _timescaledb_catalog.hypertable`, "TimescaleDB hypertable"},
		"Citus": {
			`CREATE TABLE pg_dist_partition (logicalrelid regclass); SET LOCAL allow_system_table_mods = on;
			 ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog`,
			`INSERT INTO pg_dist_partition VALUES ('outbox')`, `DELETE FROM pg_dist_partition`, "Citus",
		},
		"rule": {
			`CREATE TABLE elsewhere (id uuid)`, `CREATE RULE divert AS ON INSERT TO outbox DO INSTEAD INSERT INTO elsewhere VALUES (NEW.id)`,
			`DROP RULE divert ON outbox`, "DROP RULE divert",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, orderedTable, c.setUp, c.divert)
			r.doctor(1).says(t, "fault", c.cause)
			r.refuses(2, run(), c.cause)
			r.refuses(2, run("--source", "poll"), c.cause)
			r.sql(c.mend)
			relay := r.start()
			r.sql(c.divert)
			r.awaitGap(relay, c.cause)
		})
	}
}

func TestRecoverRefusesAHypertableThatReplacedTheOutbox(t *testing.T) {
	r := newRig(t, servers{}, orderedTable, timescaleCatalog)
	r.must(r.start().Stop(t.Context()))
	r.sql(`ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL);` + makeHypertable)
	r.refuses(2, []string{"recover", "--yes"}, "TimescaleDB hypertable")
}

func TestRulesThatDivertNothingRaiseNoAlarm(t *testing.T) {
	r := newRig(t, servers{}, orderedTable, timescaleCatalog, `CREATE TABLE seen (id uuid);
		CREATE RULE copy AS ON INSERT TO outbox DO ALSO INSERT INTO seen VALUES (NEW.id);
		CREATE RULE skip AS ON INSERT TO outbox WHERE EXISTS (SELECT FROM seen WHERE id IS NULL) DO INSTEAD NOTHING`)
	r.start()
	r.emit(3, "a")
	r.verify()
}

func TestOutboxPublishedUnderItsNewParentIsAGap(t *testing.T) {
	r := newRig(t, servers{}, orderedTable, `CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish = 'insert', publish_via_partition_root)`)
	relay := r.start("--publication", "theirs")
	r.sql(`CREATE TABLE parent (LIKE outbox) PARTITION BY RANGE (sequence); ALTER TABLE parent ATTACH PARTITION outbox DEFAULT`)
	r.emit(3, "a")
	r.awaitGap(relay, "partition of parent")
	r.sql(`ALTER TABLE parent DETACH PARTITION outbox`)
	r.MustExec(t, 0, "recover", "--yes")
	r.start("--publication", "theirs")
	r.verify()
}

func TestPublicationThatExceptsTheOutbox(t *testing.T) {
	t.Parallel()
	if shared.postgres.Version() < 19 {
		return // no publication has an EXCEPT clause
	}
	const partitioned = orderedTable + ` PARTITION BY RANGE (sequence); CREATE TABLE rest PARTITION OF outbox DEFAULT`
	const mend = `ALTER PUBLICATION "theirs" SET ALL TABLES EXCEPT (TABLE ONLY other), ALL SEQUENCES`
	for name, c := range map[string]struct{ table, viaRoot string }{
		"plain": {orderedTable, "false"}, "partitions under their own names": {partitioned, "false"}, "partitioned": {partitioned, "true"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, c.table, `CREATE TABLE other ()`,
				`CREATE PUBLICATION theirs FOR ALL TABLES EXCEPT (TABLE outbox, other), ALL SEQUENCES
				 WITH (publish = 'insert', publish_via_partition_root = `+c.viaRoot+`)`)
			r.sql(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, r.ownName())
			flags := []string{"--adopt", "--publication", "theirs"}
			r.doctor(1, flags...).says(t, "fault", mend)
			r.refuses(2, run(flags...), mend)
			r.sql(mend)
			relay := r.start(flags...)
			r.emit(3, "a")
			r.awaitMarked()

			r.sql(strings.Replace(mend, "ONLY other", "outbox, other", 1))
			before := testbed.Value[string](t, r.db, `SELECT pg_current_wal_insert_lsn()::text`)
			r.emit(3, "a")
			r.awaitGap(relay, mend)
			r.allSeeGap("EXCEPT", flags...)
			require.True(t, testbed.Value[bool](t, r.db, `SELECT confirmed_flush_lsn <= $1::text::pg_lsn`+ourSlot, before))
			r.sql(mend)
			r.refuses(3, run(flags...), "EXCEPT")
			r.MustExec(t, 0, "recover", "--yes")
			r.start(flags...)
			r.emit(3, "a")
			require.Zero(t, r.verify().Duplicates)
		})
	}
}

func TestTableWithTheOutboxsColumnsIsNotTakenForAPartition(t *testing.T) {
	t.Parallel()
	const tables = orderedTable + ` PARTITION BY RANGE (sequence); CREATE TABLE rest PARTITION OF outbox DEFAULT;
		CREATE TABLE private (LIKE outbox INCLUDING DEFAULTS);`
	for name, c := range map[string]struct {
		publishes, change string
		gap               bool
	}{
		"taken out":               {"TABLE outbox, private", `ALTER PUBLICATION theirs DROP TABLE private`, false},
		"dropped":                 {"TABLE outbox, private", `DROP TABLE private`, false},
		"one of all tables":       {"ALL TABLES", `ANALYZE private`, false},
		"dropped from all tables": {"ALL TABLES", `DROP TABLE private`, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, tables, `CREATE PUBLICATION theirs FOR `+c.publishes+` WITH (publish = 'insert')`)
			r.must(r.start("--publication", "theirs").Stop(t.Context()))
			r.sql(`INSERT INTO private (id, aggregatetype, aggregateid, payload) VALUES (gen_random_uuid(), $1, 'a', '{}')`, r.kind)
			r.sql(c.change)
			r.emit(1, "a")
			if c.gap {
				r.awaitGap(r.NewRelay(t, "--publication", "theirs"), "may have been a partition")
				r.MustExec(t, 0, "recover", "--yes")
			}
			r.start("--publication", "theirs")
			r.awaitMarked()
			r.records(1)
		})
	}
}
