package relay

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// lead runs a polling session, and returns when it ends.
func (p *poller) lead() error {
	ctx := p.life.run
	row, err := p.begin(ctx)
	if err == nil {
		err = p.openSink(row.ID)
	}
	if err != nil {
		return err
	}
	// Its position is no LSN, so the server's history has no say in it.
	claim, err := p.fence(ctx, row, wal.Server{})
	if err != nil {
		return err
	}
	return p.flow(claim, source{fill: p.fill, watch: (*keeper).watchTables, abort: func() {}})
}

// begin returns the relay's row, saved in the state Polling, with its tables open.
func (p *poller) begin(ctx context.Context) (*checkpoint.Row, error) {
	found, err := p.find(ctx)
	if err != nil {
		return nil, err
	}
	action, gap, err := found.DecidePoll()
	row := found.Row
	switch {
	case err != nil:
		return nil, err
	case action == checkpoint.SetUp:
		return p.firstRun(ctx, cmp.Or(row, new(checkpoint.New(p.cfg.Slot))))
	case action != checkpoint.Broken:
		if err := p.checkLeftOut(ctx, found.Coverage, row); err != nil {
			return nil, err
		}
		err = p.openTables(ctx, found.Coverage, p.cfg.Settings.After(row.Settings))
	}
	if err == nil && row.State == checkpoint.Detached {
		err = p.takeOver(ctx, row)
	}
	if err == nil && row.Settings.Moving {
		err = p.leader().DropSlot(ctx, row.Slot) // the table still has all that it holds
	}
	if err == nil && action == checkpoint.Broken {
		err = exit.Gap("%s", gap)
	}
	if action == checkpoint.Drain {
		p.cfg.Log.Error().Str("cause", gap).Msg("the relay has a gap; first sending the rows that are pending in the tables on record")
		p.drain = &drain{until: math.MaxUint64, cause: gap}
	}
	return row, err
}

func (p *poller) find(ctx context.Context) (f checkpoint.Found, err error) {
	err = p.conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if f.Slot, err = wal.ReadSlot(ctx, c, p.cfg.Slot); err != nil {
			return err
		}
		if f.Row, err = checkpoint.Load(ctx, c, p.cfg.Slot); err != nil || f.Row == nil || f.Row.State == checkpoint.Creating {
			return err
		}
		if f.Coverage, err = f.Row.Coverage.Look(ctx, c); err != nil {
			return err
		}
		return p.checkFlags(ctx, c, f.Row)
	})
	if err != nil || !f.Row.Polls() {
		return f, err
	}
	if err := p.migrate(ctx); err != nil {
		return f, err
	}
	return f, p.saveUnsaved(ctx, f.Row, wal.Server{})
}

func (p *poller) migrate(ctx context.Context) error {
	return p.conn.Do(ctx, func(c *pgx.Conn) error { return provision.MigrateFully(ctx, c) })
}

// openTables adds what polling asks of the tables.
func (p *poller) openTables(ctx context.Context, c wal.Coverage, settings checkpoint.Settings) (err error) {
	p.shapes, err = pg.Get(ctx, p.conn, func(ctx context.Context, q pg.Querier) (map[uint32]string, error) {
		return table.Shape(ctx, q, c.OIDs()...)
	})
	if err != nil {
		return err
	}
	if err = p.session.openTables(ctx, c, settings); p.tables == nil {
		return err
	}
	return errors.Join(err, p.conn.Do(ctx, func(conn *pgx.Conn) error { return p.tables.CheckPollable(ctx, conn, p.cfg.Slot) }))
}

// firstRun changes nothing until every flag has been checked.
func (p *poller) firstRun(ctx context.Context, row *checkpoint.Row) (*checkpoint.Row, error) {
	c, err := p.findTables(ctx, row)
	if err != nil {
		return nil, err
	}
	settings := p.firstSettings(row)
	if err = p.openTables(ctx, c, settings); p.tables != nil {
		var unchosen error
		row.Settings, unchosen = p.tables.Choose(ctx, p.conn, settings, false, true) // with no marker, a row that is there is pending
		err = errors.Join(err, unchosen)
	}
	if err == nil {
		err = p.migrate(ctx)
	}
	if err == nil {
		row.Coverage, err = pg.Get(ctx, p.conn, c.Look) // again, now that the schema is there
	}
	if err != nil {
		return nil, err
	}
	row.State = checkpoint.Polling
	return row, p.leader().Save(ctx, row)
}

// takeOver makes a detached relay a polling one. Its marks show where it stands.
func (p *poller) takeOver(ctx context.Context, row *checkpoint.Row) error {
	if p.cfg.Settings.Backfill == "" && p.tables.Kept(row.Settings) {
		return exit.Config("the relay of slot %s kept its rows as they were, so those that it delivered still look pending: "+
			"mark or delete them, unless they are to be sent again, and then pass --backfill pending", row.Slot)
	}
	if p.cfg.Settings.Backfill == "" && row.OwesAll() != nil {
		return exit.Config("the relay of slot %s had not finished --backfill all, and polling sends only pending rows: "+
			"finish it after `walpost recover`, or pass --backfill pending to give up the rest", row.Slot)
	}
	if err := p.migrate(ctx); err != nil {
		return err
	}
	row.State, row.Gap, row.SystemID, row.ToCopy, row.Position = checkpoint.Polling, "", "", 0, event.Position{}
	row.NewEpoch()
	return p.conn.Tx(ctx, func(tx pgx.Tx) error {
		return cmp.Or(deadletter.Keep(ctx, tx, row.Slot, row.Batch), table.Clear(ctx, tx, row.Slot), row.Save(ctx, tx))
	})
}
