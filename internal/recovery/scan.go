package recovery

import (
	"context"
	"errors"

	"example.com/walpost/event"
	"example.com/walpost/internal/outbox"
)

// scan hands each batch between the row and the end of WAL to each. It confirms
// nothing.
func (r Recovery) scan(ctx context.Context, resolver *outbox.Resolver, salvage bool, each func(*event.Batch) error) error {
	conn, err := r.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	from := r.Row.Position
	stream, err := conn.Start(ctx, r.Row.Slot, r.Row.Coverage.Publication, from.End)
	if err != nil {
		return err
	}
	stream.Salvage = salvage
	// The resolver gets ctx: cancelling a statement would close the leader's connection.
	err = event.Drain(ctx, from, func(fill context.Context, feed *event.Feed) error {
		return stream.Run(fill, resolver.Decoder(ctx, from, conn.Server.Timeline), feed)
	}, func(batch *event.Batch) error {
		if err := each(batch); err != nil || batch.Position.End < conn.Server.Flushed {
			return err
		}
		return errScanned
	})
	if !errors.Is(err, errScanned) {
		return err
	}
	return nil
}

var errScanned = errors.New("reached the end of WAL")
