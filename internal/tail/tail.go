// Package tail prints the records that new rows become, through a temporary slot.
package tail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// A tail whose output has been blocked for maxBlocked ends once its slot holds maxHeld.
const (
	maxBlocked = 3 * time.Second
	maxHeld    = 16 << 20
)

var errPolls = errors.New("polls")

// Tail is the tail command.
type Tail struct {
	Database    *pgx.ConnConfig
	Conn        *pg.Conn
	Slot        string // the relay's, which is left alone
	Publication string
	Settings    checkpoint.Settings // what they leave out is as stored
	JSON        bool
	Console     console.Console

	printed  atomic.Uint64 // an LSN
	printing atomic.Int64  // since when, in Unix nanoseconds; 0 between batches
}

// Run prints until ctx ends or the stream fails.
func (t *Tail) Run(ctx context.Context) error {
	var coverage wal.Coverage
	var tables *outbox.Set
	err := t.Conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if coverage, err = t.find(ctx, c); err == nil {
			tables, err = outbox.Open(ctx, c, coverage, t.Settings)
		}
		if errors.Is(err, errPolls) { // the server's settings are then no fault
			return err
		}
		return errors.Join(err, wal.CheckServer(ctx, c))
	})
	if err != nil {
		return err
	}
	conn, err := wal.Borrow(ctx, t.Database, t.Conn)
	if err != nil {
		return err
	}
	defer conn.Close() // and the slot goes with it
	prose, slot := console.Console{Out: t.Console.Err}, conn.TemporaryName("tail")
	waiting := time.AfterFunc(time.Second, func() {
		blockers, _ := pg.Get(ctx, t.Conn, wal.Blockers) // only a hint
		for _, blocker := range blockers {
			prose.Say("Waiting for %s to end.", blocker)
		}
	})
	start, _, err := conn.CreateSlot(ctx, slot, true)
	if waiting.Stop(); err != nil {
		return err
	}
	stream, err := conn.Start(ctx, slot, coverage.Publication, start)
	if err != nil {
		return err
	}
	names, _, _, _ := tables.Describe()
	prose.Say("Showing new rows of %s. Nothing is sent. Ctrl-C stops.", names)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	from, ended := event.Position{End: start}, make(chan error, 1)
	decoder := tables.Resolver(t.Conn, coverage).Decoder(ctx, from, conn.Server.Timeline)
	go func() { // a blocked write cannot be cancelled; it ends with the process
		ended <- event.Drain(ctx, from, func(ctx context.Context, feed *event.Feed) error { return stream.Run(ctx, decoder, feed) }, t.print)
	}()
	for err == nil {
		select {
		case err = <-ended:
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(time.Second):
			err = t.Conn.Do(ctx, func(c *pgx.Conn) error { return t.release(ctx, c, stream, slot, coverage) })
		}
	}
	return err
}

// find returns a Look at the tables, which some publication must already cover:
// one of our own could be left behind.
func (t *Tail) find(ctx context.Context, q pg.Querier) (c wal.Coverage, err error) {
	row, err := checkpoint.Load(ctx, q, t.Slot)
	if err != nil && t.Settings.Tables == nil {
		return c, err
	}
	if err != nil {
		console.Console{Out: t.Console.Err}.Say("The flags of the relay's last run are not used: %v.", err)
	}
	publication := t.Slot
	if row != nil {
		publication = row.Coverage.Publication
	}
	publication = cmp.Or(t.Publication, publication)
	shared := outbox.NoTable
	var stored checkpoint.Settings
	if row != nil {
		stored, shared = outbox.StoredFor(ctx, q, row, t.Settings.Tables)
	}
	if shared != outbox.NoTable {
		t.Settings = t.Settings.Inherit(stored)
	}
	if shared == outbox.SameTables {
		row.Coverage.Publication = publication
		c, err = row.Coverage.Look(ctx, q)
	} else {
		c, err = outbox.Find(ctx, q, publication, t.Settings.OrDefaultTable().Tables)
	}
	switch {
	case err != nil:
	case c.OID == 0 && row.Polls():
		err = exit.Config("tail reads the WAL, and the relay %s %w: `walpost doctor --sample 10` shows the records of the newest rows", t.Slot, errPolls)
	case c.OID == 0:
		err = exit.Config("there is no publication %q to read through: run `walpost setup`, which makes it and holds no WAL, or name another with --publication", c.Publication)
	case c.Fault() != "":
		err = exit.Config("%s", c.Fault())
	}
	return c, err
}

func (t *Tail) print(batch *event.Batch) (err error) {
	t.printing.Store(time.Now().UnixNano())
	defer t.printing.Store(0)
	for i := 0; err == nil && i < len(batch.Events); i++ {
		if record := console.RecordOf(&batch.Events[i]); t.JSON {
			err = t.Console.JSON(record)
		} else {
			err = t.Console.Record(record)
		}
	}
	t.printed.Store(uint64(batch.Position.End))
	return err
}

// release frees the WAL that has been printed, or fails so that the slot goes.
func (t *Tail) release(ctx context.Context, q pg.Querier, stream *wal.Stream, name string, coverage wal.Coverage) error {
	// To a server that takes us for a synchronous standby, a confirm releases commits.
	serverErr := wal.CheckServer(ctx, q)
	slot, slotErr := wal.ReadSlot(ctx, q, name)
	now, lookErr := coverage.Look(ctx, q)
	if err := cmp.Or(serverErr, slotErr, lookErr); err != nil {
		return err
	}
	if fault := now.Fault(); fault != "" {
		return exit.Config("%s", fault)
	}
	if since := t.printing.Load(); since != 0 && time.Since(time.Unix(0, since)) > maxBlocked && slot != nil && slot.Retained() > maxHeld {
		return fmt.Errorf("the output is not being read, and waiting for it would hold %s of WAL and more: send it to a file", console.Bytes(slot.Retained()))
	}
	return stream.Confirm(event.LSN(t.printed.Load()))
}
