package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/progress"
	"example.com/walpost/wal"
)

// source is what differs between reading the WAL and polling, once a session has begun.
type source struct {
	fill  func(context.Context, *checkpoint.Row) error // feeds the loop until it fails
	watch func(*keeper, context.Context, *pgx.Conn, *checkpoint.Row, event.Position) error
	abort func() // on a failure
}

// flow runs the loop, and beside it the source, the keeper and the purgers, until
// the session ends. It then saves what was delivered.
func (s *session) flow(claim checkpoint.Claim, from source) error {
	row := s.books.saved()
	s.feed = event.NewFeed(row.Position)
	standbys, err := s.newSynchronous()
	if err != nil {
		return err
	}
	defer standbys.second.close()
	l := loop{
		session: s, letters: letters{session: s}, standbys: standbys,
		batch: new(event.Batch), position: row.Position, lastEvent: row.Position, number: row.Batch, claim: claim,
	}
	if err := l.letters.reload(s.life.run); err != nil {
		return err
	}
	if row.State == checkpoint.Backfilling {
		s.progress = progress.New("backfill", row.Position.Copied, row.ToCopy, s.cfg.Terminal, s.cfg.Log)
		defer s.progress.Close()
	}

	side, stopSide := context.WithCancel(s.life.db)
	var group sync.WaitGroup
	beside := func(job func(context.Context) error) {
		group.Go(func() {
			if err := job(side); err != nil {
				s.life.end(err)
			}
		})
	}
	beside((&keeper{session: s, source: from}).run)
	for _, purger := range s.purgers {
		beside(purger.Run)
	}
	group.Go(func() { s.watchBroker(side) })
	group.Go(func() {
		defer stopSide()
		<-s.life.run.Done()
		if s.stopping() {
			s.cfg.Log.Info().Msg("stopping")
		} else {
			from.abort() // at once: a Postgres that is shutting down waits for its stream
		}
		// Cancelling a statement closes the connection, and the last checkpoint needs
		// it. So stop the others between their turns.
		_ = s.conn.Do(s.life.db, func(*pgx.Conn) error { stopSide(); return nil })
	})

	deliver := func() error {
		// The slot's snapshot counts a commit that still waits for a standby, and a
		// backfill that looked its row up too early would take it for deleted.
		if row.State == checkpoint.Backfilling {
			if err := standbys.awaitOlder(); err != nil {
				return err
			}
		}
		beside(func(ctx context.Context) error { return from.fill(ctx, &row) })
		return l.run()
	}
	if err := deliver(); err != nil {
		s.life.end(err)
	}
	group.Wait()
	s.finish()
	return context.Cause(s.life.run)
}

func (s *session) stopping() bool { return errors.Is(context.Cause(s.life.run), errStopped) }

func (s *session) announce(row *checkpoint.Row, doing string, advise func()) {
	tables, columns, topics, modes := s.tables.Describe()
	if !s.advised { // once is enough
		s.advised = true
		for _, m := range s.tables.Mappings {
			for _, warning := range m.Warnings {
				s.cfg.Log.Warn().Msg(warning)
			}
		}
		advise()
	}
	s.cfg.Monitor.Update(func(state *monitor.State) {
		state.Waiting, state.Feed, state.Polls, state.HadSlot = "", s.feed, row.Polls(), !row.Polls()
	})
	s.cfg.Log.Info().Str("table", tables).Str("columns", columns).Str("topic", topics).Str("after_publish", modes).
		Str("slot", row.Slot).Stringer("from", row.Position.End).Msg(doing)
}

// finish saves the last checkpoint, and on a clean stop confirms it.
func (s *session) finish() {
	ctx := s.life.db
	s.cfg.Monitor.Update(func(state *monitor.State) { state.Waiting = "the session is ending" })
	broken, err := s.books.save(ctx)
	if !s.stopping() {
		return // the next session writes what this one could not
	}
	if err != nil {
		s.cfg.Log.Warn().Err(err).Msg("could not save the last checkpoint: the events since the one before will be sent again")
		return
	}
	if stream := s.stream.Load(); stream != nil && broken == (wal.Break{}) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if (&keeper{session: s}).confirm(ctx) == nil && ctx.Err() == nil {
			stream.Finish()
		}
	}
}
