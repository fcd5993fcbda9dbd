package relay

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/gate"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// books take the loop's progress and save it beside the loop. They outlive a
// failed session, so that its progress is not sent again.
type books struct {
	marker  *marks.Marker
	changed []uint32 // the tables whose rows are marked or deleted

	mu    sync.Mutex
	open  *page
	full  chan struct{} // asks for a save
	room  chan struct{}
	noted chan struct{} // a batch was entered

	saveMu   sync.Mutex
	conn     *pg.Conn
	closed   *page // being saved, or left by a save that failed
	row      checkpoint.Row
	stamped  bool                         // every stored letter has its stamp; only polling needs them
	writes   atomic.Int64                 // row.Writes, for a reader that must not wait for a save
	coverage atomic.Pointer[wal.Coverage] // row.Coverage, likewise

	samples   checkpoint.Samples
	sampledAt time.Time
	logged    notSentLog
}

func newBooks(marker *marks.Marker, changed []uint32) *books {
	return &books{
		marker: marker, changed: changed, open: new(page), closed: new(page),
		full: make(chan struct{}, 1), room: make(chan struct{}, 1), noted: make(chan struct{}, 1),
	}
}

// attach gives the books a session's connection, and the row as it is stored.
func (b *books) attach(conn *pg.Conn, row checkpoint.Row) {
	b.conn, b.row, b.stamped = conn, row, false
	if row.State != checkpoint.Backfilling {
		b.logged.rows = row.NotSent.Deleted // an earlier session's news
	}
	b.samples = nil // the server may be another, which uses their ids and positions again
	b.writes.Store(row.Writes)
	b.coverage.Store(&row.Coverage)
	if b.closed.batch <= row.Batch {
		b.closed.reset() // its commit went through, and only the answer was lost
	}
}

// outcome is what became of one batch.
type outcome struct {
	batch    int64
	position event.Position
	at       time.Time
	events   []*event.Event // released letters first
	released []event.Event
	replayed []*event.Event
	verdicts []gate.Verdict
	staged   bool // its new letters are stored already
}

// deletedRows counts the rows of the work table, since the position from, that made no event.
func (o *outcome) deletedRows(from event.Position) int64 {
	rows := o.position.Copied - from.Copied
	if rows <= 0 {
		return 0
	}
	for _, events := range [][]*event.Event{o.events[len(o.released):], o.replayed} {
		for _, e := range events {
			if e.Commit == 0 {
				rows--
			}
		}
	}
	return rows
}

// note enters a batch that the broker has answered for.
func (b *books) note(o *outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	event.Signal(b.noted)
	p := b.open
	p.deleted += o.deletedRows(p.position)
	p.batch, p.position = o.batch, o.position
	p.events = p.events || len(o.events)+len(o.replayed) > 0
	if !o.staged {
		p.letters.Store(o.batch, o.verdicts, o.at)
	}
	p.letters.Update(o.batch, o.released, o.verdicts, o.at)
	if len(b.changed) == 0 {
		return
	}
	for _, e := range o.events {
		if e.Refusal == nil && b.changes(e) {
			p.marks.Add(e)
		}
	}
	for _, e := range o.replayed {
		if b.changes(e) {
			p.replayed.Add(e)
		}
	}
	for _, v := range o.verdicts {
		if e := v.Event; v.State != gate.Parked && b.changes(e) {
			p.failures = append(p.failures, marks.Failure{Table: e.Table, Row: slices.Clone(e.Row), Attempts: v.Attempts, Error: e.Refusal.Detail, At: o.at})
		}
	}
}

func (b *books) changes(e *event.Event) bool {
	return e.Row != nil && slices.Contains(b.changed, e.Table)
}

// waitForRoom returns once the open page can take another batch, or ctx ends.
func (b *books) waitForRoom(ctx context.Context) {
	for ctx.Err() == nil {
		b.mu.Lock()
		full := b.open.full()
		b.mu.Unlock()
		if !full {
			return
		}
		event.Signal(b.full)
		select {
		case <-b.room:
		case <-ctx.Done():
		}
	}
}

// unsaved returns the position that a save would store, and whether any event
// lies between it and the row.
func (b *books) unsaved() (position event.Position, events bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open.position, b.open.events
}

