package recovery

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// recoverPolling puts a polling relay on the tables that now have its tables' names.
func (c Command) recoverPolling(ctx context.Context, row *checkpoint.Row) error {
	old, err := pg.Get(ctx, c.Conn, row.Coverage.Look)
	if err != nil {
		return err
	}
	broken := row.TableBreak(old)
	if broken.Cause == "" {
		c.Console.Say("The relay %s polls, and its tables are those on record: there is nothing to recover. To send rows again, see `walpost replay`.", c.Slot)
		return nil
	}
	c.Console.Say("The gap: %s.", broken.Cause)
	r := Recovery{Leader: c.Leader, Row: row}
	now, err := r.Coverage(ctx)
	if err == nil && broken.Replaced {
		err = c.sayLeft(ctx, row, old, now)
	}
	if err != nil {
		return err
	}
	c.Console.Say("Polls %s from now on, and sends the rows that are pending there.", now.TableList())
	if ok, err := c.Console.Confirm(ctx); !ok {
		return err
	}
	if err := r.repoint(ctx, now); err != nil {
		return err
	}
	c.Console.Say("Done. Start `walpost run --source poll`.")
	return nil
}

// repoint puts a polling relay, its dead letters and its pending marks on the tables of c.
func (r Recovery) repoint(ctx context.Context, c wal.Coverage) error {
	if r.restored(c) {
		return r.Conn.Tx(ctx, func(tx pgx.Tx) error { return r.rehome(ctx, tx, c) })
	}
	tables, err := pg.Get(ctx, r.Conn, func(ctx context.Context, q pg.Querier) (*outbox.Set, error) {
		return outbox.Open(ctx, q, c, r.Row.Settings)
	})
	// A table that needs more flags is the next run's to refuse, and has its key regardless.
	if tables == nil {
		return err
	}
	if err := r.followTables(ctx, c, tables.Mappings); err != nil {
		return err
	}
	r.Row.Coverage = c
	return r.Save(ctx, r.Row)
}

// sayLeft says what is given up with the replaced tables of a Look.
func (c Command) sayLeft(ctx context.Context, row *checkpoint.Row, old, now wal.Coverage) error {
	if slices.ContainsFunc(old.Tables, func(t wal.Covered) bool { return !t.Exists }) {
		c.Console.Say("Cannot bring back rows that were pending in a table when it was dropped.")
	}
	tables, err := pg.Get(ctx, c.Conn, func(ctx context.Context, q pg.Querier) (*outbox.Set, error) {
		return outbox.Open(ctx, q, old, row.Settings)
	})
	if err != nil {
		return err
	}
	for _, m := range tables.Mappings {
		i := slices.Index(old.OIDs(), m.Table.OID)
		attached, err := Recovery{Leader: c.Leader}.isPartition(ctx, m.Table.OID, now.Tables[i].OID)
		if err != nil {
			return err
		}
		if attached || !old.Tables[i].Usurped {
			continue
		}
		counts, err := table.Census(ctx, c.Conn, m, table.Selection{Rows: table.Pending, Slot: row.Slot})
		if err != nil {
			return err
		}
		if counts.Selected > 0 {
			c.Console.Say("Gives up %s of the old table, now %s: `walpost run --source poll` would send them first.", console.Count(counts.Selected, "pending row"), m.Table)
		}
	}
	return nil
}
