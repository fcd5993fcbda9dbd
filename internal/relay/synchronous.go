package relay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
	"example.com/walpost/wal"
)

const (
	// Held events are checked again after a quarter of the time that they have waited, within these bounds.
	shortestRecheck = 500 * time.Microsecond
	longestRecheck  = 100 * time.Millisecond
	// overdueAfter is how long events are held before that is reported.
	overdueAfter = 2 * time.Second
	// longestCommit bounds the wait of each of our own synchronous commits, which holds back vacuum.
	longestCommit = 8 * time.Second

	waitingForStandby = "waiting for a synchronous standby"
)

// synchronous holds events until their commits are as durable as the server requires.
// Postgres decodes a commit at once, but hides it from other sessions until the
// synchronous standbys have answered, so an event may go once it is visible. A restart
// ends such waits, so older events also need one synchronous commit of our own.
// Only the loop uses it.
type synchronous struct {
	*session
	second  secondConn
	startup wal.Startup

	olderReplicated bool      // the standbys have all that was written before this session
	heldSince       time.Time // zero while no event is held
	overdue         bool
}

func (s *session) newSynchronous() (*synchronous, error) {
	startup, err := pg.Get(s.life.db, s.conn, wal.ReadStartup)
	if err != nil {
		return nil, err
	}
	s.setStandbyNames(startup.Standbys)
	return &synchronous{session: s, second: secondConn{session: s}, startup: startup, olderReplicated: startup.Standbys == ""}, nil
}

// standbyNames is synchronous_standby_names, as last read.
func (s *session) standbyNames() string {
	if names := s.synchronousNames.Load(); names != nil {
		return *names
	}
	return ""
}

func (s *session) setStandbyNames(names string) {
	was := s.standbyNames()
	s.synchronousNames.Store(&names)
	switch names {
	case was:
	case "":
		s.cfg.Log.Info().Msg("the server has no synchronous standbys now")
	default:
		s.cfg.Log.Info().Str("synchronous_standby_names", names).Msg("an event is sent once the synchronous standbys have its commit")
	}
}

// durable returns how many of the events, from the first, may be sent now.
func (y *synchronous) durable(events []event.Event) (int, error) {
	if y.standbyNames() == "" {
		y.release()
		y.second.close()
		return len(events), nil
	}
	if len(events) == 0 {
		y.second.review()
		return 0, nil
	}
	if y.isOlder(events[0].Origin) {
		if err := y.awaitOlder(); err != nil {
			return 0, err
		}
	}
	if y.cfg.PollInterval > 0 {
		y.second.close() // a poll has nothing more to ask
	}
	if events[len(events)-1].Xid == 0 { // all were read from the table, so they are visible
		return len(events), nil
	}
	n, err := y.countVisible(events)
	switch {
	case err != nil:
		return 0, fmt.Errorf("see which commits are visible: %w", err)
	case n == len(events):
		y.release()
	case y.heldSince.IsZero():
		y.heldSince = time.Now()
	case time.Since(y.heldSince) > overdueAfter:
		y.reportOverdue()
	}
	return n, nil
}

// isOlder reports whether being visible is not enough for the event. Under
// exactly-once, a promoted standby honours the session's position records only if it
// has the session's first write, which only a later commit shows.
func (y *synchronous) isOlder(o event.Origin) bool {
	return !y.startup.Precedes(o) || y.cfg.ExactlyOnce && o.Time.Before(y.startup.Now)
}

func (y *synchronous) countVisible(events []event.Event) (n int, err error) {
	err = y.second.do(0, func(ctx context.Context, conn *pgx.Conn) (err error) {
		n, err = marks.CountVisible(ctx, conn, events)
		return err
	})
	if err != nil {
		return 0, err
	}
	if n == 0 || y.heldSince.IsZero() || time.Since(y.heldSince) < longestRecheck {
		return n, nil
	}
	// A shutdown ends sessions one by one, so it may have ended a long wait and not
	// yet reached our connection. A second answer, a little later, rules that out.
	if err := wait.Sleep(y.life.db, y.recheckIn()); err != nil {
		return 0, err
	}
	return n, y.second.do(0, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
}

// recheckIn is how long to wait before asking about held events again.
func (y *synchronous) recheckIn() time.Duration {
	return min(max(time.Since(y.heldSince)/4, shortestRecheck), longestRecheck)
}

// awaitLetters returns once dead letters may be sent. Those that this session stored
// were durable by then; those that a recovery salvaged may not have been.
func (y *synchronous) awaitLetters(letters []event.Event) error {
	if slices.ContainsFunc(letters, func(e event.Event) bool { return e.Time.Before(y.startup.Now) }) {
		return y.awaitOlder()
	}
	return nil
}

// awaitOlder returns once the standbys have all that was written before this session.
func (y *synchronous) awaitOlder() error {
	if y.olderReplicated {
		return nil
	}
	return y.awaitAll(y.life.run)
}

// awaitAll returns once the standbys have all that has been written, or with the cause of ctx.
func (y *synchronous) awaitAll(ctx context.Context) error {
	for limit := overdueAfter; y.standbyNames() != ""; limit = longestCommit {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		var replicated bool
		err := y.second.do(limit, func(bounded context.Context, conn *pgx.Conn) (err error) {
			replicated, err = checkpoint.Replicate(bounded, ctx, conn, y.cfg.Slot, limit)
			return err
		})
		if err != nil {
			return fmt.Errorf("wait for the synchronous standbys: %w", err)
		}
		if replicated {
			break
		}
		if err := wait.Sleep(ctx, longestRecheck); err != nil {
			return err
		}
		y.reportOverdue()
	}
	y.olderReplicated = true
	y.setOverdue(false)
	return nil
}

func (y *synchronous) release() {
	y.heldSince = time.Time{}
	y.setOverdue(false)
}

func (y *synchronous) reportOverdue() {
	log := &y.rare
	if !y.overdue {
		log = &y.sampled
	}
	y.setOverdue(true)
	log.Warn().Str("synchronous_standby_names", y.standbyNames()).
		Msg(waitingForStandby + ": events are held until it has their commits. See pg_stat_replication on the primary")
}

// setOverdue shows in /readyz and to `walpost status` whether events are held.
func (y *synchronous) setOverdue(overdue bool) {
	if !overdue && !y.overdue {
		return
	}
	y.overdue = overdue
	y.second.showHeld(overdue)
	if overdue {
		y.cfg.Monitor.Update(func(s *monitor.State) { s.Waiting = waitingForStandby })
		return
	}
	y.cfg.Monitor.Update(func(s *monitor.State) { s.Waiting = "" })
	y.sampled.Info().Msg("events are no longer held for a standby")
}
