package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

const (
	// secondPatience is how long the second connection may be silent.
	secondPatience = 3 * time.Second
	// reviewEvery is how often the server is asked whether it can spare the connection.
	reviewEvery = 10 * time.Second
)

// secondConn lets the loop ask about synchronous standbys without queueing behind
// the marks. The leader's connection stands in whenever it is missing or fails.
type secondConn struct {
	*session
	own        *pg.Conn // nil unless open
	reviewedAt time.Time
	showsHeld  bool
}

// do runs fn, which may be repeated, and may keep the server waiting for up to takes.
func (c *secondConn) do(takes time.Duration, fn func(context.Context, *pgx.Conn) error) error {
	c.review()
	if c.own == nil && time.Since(c.reviewedAt) > reviewEvery {
		c.reviewedAt = time.Now()
		if err := c.open(); err != nil {
			c.close()
			c.cfg.Log.Debug().Err(err).Msg("going on without a second connection")
		}
	}
	if c.own != nil && c.try(takes, fn) {
		return nil
	}
	return c.conn.Do(c.life.db, func(conn *pgx.Conn) error { return fn(c.life.db, conn) })
}

// review gives the connection back if the server has run short of them.
func (c *secondConn) review() {
	if c.own == nil || time.Since(c.reviewedAt) < reviewEvery {
		return
	}
	c.reviewedAt = time.Now()
	c.try(0, func(ctx context.Context, conn *pgx.Conn) error { return pg.CanKeep(ctx, conn, pg.Connection) })
}

// try runs fn on the open second connection, and closes that if fn fails.
func (c *secondConn) try(takes time.Duration, fn func(context.Context, *pgx.Conn) error) bool {
	ctx, cancel := context.WithTimeout(c.life.db, takes+secondPatience)
	defer cancel()
	err := c.own.Do(ctx, func(conn *pgx.Conn) error { return fn(ctx, conn) })
	if err != nil {
		c.close()
	}
	return err == nil
}

func (c *secondConn) open() error {
	err := c.conn.Do(c.life.db, func(conn *pgx.Conn) error { return pg.CanBorrow(c.life.db, conn, pg.Connection) })
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life.run, secondPatience)
	defer cancel()
	c.own, err = pg.Connect(ctx, c.cfg.Database)
	if err != nil {
		return err
	}
	var server wal.Server
	err = c.own.Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT pg_postmaster_start_time()::text`).Scan(&server.Started)
	})
	if err != nil {
		return err
	}
	// That the leader's connection still answers also shows that the server has not crashed meanwhile.
	return c.conn.Do(c.life.db, func(conn *pgx.Conn) error { return server.CheckSame(c.life.db, conn) })
}

// showHeld does nothing without a second connection: the leader's must keep its application_name.
func (c *secondConn) showHeld(held bool) {
	if c.own == nil || c.showsHeld == held {
		return
	}
	c.showsHeld = held
	c.try(0, func(ctx context.Context, conn *pgx.Conn) error {
		return checkpoint.ShowHeld(ctx, conn, c.cfg.Slot, held)
	})
}

func (c *secondConn) close() {
	if c.own != nil {
		c.own.Close()
	}
	c.own, c.showsHeld = nil, false
}
