package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/retention"
	"example.com/walpost/internal/table"
)

const (
	// recentRows is how many rows tell which topics there are, and how large events get.
	recentRows = 200
	// large is a table that cannot be read whole in a moment.
	large   = 64 << 20
	scanFor = 300 * time.Millisecond
)

// openTables finds and maps the tables as run does. It returns their upkeep, or
// nil if they cannot be read.
func (e *exam) openTables(ctx context.Context) (upkeep []table.Upkeep) {
	row := e.found.Row
	e.try(ctx, "table", func(c *pgx.Conn) (err error) {
		look := e.found.Coverage
		if e.established() && (e.sameTables || e.Sample == 0 && !e.Compare) {
			if err = outbox.CheckFlags(ctx, c, row, e.Publication, e.Settings.Tables); err == nil {
				look, err = row.Coverage.Look(ctx, c)
			}
		} else {
			look, err = outbox.Find(ctx, c, cmp.Or(e.Publication, e.Slot), e.Settings.Tables)
		}
		if err == nil && row.Polls() && e.Publication != "" { // the one to move to
			look.Publication = e.Publication
			look, err = look.Look(ctx, c)
		}
		if err != nil {
			return err
		}
		e.found.Coverage = look
		tables, err := outbox.Open(ctx, c, look, e.Settings)
		if err != nil {
			return err
		}
		all := make([]table.Upkeep, len(tables.Mappings))
		for i, m := range tables.Mappings {
			e.ok("table", "%s, to topic %s", m.Table, m.TopicRule)
			e.ok("columns", "%s", m)
			for _, warning := range slices.Concat(m.Warnings, m.Ignored()) {
				e.add(Warning, "columns", warning, "")
			}
			if all[i], err = table.ReadUpkeep(ctx, c, m); err != nil {
				return err
			}
		}
		e.tables, upkeep = tables, all
		return nil
	})
	if len(e.inherited) > 0 {
		e.ok("flags", "those of the relay's last run, which `walpost run` must be given: %s", outbox.Flags(e.inherited))
	}
	return upkeep
}

func (e *exam) checkTables(ctx context.Context) {
	upkeep := e.openTables(ctx)
	if e.tables == nil {
		return
	}
	var size int64
	for i, m := range e.tables.Mappings {
		size += upkeep[i].Bytes
		e.checkReading(ctx, m)
		e.checkUpkeep(ctx, m, upkeep[i])
	}
	if e.try(ctx, "marks", func(c *pgx.Conn) error { return e.tables.CheckMarks(ctx, c) }) && len(e.tables.Changed()) > 0 {
		e.ok("marks", "delivered rows can be marked or deleted")
	}
	e.checkLargeObjects(ctx)
	if e.RecoverGaps {
		e.try(ctx, "recovery", func(c *pgx.Conn) error { return e.tables.CheckRecoverable(ctx, c, e.Slot) })
	}
	if e.established() {
		e.passed("topic", e.tables.CheckTopics(e.Settings))
	} else {
		e.checkFirstRun(ctx, size > large)
	}
	if e.Poll {
		e.checkPolledTables(ctx)
		return
	}
	e.try(ctx, "marks", func(c *pgx.Conn) error { return e.tables.CheckNotPolled(ctx, c, e.Slot) })
	err := e.rehearse(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "CREATE TEMPORARY TABLE walpost_doctor ()")
		return err
	})
	if err != nil {
		e.add(e.neededToSendRows(), "backfill", "sending rows from the table needs temporary tables: "+err.Error(),
			fmt.Sprintf("GRANT TEMPORARY ON DATABASE %s TO %s;", pg.Quote(e.database()), pg.Quote(e.Database.User)))
	}
}

func (e *exam) checkLargeObjects(ctx context.Context) {
	if !e.AllowLargeObjectIDs {
		e.passed("columns", e.tables.LargeObjects(e.conn).CheckNewest(ctx))
	}
}

// neededToSendRows is the level of a lack that stops a backfill or a recovery, but
// not the stream.
func (e *exam) neededToSendRows() Level {
	if !e.Poll && !e.found.Row.Polls() && (e.established() || e.Adopt || e.Settings.Backfill == outbox.BackfillNone) {
		return Warning
	}
	return Fault
}

