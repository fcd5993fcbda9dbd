package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const partitionedBySequence = orderedTable + ` PARTITION BY RANGE (sequence)`

func TestPartitionThatCameAndWentUnseenIsDelivered(t *testing.T) {
	t.Parallel()
	const move = `ALTER TABLE outbox DETACH PARTITION brief; ALTER TABLE archive ATTACH PARTITION brief DEFAULT`
	for name, c := range map[string]struct{ publishes, sibling, partition, change string }{
		"the only one":           {"ALL TABLES", "", "brief", `DROP TABLE brief`},
		"detached":               {"ALL TABLES", "", "brief", `ALTER TABLE outbox DETACH PARTITION brief`},
		"named after the outbox": {"ALL TABLES", "early", "outbox_new", `DROP TABLE outbox_new`},
		"named like a sibling":   {"ALL TABLES", "day9", "day10", `DROP TABLE day10`},
		"moved to an archive":    {"TABLE outbox", "early", "brief", move},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, partitionedBySequence, `CREATE TABLE archive (LIKE outbox) PARTITION BY RANGE (sequence)`,
				`CREATE PUBLICATION theirs FOR `+c.publishes+` WITH (publish = 'insert')`)
			if c.sibling != "" {
				r.sql(`CREATE TABLE ` + c.sibling + ` PARTITION OF outbox FOR VALUES FROM (-1) TO (0)`)
			}
			r.must(r.start("--publication", "theirs").Stop(t.Context()))
			r.sql(`CREATE TABLE ` + c.partition + ` PARTITION OF outbox DEFAULT`)
			r.emit(3, "a")
			r.sql(c.change + `; CREATE TABLE next PARTITION OF outbox DEFAULT`)
			r.emit(3, "a")
			r.sql(`DELETE FROM outbox`)
			r.awaitPublished(r.start("--publication", "theirs"), 6)
			require.Zero(t, r.verify().Duplicates)
		})
	}
}

func TestPartitionSeenByACheckpointIsNoGapOnceDropped(t *testing.T) {
	r := newRig(t, servers{}, partitionedBySequence, `CREATE TABLE early PARTITION OF outbox FOR VALUES FROM (0) TO (2)`,
		`CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish = 'insert')`)
	relay := r.start("--publication", "theirs")
	r.sql(`CREATE TABLE late PARTITION OF outbox DEFAULT`)
	r.emit(1, "a")
	r.await(`SELECT coverage::jsonb #> '{tables,0,partitions}' @> to_jsonb('late'::regclass::oid::bigint) FROM walpost.relays`)
	r.sql(`INSERT INTO outbox (id, aggregatetype, aggregateid) VALUES (gen_random_uuid(), '` + r.kind + `', 'a'); DROP TABLE late`)
	r.awaitPublished(relay, 2)
	r.records(2)
}

func TestRecoverReadsPastATableThatMayHaveBeenAPartition(t *testing.T) {
	t.Parallel()
	for _, table := range []string{"ledger", "outbox_backup"} {
		t.Run(table, func(t *testing.T) {
			r := newRig(t, servers{}, partitionedBySequence, `CREATE TABLE rest PARTITION OF outbox DEFAULT`,
				`CREATE PUBLICATION theirs FOR TABLE outbox WITH (publish = 'insert')`)
			r.must(r.start("--publication", "theirs").Stop(t.Context()))
			r.sql(`CREATE TABLE ` + table + ` (LIKE outbox INCLUDING ALL); ALTER PUBLICATION theirs ADD TABLE ` + table + `;
				INSERT INTO ` + table + ` (id, aggregatetype, aggregateid) SELECT gen_random_uuid(), '` + r.kind + `', 'a' FROM generate_series(1, 2);
				DROP TABLE ` + table)
			r.emit(3, "a")
			r.sql(`DELETE FROM outbox`)
			r.awaitGap(r.NewRelay(t, "--publication", "theirs"), "may have been a partition")
			said := r.MustExec(t, 0, "recover", "--yes")
			require.Regexp(t, `leaving out 2 rows of \S*`+table, said.Stdout+said.Stderr)
			r.start("--publication", "theirs")
			r.verify()
			r.records(3)
		})
	}
}

func TestOneLookAtThePublicationServesABacklog(t *testing.T) {
	const partitions = 100
	r := newRig(t, servers{postgres: map[string]string{"log_statement": "all"}}, partitionedBySequence,
		fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
			EXECUTE format('CREATE TABLE p%%s PARTITION OF outbox FOR VALUES FROM (%%s) TO (%%s)', i, i, i + 1); END LOOP; END $$`, partitions),
		`CREATE PUBLICATION theirs FOR TABLE outbox WITH (publish = 'insert')`)
	r.must(r.start("--publication", "theirs").Stop(t.Context()))
	r.emit(partitions, "a")
	before := len(r.db.Server.Log())
	r.awaitPublished(r.start("--publication", "theirs"), partitions)
	looks := strings.Count(r.db.Server.Log()[before:], "puballsequences")
	require.Positive(t, looks)
	require.Less(t, looks, partitions)
}
