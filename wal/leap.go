package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// The walsender makes a system call for each message and another for each WAL
// record, which is most of its work when transactions are small. SQL gives the same
// messages without them. So a stream that is far behind leaps: it leaves the
// walsender waiting, reads on from temporary copies of the slot, and then starts
// a new walsender wherever the decoder has got to.
//
// A leap may therefore end anywhere, for any reason, and nothing is lost. It never
// moves the real slot, which is confirmed as ever.

// Leaps is what a stream needs in order to leap.
type Leaps struct {
	Conn *pg.Conn // to the same server, for short queries
	Log  zerolog.Logger

	gauge gauge
}

// errFarBehind interrupts the stream for a leap.
var errFarBehind = errors.New("the stream is far behind")

// leap returns nil once the stream can be read on.
func (s *Stream) leap(ctx context.Context, d *decode.Decoder, feed *event.Feed) error {
	from := d.Position().End
	slot, goal, err := s.survey(ctx)
	if err != nil {
		return err
	}
	if slot.SafeBytes != nil {
		// The slot frees no WAL meanwhile, and writers that we outrun add less than we read.
		goal = min(goal, from+event.LSN(max(0, *slot.SafeBytes)))
	}
	if goal = leapGoal(from, slot.Restart, goal); goal == 0 {
		s.Leaps.gauge.rest(time.Now(), shortRest)
		return nil
	}
	l := leap{Stream: s, decoder: d, feed: feed}
	err = l.run(ctx, goal)
	if l.fatal != nil || ctx.Err() != nil {
		return cmp.Or(l.fatal, context.Cause(ctx))
	}
	s.Leaps.Log.Debug().Stringer("from", from).Stringer("to", d.Position().End).AnErr("ended_by", err).Msg("read the slot through SQL")
	switch {
	case errors.Is(err, errUnbounded):
		s.Leaps.Log.Info().Str("fix", "GRANT SET ON PARAMETER temp_file_limit TO "+pg.Quote(s.conn.base.User)).
			Msg("a backlog is read more slowly than it could be, since the role may not limit temporary files")
		s.Leaps.gauge.rest(time.Now(), grantRest)
	case err != nil:
		s.Leaps.gauge.rest(time.Now(), longRest)
	}
	if !l.decoded {
		return nil
	}
	d.Restart()
	return s.restart(ctx, d.Position().End)
}

// survey returns the slot, and how far SQL may read. The walsender of a failover
// slot waits for the synchronized standbys, and a temporary slot does not.
func (s *Stream) survey(ctx context.Context) (slot *Slot, end event.LSN, err error) {
	err = s.Leaps.Conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if slot, err = ReadSlot(ctx, c, s.slot); err != nil || slot == nil {
			return cmp.Or(err, fmt.Errorf("slot %s is gone", s.slot))
		}
		if end = slot.Flushed; slot.Standbys != "" {
			_, end, err = Replicated(ctx, c)
			end -= min(end, standbyMargin)
		}
		return err
	})
	return slot, end, err
}

// leap is one spell of reading through SQL. The decoder and the last two fields
// belong to the lane whose step is due.
type leap struct {
	*Stream
	decoder *decode.Decoder
	feed    *event.Feed

	decoded bool  // the decoder has left the walsender's stream
	fatal   error // the decoder's
}

// step is a stretch of WAL. It is due once the one before it is done.
type step struct {
	from, until event.LSN
	due, done   chan struct{}
}

// run reads up to goal, or returns why it stopped short. The server decodes a whole
// step before it sends any of it, so two lanes take turns: one decodes while the
// other sends.
func (l *leap) run(ctx context.Context, goal event.LSN) error {
	steps := plan(l.decoder.Position().End, goal)
	var lanes []*lane
	var copies []string
	for range min(2, len(steps)) {
		ln, err := l.openLane(ctx)
		if err != nil && lanes == nil {
			return err
		}
		if err != nil {
			break // one lane is only slower
		}
		defer ln.conn.Close() // which drops the copy
		lanes = append(lanes, ln)
		copies = append(copies, ln.copy.Name)
	}
	reading, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { stop(watchSpills(ctx, reading, l.Leaps.Conn, copies)) })
	defer watching.Wait()
	defer stop(nil)
	if err := l.read(reading, lanes, steps); err != nil {
		return cmp.Or(context.Cause(reading), err)
	}
	return nil
}

// read shares the steps among the lanes.
func (l *leap) read(ctx context.Context, lanes []*lane, steps <-chan step) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, ln := range lanes {
		group.Go(func() error {
			for s := range steps {
				if err := ln.do(ctx, func(ctx context.Context, c *pgx.Conn) error { return l.step(ctx, c, ln, s) }); err != nil {
					return err
				}
				close(s.done)
			}
			return nil
		})
	}
	return group.Wait()
}

// plan returns the steps from one LSN to the other, in order.
func plan(from, goal event.LSN) <-chan step {
	steps, due := make(chan step, (goal-from)/stepBytes+1), make(chan struct{})
	defer close(steps)
	for close(due); from < goal; {
		s := step{from, stepEnd(from, goal), due, make(chan struct{})}
		steps <- s
		from, due = s.until, s.done
	}
	return steps
}

// step decodes the transactions that commit in s.
func (l *leap) step(ctx context.Context, c *pgx.Conn, ln *lane, s step) error {
	rows, err := ln.ask(ctx, c, s, l.publication)
	select { // even after an error, so that the step before is not wasted
	case <-s.due:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	// Two steps can share a record at their edge. A restarted decoder passes over what
	// it has had, but could not tell what it had missed.
	if ln.copy.Confirmed > l.decoder.Position().End {
		return errors.New("the copy is past the decoder")
	}
	l.decoded = true
	l.decoder.Restart()
	read := stretch{wal: s.until - s.from}
	// The server has decoded the whole step, and given any warning, before the first row.
	for rows.NextRow() && !ln.skipped {
		message := rows.Values()[0]
		read.add(message)
		if err := l.take(ctx, false, func(b *event.Batch) { _, l.fatal = l.decoder.Decode(message, b) }); err != nil {
			return err
		}
	}
	if _, err := rows.Close(); err != nil {
		return err
	} else if ln.skipped {
		return errors.New("the publication is missing") // the walsender will find that too
	}
	if err := ln.look(ctx, c); err != nil {
		return err
	}
	if err := l.take(ctx, true, func(b *event.Batch) { l.decoder.Keepalive(ln.copy.Confirmed, b) }); err != nil {
		return err
	}
	if !read.suitsSQL(l.link.Load().encrypted) {
		return errors.New("the transactions are too few or too large")
	}
	return nil
}

// take lets the decoder work on the feed.
func (l *leap) take(ctx context.Context, send bool, decode func(*event.Batch)) error {
	batch, err := l.feed.Lock(ctx)
	if err != nil {
		return err
	}
	decode(batch)
	l.feed.Unlock(send)
	return l.fatal
}
