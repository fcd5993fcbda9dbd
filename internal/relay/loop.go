package relay

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/outbox"
)

// loop is the group commit: one batch is at the broker while the source fills
// the next, and when the broker has answered, whatever has gathered goes.
type loop struct {
	*session
	letters  letters
	standbys *synchronous

	batch *event.Batch
	// held is the end of batch that waits for a synchronous standby. The parts before
	// it have gone as batches of their own.
	held     []event.Event
	position event.Position // past every event that was taken, and before the held ones
	// lastEvent is just past the last event that was taken. Unlike position, it is
	// never further into the WAL than the synchronous standbys are.
	lastEvent event.Position
	number    int64 // of the last batch
	// claim is the pattern of our tokens, under exactly-once. Its Position stays
	// where an earlier session's commits reached: events up to it are dealt with.
	claim  checkpoint.Claim
	staged deadletter.Changes
	// stagedLocally is set while a synchronous standby may lack the staged letters.
	// If promoted, it would refuse the claim, and events would be sent again.
	stagedLocally bool

	events, replayed, send []*event.Event // reused from batch to batch
}

// run delivers batches until the session ends.
func (l *loop) run() error {
	tick := time.NewTicker(time.Second) // picks up a position that moved with no event
	defer tick.Stop()
	for {
		var ready <-chan struct{}
		var recheck <-chan time.Time
		switch {
		case l.letters.full():
		case len(l.held) > 0:
			recheck = time.After(l.standbys.recheckIn())
		default:
			ready = l.feed.Ready()
		}
		select {
		case <-ready:
		case <-recheck:
		case <-l.letters.due():
		case <-tick.C:
			l.letters.report()
		case <-l.requests:
			if err := l.letters.reload(l.life.db); err != nil {
				return err
			}
		case <-l.life.run.Done():
		}
		ending := context.Cause(l.life.run)
		if ending != nil && !errors.Is(ending, errStopped) && !errors.Is(ending, outbox.ErrUsurped) {
			return nil // we may no longer lead, or be past a gap
		}
		if err := l.step(); err != nil || ending != nil {
			return err
		}
		if l.drain != nil && l.position.End >= l.drain.until {
			return exit.Gap("%s", l.drain.cause)
		}
		l.books.waitForRoom(l.life.run)
	}
}

// step delivers one batch: the dead letters that are due, then what has gathered.
func (l *loop) step() error {
	released, err := l.letters.release(l.life.db)
	if err != nil {
		return err
	}
	if err := l.standbys.awaitLetters(released); err != nil {
		return err
	}
	last := l.position
	taken, err := l.take()
	if err != nil {
		return err
	}
	l.sort(released, taken)
	l.send = l.letters.gate.Admit(l.send[:0], l.events)
	if len(l.send) > 0 {
		l.showSending(taken)
		if l.cfg.ExactlyOnce {
			l.claim.Writes = l.books.writes.Load()
			l.sink.Expect(l.token(l.number + 1))
		}
		if err := l.sink.Send(l.life.send, l.send); err != nil {
			return err
		}
	}
	o := outcome{position: l.position, at: time.Now(), events: l.events, released: released, replayed: l.replayed}
	o.verdicts = l.letters.settle(l.events, o.at)
	if len(l.events)+len(l.replayed) > 0 || o.position != last {
		l.number++
		o.batch = l.number
		if err := l.commit(&o); err != nil {
			return err
		}
		l.books.note(&o)
	}
	l.showSent(taken)
	return nil
}

// take returns the source's next events that may be sent, and moves the positions past them.
func (l *loop) take() ([]event.Event, error) {
	if l.letters.full() {
		return nil, nil
	}
	if len(l.held) == 0 {
		l.batch = l.feed.Take(l.batch)
		l.held = l.batch.Events
	}
	n, err := l.standbys.durable(l.held)
	if err != nil {
		return nil, err
	}
	taken := l.held[:n]
	l.held = l.held[n:]
	if n > 0 {
		l.lastEvent = justPast(taken[n-1].Origin, l.position, l.batch.Position)
	}
	switch {
	case len(l.held) == 0:
		l.position = l.batch.Position
	case n > 0:
		l.position = l.lastEvent
	}
	return taken, nil
}

// justPast returns the earliest position that covers an event which lies between from
// and to, and all rows from the table up to to. Those come first, and are never held.
func justPast(o event.Origin, from, to event.Position) event.Position {
	p := from
	p.Copied = to.Copied
	if o.Commit == 0 {
		return p
	}
	p.End, p.Commit, p.Rows = o.Commit, o.Commit, o.Index
	if o.Time.After(p.Time) {
		p.Time = o.Time
	}
	return p
}

// sort lists the batch's events behind the released ones, and sets aside those
// that an earlier session committed.
func (l *loop) sort(released, taken []event.Event) {
	l.events, l.replayed = l.events[:0], l.replayed[:0]
	for i := range released {
		l.events = append(l.events, &released[i])
	}
	for i := range taken {
		if e := &taken[i]; l.claim.Position.Covers(e.Origin) {
			l.replayed = append(l.replayed, e)
		} else {
			l.events = append(l.events, e)
		}
	}
}

// commit makes the batch and its position visible together, under exactly-once.
// That position skips the batch after a crash, so its dead letters go first.
func (l *loop) commit(o *outcome) error {
	if !l.cfg.ExactlyOnce {
		return nil
	}
	l.staged.Reset()
	l.staged.Store(o.batch, o.verdicts, o.at)
	l.staged.Update(o.batch, o.released, nil, o.at)
	o.staged = true
	if !l.staged.Empty() {
		err := l.books.write(l.life.db, func(tx pgx.Tx, row *checkpoint.Row) error {
			l.claim.Writes, l.claim.Needs = row.Writes+1, row.Writes+1
			return l.staged.Stage(l.life.db, tx, row.Slot)
		})
		if err != nil {
			return err
		}
		l.stagedLocally = true
	}
	if len(l.send) == 0 {
		return nil
	}
	if l.stagedLocally {
		if err := l.standbys.awaitAll(l.life.send); err != nil {
			return err
		}
		l.stagedLocally = false
	}
	return l.sink.Commit(l.life.send, l.token(o.batch))
}

// token is the claim that the batch now in hand makes, as the broker stores it.
func (l *loop) token(batch int64) []byte {
	claim := l.claim
	claim.Batch = batch
	if claim.Position.Before(l.lastEvent) { // not while catching up with it
		claim.Position = l.lastEvent
	}
	token, _ := json.Marshal(claim) // of numbers, strings and a commit time
	return token
}

func (l *loop) showSending(taken []event.Event) {
	l.cfg.Monitor.Update(func(s *monitor.State) { s.Send(len(l.send), taken, time.Now()) })
}

func (l *loop) showSent(taken []event.Event) {
	l.cfg.Monitor.Delivered(l.send, time.Now())
	l.cfg.Monitor.Update(func(s *monitor.State) {
		s.Sent(taken)
		s.Held = len(l.held)
	})
}
