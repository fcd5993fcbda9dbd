package wal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/walpost/internal/pg"
)

// lane is a temporary copy of the slot, and the connection that it lasts as long as.
type lane struct {
	conn    *pg.Conn
	copy    *Slot // as of the last look
	skipped bool  // the server has warned that it skips changes
}

func (s *Stream) openLane(ctx context.Context) (_ *lane, err error) {
	// The WAL sender is for the end of the leap, when the old one may not yet have gone.
	err = s.Leaps.Conn.Do(ctx, func(c *pgx.Conn) error { return pg.CanBorrow(ctx, c, pg.Connection, pg.ReplicationSlot, pg.WALSender) })
	if err != nil {
		return nil, err
	}
	l, cfg := new(lane), s.conn.base.Copy()
	patience := strconv.FormatInt(stepWithin.Milliseconds(), 10)
	maps.Copy(cfg.RuntimeParams, map[string]string{
		"work_mem":                  stepMemory,
		"logical_decoding_work_mem": spillMemory,
		// The copy holds WAL, so the server must drop it if we die, freeze or are cut off.
		"client_connection_check_interval": "1s",
		"idle_session_timeout":             patience,
		"tcp_user_timeout":                 patience,
	})
	cfg.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { l.skipped = l.skipped || skipsChanges(n.Routine) }
	if l.conn, err = pg.Connect(ctx, cfg); err != nil {
		return nil, err
	}
	err = l.do(ctx, func(ctx context.Context, c *pgx.Conn) error {
		if err := s.conn.Server.CheckSame(ctx, c); err != nil {
			return err
		}
		if err := forbidTemporaryFiles(ctx, c); err != nil {
			return err
		}
		l.copy = &Slot{Name: temporaryName("leap", int32(c.PgConn().PID()))}
		if _, err := c.Exec(ctx, `SELECT pg_copy_logical_replication_slot($1, $2, true)`, s.slot, l.copy.Name); err != nil {
			return err
		}
		return l.look(ctx, c)
	})
	if err != nil {
		l.conn.Close()
		return nil, err
	}
	return l, nil
}

// do keeps a slow broker from making a query last, and so hold back vacuum.
func (l *lane) do(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepWithin)
	defer cancel()
	return l.conn.Do(ctx, func(c *pgx.Conn) error { return fn(ctx, c) })
}

func (l *lane) look(ctx context.Context, c *pgx.Conn) (err error) {
	if l.copy, err = ReadSlot(ctx, c, l.copy.Name); err != nil || l.copy == nil {
		return cmp.Or(err, errors.New("the copy is gone"))
	}
	return nil
}

// ask has the server decode a step. The messages start at l.copy.Confirmed.
func (l *lane) ask(ctx context.Context, c *pgx.Conn, s step, publication string) (*pgconn.ResultReader, error) {
	if err := pg.CanKeep(ctx, c, pg.Connection, pg.ReplicationSlot); err != nil {
		return nil, err
	}
	if l.copy.Confirmed < s.from {
		if _, err := c.Exec(ctx, `SELECT pg_replication_slot_advance($1, $2)`, l.copy.Name, s.from.String()); err != nil {
			return nil, err
		}
		if err := l.look(ctx, c); err != nil {
			return nil, err
		}
	}
	if !stepPays(s.from, l.copy.Restart) {
		return nil, errors.New("each step would decode too much again")
	}
	return c.PgConn().ExecParams(ctx,
		`SELECT data FROM pg_logical_slot_get_binary_changes($1, $2, NULL, 'proto_version', '1', 'publication_names', $3)`,
		[][]byte{[]byte(l.copy.Name), []byte(s.until.String()), []byte(pg.Quote(publication))}, nil, nil, []int16{pgx.BinaryFormatCode}), nil
}
