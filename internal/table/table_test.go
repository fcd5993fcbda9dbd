package table_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/table/tabletest"
	"example.com/walpost/test/testbed"
)

var (
	server *testbed.Postgres
	stored = table.Stored(tabletest.Slot)
	relay  = table.Selection{Slot: tabletest.Slot}
)

func TestMain(m *testing.M) { tabletest.Main(m, &server) }

func export(t testing.TB, b *tabletest.Bed) (snapshot string) {
	require.NoError(t, b.Hold("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").QueryRow(t.Context(), "SELECT pg_export_snapshot()").Scan(&snapshot))
	return snapshot
}

func sources(s table.Selection, ms ...*decode.Mapping) (all []table.Source) {
	for _, m := range ms {
		all = append(all, table.Source{Mapping: m, Selection: s})
	}
	return all
}

func mustCopy(t testing.TB, b *tabletest.Bed, s table.Selection, ms ...*decode.Mapping) table.Counts {
	t.Helper()
	counts, err := table.Copy(t.Context(), b.Conn, stored, export(t, b), sources(s, ms...))
	require.NoError(t, err)
	return counts
}

// drain hands each batch of a Read to fn, and returns the last position.
func drain(t testing.TB, b *tabletest.Bed, work table.Work, from int64, fn func(*event.Batch), ms ...*decode.Mapping) int64 {
	t.Helper()
	feed, done := event.NewFeed(event.Position{Copied: from}), make(chan error, 1)
	go func() { done <- table.Read(t.Context(), b.Conn, work, ms, event.Position{Copied: from}, feed) }()
	for batch, more := (&event.Batch{}), true; ; {
		select {
		case <-feed.Ready():
		case err := <-done:
			require.NoError(t, err)
			more = false
		}
		batch = feed.Take(batch)
		fn(batch)
		if !more {
			return batch.Position.Copied
		}
	}
}

func payloads(t *testing.T, b *tabletest.Bed, work table.Work, from int64, ms ...*decode.Mapping) (values []string, end int64) {
	t.Helper()
	end = drain(t, b, work, from, func(batch *event.Batch) {
		for _, e := range batch.Events {
			require.Greater(t, e.Index, from)
			require.True(t, batch.Position.Covers(e.Origin))
			from, values = e.Index, append(values, string(e.Value))
		}
	}, ms...)
	return values, end
}

func series(from, to int) (values []string) {
	for i := from; i <= to; i++ {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

func TestSendsWhatWasPendingAtTheSnapshotInOrder(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(5000), "UPDATE outbox SET retry_count = 1 WHERE payload::int % 3 = 0")
	m, snapshot := b.Map("outbox"), export(t, b)
	b.Do("INSERT INTO outbox (payload) VALUES ('0'); UPDATE outbox SET status = 'published' WHERE payload::int % 7 = 1")
	for range 2 { // a second copy replaces the first
		counts, err := table.Copy(t.Context(), b.Conn, stored, snapshot, sources(relay, m))
		require.NoError(t, err)
		require.EqualValues(t, 5000, counts.Selected)
		require.Zero(t, counts.Done)
	}
	got, end := payloads(t, b, stored, 0, m)
	require.Equal(t, series(1, 5000), got)
	require.EqualValues(t, 5000, end)

	b.Do("DELETE FROM outbox WHERE payload::int BETWEEN 2000 AND 3500 OR payload::int > 4900")
	b.Do("ALTER TABLE outbox ADD note text, DROP last_error; ALTER TABLE outbox RENAME id TO event_id")
	got, end = payloads(t, b, stored, 1234, b.Map("outbox"))
	require.Equal(t, series(1235, 5000), got)
	require.EqualValues(t, 5000, end)

	b.Do("DELETE FROM walpost.backfill WHERE last = 1000")
	require.ErrorContains(t, table.Read(t.Context(), b.Conn, stored, nil, event.Position{}, nil), "lost the rows")
	require.NoError(t, table.Clear(t.Context(), b, tabletest.Slot))
	require.Zero(t, b.Count("walpost.backfill"))
}

// beyondWhole adds to an Outbox a last row that is taken to be too large for the table to
// be copied whole: it is compressed, and still takes over 4 MB.
const beyondWhole = `INSERT INTO outbox (payload)
	SELECT to_jsonb(string_agg(repeat(md5(i::text), 2), '')) FROM generate_series(1, 140000) i`

func TestALargeBackfillStoresOnlyKeys(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(3000), beyondWhole)
	m := b.Map("outbox")
	mustCopy(t, b, relay, m)
	require.Zero(t, b.Count("walpost.backfill WHERE whole"))
	b.Do("DELETE FROM outbox WHERE jsonb_typeof(payload) = 'string'; DELETE FROM outbox WHERE payload::int BETWEEN 900 AND 2500")
	got, end := payloads(t, b, stored, 0, m)
	require.Equal(t, append(series(1, 899), series(2501, 3000)...), got)
	require.EqualValues(t, 3001, end)
}

