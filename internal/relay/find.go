package relay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/wait"
	"example.com/walpost/wal"
)

// find reads the row and the slot, once the slot has no reader.
func (s *session) find(ctx context.Context) (f checkpoint.Found, err error) {
	f.SystemID = s.wal.Server.SystemID
	err = s.conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if err := s.wal.Server.CheckSame(ctx, c); err != nil {
			return err
		}
		if f.Row, err = checkpoint.Load(ctx, c, s.cfg.Slot); err != nil || f.Row == nil {
			return err
		}
		return provision.Migrate(ctx, c)
	})
	if err == nil && f.Row != nil {
		err = s.saveUnsaved(ctx, f.Row, s.wal.Server)
	}
	if err == nil {
		f.Slot, err = s.awaitSlot(ctx, f.Row != nil)
	}
	if f.Slot != nil {
		// A leader that lost only its lock has streamed until now, and its claim may
		// reach past where the WAL ended when we connected.
		s.wal.Server.Flushed = max(s.wal.Server.Flushed, f.Slot.Flushed)
	}
	if err != nil || f.Row == nil || f.Row.State == checkpoint.Creating {
		return f, err
	}
	return f, s.conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if err := s.checkFlags(ctx, c, f.Row); err != nil {
			return err
		}
		f.Coverage, err = f.Row.Coverage.Look(ctx, c)
		return err
	})
}

const wentBack = "the database went back in time, through a failover or a restore: consumers may hold events that it no longer has"

// saveUnsaved writes the progress that the last session could not, if it is
// still true. Under exactly-once the broker has it instead, which is of no use
// to a relay that has just been detached.
func (s *session) saveUnsaved(ctx context.Context, row *checkpoint.Row, server wal.Server) error {
	b := s.previous
	if b == nil || s.cfg.ExactlyOnce && (row.State != checkpoint.Detached || row.Writes != b.row.Writes+1) {
		return nil
	}
	if claim := b.claim(); row.Honours(claim, server) {
		b.attach(s.conn, *row)
		events := b.closed.events || b.open.events
		if _, err := b.save(ctx); err != nil {
			return err
		}
		s.delivered.Store(events)
		*row = b.saved()
	} else if row.ID == b.row.ID && row.Writes < claim.Writes {
		s.cfg.Log.Warn().Msg(wentBack)
	}
	s.previous = nil
	return nil
}

// awaitSlot returns the slot once nothing reads it. We hold the lock, so a
// walpost that still does has lost it; any other program is left to finish.
func (s *session) awaitSlot(ctx context.Context, ours bool) (slot *wal.Slot, err error) {
	for {
		err = s.conn.Do(ctx, func(c *pgx.Conn) error {
			if slot, err = wal.ReadSlot(ctx, c, s.cfg.Slot); err != nil {
				return err
			}
			if slot == nil || slot.PID == 0 || !slot.Local || !ours && !s.cfg.Adopt {
				return nil
			}
			if ours && slot.Application == c.PgConn().ParameterStatus("application_name") {
				return cmp.Or(slot.Evict(ctx, c), errSlotBusy)
			}
			s.rare.Warn().Str("slot", slot.Name).Int32("pid", slot.PID).Str("application", slot.Application).Msg("waiting for another program to stop reading the slot")
			return errSlotBusy
		})
		if !errors.Is(err, errSlotBusy) {
			return slot, err
		}
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

var errSlotBusy = errors.New("the slot has a reader")

// checkFlags returns an error if the flags are those of another relay.
func (r *relay) checkFlags(ctx context.Context, q pg.Querier, row *checkpoint.Row) error {
	if r.sawWAL = r.sawWAL || !row.Polls(); r.sawWAL && row.Polls() && r.cfg.PollInterval == 0 {
		// It missed the detach, and to go on would make a slot that nobody asked for.
		return exit.Config("the relay of slot %s was detached and now polls: add --source poll, or start this instance again to move back to the WAL", row.Slot)
	}
	return outbox.CheckFlags(ctx, q, row, r.cfg.Publication, r.cfg.Settings.Tables)
}
