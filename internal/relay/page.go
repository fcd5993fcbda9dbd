package relay

import (
	"context"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/event"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/marks"
)

// pageBytes is how much of dead letters may wait for a checkpoint before the loop waits too.
const pageBytes = 4 << 20

// page is what the batches since the last checkpoint have done. It is saved in
// one transaction: a crash keeps all of it, or replays all of those batches.
type page struct {
	batch    int64 // the last of them; 0 if there was none
	position event.Position
	events   bool  // false if only the position moved
	deleted  int64 // rows of a backfill that were gone when their turn came

	marks    marks.List
	replayed marks.List // dealt with by an earlier session: marked unless they are dead letters
	failures []marks.Failure
	letters  deadletter.Changes
}

func (p *page) full() bool {
	return p.marks.Full() || p.replayed.Full() || p.letters.Bytes() >= pageBytes
}

func (p *page) reset() {
	p.batch, p.events, p.deleted, p.failures = 0, false, 0, nil
	p.marks.Reset()
	p.replayed.Reset()
	p.letters.Reset()
}

// mark writes to the outbox tables. The page's letters must be stored first.
func (p *page) mark(ctx context.Context, tx pgx.Tx, slot string, marker *marks.Marker) error {
	if len(p.failures) > 0 {
		if err := marker.Failed(ctx, tx, p.failures); err != nil {
			return err
		}
	}
	if p.replayed.Len() > 0 {
		delivered, err := marks.DropLetters(ctx, tx, slot, &p.replayed)
		if err == nil {
			err = marker.Apply(ctx, tx, delivered)
		}
		if err != nil {
			return err
		}
	}
	return marker.Apply(ctx, tx, &p.marks)
}