func TestAColumnThatWasNotCopiedIsReadFromTheTable(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(3), "ALTER TABLE outbox ADD other text DEFAULT 'later'")
	mustCopy(t, b, relay, b.Map("outbox"))
	got, _ := payloads(t, b, stored, 0, b.Map("outbox", "payload=other"))
	require.Equal(t, []string{"later", "later", "later"}, got)
}

func TestStates(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, "ALTER TABLE outbox ADD max_attempts int DEFAULT 3", tabletest.Fill(8), `
		UPDATE outbox SET status = 'published' WHERE payload = '1';
		UPDATE outbox SET status = 'failed', published_at = now() WHERE payload = '2';
		UPDATE outbox SET retry_count = 3 WHERE payload = '3';
		UPDATE outbox SET published_at = now() WHERE payload = '4';
		UPDATE outbox SET retry_count = 2, aggregate_id = 'it''s' WHERE payload = '7'`)
	m := b.Map("outbox")
	b.Bury(m, "ARRAY[id]", "payload = '5'")
	b.Do(`INSERT INTO walpost.unmarked (slot, table_oid, row_key, xid) SELECT $1, tableoid, ARRAY[id], 0 FROM outbox WHERE payload = '6'`, tabletest.Slot)
	other := map[string]int64{"failed": 1, "out of attempts": 1, "published_at is set": 1}
	for want, s := range map[string]table.Selection{
		"7 8":         relay,
		"5 6 7 8":     {},
		"1 6":         {Rows: table.Delivered, Slot: tabletest.Slot},
		"1 2 3 4 7 8": {Rows: table.All, Slot: tabletest.Slot},
		"7":           {Rows: table.All, Key: "it's"},
	} {
		counts, err := table.Copy(t.Context(), b.Conn, table.Temporary(), "", sources(s, m))
		require.NoError(t, err)
		got, _ := payloads(t, b, table.Temporary(), 0, m)
		require.Equal(t, want, strings.Join(got, " "))
		census, err := table.Census(t.Context(), b.Conn, m, s)
		require.NoError(t, err)
		counts.Unordered = table.Unordered{}
		require.Equal(t, counts, census)
		if s.Rows != table.All {
			require.Equal(t, table.Counts{Selected: int64(len(got)), Done: 1, Other: other}, counts)
		}
	}
	require.Zero(t, b.Count("walpost.backfill"))
}

func TestAwkwardKeysAndSeveralTables(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Awkward, tabletest.FillAwkward(2500),
		"CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id text, payload text, created_at timestamptz DEFAULT clock_timestamp())",
		"INSERT INTO outbox (id, payload) SELECT i, i FROM generate_series(2600, 2501, -1) i")
	odd, plain := b.Map(tabletest.AwkwardName), b.Map("outbox")
	b.Bury(odd, `ARRAY['{"\,''é1     ', 't', '2020-01-01 00:00:00.0015', 'NEW']`, "payload = '1'")
	require.EqualValues(t, 2599, mustCopy(t, b, relay, odd, plain).Selected)
	got, _ := payloads(t, b, stored, 0, odd, plain)
	require.Equal(t, series(2, 2600), got)

	rows := [][]byte{nil, event.JoinRow([]string{`{"\,'é2     `, "f", "2020-01-01 00:00:00.003", "NEW"}), event.JoinRow([]string{"x", "f", "2020-01-01", "NEW"})}
	found, err := table.Selected(t.Context(), b.Conn, odd, table.Selection{}, rows)
	require.NoError(t, err)
	require.Equal(t, []bool{false, true, false}, found)
	found, err = table.Selected(t.Context(), b.Conn, odd, table.Selection{Since: time.Now()}, rows)
	require.NoError(t, err)
	require.Equal(t, []bool{false, false, false}, found)
}

