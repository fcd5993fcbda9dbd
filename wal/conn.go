// Package wal is the replication side of Postgres: the connection, the slot,
// the publication and the stream.
package wal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// Conn is a replication connection that is not yet streaming.
type Conn struct {
	Server Server
	base   *pgx.ConnConfig
	pg     *pgconn.PgConn
	socket atomic.Pointer[pacedConn] // a leap replaces it
}

// Server identifies the server behind a Conn, as of connecting.
type Server struct {
	SystemID string
	Timeline int32
	Flushed  event.LSN // the end of its WAL
	// Forks holds, for each earlier timeline, the LSN at which history left it.
	Forks   map[int32]event.LSN
	Version int    // major
	release int    // server_version_num
	Started string // tells apart two servers with the same history
	PID     int32  // of our walsender
}

// Connect opens a replication connection. Trying is the only sound check of the
// privilege: managed services grant it in ways that the catalog does not show.
func Connect(ctx context.Context, base *pgx.ConnConfig) (*Conn, error) {
	base, err := pg.Reread(base)
	if err != nil {
		return nil, err
	}
	c := &Conn{base: base}
	cfg := base.Config.Copy()
	maps.Copy(cfg.RuntimeParams, map[string]string{
		"replication":        "database",
		"wal_sender_timeout": "10s", // how long a frozen relay can hold the slot, or up a shutdown
		// Making a slot waits for open transactions, and its snapshot must outlast the copy.
		"lock_timeout":                        "0",
		"idle_in_transaction_session_timeout": "0",
		"idle_session_timeout":                "0",
	})
	if show := base.OnNotice; show != nil {
		cfg.OnNotice = func(conn *pgconn.PgConn, n *pgconn.Notice) {
			if n.SeverityUnlocalized == "WARNING" { // see showLogLines
				show(conn, n)
			}
		}
	}
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		dialled := time.Now()
		conn, err := base.DialFunc(ctx, network, addr)
		if err != nil || c.pg != nil { // once connected, only a cancel request dials
			return conn, err
		}
		c.socket.Store(newPacedConn(conn, time.Since(dialled)))
		return c.socket.Load(), nil
	}
	// A server that is making a slot does not notice a closed socket.
	cfg.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 2 * time.Second}
	}
	conn, err := pgconn.ConnectConfig(ctx, cfg)
	if pg.State(err) == pg.InsufficientPrivilege {
		return nil, exit.Config("role %q may not open a replication connection: run ALTER ROLE %[2]s REPLICATION (on RDS, GRANT rds_replication TO %[2]s)",
			cfg.User, pgx.Identifier{cfg.User}.Sanitize())
	} else if err != nil {
		return nil, fmt.Errorf("open a replication connection: %w", err)
	}
	c.pg = conn
	ctx, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
	defer cancel()
	if err := c.identify(ctx); err != nil {
		c.Close()
		if pg.State(err) == pg.SyntaxError {
			return nil, pg.Pooler(err)
		}
		return nil, fmt.Errorf("identify the server: %w", err)
	}
	return c, nil
}

func (c *Conn) identify(ctx context.Context) error {
	system, err := pglogrepl.IdentifySystem(ctx, c.pg)
	if err != nil {
		return err
	}
	row, err := c.row(ctx, `SELECT current_setting('server_version_num'), pg_backend_pid(), pg_postmaster_start_time()`)
	if err != nil {
		return err
	}
	c.Server = Server{SystemID: system.SystemID, Timeline: system.Timeline, Flushed: event.LSN(system.XLogPos), Started: row[2]}
	if _, err := fmt.Sscan(row[0]+" "+row[1], &c.Server.release, &c.Server.PID); err != nil {
		return err
	}
	c.Server.Version = c.Server.release / 10000
	if system.Timeline == 1 {
		return nil
	}
	// A server may have lost its history file. No earlier position is then trusted.
	row, err = c.row(ctx, "TIMELINE_HISTORY "+strconv.Itoa(int(system.Timeline)))
	if err == nil {
		c.Server.Forks = parseHistory(row[1])
	} else if pg.State(err) == "" {
		return err
	}
	return nil
}

func parseHistory(file string) map[int32]event.LSN {
	forks := make(map[int32]event.LSN)
	for line := range strings.Lines(file) {
		var timeline int32
		var high, low uint64
		if _, err := fmt.Sscanf(line, "%d %X/%X", &timeline, &high, &low); err == nil {
			forks[timeline] = event.LSN(high<<32 | low)
		}
	}
	return forks
}

// row runs a command that returns one row.
func (c *Conn) row(ctx context.Context, sql string) ([]string, error) {
	results, err := c.pg.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 {
		return nil, errors.New("the server answered with no row")
	}
	var row []string
	for _, value := range results[0].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

// CreateSlot makes a slot once the writing transactions now open have ended. It
// returns where the slot starts, and a snapshot of everything before that, which
// lasts until the connection's next command. A temporary slot goes with the
// connection; any other is a failover slot where the server has them.
func (c *Conn) CreateSlot(ctx context.Context, name string, temporary bool) (start event.LSN, snapshot string, err error) {
	kind := "LOGICAL pgoutput EXPORT_SNAPSHOT"
	if temporary {
		kind = "TEMPORARY " + kind
	} else if c.Server.Version >= failoverSince {
		kind = "LOGICAL pgoutput (SNAPSHOT 'export', FAILOVER true)"
	}
	row, err := c.row(ctx, "CREATE_REPLICATION_SLOT "+pg.Quote(name)+" "+kind)
	if pg.State(err) == pg.ConfigurationLimitExceeded {
		return 0, "", exit.Config("cannot create slot %s, since all are in use: drop one that pg_replication_slots shows unused, or raise max_replication_slots and restart Postgres", name)
	} else if err != nil {
		return 0, "", fmt.Errorf("create slot %s: %w", name, err)
	}
	lsn, err := pglogrepl.ParseLSN(row[1])
	return event.LSN(lsn), row[2], err
}

const failoverSince = 17

// EnableFailover makes an idle slot a failover slot, where the server has them.
func (c *Conn) EnableFailover(ctx context.Context, slot *Slot) error {
	if slot.Failover || c.Server.Version < failoverSince {
		return nil
	}
	if _, err := c.pg.Exec(ctx, "ALTER_REPLICATION_SLOT "+pg.Quote(slot.Name)+" (FAILOVER true)").ReadAll(); err != nil {
		return fmt.Errorf("make %s a failover slot: %w", slot.Name, err)
	}
	return nil
}

// Close ends the connection and any stream on it.
func (c *Conn) Close() {
	_ = c.socket.Load().Close() // a goodbye could block, and the server needs none
}
