package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func TestManyPartitionsLeaveTheLockTableToOthers(t *testing.T) {
	const partitions, allowed = 80, 50
	for _, source := range []string{"wal", "poll"} {
		t.Run(source, func(t *testing.T) {
			r := newRig(t, servers{postgres: testbed.SmallLockTable()},
				`CREATE TABLE outbox (id uuid DEFAULT gen_random_uuid(), aggregate_type text, aggregate_id text, payload text,
					created_at timestamptz, published_at timestamptz, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
				CREATE INDEX ON outbox (created_at); CREATE INDEX ON outbox (aggregate_id);
				CREATE INDEX ON outbox (created_at) WHERE published_at IS NULL; CREATE TABLE rest PARTITION OF outbox DEFAULT`,
				fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
					EXECUTE format('CREATE TABLE p%%s PARTITION OF outbox FOR VALUES FROM (%%L) TO (%%L)',
						i, '2000-01-01'::date + i, '2000-01-02'::date + i);
					COMMIT; END LOOP; END $$`, partitions))
			const events = partitions + 1
			fill := func() {
				r.sql(fmt.Sprintf(`DO $$ BEGIN FOR i IN 0..%d LOOP
					INSERT INTO outbox (aggregate_type, aggregate_id, payload, created_at)
					VALUES ('%s', i, '{}', '2000-01-01'::timestamptz + i * interval '1 day');
					COMMIT; END LOOP; END $$`, partitions, r.kind))
			}
			marked := func(relay *testbed.Relay, n int) {
				r.awaitPublished(relay, n)
				r.await(fmt.Sprintf(`SELECT count(published_at) = %d FROM (SELECT published_at FROM outbox) o`, n))
			}
			r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
			r.sql(r.MustExec(t, 0, "setup", "--print-sql", "--role", r.kind, "--source", source, "--retention", "1s").Stdout)
			r.Env = append(r.Env, "WALPOST_DATABASE_URL="+r.db.URL+"&user="+r.kind)
			fill()

			stop := r.db.WatchLocks(t)
			relay := r.start("--source", source, "--backfill", "pending")
			marked(relay, events)
			fill()
			marked(relay, 2*events)
			r.MustExec(t, 0, "status")
			r.MustExec(t, 0, "doctor", "--sample", "3")
			require.Contains(t, r.MustExec(t, 0, "replay", "--dry-run").Stdout, fmt.Sprint(2*events, " delivered rows"))
			r.must(relay.Stop(t.Context()))
			r.start("--source", source, "--retention", "1s")
			r.await(`SELECT NOT EXISTS (SELECT FROM outbox)`)

			peak := stop()
			require.LessOrEqual(t, peak.Locks, allowed, peak.Query)
			r.records(2 * events)
		})
	}
}