func (e *exam) checkReading(ctx context.Context, m *decode.Mapping) {
	rows, err := table.Sample(ctx, e.conn, m, recentRows, false)
	if err != nil {
		e.add(e.neededToSendRows(), "reading", err.Error(), "")
	}
	events, err := outbox.EventsOf(m, rows)
	e.passed("columns", err)
	if len(events) == 0 && !strings.Contains(m.TopicRule, "{") {
		events = []event.Event{{Topic: m.TopicRule, Key: []byte{}}}
	}
	e.recent = append(e.recent, events...)
}

func (e *exam) checkUpkeep(ctx context.Context, m *decode.Mapping, u table.Upkeep) {
	mode := e.tables.Mode(m)
	switch {
	case e.Retention > 0:
		if _, err := retention.New(ctx, e.conn, m, e.Retention, e.Settings.ArchiveTable, zerolog.Nop()); e.passed("clean-up", err) {
			e.ok("clean-up", "marked rows of %s are purged", m.Table)
		}
	case mode == marks.Delete, u.Deleted:
		e.ok("clean-up", "rows of %s are being deleted", m.Table)
	default:
		fix := "--after-publish delete"
		if mode == marks.Mark {
			fix = "--retention 7d"
		}
		e.add(Warning, "clean-up", fmt.Sprintf("no row of %s has been deleted yet, and unless something does, it grows for ever (now %s)", m.Table, console.Bytes(u.Bytes)), fix)
	}
	// The relay itself finds pending rows in the WAL, and marks faster without an index.
	if !e.Poll && mode == marks.Mark && len(m.Markers) > 0 && !u.MarkerIndexed && u.Bytes > large && e.Retention == 0 {
		e.add(Warning, "pending rows", fmt.Sprintf("they have no index in %s, so a query for them reads all %s. Streaming needs none, "+
			"and a backfill or a recovery reads the whole table anyway: keep it small", m.Table, console.Bytes(u.Bytes)), "--retention 7d")
	}
}

// checkFirstRun makes a first run's choices. That can take a whole table's rows, so
// on a large one it is cut short, which costs the connection that it runs on.
func (e *exam) checkFirstRun(ctx context.Context, large bool) {
	conn, err := pg.Connect(ctx, e.Database)
	if !e.passed("first run", err) {
		return
	}
	defer conn.Close()
	if large {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, scanFor)
		defer cancel()
	}
	if e.rowKnown && e.found.Row == nil {
		e.try(ctx, "first run", func(c *pgx.Conn) error { return outbox.CheckFirstRun(ctx, c, e.Slot, e.Settings, e.found.Coverage) })
	}
	resumed := e.Poll || e.found.Row != nil && e.found.Row.Settings.Backfill == outbox.BackfillPending
	chosen, err := e.tables.Choose(ctx, conn, e.Settings, e.Adopt, resumed)
	switch {
	case large && errors.Is(err, context.DeadlineExceeded):
		if chosen.TopicRequired = true; e.tables.CheckTopics(chosen) != nil {
			e.add(Warning, "first run", "the table is too large to look for published rows here; if it has any, run will ask for their topic", "--topic NAME")
		}
	case e.passed("first run", err):
		e.ok("first run", "--backfill %s", chosen.Backfill)
	}
}

// preview maps the tables, and shows the records of a sample.
func (e *exam) preview(ctx context.Context) {
	if e.openTables(ctx); e.tables == nil || e.Compare {
		return
	}
	e.checkLargeObjects(ctx)
	for _, m := range e.tables.Mappings {
		rows, err := table.Sample(ctx, e.conn, m, e.Sample, false)
		if e.passed("reading", err) && len(rows) == 0 {
			e.add(Warning, "sample", fmt.Sprintf("%s has no recent rows", m.Table), "see new ones, even if they are deleted at once, with `walpost tail`")
		}
		events, err := outbox.EventsOf(m, rows)
		e.passed("columns", err)
		for i := range events {
			events[i].Time = time.Time{} // a row does not say when it was committed
			e.Records = append(e.Records, console.RecordOf(&events[i]))
		}
	}
}
