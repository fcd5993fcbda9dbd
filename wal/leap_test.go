package wal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/test/testbed"
)

// backlogRows take three steps. Their ids count from 1, two to a transaction.
const backlogRows = 2 * 110_000

// farBehind is a stream at the start of the backlog.
type farBehind struct {
	*Stream
	t       *testing.T
	db      *testbed.Database
	decoder *decode.Decoder
	leapt   event.LSN // where the leap left the decoder
}

func newFarBehind(t *testing.T, db *testbed.Database, publication string) *farBehind {
	return newFarBehindAt(t, db, db.URL, publication)
}

func newFarBehindAt(t *testing.T, db *testbed.Database, url, publication string) *farBehind {
	ctx, slot := t.Context(), "relay"
	db.MustExec(t, `SELECT pg_copy_logical_replication_slot('origin', $1)`, slot)
	cfg, err := pg.Parse(url)
	require.NoError(t, err)
	sql, err := pg.Connect(ctx, cfg)
	require.NoError(t, err)
	conn, err := Connect(ctx, cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		conn.Close()
		sql.Close()
		ctx := context.Background()
		require.NoError(t, db.WaitFor(ctx, `NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)`), "the copy is dropped too")
		require.NoError(t, DropSlot(ctx, db, slot))
	})
	tables, err := catalog.Describe(ctx, db, []uint32{testbed.Value[uint32](t, db, `SELECT 'outbox'::regclass::oid`)})
	require.NoError(t, err)
	mappings, err := decode.Map(tables, decode.Options{})
	require.NoError(t, err)
	from, err := ReadSlot(ctx, db, slot)
	require.NoError(t, err)
	stream, err := conn.Start(ctx, slot, publication, from.Confirmed)
	require.NoError(t, err)
	stream.Leaps = &Leaps{Conn: sql}
	return &farBehind{Stream: stream, t: t, db: db, decoder: decode.NewDecoder(event.Position{End: from.Confirmed}, 1,
		func(decode.Relation) (*decode.Mapping, error) { return mappings[0], nil })}
}

var errAllRead = errors.New("all read")

// read leaps and then streams. It fails the test unless the ids come one by one, and
// returns errAllRead at the id last.
func (f *farBehind) read(last int, each func(id int, b *event.Batch)) (int, error) {
	id := 0
	err := event.Drain(f.t.Context(), f.decoder.Position(), func(ctx context.Context, feed *event.Feed) error {
		if err := f.leap(ctx, f.decoder, feed); err != nil {
			return err
		}
		f.leapt, f.Leaps = f.decoder.Position().End, nil
		return f.Run(ctx, f.decoder, feed)
	}, func(b *event.Batch) error {
		for _, e := range b.Events {
			if id++; string(e.ID) != strconv.Itoa(id) {
				return fmt.Errorf("event %s came where %d was due", e.ID, id)
			}
			if each(id, b); id == last {
				return errAllRead
			}
		}
		return nil
	})
	return id, err
}