func TestASequenceOfAnyType(t *testing.T) {
	for _, value := range []string{"i - 5", "i::numeric / 2", "lpad(i::text, 5, '0')", "now() + i * interval '1 microsecond'"} {
		b := tabletest.New(t, server, "CREATE TABLE outbox AS SELECT gen_random_uuid() AS id, '' AS aggregate_id, i::text AS payload, "+
			value+" AS rank FROM generate_series(1100, 1, -1) i")
		m := b.Map("outbox", "sequence=rank")
		mustCopy(t, b, relay, m)
		got, _ := payloads(t, b, stored, 0, m)
		require.Equal(t, series(1, 1100), got, value)
	}
}

func TestRowsWithoutAUniqueKeyAreCopiedWhole(t *testing.T) {
	b := tabletest.New(t, server, "CREATE TABLE outbox (id int, aggregate_id bytea, payload text); CREATE INDEX ON outbox (id)",
		`INSERT INTO outbox VALUES (1, '\x00ff', 'a'), (1, '', ''), (NULL, NULL, NULL)`)
	m := b.Map("outbox")
	mustCopy(t, b, relay, m)
	b.Do("TRUNCATE outbox")
	var got event.Batch
	drain(t, b, stored, 0, func(batch *event.Batch) {
		for _, e := range batch.Events {
			got.AddCopy(e)
		}
	}, m)
	require.Len(t, got.Events, 3)
	for i, want := range [][2][]byte{{{0, 0xff}, {'a'}}, {{}, {}}, {nil, nil}} {
		require.Equal(t, want, [2][]byte{got.Events[i].Key, got.Events[i].Value})
	}
}

func TestTimeBounds(t *testing.T) {
	noon := time.Date(2024, 7, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range [][2]string{
		{"timestamptz", "at"},
		{"timestamp", "at AT TIME ZONE 'Asia/Tokyo'"},
	} {
		b := tabletest.New(t, server, "CREATE TABLE outbox (id int PRIMARY KEY, aggregate_id text, payload text, created_at "+c[0]+")",
			"INSERT INTO outbox SELECT i, '', i, "+c[1]+" FROM generate_series(0, 23) i, LATERAL (SELECT '2024-07-01Z'::timestamptz + i * interval '1h') a(at)")
		b.Do("ALTER DATABASE " + b.Name + " SET timezone = 'Asia/Tokyo'")
		m := b.Map("outbox", "created_at=created_at")
		mustCopy(t, b, table.Selection{Since: noon, Until: noon.Add(3 * time.Hour)}, m)
		got, _ := payloads(t, b, stored, 0, m)
		require.Equal(t, series(12, 14), got, c)

		_, err := table.Census(t.Context(), b.Conn, b.Map("outbox", "created_at=none"), table.Selection{Since: noon})
		require.Equal(t, exit.BadConfig, exit.Code(err))
	}
}

func TestEpochTimesOfAnyUnit(t *testing.T) {
	db, read := server.NewDatabase(t), new(table.Zone).Read(decode.Column{Name: "n", Type: pgtype.Int8OID})
	at := time.Date(2024, 7, 1, 12, 0, 0, 0, time.UTC)
	for _, n := range []int64{at.Unix(), at.UnixMilli(), at.UnixMicro(), at.UnixNano(), 638554320000000000} {
		require.Equal(t, at, testbed.Value[time.Time](t, db, "SELECT "+read+" FROM (SELECT $1::bigint) t(n)", n).UTC())
	}
}

func TestRewriteAfterTheSnapshot(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(10), tabletest.Awkward, tabletest.FillAwkward(10))
	for name, rewrite := range map[string]string{"outbox": "ALTER TABLE outbox ALTER retry_count TYPE bigint", tabletest.AwkwardName: "TRUNCATE odd"} {
		snapshot := export(t, b)
		b.Do(rewrite)
		_, err := table.Copy(t.Context(), b.Conn, stored, snapshot, sources(relay, b.Map(name)))
		require.ErrorIs(t, err, table.ErrRewritten)
	}
}

func TestAReplacedTableIsNotTakenForDeletedRows(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(10))
	b.Do(beyondWhole)
	ms := []*decode.Mapping{b.Map("outbox")}
	mustCopy(t, b, relay, ms...)
	b.Do("ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL)")
	require.ErrorContains(t, table.Read(t.Context(), b.Conn, stored, ms, event.Position{}, event.NewFeed(event.Position{})), "replaced")
}

