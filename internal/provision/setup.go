package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/migrations/app"
	"example.com/walpost/wal"
)

// Setup is the setup command.
type Setup struct {
	Leader      // which leads only while it changes a relay's tables
	Console     console.Console
	Slot        string
	Publication string
	Settings    checkpoint.Settings
	CreateTable bool
	Poll        bool // the relay needs no publication
}

// Run makes the schema and the publication, or changes the tables of a relay
// that already exists.
func (s Setup) Run(ctx context.Context) error {
	var row *checkpoint.Row
	var c wal.Coverage
	err := s.Conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		if s.Settings, err = s.merged(ctx, conn); err != nil {
			return err
		}
		if err := s.createTables(ctx, conn); err != nil {
			return err
		}
		if row, c, err = s.find(ctx, conn); err != nil {
			return err
		}
		if row != nil {
			return s.migrate(ctx, conn)
		}
		if err := outbox.CheckFirstRun(ctx, conn, s.Slot, s.Settings, c); err != nil {
			return err
		}
		// A table that run would refuse should not be published.
		tables, err := outbox.Open(ctx, conn, c, s.Settings)
		if err == nil && s.Poll {
			err = tables.CheckPollable(ctx, conn, s.Slot)
		}
		if err == nil {
			err = s.migrate(ctx, conn)
		}
		if err != nil {
			return err
		}
		if s.Poll {
			s.Console.Say("The walpost schema is ready for `walpost run --source poll`, which needs no publication and no slot.")
			return nil
		}
		if _, err := Prepare(ctx, conn, c); err != nil {
			return err
		}
		s.Console.Say("The walpost schema is ready, and publication %s covers %s.", c.Publication, c.TableList())
		s.Console.Say("Nothing is captured yet: that starts with the first `walpost run`, which makes slot %s.", s.Slot)
		if err := wal.CheckServer(ctx, conn); err != nil {
			s.Console.Say("Before that: %v", err)
		}
		return nil
	})
	if err != nil || row == nil {
		return err
	}
	if slices.Equal(slices.Sorted(slices.Values(c.OIDs())), slices.Sorted(slices.Values(row.Coverage.OIDs()))) {
		s.Console.Say("The relay of slot %s is already set up for %s.", s.Slot, c.TableList())
		return nil
	}
	return s.Lead(ctx, s.Slot, func() error { return s.changeTables(ctx, c) })
}

// merged returns the settings with what they leave out taken from the relay, if there is one.
func (s Setup) merged(ctx context.Context, q pg.Querier) (checkpoint.Settings, error) {
	given := s.Settings
	row, err := checkpoint.Load(ctx, q, s.Slot)
	if row == nil || row.State == checkpoint.Creating {
		return given.OrDefaultTable(), err
	}
	if s.CreateTable {
		given = given.OrDefaultTable()
	}
	stored, _ := outbox.StoredFor(ctx, q, row, given.Tables)
	// What --backfill says is about the tables that are added, and not the first run's.
	merged := given.Inherit(stored)
	merged.Backfill = given.Backfill
	return merged, nil
}

// migrate brings the schema up to date. A role that may not is refused only if the
// relay needs that.
func (s Setup) migrate(ctx context.Context, conn *pgx.Conn) error {
	err := MigrateFully(ctx, conn)
	if !s.Poll && pg.State(err) == pg.InsufficientPrivilege {
		return Migrate(ctx, conn)
	}
	return err
}

// find returns the relay's row, if it is past being created, and a Look at the
// named tables.
func (s Setup) find(ctx context.Context, q pg.Querier) (*checkpoint.Row, wal.Coverage, error) {
	row, err := checkpoint.Load(ctx, q, s.Slot)
	if err != nil {
		return nil, wal.Coverage{}, err
	}
	publication := cmp.Or(s.Publication, s.Slot)
	if row != nil && row.State == checkpoint.Creating {
		row = nil
	} else if row != nil {
		publication = row.Coverage.Publication
	}
	c, err := outbox.Find(ctx, q, publication, s.Settings.Tables)
	return row, c, err
}

// missing returns the named tables that --create-table must create.
func (s Setup) missing(ctx context.Context, q pg.Querier) (tables []pgx.Identifier, existing []string, err error) {
	for _, name := range s.Settings.Tables {
		if _, err := catalog.Find(ctx, q, []string{name}); !s.CreateTable || !errors.Is(err, catalog.ErrNoTable) {
			existing = append(existing, name)
			continue
		}
		table, err := catalog.ParseName(name)
		if err != nil {
			return nil, nil, err
		}
		tables = append(tables, table)
	}
	return tables, existing, nil
}

