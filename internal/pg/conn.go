// Package pg opens Postgres connections with the settings that walpost relies on.
package pg

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Conn is one SQL connection that several goroutines take turns on. A turn must
// not wait for anything but the database.
type Conn struct {
	turn chan struct{}
	conn *pgx.Conn

	patience time.Duration // unless zero, a longer turn aborts the connection
}

// Share wraps conn, which the caller must no longer use directly.
func Share(conn *pgx.Conn) *Conn {
	return &Conn{turn: make(chan struct{}, 1), conn: conn}
}

// Do runs fn with the connection to itself.
func (c *Conn) Do(ctx context.Context, fn func(*pgx.Conn) error) error {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-c.turn }()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if c.patience > 0 {
		defer time.AfterFunc(c.patience, c.Abort).Stop()
	}
	return fn(c.conn)
}

// Tx runs fn in a transaction, and commits if it returns nil.
func (c *Conn) Tx(ctx context.Context, fn func(pgx.Tx) error) error {
	return c.Do(ctx, func(conn *pgx.Conn) error { return pgx.BeginFunc(ctx, conn, fn) })
}

// Get runs a function of a Querier in one turn.
func Get[T any](ctx context.Context, c *Conn, fn func(context.Context, Querier) (T, error)) (result T, err error) {
	err = c.Do(ctx, func(conn *pgx.Conn) (err error) {
		result, err = fn(ctx, conn)
		return err
	})
	return result, err
}

// Beside runs fn on a connection of its own, to ask about this one's server process.
func (c *Conn) Beside(ctx context.Context, fn func(other *pgx.Conn, pid uint32) error) error {
	other, err := pgx.ConnectConfig(ctx, c.conn.Config())
	if err != nil {
		return err
	}
	defer Share(other).Close()
	return fn(other, c.conn.PgConn().PID())
}

// Aside runs fn on a second connection to this very server. Nothing watches that
// one, so each end gives it up if the other keeps a turn waiting beyond patience.
func (c *Conn) Aside(ctx context.Context, patience time.Duration, fn func(*Conn) error) error {
	var started time.Time
	if err := c.Do(ctx, func(conn *pgx.Conn) error {
		if err := CanBorrow(ctx, conn, Connection); err != nil {
			return err
		}
		return conn.QueryRow(ctx, "SELECT pg_postmaster_start_time()").Scan(&started)
	}); err != nil {
		return err
	}
	aside, err := Connect(ctx, c.conn.Config())
	if err != nil {
		return err
	}
	defer aside.Close()
	aside.patience = patience
	var same bool
	err = aside.Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT pg_postmaster_start_time() = $1,
			set_config('idle_in_transaction_session_timeout', $2, false), set_config('tcp_user_timeout', $2, false)`,
			started, strconv.FormatInt(patience.Milliseconds(), 10)).Scan(&same, nil, nil)
	})
	switch {
	case err != nil:
		return err
	case !same:
		return errors.New("a second connection reached another server")
	}
	return fn(aside)
}

// Abort closes the socket, which fails the turn under way and every later one.
func (c *Conn) Abort() { _ = c.conn.PgConn().Conn().Close() }

// Close ends the connection, once nobody else uses it.
func (c *Conn) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.conn.Close(ctx) // the socket is closed whatever this returns
}

// Querier is a connection or a transaction.
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// The SQLSTATEs that walpost acts on.
const (
	InsufficientPrivilege = "42501"
	UndefinedTable        = "42P01"
	UndefinedObject       = "42704"
	SyntaxError           = "42601"
	ObjectInUse           = "55006"
	LockNotAvailable      = "55P03"
	Deadlock              = "40P01"

	TooManyConnections         = "53300"
	ConfigurationLimitExceeded = "53400"
)

// State returns the SQLSTATE of err, or "" if the server did not raise it.
func State(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}
