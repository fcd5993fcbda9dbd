package marks

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/retention"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/table/tabletest"
	"example.com/walpost/test/testbed"
)

const (
	// With three indexes each, the partitions take more than half of a SmallLockTable.
	partitions      = 60
	partitionedRows = 3 * partitions
	// An eighth of the lock table.
	allowedLocks = 50
)

// partitioning is one way to partition an outbox whose row i has n = i % partitions.
type partitioning struct {
	key, by string
	// each is SQL for the statements that create partition i.
	each   string
	direct bool // a scan needs grants on the partitions
}

func partitionings() map[string]partitioning {
	const (
		create   = `'CREATE TABLE p' || i || ' PARTITION OF outbox '`
		byDay    = create + ` || format('FOR VALUES FROM (%L) TO (%L)', '2000-01-01'::date + i, '2000-01-02'::date + i)`
		fallback = `CASE WHEN i = 7 THEN ` + create + ` || 'DEFAULT' ELSE `
	)
	byHash := create + fmt.Sprintf(` || format('FOR VALUES WITH (MODULUS %d, REMAINDER %%s)', i)`, partitions)
	return map[string]partitioning{
		"range with a default": {key: "PRIMARY KEY (id, created_at)", by: "RANGE (created_at)", each: fallback + byDay + " END"},
		"list with a default": {
			key: "PRIMARY KEY (tenant, id)", by: "LIST (tenant)",
			each: fallback + create + ` || format('FOR VALUES IN (%L, %L)', 'it''s ' || i, 'other ' || i) END`,
		},
		"range of two columns": {
			key: "PRIMARY KEY (id, region, n)", by: "RANGE (region, n)", direct: true,
			each: fallback + create + ` || format('FOR VALUES FROM (1, %s) TO (1, %s)', i, i + 1) END`,
		},
		"hash":                {key: "PRIMARY KEY (id)", by: "HASH (id)", each: byHash, direct: true},
		"hash of two columns": {key: "PRIMARY KEY (id, tenant)", by: "HASH (tenant, id)", each: byHash, direct: true},
		"range then hash": {key: "PRIMARY KEY (id, n)", by: "RANGE (n)", each: `CASE WHEN i % 3 = 0 THEN ` + create +
			` || format('FOR VALUES FROM (%s) TO (%s) PARTITION BY HASH (id);', i, i + 3) ELSE '' END
			|| format('CREATE TABLE q%s PARTITION OF p%s FOR VALUES WITH (MODULUS 3, REMAINDER %s)', i, i - i % 3, i % 3)`},
		"hash then list": {key: "PRIMARY KEY (id, n)", by: "HASH (id)", each: `CASE WHEN i < 2 THEN ` + create +
			` || format('FOR VALUES WITH (MODULUS 2, REMAINDER %s) PARTITION BY LIST (n);', i) ELSE '' END
			|| format('CREATE TABLE q%s PARTITION OF p%s FOR VALUES IN (%s, %s)', i, i % 2, i - i % 2, i - i % 2 + 1)`},
		"list then range": {key: "PRIMARY KEY (id, n, created_at)", by: "LIST (n)", each: `CASE WHEN i % 6 = 0 THEN ` + create +
			` || format('FOR VALUES IN (%s) PARTITION BY RANGE (created_at);', (SELECT string_agg(n::text, ',') FROM generate_series(i, i + 5) n))
			ELSE '' END || format('CREATE TABLE q%s PARTITION OF p%s FOR VALUES FROM (%L) TO (%L)',
				i, i - i % 6, '2000-01-01'::date + i, '2000-01-02'::date + i)`},
		"an expression and no key": {by: "RANGE ((created_at::date))", each: fallback + byDay + " END"},
		"hash and no key":          {by: "HASH (tenant)", each: byHash, direct: true},
	}
}

