package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/progress"
	"example.com/walpost/internal/retention"
	"example.com/walpost/sink"
	"example.com/walpost/wal"
)

// session is one spell as leader, on one pair of connections.
type session struct {
	*relay
	life life
	conn *pg.Conn  // holds the lock, and does every write
	wal  *wal.Conn // nil if it polls

	// Set as the session begins, and then left alone.
	tables   *outbox.Set
	purgers  []*retention.Purger
	drain    *drain // nil unless a table was replaced
	sink     sink.Sink
	books    *books
	feed     *event.Feed
	progress *progress.Meter
	requests chan struct{} // an operator has asked for something of the dead letters

	stream           atomic.Pointer[wal.Stream] // nil until any backfill has been read
	synchronousNames atomic.Pointer[string]     // see standbyNames
	brokerDown       atomic.Bool
	broken           atomic.Bool // the publication has stopped covering the tables
}

// drain is a gap that is reported once the slot has been read up to it.
type drain struct {
	until event.LSN
	cause string
}

// session returns why the session ended, which is never nil.
func (r *relay) session(stop context.Context) error {
	conn, err := pg.Connect(stop, r.cfg.Database)
	if err != nil {
		return err
	}
	defer conn.Close()
	r.connected = true
	if err := r.standBy(stop, conn); err != nil {
		return err
	}
	r.cfg.Monitor.Update(func(s *monitor.State) { s.Leader, s.Waiting = true, "starting" })
	defer r.cfg.Monitor.Update(func(s *monitor.State) {
		s.Leader, s.Slot, s.Feed, s.Sending, s.Held, s.BrokerFault = false, nil, nil, 0, 0, ""
	})

	s := &session{relay: r, conn: conn, requests: make(chan struct{}, 1)}
	var kill func()
	var heartbeat sync.WaitGroup
	s.life, kill = newLife(stop)
	defer heartbeat.Wait()
	defer kill()
	heartbeat.Go(func() { s.life.end(checkpoint.Heartbeat(s.life.db, conn)) })

	s.life.end(s.lead())
	err = context.Cause(s.life.run)
	if exit.Code(err) == exit.BrokenFlow && !errors.Is(err, outbox.ErrRenamed) {
		return s.reportGap(err)
	}
	return err
}

// lead runs the session, and returns when it ends.
func (s *session) lead() (err error) {
	defer func() {
		if s.sink != nil {
			s.sink.Close()
		}
	}()
	if s.cfg.PollInterval > 0 {
		return (&poller{session: s}).lead()
	}
	ctx := s.life.run
	if err := s.conn.Do(ctx, func(c *pgx.Conn) error { return wal.CheckServer(ctx, c) }); err != nil {
		return err
	}
	if s.wal, err = wal.Connect(ctx, s.cfg.Database); err != nil {
		return err
	}
	defer s.wal.Close()
	stopWatching := s.watchSlot()
	claim, err := s.begin(ctx)
	stopWatching()
	if err != nil {
		return err
	}
	s.sawWAL = true
	return s.flow(claim, source{fill: s.readWAL, watch: (*keeper).watchStream, abort: s.wal.Close})
}

// errRecovering ends a session so that the next one recovers.
var errRecovering = errors.New("the stream has a gap, and --on-gap is recover")

// reportGap records the gap, since some leave no trace once mended, and says what
// to run.
func (s *session) reportGap(gap error) error {
	ctx := s.life.db
	err := s.conn.Do(ctx, func(c *pgx.Conn) error {
		row, err := checkpoint.Load(ctx, c, s.cfg.Slot)
		if err != nil || row == nil || row.Gap != "" || row.State == checkpoint.Detached || row.Polls() {
			return err
		}
		row.Gap = gap.Error()
		if err := row.Save(ctx, c); err != nil || !s.cfg.RecoverGaps {
			return err
		}
		return errRecovering
	})
	if errors.Is(err, errRecovering) {
		return fmt.Errorf("%w: %s", err, gap.Error())
	} else if err != nil {
		s.cfg.Log.Warn().Err(err).Msg("could not record the gap")
	}
	return exit.Gap("the stream has a gap: %w. Run `walpost recover`, which first says what it will send", gap)
}
