package provision

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// Capture replaces the row's slot by a new one, and copies to the work table the
// selected rows that were there before it, so that the two meet exactly. Saving
// the row is its last step: until then the row reads as it did.
func (l Leader) Capture(ctx context.Context, row *checkpoint.Row, sources []table.Source) error {
	next := *row
	err := l.underSlot(ctx, row.Slot, false, func(made newSlot) error {
		made.begin(&next)
		return l.backfill(ctx, &next, made.snapshot, sources)
	})
	if err != nil {
		return err
	}
	*row = next
	return l.Save(ctx, row)
}

// Restart stages the sources' rows, and returns the row, unsaved, at the point where
// they meet the stream. With keepSlot a temporary slot finds the point, and the
// row's own is left behind it.
func (l Leader) Restart(
	ctx context.Context, row checkpoint.Row, sources []table.Source, keepSlot bool,
) (checkpoint.Row, *table.Staged, error) {
	name := row.Slot
	if keepSlot {
		name = temporarySlot(&row)
	}
	var staged *table.Staged
	err := l.underSlot(ctx, name, keepSlot, func(made newSlot) (err error) {
		made.begin(&row)
		staged, err = table.Stage(ctx, l.Conn, made.snapshot, sources)
		return err
	})
	return row, staged, err
}

func temporarySlot(row *checkpoint.Row) string { return "walpost_snapshot_" + row.ID }

// backfill fills the work table with the sources' rows, and puts the row at its start.
func (l Leader) backfill(ctx context.Context, row *checkpoint.Row, snapshot string, sources []table.Source) error {
	staged, err := table.Stage(ctx, l.Conn, snapshot, sources)
	if err != nil {
		return err
	}
	return l.Store(ctx, row, sources, staged)
}

// Store fills the work table with what is staged of the sources, and puts the row, unsaved, at its start.
func (l Leader) Store(ctx context.Context, row *checkpoint.Row, sources []table.Source, staged *table.Staged) error {
	counts, err := staged.Store(ctx, table.Stored(row.Slot))
	if err != nil {
		return err
	}
	if len(counts.Other) > 0 {
		l.Log.Warn().Interface("rows", counts.Other).Msg("rows that are neither pending nor published are left as they are, and not sent")
	}
	counts.Unordered.Report(l.Log)
	row.NotSent = checkpoint.NotSent{State: counts.LeftOut()}
	row.Settings.CopyingAll = nil
	for _, s := range sources {
		if s.Selection.Rows == table.All && s.Selection.Since.IsZero() {
			row.Settings.CopyingAll = append(row.Settings.CopyingAll, s.Mapping.Table.SQL())
		}
	}
	row.NewEpoch()
	row.State, row.ToCopy, row.Position.Copied = checkpoint.Backfilling, counts.Selected, 0
	row.Advance(row.Position, row.Batch)
	return nil
}

type newSlot struct {
	server   wal.Server
	start    event.LSN
	snapshot string
	at       time.Time          // by the server's clock, before the slot was made
	horizon  checkpoint.Horizon // likewise, so the snapshot shows every transaction before it
}

// begin puts the row at the start of the slot.
func (made newSlot) begin(row *checkpoint.Row) {
	row.Gap, row.SystemID, row.Timeline = "", made.server.SystemID, made.server.Timeline
	row.Position, row.Horizon = event.Position{End: made.start, Time: made.at}, made.horizon
}

// underSlot makes a slot, and runs fn while its snapshot lasts.
func (l Leader) underSlot(ctx context.Context, name string, temporary bool, fn func(newSlot) error) error {
	for {
		err := l.underSlotOnce(ctx, name, temporary, fn)
		if !errors.Is(err, table.ErrRewritten) {
			return err
		}
		l.Log.Warn().Err(err).Msg("taking a new snapshot")
	}
}

func (l Leader) underSlotOnce(ctx context.Context, name string, temporary bool, fn func(newSlot) error) error {
	conn, err := l.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close() // which ends the snapshot, before anything waits for the broker
	made := newSlot{server: conn.Server}
	if err := l.DropSlot(ctx, name); err != nil {
		return err
	}
	if err := l.Conn.Do(ctx, func(c *pgx.Conn) error { return c.QueryRow(ctx, `SELECT now()`).Scan(&made.at) }); err != nil {
		return fmt.Errorf("read the server's clock: %w", err)
	}
	sample, err := pg.Get(ctx, l.Conn, checkpoint.TakeSample)
	if err != nil {
		return err
	}
	made.horizon = sample.Horizon
	done := make(chan struct{})
	var naming sync.WaitGroup
	naming.Go(func() { l.nameBlockers(ctx, done) })
	made.start, made.snapshot, err = conn.CreateSlot(ctx, name, temporary)
	close(done)
	naming.Wait()
	if err != nil {
		return err
	}
	return fn(made)
}

// nameBlockers logs what the making of a slot waits for, until done.
func (l Leader) nameBlockers(ctx context.Context, done <-chan struct{}) {
	for wait := time.Second; ; wait = 10 * time.Second {
		select {
		case <-done:
			return
		case <-time.After(wait):
		}
		if blockers, _ := pg.Get(ctx, l.Conn, wal.Blockers); len(blockers) > 0 { // only a hint
			l.Log.Warn().Strs("transactions", blockers).Msg("making the slot waits for these transactions to end")
		}
	}
}
