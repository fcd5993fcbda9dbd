package status

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

const (
	// fresh is a checkpoint so recent that the WAL past it is not worth reading.
	fresh = 2 * time.Second
	// peekFor bounds the decoding that one look costs the server.
	peekFor = 600 * time.Millisecond
)

var errSeen = errors.New("seen enough")

// firstUnsent returns the commit time of the first event past the checkpoint, or
// the zero time if there is none. Only the WAL knows: a table may have no marker,
// no creation time, or no rows left.
func firstUnsent(ctx context.Context, database *pgx.ConnConfig, conn *pg.Conn, found checkpoint.Found) (first time.Time, err error) {
	row := found.Row
	if row.Position.End >= found.Slot.Flushed {
		return first, nil
	}
	tables, err := pg.Get(ctx, conn, func(ctx context.Context, q pg.Querier) (*outbox.Set, error) {
		return outbox.Open(ctx, q, found.Coverage, row.Settings)
	})
	if err != nil {
		return first, err
	}
	// This reader confirms nothing, so no server can take it for a synchronous standby.
	reader, err := wal.Borrow(ctx, database, conn)
	if err != nil {
		return first, err
	}
	defer reader.Close()
	name := reader.TemporaryName("status")
	if err := reader.CopySlot(ctx, row.Slot, name); err != nil {
		return first, err
	}
	stream, err := reader.Start(ctx, name, row.Coverage.Publication, row.Position.End)
	if err != nil {
		return first, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, peekFor, errors.New("there is too much WAL to read in a moment"))
	defer cancel()
	decoder := tables.Resolver(conn, found.Coverage).Decoder(ctx, row.Position, row.Timeline)
	fill := func(ctx context.Context, feed *event.Feed) error { return stream.Run(ctx, decoder, feed) }
	err = event.Drain(ctx, row.Position, fill, func(batch *event.Batch) error {
		if len(batch.Events) > 0 {
			first = batch.Events[0].Time
		} else if batch.Position.End < found.Slot.Flushed {
			return nil
		}
		return errSeen
	})
	if errors.Is(err, errSeen) {
		return first, nil
	}
	return first, cmp.Or(context.Cause(ctx), err)
}
