// Package recovery takes a relay off its slot on purpose, and puts it back on
// one after that or after a gap.
package recovery

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// unfinished is the gap of a row whose position and work table may be half changed.
const unfinished = "a recovery was started and has not finished"

// Recovery gives a relay a work table of what it missed, and a slot to go on from.
type Recovery struct {
	provision.Leader
	Row      *checkpoint.Row
	SystemID string // the server's
}

// Coverage returns a Look at the relay's tables as they are now. A name counts
// before an OID, since a migration or a restore may have replaced the table. It
// gives the row, unsaved, the mappings that such tables inherit.
func (r Recovery) Coverage(ctx context.Context) (c wal.Coverage, err error) {
	c.Publication = r.Row.Coverage.Publication
	err = r.Conn.Do(ctx, func(conn *pgx.Conn) error {
		if c, err = c.Look(ctx, conn); err != nil {
			return err
		}
		recorded, err := r.Row.Coverage.Look(ctx, conn)
		if err != nil {
			return err
		}
		for _, old := range recorded.Tables {
			oids, missing := catalog.Find(ctx, conn, []string{old.SQL()})
			if missing != nil && (r.restored(c) || old.Usurped || old.Diverted != "") {
				return missing
			} else if missing != nil {
				oids = []uint32{old.OID} // it may have been renamed
			}
			tables, err := catalog.Describe(ctx, conn, oids)
			if errors.Is(err, catalog.ErrNoTable) && missing != nil {
				return missing
			} else if err != nil {
				return err
			}
			c.Tables = append(c.Tables, wal.Covered{OID: tables[0].OID, Schema: tables[0].Schema, Name: tables[0].Name})
		}
		c, err = c.Look(ctx, conn)
		return err
	})
	if err != nil {
		return c, err
	}
	return c, r.inheritMemories(ctx, c)
}

// Run recovers onto the tables of c. The row stays marked with its gap until the
// last step, so an interrupted recovery is simply run again.
func (r Recovery) Run(ctx context.Context, c wal.Coverage, tables *outbox.Set, sources []table.Source) error {
	row := r.Row
	// This goes first, so that the mappings under the new OIDs are never saved beside the old OIDs.
	if r.restored(c) {
		row.Gap = unfinished
		if err := r.Conn.Tx(ctx, func(tx pgx.Tx) error { return r.rehome(ctx, tx, c) }); err != nil {
			return err
		}
	}
	err := r.Conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		if row.Gap == "" {
			row.Gap = unfinished
		}
		if err := row.Save(ctx, conn); err != nil {
			return err
		}
		if c, err = provision.Prepare(ctx, conn, c); err != nil {
			return err
		}
		row.Gap = unfinished
		return row.Save(ctx, conn)
	})
	if err != nil {
		return err
	}
	// A sound slot stays. Dropping it would lose the rows that are written and
	// deleted before its successor exists.
	sound, err := r.slotIsSound(ctx)
	if err != nil {
		return err
	}
	if err := r.followTables(ctx, c, tables.Mappings); err != nil {
		return err
	}
	if err := r.settleStaged(ctx, sources); err != nil {
		return err
	}
	for i, source := range sources {
		// The slot is about to be moved past these rows, so a purge must not take their
		// only copy. A table's whole history is too much to write again.
		sources[i].Whole = sound && (source.Selection.Rows == table.Pending || !source.Selection.Since.IsZero())
		sources[i].Merged = sound
	}
	if row.Position.Copied < row.ToCopy {
		r.Log.Warn().Int64("rows", row.ToCopy-row.Position.Copied).
			Msg("an earlier backfill had these rows still to send: any of them that has been deleted is lost")
	}
	next, staged, err := r.Restart(ctx, *row, sources, sound)
	if err != nil {
		return err
	}
	if sound {
		// After the copy: a row that the table still has now was there to be copied.
		if err := r.mergeSlot(ctx, c, tables, sources, staged, next.Position.End); err != nil {
			return err
		}
	} else {
		r.Log.Warn().Msg("the old slot is gone or cannot be read, so any undelivered row that has been deleted is lost")
	}
	if err := r.Store(ctx, &next, sources, staged); err != nil {
		return err
	}
	next.Coverage, next.Writes = c, row.Writes
	*row = next
	return r.Save(ctx, row)
}

// mergeSlot saves the events before until that only the old slot holds.
func (r Recovery) mergeSlot(
	ctx context.Context, c wal.Coverage, tables *outbox.Set, sources []table.Source, staged *table.Staged, until event.LSN,
) error {
	merger, err := r.newMerger(ctx, staged, until)
	if err != nil {
		return err
	}
	rescued, err := r.rescue(ctx, c, tables, sources, merger)
	if err != nil {
		return err
	}
	if rescued.Cut != nil && rescued.Reached < until {
		r.Log.Error().Err(rescued.Cut).Stringer("from", rescued.Reached).Stringer("to", until).
			Msg("the old slot cannot be read to its end: of the events committed between these positions, " +
				"those whose rows have been deleted are given up, and the others are sent from the table")
	}
	return nil
}

// rehome puts the row on the tables of c, which are restored ones: they have their
// old rows under new OIDs.
func (r Recovery) rehome(ctx context.Context, tx pgx.Tx, c wal.Coverage) error {
	row, from := r.Row, r.Row.Coverage.OIDs()
	row.Coverage = c
	if err := deadletter.Move(ctx, tx, row.Slot, from, c.OIDs()); err != nil {
		return err
	}
	if err := marks.Move(ctx, tx, row.Slot, from, c.OIDs()); err != nil {
		return err
	}
	return row.Save(ctx, tx)
}

// restored reports whether a Look is of a copy of the row's database.
func (r Recovery) restored(c wal.Coverage) bool {
	return r.SystemID != r.Row.SystemID || r.Row.Coverage.Home != 0 && r.Row.Coverage.Home != c.Home
}

// slotIsSound reports whether the row's slot can still be read.
func (r Recovery) slotIsSound(ctx context.Context) (bool, error) {
	slot, err := r.Slot(ctx, r.Row.Slot)
	if err != nil || slot == nil {
		return false, err
	}
	return slot.Invalid == "" && slot.Confirmed <= slot.Flushed && r.SystemID == r.Row.SystemID, wal.CheckSlot(slot)
}
