package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
	"example.com/walpost/wal"
)

const (
	standbyPoll = 200 * time.Millisecond // between tries of the lock
	standbyLook = time.Second            // between reads of the row
	// standbyPatience limits that read, since no heartbeat watches a standby's connection.
	standbyPatience = 5 * time.Second
)

// standBy returns once conn holds the lock. Wrong flags should show now, and not
// when the leader has gone, so it checks them against each state that the row enters.
func (r *relay) standBy(ctx context.Context, conn *pg.Conn) error {
	var checked checkpoint.State
	look := func(c *pgx.Conn) error {
		read, cancel := context.WithTimeout(ctx, standbyPatience)
		defer cancel()
		row, err := checkpoint.Load(read, c, r.cfg.Slot)
		if err != nil || row == nil || row.State == checkpoint.Creating || row.State == checked {
			return err
		}
		checked = row.State
		return r.checkStandby(ctx, c, row)
	}
	var looked time.Time
	for waited := false; ; waited = true {
		if held, err := checkpoint.TryLock(ctx, conn, r.cfg.Slot); held || err != nil {
			return err
		}
		if time.Since(looked) >= standbyLook {
			looked = time.Now()
			if err := conn.Do(ctx, look); err != nil {
				return err
			}
		}
		if !waited {
			r.cfg.Log.Info().Str("slot", r.cfg.Slot).Msg("standing by: another instance leads")
			r.cfg.Monitor.Update(func(s *monitor.State) { *s = monitor.State{} })
		}
		if err := wait.Sleep(ctx, standbyPoll); err != nil {
			return err
		}
	}
}

// checkStandby returns an error if this instance could not take over.
func (r *relay) checkStandby(ctx context.Context, q pg.Querier, row *checkpoint.Row) error {
	if err := r.checkFlags(ctx, q, row); err != nil {
		return err
	}
	now, err := row.Coverage.Look(ctx, q)
	if err != nil {
		return err
	}
	// The leader may be replaced by one with these same flags before this instance leads.
	if err := outbox.CheckLeftOut(ctx, q, now, r.cfg.Settings, row.Settings); exit.Code(err) == exit.BadConfig {
		r.cfg.Log.Warn().Err(err).Msg("with these flags, this instance would exit instead of taking over")
	}
	_, err = outbox.Open(ctx, q, now, r.cfg.Settings.Inherit(row.Settings))
	switch polls := r.cfg.PollInterval > 0; {
	case err == nil && polls && !row.Polls():
		_, _, err = checkpoint.Found{Row: row}.DecidePoll()
	case err == nil && !polls && row.Polls():
		err = wal.CheckServer(ctx, q)
	}
	return err
}
