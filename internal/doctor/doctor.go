// Package doctor tries everything that a relay will need, changes nothing, and
// reports all that it finds in one pass. Where run has a check, it calls that.
package doctor

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/sink/kafka"
)

// Config is the relay to examine.
type Config struct {
	Database            *pgx.ConnConfig
	Slot                string
	Publication         string
	Settings            checkpoint.Settings // what they leave out is as stored
	Poll                bool
	StoredSource        bool // a relay that polls is examined as one
	Adopt               bool
	RecoverGaps         bool
	Retention           time.Duration
	AllowLargeObjectIDs bool
	// BrokerOf returns the sink of the settings, once those that were left out are known.
	BrokerOf func(checkpoint.Settings) (Broker, error)

	// Either of these replaces the checks, and needs only SELECT.
	Sample  int
	Compare bool
}

// patience bounds the checks of one server, which may hang.
const patience = 20 * time.Second

// exam is one pass. A field stays zero if the check that sets it failed.
type exam struct {
	Config
	Report
	sink   Broker
	conn   *pg.Conn
	broker *kafka.Inspector // while comparing

	found    checkpoint.Found
	rowKnown bool
	tables   *outbox.Set
	recent   []event.Event // what the newest rows become

	sameTables bool // the tables are those of an established relay
	inherited  []checkpoint.Setting
}

// Examine returns an error only if ctx ends, or the flags do not fit the sink.
func Examine(ctx context.Context, cfg Config) (*Report, error) {
	e := &exam{Config: cfg}
	part := func(section string, checks func(context.Context)) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		e.section = section
		checks(ctx)
	}
	preview := cfg.Sample > 0 || cfg.Compare
	part("Postgres", e.connect)
	if e.conn != nil {
		defer e.conn.Close()
	}
	e.Settings = e.Settings.OrDefaultTable()
	var err error
	if e.sink, err = cfg.BrokerOf(e.Settings); err != nil {
		return nil, err
	}
	if e.conn != nil {
		if preview {
			part("Table", e.preview)
		} else {
			part("Postgres", e.checkServer)
			part("Table", e.checkTables)
			part("Relay", e.checkRelay)
		}
	}
	if !preview {
		part("Broker", e.checkBroker)
	} else if cfg.Compare && e.tables != nil {
		part("Comparison", e.compare)
	}
	return &e.Report, context.Cause(ctx)
}

// connect also reads the slot and the row, in that order: read later, the slot
// could have passed the row and look like a gap.
func (e *exam) connect(ctx context.Context) {
	conn, err := pg.Connect(ctx, e.Database)
	if exit.Code(err) == exit.Failure {
		e.add(Fault, "connection", err.Error(), "check that Postgres is up, and that --database-url leads to the primary")
		return
	} else if !e.passed("connection", err) {
		return
	}
	e.conn = conn
	e.try(ctx, "connection", func(c *pgx.Conn) error {
		e.ok("connection", "Postgres %s, database %s as %s, with no pooler between",
			c.PgConn().ParameterStatus("server_version"), e.database(), e.Database.User)
		return e.readRelay(ctx, c)
	})
}

func (e *exam) database() string { return cmp.Or(e.Database.Database, e.Database.User) }

// try runs a check on the connection, and reports whether it passed.
func (e *exam) try(ctx context.Context, check string, fn func(*pgx.Conn) error) bool {
	return e.passed(check, e.conn.Do(ctx, fn))
}

// rehearse runs fn in a transaction, and rolls it back.
func (e *exam) rehearse(ctx context.Context, fn func(pgx.Tx) error) error {
	return e.conn.Do(ctx, func(c *pgx.Conn) error {
		tx, err := c.Begin(ctx)
		if err != nil {
			return err
		}
		defer tx.Rollback(ctx)
		return fn(tx)
	})
}

// established reports whether the relay is past its first run.
func (e *exam) established() bool {
	return e.found.Row != nil && e.found.Row.State != checkpoint.Creating
}