// tableSQL creates the recommended table. Only polling needs an index of its pending rows.
func (s Setup) tableSQL(table pgx.Identifier) string {
	if !s.Poll {
		return app.Outbox(table)
	}
	return fmt.Sprintf("%sCREATE INDEX ON %s (sequence) WHERE published_at IS NULL;\n", app.Outbox(table), table.Sanitize())
}

func (s Setup) createTables(ctx context.Context, conn *pgx.Conn) error {
	tables, _, err := s.missing(ctx, conn)
	for _, table := range tables {
		if _, err := conn.Exec(ctx, s.tableSQL(table)); err != nil {
			return forDBA(fmt.Errorf("create table %s: %w", table.Sanitize(), err))
		}
		s.Console.Say("Created table %s.", table.Sanitize())
	}
	return err
}

// changeTables makes the tables of a Look the relay's.
func (s Setup) changeTables(ctx context.Context, c wal.Coverage) error {
	var row *checkpoint.Row
	var tables *outbox.Set
	err := s.Conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		if row, err = checkpoint.Require(ctx, conn, s.Slot); err == nil {
			tables, err = outbox.Open(ctx, conn, c, s.Settings)
		}
		if err == nil && row.Polls() {
			err = tables.CheckPollable(ctx, conn, s.Slot)
		}
		return err
	})
	if err != nil {
		return err
	}
	was := row.Coverage
	for _, t := range c.Tables {
		if slices.ContainsFunc(was.Tables, func(old wal.Covered) bool { return old.SQL() == t.SQL() && old.OID != t.OID }) {
			return exit.Gap("table %s was replaced by another of the same name. Run `walpost recover`, which first says what it will send", t.SQL())
		}
	}
	tables.Mappings = slices.DeleteFunc(tables.Mappings, func(m *decode.Mapping) bool { return slices.Contains(was.OIDs(), m.Table.OID) })
	added := s.Settings
	added.TopicRequired = false // what the first run found says nothing of these tables
	chosen, err := tables.Choose(ctx, s.Conn, added, false, row.Polls())
	if err != nil {
		return err
	}
	sources := tables.Backfill(row.Slot, chosen)
	if row.Gap != "" || row.State == checkpoint.Detached || row.Polls() {
		sources = nil // recovery, or the next poll, sends their pending rows
	} else if row.State == checkpoint.Backfilling {
		return exit.Config("the relay of slot %s is still backfilling: let it finish before changing its tables", s.Slot)
	}
	if ok, err := s.sayChange(ctx, was, c, len(sources) > 0); !ok {
		return err
	}

	err = s.Conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		// Publishing only when needed lets a DBA have done it for a role that may not.
		if !row.Polls() && (c.Fault() != "" || len(c.Tables) < len(was.Tables)+len(tables.Mappings)) {
			c, err = publish(ctx, conn, c, c.PublishSQL())
		}
		return err
	})
	if err != nil {
		return err
	}
	row.Coverage = was.With(c)
	row.Settings.Tables, row.Settings.Columns = s.Settings.Tables, s.Settings.Columns
	row.Settings.TopicRequired = row.Settings.TopicRequired || chosen.TopicRequired
	if len(sources) > 0 {
		// Making a slot waits out the transactions that began before the table was
		// published. Rows written since are in both the snapshot and the stream.
		err = s.underSlot(ctx, temporarySlot(row), true, func(made newSlot) error { return s.backfill(ctx, row, made.snapshot, sources) })
	}
	if err == nil {
		err = s.Save(ctx, row)
	}
	if err == nil {
		s.Console.Say("The relay of slot %s now serves %s. Start `walpost run` with the same --table flags.", s.Slot, c.TableList())
	}
	return err
}

func (s Setup) sayChange(ctx context.Context, was, now wal.Coverage, backfill bool) (bool, error) {
	for _, t := range now.Tables {
		if !slices.Contains(was.OIDs(), t.OID) {
			s.Console.Say("Adds %s to the relay of slot %s.", t.SQL(), s.Slot)
		}
	}
	if backfill {
		s.Console.Say("The next run first sends what --backfill selects of the added tables.")
	}
	confirm := s.Console
	confirm.Yes = true // adding gives nothing up
	for _, t := range was.Tables {
		if !slices.Contains(now.OIDs(), t.OID) {
			s.Console.Say("Removes %s: any of its events that are still undelivered will never be sent.", t.SQL())
			confirm = s.Console
		}
	}
	return confirm.Confirm(ctx)
}

// InstallInbox creates the consumers' inbox, and nothing of a relay.
func (s Setup) InstallInbox(ctx context.Context) error {
	return s.Conn.Do(ctx, func(c *pgx.Conn) error {
		if _, err := c.Exec(ctx, app.Inbox()); err != nil {
			return forDBA(fmt.Errorf("install the inbox: %w", err))
		}
		s.Console.Say("The inbox is installed in schema walpost.")
		return nil
	})
}