// saved returns the row as last stored.
func (b *books) saved() checkpoint.Row {
	b.saveMu.Lock()
	defer b.saveMu.Unlock()
	return b.row
}

// save writes a checkpoint of everything noted so far. It returns any break in
// the publication's coverage; nothing may then be confirmed.
func (b *books) save(ctx context.Context) (broken wal.Break, err error) {
	b.saveMu.Lock()
	defer b.saveMu.Unlock()
	if b.closed.batch != 0 {
		if _, err := b.saveClosed(ctx); err != nil {
			return broken, err
		}
	}
	b.mu.Lock()
	b.open, b.closed = b.closed, b.open
	b.open.position = b.closed.position
	b.mu.Unlock()
	event.Signal(b.room)
	if b.closed.batch == 0 {
		return broken, nil
	}
	return b.saveClosed(ctx)
}

func (b *books) saveClosed(ctx context.Context) (broken wal.Break, err error) {
	p := b.closed
	err = b.writeLocked(ctx, func(tx pgx.Tx, row *checkpoint.Row) (err error) {
		// Looking after the page was closed shows that all of it was read under this coverage.
		if broken, err = row.Cover(ctx, tx); err != nil {
			return err
		}
		position, was := p.position, row.State
		if broken.Cause != "" {
			position.Time = row.Position.Time // recovery starts from here, and the gap may lie just after
		} else if err := b.advanceHorizon(ctx, tx, row, position.End); err != nil {
			return err
		}
		if was == checkpoint.Backfilling {
			row.NotSent.Deleted += p.deleted
		}
		row.Advance(position, p.batch)
		if row.State != was {
			if err := table.Clear(ctx, tx, row.Slot); err != nil {
				return err
			}
		}
		if err := p.letters.Write(ctx, tx, row.Slot); err != nil {
			return err
		}
		b.stamped = b.stamped && p.letters.Bytes() == 0
		if err := b.stamp(ctx, tx, row); err != nil { // now: recording an attempt changes the row's xmin
			return err
		}
		return p.mark(ctx, tx, row.Slot, b.marker)
	})
	if err == nil {
		p.reset()
	}
	return broken, err
}

// sampleEvery is about how much a recovery of kept rows sends again.
const sampleEvery = time.Second

// advanceHorizon gives the row the latest horizon that the stream has reached at end.
func (b *books) advanceHorizon(ctx context.Context, tx pgx.Tx, row *checkpoint.Row, end event.LSN) error {
	if row.Polls() {
		return nil
	}
	if horizon, reached := b.samples.Reach(end); reached {
		row.Horizon = horizon
	}
	if time.Since(b.sampledAt) < sampleEvery {
		return nil
	}
	sample, err := checkpoint.TakeSample(ctx, tx)
	if err != nil {
		return err
	}
	b.samples.Add(sample)
	b.sampledAt = time.Now()
	return nil
}

// write saves the row, as change leaves it, in change's transaction.
func (b *books) write(ctx context.Context, change func(pgx.Tx, *checkpoint.Row) error) error {
	b.saveMu.Lock()
	defer b.saveMu.Unlock()
	return b.writeLocked(ctx, change)
}

func (b *books) writeLocked(ctx context.Context, change func(pgx.Tx, *checkpoint.Row) error) error {
	row := b.row
	err := b.conn.Tx(ctx, func(tx pgx.Tx) error {
		err := change(tx, &row)
		if err == nil {
			err = b.stamp(ctx, tx, &row)
		}
		if err != nil {
			return err
		}
		return row.Save(ctx, tx)
	})
	if err == nil {
		b.row = row
		b.writes.Store(row.Writes)
		b.coverage.Store(&row.Coverage)
	}
	return err
}

func (b *books) stamp(ctx context.Context, tx pgx.Tx, row *checkpoint.Row) (err error) {
	if row.Polls() && !b.stamped {
		b.stamped, err = b.marker.Stamp(ctx, tx)
	}
	return err
}

// claim describes the unsaved progress of a session that has ended.
func (b *books) claim() checkpoint.Claim {
	return checkpoint.Claim{
		Epoch: b.row.Epoch, SystemID: b.row.SystemID, Timeline: b.row.Timeline,
		Writes: b.row.Writes, Needs: b.row.Writes, Position: b.open.position,
	}
}
