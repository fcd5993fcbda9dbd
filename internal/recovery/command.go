package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// Command is the recover command.
type Command struct {
	provision.Leader
	Console console.Console
	Slot    string
	Columns []string // replace the relay's for the same roles

	// For tables whose rows are kept as they are:
	Since    time.Time
	Backfill string

	Accept bool // the change to the publication lost nothing
}

// Run says what recovery would do, and then does it.
func (c Command) Run(ctx context.Context) error {
	return c.Lead(ctx, c.Slot, func() error {
		row, err := pg.Get(ctx, c.Conn, func(ctx context.Context, q pg.Querier) (*checkpoint.Row, error) {
			return checkpoint.Require(ctx, q, c.Slot)
		})
		if err != nil {
			return err
		}
		if row.Polls() {
			return c.recoverPolling(ctx, row)
		}
		found, err := c.find(ctx, row)
		if err != nil {
			return err
		}
		action, cause, err := found.Decide(false)
		switch {
		case err != nil:
			return err
		case action != checkpoint.Broken && action != checkpoint.Drain:
			c.Console.Say("The stream of slot %s is unbroken, and there is nothing to recover. To send rows again, see `walpost replay`.", c.Slot)
			return nil
		}
		c.Console.Say("The gap: %s.", cause)
		if c.Accept {
			return c.accept(ctx, found)
		}
		return c.recover(ctx, Recovery{Leader: c.Leader, Row: found.Row, SystemID: found.SystemID})
	})
}

func (c Command) find(ctx context.Context, row *checkpoint.Row) (f checkpoint.Found, err error) {
	conn, err := c.Connect(ctx)
	if err != nil {
		return f, err
	}
	conn.Close()
	f.Row, f.SystemID = row, conn.Server.SystemID
	return f, c.Conn.Do(ctx, func(q *pgx.Conn) (err error) {
		if f.Slot, err = wal.ReadSlot(ctx, q, c.Slot); err != nil {
			return err
		}
		if f.Coverage, err = f.Row.Coverage.Look(ctx, q); err != nil {
			return err
		}
		return errors.Join(wal.CheckServer(ctx, q), provision.Migrate(ctx, q))
	})
}

// accept takes the publication as it is now for the one on record.
func (c Command) accept(ctx context.Context, f checkpoint.Found) error {
	row := f.Row
	if row.Gap == unfinished {
		return exit.Config("%s, so --accept could skip events: run `walpost recover` without it", unfinished)
	}
	samePublication := f.Coverage.OID == row.Coverage.OID
	row.Gap, row.Coverage = "", f.Coverage
	if action, cause, _ := f.Decide(false); action != checkpoint.Resume || !samePublication {
		return exit.Config("--accept is only for a publication that was altered and covers the tables again, under a sound slot; run `walpost recover` without it. %s", cause)
	}
	c.Console.Say("Carries on from the same slot. Any row that the publication left out meanwhile will never be sent.")
	if ok, err := c.Console.Confirm(ctx); !ok {
		return err
	}
	if err := c.Save(ctx, row); err != nil {
		return err
	}
	c.Console.Say("Done. Start `walpost run`.")
	return nil
}

func (c Command) recover(ctx context.Context, r Recovery) error {
	r.Row.Settings.Columns = checkpoint.Settings{Columns: c.Columns}.Inherit(r.Row.Settings).Columns
	coverage, err := r.Coverage(ctx)
	if err != nil {
		return err
	}
	var tables *outbox.Set
	if err := c.Conn.Do(ctx, func(q *pgx.Conn) (err error) {
		tables, err = outbox.Open(ctx, q, coverage, r.Row.Settings)
		return err
	}); err != nil {
		return err
	}
	sources, err := c.sources(ctx, r, coverage, tables)
	if err != nil {
		return err
	}
	var rescued Rescued
	sound, err := r.slotIsSound(ctx)
	if err == nil && sound {
		rescued, err = r.rescue(ctx, coverage, tables, sources, nil)
	}
	if err != nil {
		return err
	}
	c.sayRest(coverage, rescued, sound)
	if ok, err := c.Console.Confirm(ctx); !ok {
		return err
	}
	if err := r.Run(ctx, coverage, tables, sources); err != nil {
		return err
	}
	c.Console.Say("Done: the slot holds WAL from now. Start `walpost run`, which first sends %s from the table.",
		console.Count(r.Row.ToCopy, "row"))
	return nil
}

// sources chooses the rows to send of each table, and says how many they are.
func (c Command) sources(ctx context.Context, r Recovery, coverage wal.Coverage, tables *outbox.Set) ([]table.Source, error) {
	var sources []table.Source
	row := r.Row
	for _, m := range tables.Mappings {
		source, which := outbox.Unsent(row, m), "that are pending"
		if source.Selection.Rows == table.All {
			which = "(all of them, since --backfill all had not finished, so some arrive again)"
		}
		rival, err := pg.Get(ctx, c.Conn, func(ctx context.Context, q pg.Querier) (string, error) { return outbox.Rival(ctx, q, row.Slot, m) })
		if err != nil {
			return nil, err
		}
		if rival != "" {
			c.Console.Say("The relay of slot %s marks or deletes rows of %s, so they do not show what this one has sent.", rival, m.Table)
		}
		if tables.Mode(m) == marks.Keep || rival != "" {
			if c.Backfill == outbox.BackfillNone {
				c.Console.Say("Sends no row of %s: whatever was written during the gap will never be sent.", m.Table)
				continue
			}
			if source.Selection, which, err = c.kept(ctx, r, coverage, m); err != nil {
				return nil, err
			}
		}
		counts, err := table.Census(ctx, c.Conn, m, source.Selection)
		if err != nil {
			return nil, err
		}
		c.Console.Say("Sends the rows of %s %s, dead letters aside: %d now.", m.Table, which, counts.Selected)
		for state, n := range counts.Other {
			c.Console.Say("Leaves out %s in the state %q.", console.Count(n, "row"), state)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func (c Command) sayRest(coverage wal.Coverage, rescued Rescued, sound bool) {
	if rescued.Events > 0 {
		c.Console.Say("Also sends %s that only the old slot holds, each in its turn among the rows of its key.",
			console.Count(rescued.Events, "event"))
	}
	if rescued.Cut != nil {
		c.Console.Say("The old slot cannot be read to its end: %v.", rescued.Cut)
	}
	c.Console.Say("Cannot bring back rows that were written during the gap and have since been deleted.")
	if fault := coverage.Fault(); fault != "" {
		c.Console.Say("Mends this, if the role may: %s.", fault)
	}
	if !sound {
		c.Console.Say("Makes slot %s anew.", c.Slot)
	}
}