func TestPrivileges(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(1))
	role, ms := b.Role(), []*decode.Mapping{b.Map("outbox")}
	conn := b.Connect(role)
	b.Do("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; REVOKE TEMPORARY ON DATABASE " + b.Name + " FROM public")
	for range 3 { // each message's own SQL must cure it
		_, err := table.Copy(t.Context(), conn, stored, export(t, b), sources(relay, ms...))
		require.Equal(t, exit.BadConfig, exit.Code(err), err)
		_, fix, _ := strings.Cut(err.Error(), "can run: ")
		b.Do(fix)
	}
	counts, err := table.Copy(t.Context(), conn, stored, export(t, b), sources(relay, ms...))
	require.NoError(t, err)
	require.EqualValues(t, 1, counts.Selected)
}

func TestPeek(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox)
	m := b.Map("outbox")
	for i, sql := range []string{"SELECT", tabletest.Fill(3000), "INSERT INTO outbox (status) VALUES ('published')"} {
		b.Do(sql)
		rows, marked, err := table.Peek(t.Context(), b.Conn, m)
		require.NoError(t, err)
		require.Equal(t, [2]bool{i > 0, i > 1}, [2]bool{rows, marked})
	}
}

func TestALockedTableIsAwaitedOutsideTheTurn(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(10))
	ms, snapshot := []*decode.Mapping{b.Map("outbox")}, export(t, b)
	timeouts := strings.Count(server.Log(), "lock timeout")
	lock, done := b.Hold("LOCK outbox"), make(chan error)
	go func() {
		_, err := table.Copy(t.Context(), b.Conn, stored, snapshot, sources(relay, ms...))
		done <- err
	}()
	require.NoError(t, testbed.Until(t.Context(), "a lock timeout", func(context.Context) (bool, error) {
		return strings.Count(server.Log(), "lock timeout") > timeouts, nil
	}))
	require.NoError(t, b.Conn.Do(t.Context(), func(c *pgx.Conn) error { return c.Ping(t.Context()) }))
	require.NoError(t, lock.Commit(t.Context()))
	require.NoError(t, <-done)
}

func TestLargePayloadsAndAStalledBroker(t *testing.T) {
	for _, key := range []string{"PRIMARY KEY", ""} {
		b := tabletest.New(t, server, "CREATE TABLE outbox (id serial "+key+", aggregate_id text, payload text)",
			"INSERT INTO outbox (payload) SELECT repeat('x', CASE WHEN i > 3000 THEN 1 << 20 ELSE 1 END) FROM generate_series(1, 3100) i")
		m := b.Map("outbox")
		mustCopy(t, b, relay, m)
		var rows int
		drain(t, b, stored, 0, func(batch *event.Batch) {
			rows += len(batch.Events)
			if rows > 3000 && rows < 3020 {
				var mem runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&mem)
				require.Less(t, mem.HeapAlloc, uint64(40<<20))
				b.Do("SET LOCAL lock_timeout = '20s'; ALTER TABLE outbox ADD c" + strconv.Itoa(rows) + "_" + strconv.Itoa(int(mem.NumGC)) + " int")
			}
		}, m)
		require.Equal(t, 3100, rows)
	}
}

// BenchmarkBackfill takes the number of rows from -benchtime=Nx.
func BenchmarkBackfill(b *testing.B) {
	bed := tabletest.New(b, server, tabletest.Outbox, tabletest.FillLifelike(b.N))
	m, start := bed.Map("outbox"), time.Now()
	mustCopy(b, bed, relay, m)
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "copied/s")
	start = time.Now()
	require.EqualValues(b, b.N, drain(b, bed, stored, 0, func(*event.Batch) {}, m))
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "read/s")
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	b.ReportMetric(float64(mem.HeapSys)/1e6, "heap-MB")
	b.ReportMetric(0, "ns/op")
}

// The second connection is only for speed.
func TestReadingGoesOnWithoutTheSecondConnection(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(30_000))
	m, role := b.Map("outbox"), b.Role()
	b.Do("GRANT SELECT ON outbox TO " + role)
	mustCopy(t, b, relay, m)
	b.Conn = b.Connect(role)

	var got []string
	drain(t, b, stored, 0, func(batch *event.Batch) {
		if len(got) == 0 {
			require.Equal(t, 1, b.Count("(SELECT pg_terminate_backend(pid, 10000) FROM (SELECT pid FROM pg_stat_activity WHERE usename = '"+role+
				"' ORDER BY backend_start OFFSET 1) later) ended"))
		}
		for _, e := range batch.Events {
			got = append(got, string(e.Value))
		}
	}, m)
	require.Equal(t, series(1, 30_000), got)

	b.Do("ALTER ROLE " + role + " CONNECTION LIMIT 1")
	got, _ = payloads(t, b, stored, 29_000, m)
	require.Equal(t, series(29_001, 30_000), got)
}