func (p partitioning) statements() []string {
	key, index := ", "+p.key, ""
	if p.key == "" {
		key, index = "", "CREATE INDEX ON outbox (id)"
	}
	return []string{
		fmt.Sprintf(`CREATE TABLE outbox (id uuid NOT NULL DEFAULT gen_random_uuid(), n int NOT NULL, region int NOT NULL DEFAULT 1,
			tenant varchar(20) NOT NULL, aggregate_id text DEFAULT 'k', payload text, sequence bigint, created_at timestamp NOT NULL,
			attempts int, published_at timestamptz %s) PARTITION BY %s;
			CREATE INDEX ON outbox (created_at); CREATE INDEX ON outbox (sequence) WHERE published_at IS NULL; %s`, key, p.by, index),
		fmt.Sprintf(`DO $$ BEGIN FOR i IN 0..%d LOOP EXECUTE %s; COMMIT; END LOOP; END $$`, partitions-1, p.each),
		fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
			INSERT INTO outbox (n, tenant, payload, sequence, created_at)
			VALUES (i %% %d, 'it''s ' || i %% %[2]d, i, i, '2000-01-01'::timestamp + i %% %[2]d * interval '1 day' + i * interval '1 s');
			COMMIT; END LOOP; END $$`, partitionedRows, partitions),
	}
}

// newPartitionedRig has a role with grants on the root alone.
func newPartitionedRig(t *testing.T, server *testbed.Postgres, p partitioning) (*rig, string) {
	r := &rig{Bed: tabletest.New(t, server, p.statements()...), t: t}
	r.m, r.marker = r.Map("outbox", "key=aggregate_id", "sequence=sequence", "attempts=attempts"), New(tabletest.Slot, zerolog.New(&r.log))
	r.marker.Set(r.m, Mark)
	role := r.Role()
	r.Do(strings.Join(append(Grants(r.m, Mark, role), retention.Grants(r.m, role)...), ""))
	r.Conn = r.Connect(role)
	return r, role
}

// payloadsFed returns the payloads that fill feeds, in order.
func payloadsFed(t *testing.T, fill func(context.Context, *event.Feed) error) (payloads []int, l *List) {
	l = &List{}
	require.NoError(t, event.Drain(t.Context(), event.Position{}, fill, func(batch *event.Batch) error {
		for i, e := range batch.Events {
			n, err := strconv.Atoi(string(e.Value))
			require.NoError(t, err)
			payloads = append(payloads, n)
			l.Add(&batch.Events[i])
		}
		return nil
	}))
	return payloads, l
}

func (r *rig) applyAndRetry(l *List) {
	r.apply(l)
	require.NoError(r.t, testbed.Until(r.t.Context(), "every mark", func(context.Context) (bool, error) {
		r.retry()
		require.Empty(r.t, r.log.String())
		return r.Count("walpost.unmarked") == 0, nil
	}))
}

func TestManyPartitionsTakeFewLocks(t *testing.T) {
	small := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: testbed.SmallLockTable()})
	var all []int
	for i := range partitionedRows {
		all = append(all, i+1)
	}
	for name, p := range partitionings() {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			r, role := newPartitionedRig(t, small, p)
			streamed := r.list(r, "sequence % 2 = 0")
			stop := r.WatchLocks(t)
			if p.direct {
				_, _, err := table.Peek(ctx, r.Conn, r.m)
				require.ErrorContains(t, err, "GRANT SELECT")
				require.Equal(t, exit.BadConfig, exit.Code(err))
				require.Equal(t, p.key == "", r.check(Mark) != nil, "only marks by an id alone need to scan")
				r.Do("GRANT SELECT ON ALL TABLES IN SCHEMA public TO " + role)
			}
			require.NoError(t, r.check(Mark))

			sample, err := table.Sample(ctx, r.Conn, r.m, 5, false)
			require.NoError(t, err)
			require.Len(t, sample, 5)
			_, err = table.Copy(ctx, r.Conn, table.Temporary(), "", []table.Source{{Mapping: r.m}})
			require.NoError(t, err)
			read, _ := payloadsFed(t, func(ctx context.Context, feed *event.Feed) error {
				return table.Read(ctx, r.Conn, table.Temporary(), []*decode.Mapping{r.m}, event.Position{}, feed)
			})
			require.Equal(t, all, read)

			rows := streamed.addresses(nil, streamed.entries)
			found, err := table.Selected(ctx, r.Conn, r.m, table.Selection{}, rows)
			require.NoError(t, err)
			require.NotContains(t, found, false)
			var failures []Failure
			for _, row := range rows {
				failures = append(failures, Failure{Table: r.m.Table.OID, Row: row, Attempts: 1})
			}
			require.NoError(t, r.Conn.Tx(ctx, func(tx pgx.Tx) error { return r.marker.Failed(ctx, tx, failures) }))
			require.NotZero(t, r.Count("outbox WHERE attempts = 1"), &r.log)
			r.applyAndRetry(streamed)
			r.expect(partitionedRows/2, 0)

			left := partitionedRows / 2
			if p.key != "" {
				r.pollTheRest(t)
				left = 1
			}
			purger, err := retention.New(ctx, r.Conn, r.m, time.Nanosecond, "", zerolog.New(&r.log))
			require.NoError(t, err)
			purging, cancel := context.WithCancel(ctx)
			done := make(chan error)
			go func() { done <- purger.Run(purging) }()
			require.NoError(t, r.WaitFor(ctx, "SELECT count(*) = $1 FROM outbox", left))
			cancel()
			require.NoError(t, <-done)
			require.Empty(t, r.log.String())

			peak := stop()
			require.LessOrEqual(t, peak.Locks, allowedLocks, peak.Query)
		})
	}
}

// pollTheRest makes a dead letter of the first pending row, and polls and marks the others.
func (r *rig) pollTheRest(t *testing.T) {
	ctx := t.Context()
	r.Bury(r.m, "ARRAY["+strings.Join(r.m.Table.Key, "::text, ")+"::text]", "sequence = 1")
	require.NoError(t, r.Conn.Tx(ctx, func(tx pgx.Tx) error {
		done, err := r.marker.Stamp(ctx, tx)
		require.True(t, done, &r.log)
		return err
	}))
	require.NoError(t, table.Turn(ctx, r.Conn, "", func(tx pgx.Tx) error {
		pending, _, err := table.FirstPending(ctx, tx, r.m, tabletest.Slot)
		require.True(t, pending, err)
		return err
	}))
	advice, err := table.AdvisePolling(ctx, r.Conn, r.m)
	require.NoError(t, err)
	require.Empty(t, advice)

	shapes, err := table.Shape(ctx, r, r.m.Table.OID)
	require.NoError(t, err)
	polled, l := payloadsFed(t, func(ctx context.Context, feed *event.Feed) error {
		poller, err := table.NewPoller(ctx, r.Conn, tabletest.Slot, r.m, shapes[r.m.Table.OID], feed)
		if err != nil {
			return err
		}
		_, err = poller.Poll(ctx, 0, func() error { return nil })
		return err
	})
	var odd []int
	for i := 3; i <= partitionedRows; i += 2 {
		odd = append(odd, i)
	}
	require.Equal(t, odd, polled)
	r.applyAndRetry(l)
	r.expect(1, 0)
}

func TestMarksLockOnlyTheirOwnPartitions(t *testing.T) {
	r, _ := newPartitionedRig(t, server, partitionings()["range with a default"])
	r.Do(`INSERT INTO outbox (n, tenant, created_at)
		SELECT -1, '', '2000-01-03'::timestamp + i * interval '1 min' FROM generate_series(1, 2000) i`)
	few, many := r.list(r, "n = 5"), r.list(r, "n = -1")
	lock := r.Hold("LOCK p20")
	require.NoError(t, r.check(Mark))
	r.apply(few)
	r.apply(many)
	require.NoError(t, lock.Commit(t.Context()))
	r.expect(partitionedRows-3, 0)
}

func TestManyTablesTakeFewLocks(t *testing.T) {
	small := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: testbed.SmallLockTable()})
	const tables = 40
	r := &rig{Bed: tabletest.New(t, small, fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
		EXECUTE format('CREATE TABLE outbox%%s (id int PRIMARY KEY, key text, payload text, sent_at timestamptz);
			INSERT INTO outbox%%1$s VALUES (1)', i); COMMIT; END LOOP; END $$`, tables)), t: t}
	r.marker = New(tabletest.Slot, zerolog.New(&r.log))
	l := &List{}
	for i := range tables {
		r.m = r.Map(fmt.Sprint("outbox", i+1))
		r.marker.Set(r.m, Mark)
		r.Bury(r.m, "'{2}'", "true")
		r.Do("UPDATE walpost.dead_letters SET lane = table_oid::bigint")
		l.Append(r.list(r, "true"))
	}
	require.NoError(t, r.Conn.Tx(t.Context(), func(tx pgx.Tx) error {
		_, err := r.marker.Stamp(t.Context(), tx)
		require.NoError(t, err)
		require.NoError(t, r.marker.Apply(t.Context(), tx, l))
		require.LessOrEqual(t, r.Count("(SELECT DISTINCT relation FROM pg_locks WHERE relation::regclass::text LIKE 'outbox%') l"), allowedLocks)
		return nil
	}))
	r.retry()
	require.Zero(t, r.Count("walpost.dead_letters WHERE row_stamp IS NULL"))
	require.Zero(t, r.Count("walpost.unmarked"))
	for i := range tables {
		require.Zero(t, r.Count(fmt.Sprintf("outbox%d WHERE sent_at IS NULL", i+1)))
	}
}

func TestAPartitionThatIsDetachedDuringACopyRepeatsNoRow(t *testing.T) {
	small := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: testbed.SmallLockTable()})
	r, _ := newPartitionedRig(t, small, partitionings()["range with a default"])
	var snapshot string
	exporter := r.Hold("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
	require.NoError(t, exporter.QueryRow(t.Context(), "SELECT pg_export_snapshot()").Scan(&snapshot))
	r.Do("ALTER TABLE outbox DETACH PARTITION p20")
	counts, err := table.Copy(t.Context(), r.Conn, table.Temporary(), snapshot, []table.Source{{Mapping: r.m}})
	require.NoError(t, err)
	require.EqualValues(t, partitionedRows-3, counts.Selected)
}