func TestLeap(t *testing.T) {
	server := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"max_replication_slots": "6"}})
	db := server.NewDatabase(t,
		`CREATE TABLE outbox (id serial, aggregate_id text DEFAULT 'k', payload text DEFAULT repeat('x', 600));
		 CREATE PUBLICATION pub FOR TABLE outbox`,
		`SELECT pg_create_logical_replication_slot('origin', 'pgoutput')`,
		fmt.Sprintf(`DO $$ BEGIN FOR i IN 1 .. %d LOOP INSERT INTO outbox SELECT FROM generate_series(1, 2); COMMIT; END LOOP; END $$`, backlogRows/2))
	lsn := func(query string) event.LSN { return testbed.Value[event.LSN](t, db, "SELECT ("+query+") - '0/0'") }
	const confirmed = `SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'relay'`
	end := lsn(`pg_current_wal_flush_lsn()`)
	idle := func(int, *event.Batch) {}

	t.Run("meets the stream with no gap or overlap, and keeps a confirm", func(t *testing.T) {
		open, err := pgx.Connect(t.Context(), db.URL)
		require.NoError(t, err)
		defer open.Close(t.Context())
		_, err = open.Exec(t.Context(), `BEGIN; INSERT INTO outbox DEFAULT VALUES`)
		require.NoError(t, err)

		f, done := newFarBehind(t, db, "pub"), event.LSN(0)
		_, err = f.read(backlogRows+1, func(id int, b *event.Batch) {
			if id == backlogRows/2 { // the leap's goal is set
				done = b.Position.End
				require.NoError(t, f.Confirm(done))
				_, err := open.Exec(t.Context(), `COMMIT`)
				require.NoError(t, err)
			}
		})
		require.ErrorIs(t, err, errAllRead)
		require.GreaterOrEqual(t, f.leapt, end)
		require.NoError(t, db.WaitFor(t.Context(), "("+confirmed+") >= $1", done.String()))
		require.Equal(t, done, lsn(confirmed), "a leap does not move the slot")
	})

	t.Run("can be cut anywhere", func(t *testing.T) {
		f := newFarBehind(t, db, "pub")
		_, err := f.read(backlogRows, func(id int, _ *event.Batch) {
			if id == 100 {
				db.MustExec(t, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE temporary`)
			}
		})
		require.ErrorIs(t, err, errAllRead)
		require.Less(t, f.leapt, end)
	})

	t.Run("does not pass the step of a lane that is cut", func(t *testing.T) {
		f := newFarBehind(t, db, "pub")
		_, err := f.read(backlogRows, func(id int, _ *event.Batch) {
			if id == 100 {
				const ahead = `SELECT active_pid FROM pg_replication_slots WHERE temporary AND confirmed_flush_lsn > $1::pg_lsn + 1.5 * $2::int`
				origin := testbed.Value[string](t, db, `SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = 'origin'`)
				require.NoError(t, db.WaitFor(t.Context(), `EXISTS (`+ahead+`)`, origin, stepBytes))
				db.MustExec(t, `SELECT pg_terminate_backend((`+ahead+`))`, origin, stepBytes)
			}
		})
		require.ErrorIs(t, err, errAllRead)
		require.Less(t, f.leapt, end)
	})

	takeSlots := func(t *testing.T, n int) {
		db.MustExec(t, `SELECT pg_create_physical_replication_slot('spare' || i) FROM generate_series(1, $1::int) i`, n)
		t.Cleanup(func() {
			_, err := db.Exec(context.Background(), `SELECT pg_drop_replication_slot('spare' || i) FROM generate_series(1, $1::int) i`, n)
			require.NoError(t, err)
		})
	}

	t.Run("makes do with one slot", func(t *testing.T) {
		takeSlots(t, 1)
		f := newFarBehind(t, db, "pub")
		_, err := f.read(backlogRows, func(id int, _ *event.Batch) {
			if id == 100 {
				require.LessOrEqual(t, testbed.Value[int](t, db, `SELECT count(*) FROM pg_replication_slots WHERE temporary`), 1)
			}
		})
		require.ErrorIs(t, err, errAllRead)
		require.True(t, f.leapt == 0 || f.leapt >= end, "the leap was cut short")
	})

	t.Run("is left out when only the reserve of slots is free", func(t *testing.T) {
		takeSlots(t, 2)
		f := newFarBehind(t, db, "pub")
		start, reader := f.decoder.Position().End, f.Reader()
		_, err := f.read(1000, idle)
		require.ErrorIs(t, err, errAllRead)
		require.Equal(t, start, f.leapt)
		require.Equal(t, reader, f.Reader())
	})

	t.Run("gives its slots back when others need the reserve", func(t *testing.T) {
		takeSlots(t, 1) // so that the next step starts after this one is read
		f := newFarBehind(t, db, "pub")
		_, err := f.read(backlogRows, func(id int, _ *event.Batch) {
			if id == 100 {
				db.MustExec(t, `SELECT pg_create_physical_replication_slot('backup')`)
			}
		})
		db.MustExec(t, `SELECT pg_drop_replication_slot('backup')`)
		require.ErrorIs(t, err, errAllRead)
		require.Less(t, f.leapt, end)
	})

	leapsAs := func(t *testing.T, role string) bool {
		f := newFarBehindAt(t, db, db.URL+"&user="+role, "pub")
		copied := false
		_, err := f.read(1, func(int, *event.Batch) {
			copied = testbed.Value[bool](t, db, `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE temporary)`)
		})
		require.ErrorIs(t, err, errAllRead)
		return copied
	}

	t.Run("is left out for a role that may not limit temporary files", func(t *testing.T) {
		db.MustExec(t, `CREATE ROLE plain LOGIN REPLICATION`)
		require.False(t, leapsAs(t, "plain"))
	})

	if server.Version() >= 15 { // which can grant a parameter
		db.MustExec(t, `CREATE ROLE granted LOGIN REPLICATION; GRANT SET ON PARAMETER temp_file_limit TO granted`)
		t.Run("needs only that grant", func(t *testing.T) { require.True(t, leapsAs(t, "granted")) })
		t.Run("is left out when only the reserve of connections is free", func(t *testing.T) {
			db.MustExec(t, `ALTER ROLE granted CONNECTION LIMIT 4`)
			require.False(t, leapsAs(t, "granted"))
		})
	}

	t.Run("is left out when the slot is near its cap", func(t *testing.T) {
		set := func(size string) {
			db.MustExec(t, `ALTER SYSTEM SET max_slot_wal_keep_size = '`+size+`'`)
			db.MustExec(t, `SELECT pg_reload_conf()`)
			require.NoError(t, db.WaitFor(t.Context(), `current_setting('max_slot_wal_keep_size') = $1`, size))
		}
		held := testbed.Value[int](t, db, `SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = 'origin'`)
		set(fmt.Sprintf("%dMB", (held+stepBytes/2)>>20))
		defer set("-1")
		f := newFarBehind(t, db, "pub")
		start := f.decoder.Position().End
		_, err := f.read(1000, idle)
		require.ErrorIs(t, err, errAllRead)
		require.Equal(t, start, f.leapt)
	})

	t.Run("leaves no copy behind a relay that is cut off", func(t *testing.T) {
		proxy := testbed.NewProxy(t, server.Addr())
		var dropped error
		_, err := newFarBehindAt(t, db, db.URLVia(proxy), "pub").read(1, func(int, *event.Batch) {
			proxy.Freeze()
			defer proxy.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 3*stepWithin)
			defer cancel()
			require.True(t, testbed.Value[bool](t, db, `SELECT EXISTS (SELECT FROM pg_replication_slots WHERE temporary)`))
			dropped = db.WaitFor(ctx, `NOT EXISTS (SELECT FROM pg_replication_slots WHERE temporary)`)
		})
		require.ErrorIs(t, err, errAllRead)
		require.NoError(t, dropped)
	})

	t.Run("does not pass changes that the server skips", func(t *testing.T) {
		db.MustExec(t, `CREATE PUBLICATION late FOR TABLE outbox; INSERT INTO outbox DEFAULT VALUES`)
		f := newFarBehind(t, db, "late")
		start := f.decoder.Position().End
		read, err := f.read(1, idle)
		require.Equal(t, exit.BrokenFlow, exit.Code(err), err)
		require.Zero(t, read)
		require.Equal(t, start, f.leapt)
	})

	t.Run("does not follow a slot that was moved", func(t *testing.T) {
		f := newFarBehind(t, db, "pub")
		f.conn.Close()
		require.NoError(t, db.WaitFor(t.Context(), `NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)`))
		db.MustExec(t, `SELECT pg_replication_slot_advance('relay', $1)`, (f.decoder.Position().End + 1<<20).String())
		_, err := f.read(backlogRows, idle) // the first few may be in the stream's buffer
		require.ErrorIs(t, err, net.ErrClosed, "it goes back to the stream")
	})

	t.Run("notices a slot that was moved between two walsenders", func(t *testing.T) {
		f := newFarBehind(t, db, "pub")
		f.conn.Close()
		require.NoError(t, db.WaitFor(t.Context(), `NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)`))
		db.MustExec(t, `SELECT pg_replication_slot_advance('relay', $1)`, (f.decoder.Position().End + 1<<20).String())
		require.ErrorContains(t, f.restart(t.Context(), f.decoder.Position().End), "has moved slot relay")
	})

	t.Run("sends nothing that a synchronized standby lacks", func(t *testing.T) {
		if testbed.Value[int](t, db, `SELECT current_setting('server_version_num')::int`) < failoverSince*10000 {
			return // such a server has no synchronized standbys
		}
		db.MustExec(t, `SELECT pg_create_physical_replication_slot('standby', true)`)
		standby := lsn(`SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'standby'`)
		db.MustExec(t, `ALTER SYSTEM SET synchronized_standby_slots = 'standby'`)
		db.MustExec(t, `SELECT pg_reload_conf()`)
		require.NoError(t, db.WaitFor(t.Context(), `current_setting('synchronized_standby_slots') <> ''`))
		_, limit, err := newFarBehind(t, db, "pub").survey(t.Context())
		require.NoError(t, err)
		require.Less(t, limit, standby)
	})
}

// Each backlog starts as one that suits SQL, and then changes its shape.
func TestLeapBoundsItsFiles(t *testing.T) {
	const small = `DO $$ BEGIN FOR i IN 1 .. 1000 LOOP INSERT INTO outbox DEFAULT VALUES; COMMIT; END LOOP; END $$`
	for name, backlog := range map[string]string{
		"payloads that compress well": `INSERT INTO outbox (payload) SELECT p FROM large, generate_series(1, 600);
			SELECT pg_logical_emit_message(false, 'filler', repeat('x', 1 << 20)) FROM generate_series(1, 70)`,
		"one huge transaction": `INSERT INTO other SELECT repeat('x', 1500) FROM generate_series(1, 130000)`,
	} {
		t.Run(name, func(t *testing.T) {
			server := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"log_temp_files": "0"}})
			if server.Version() < 15 {
				return // such a server never leaps
			}
			db := server.NewDatabase(t,
				`CREATE TABLE outbox (id serial, aggregate_id text DEFAULT 'k', payload text DEFAULT 'x'); CREATE TABLE other (filler text);
				 CREATE TABLE large AS SELECT repeat('x', 500000) AS p; CREATE PUBLICATION pub FOR TABLE outbox`,
				`SELECT pg_create_logical_replication_slot('origin', 'pgoutput')`, small, backlog, `INSERT INTO outbox DEFAULT VALUES`)
			var log strings.Builder
			f := newFarBehind(t, db, "pub")
			f.Leaps.Log = zerolog.New(&log)
			_, err := f.read(testbed.Value[int](t, db, `SELECT max(id) FROM outbox`), func(int, *event.Batch) {})
			require.ErrorIs(t, err, errAllRead)
			require.Regexp(t, "temp_file_limit|spilled to disk", log.String())
			require.NotRegexp(t, `temporary file: .* size [1-9].*\n.*pg_logical_slot_get`, server.Log())
		})
	}
}
