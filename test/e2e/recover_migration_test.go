package e2e

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

// migratedTable is the table that docs/recovery.md partitions.
const migratedTable = `CREATE TABLE outbox (
	id bigserial PRIMARY KEY, event_id uuid NOT NULL DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, payload jsonb,
	created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz)`

const migratedInsert = `INSERT INTO outbox (event_id, aggregatetype, aggregateid, payload) VALUES (@id, @type, @key, @payload)`

// storeRowKeys leaves the relay a discarded event, a dead letter and, until the returned
// function is called, a delivered row that it cannot mark.
func (r *rig) storeRowKeys() (allowMark func()) {
	r.Helper()
	r.sql(`CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
		CREATE TRIGGER veto BEFORE UPDATE ON outbox FOR EACH ROW WHEN (OLD.aggregateid = 'unmarked') EXECUTE FUNCTION veto()`)
	id := r.audit.Add(r.topic, "unmarked")
	r.sql(`INSERT INTO outbox (event_id, aggregatetype, aggregateid)
		VALUES (DEFAULT, 'il legal', 'discarded'), (DEFAULT, 'il legal', 'refused'), ($1, $2, 'unmarked')`, id, r.kind)
	r.audit.Settle(audit.Committed, id)
	r.await(`SELECT count(*) = 2 AND EXISTS (TABLE walpost.unmarked) FROM walpost.dead_letters`)
	r.MustExec(r, 0, "dlq", "discard", "--key", "discarded", "--yes")
	r.await(`SELECT count(*) = 1 FROM walpost.dead_letters WHERE state = 'discarded'`)
	return func() { r.sql(`DROP FUNCTION veto CASCADE`) }
}

// requireRowKeysFollowed checks that nothing of storeRowKeys came back, and that delivering the dead letter marks its row.
func (r *rig) requireRowKeysFollowed() {
	r.Helper()
	r.await(`SELECT count(*) = 2 FROM outbox WHERE published_at IS NULL`)
	require.Equal(r, 2, testbed.Value[int](r, r.db, `SELECT count(*) FROM walpost.dead_letters`))
	r.MustExec(r, 0, "dlq", "retry", "--key", "refused", "--topic", "redirected", "--yes")
	r.await(`SELECT array_agg(aggregateid) = '{discarded}' FROM outbox WHERE published_at IS NULL`)
}

// partitioningRecipe returns the SQL blocks of the docs' section.
func partitioningRecipe(t *testing.T) (steps []string) {
	page, err := os.ReadFile("../../docs/recovery.md")
	require.NoError(t, err)
	section := regexp.MustCompile(`(?s)## Partitioning an outbox.*?\n## `).Find(page)
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllSubmatch(section, -1) {
		steps = append(steps, string(block[1]))
	}
	require.Len(t, steps, 3)
	return steps
}

func TestPartitioningAnOutboxUnderLoad(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"running": nil, "stopped": nil, "by itself": {"--on-gap=recover"}, "polling": {"--source=poll"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, migratedTable)
			flags := append(flags, "--column=id=event_id", polledTopic)
			relay := r.start(flags...)
			allowMark := r.storeRowKeys()
			writers := r.write(audit.Workload{Insert: migratedInsert, Writers: 2, Keys: 10, Pause: 5 * time.Millisecond})
			r.awaitPublished(relay, 20)
			if name == "stopped" {
				r.must(relay.Stop(t.Context()))
			}
			for _, step := range partitioningRecipe(t) {
				r.sql(step)
			}
			if name == "running" || name == "polling" {
				r.awaitGap(relay)
			}
			if name != "by itself" {
				r.MustExec(t, 0, "recover", "--yes")
				r.start(flags...)
			}
			r.await(`SELECT (coverage->'tables'->0->>'oid')::oid = 'outbox'::regclass AND gap = '' FROM walpost.relays`)
			r.must(writers.Stop())
			allowMark()
			require.Zero(t, r.verify().Duplicates)
			r.requireRowKeysFollowed()
		})
	}
}

func TestRowKeysFollowTheirRowsThroughARecovery(t *testing.T) {
	t.Parallel()
	const copied = `ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL); INSERT INTO outbox TABLE old`
	const byUUID = `ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ADD PRIMARY KEY (event_id)`
	for name, c := range map[string]struct {
		before, migration string
		duplicates        int
	}{
		"a new key":      {migration: byUUID},
		"a dropped key":  {migration: byUUID + `, DROP id`, duplicates: 1},
		"a copied table": {before: byUUID, migration: copied},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, migratedTable+"; "+c.before)
			flags := []string{"--column=id=event_id", polledTopic}
			relay := r.start(flags...)
			allowMark := r.storeRowKeys()
			r.loseSlot(relay)
			r.sql(c.migration)
			allowMark()
			r.MustExec(t, 0, "recover", "--yes")
			r.start(flags...)
			r.requireRowKeysFollowed()
			require.Equal(t, c.duplicates, r.verify().Duplicates)
		})
	}
}

func TestRowKeysFollowANewKeyAtARestart(t *testing.T) {
	r := newRig(t, servers{}, migratedTable)
	flags := []string{"--column=id=event_id", polledTopic, "--source=poll"}
	relay := r.start(flags...)
	allowMark := r.storeRowKeys()
	r.must(relay.Stop(t.Context()))
	r.sql(`ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ADD PRIMARY KEY (created_at, event_id)`)
	allowMark()
	r.start(flags...)
	r.requireRowKeysFollowed()
	require.Zero(t, r.verify().Duplicates)
}

func TestANewTableThatCountsFromOneInheritsOnlyCopies(t *testing.T) {
	r := newRig(t, servers{}, migratedTable)
	flags := []string{"--column=id=event_id", polledTopic}
	relay := r.start(flags...)
	r.storeRowKeys()
	r.loseSlot(relay)
	r.sql(`ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL)`)
	r.sql(`INSERT INTO outbox SELECT * FROM old WHERE id = 1`)
	ids := []string{r.audit.Add(r.topic, "refused"), r.audit.Add(r.topic, "unmarked")}
	r.sql(`INSERT INTO outbox (id, event_id, aggregatetype, aggregateid) VALUES (2, $1, $3, 'refused'), (3, $2, $3, 'unmarked')`,
		ids[0], ids[1], r.kind)
	r.audit.Settle(audit.Committed, ids...)
	r.MustExec(t, 0, "recover", "--yes")
	r.start(flags...)
	require.Zero(t, r.verify().Duplicates)
	r.await(`SELECT array_agg(aggregateid) = '{discarded}' FROM outbox WHERE published_at IS NULL`)
	require.Equal(t, 2, testbed.Value[int](t, r.db, `SELECT count(*) FROM walpost.dead_letters`))
}
