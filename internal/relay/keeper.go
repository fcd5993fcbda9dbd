package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/wal"
)

const (
	watchEvery = time.Second
	// maxSilence is how long an idle walsender may leave our requests unanswered.
	maxSilence = 10 * time.Second
)

// keeper works beside the loop: it saves checkpoints, confirms them, and watches
// for anything that breaks the stream.
type keeper struct {
	*session
	source    source
	confirmer checkpoint.Confirmer

	savedAt, watchedAt time.Time
	asked              event.LSN // see checkpoint.AskCheckpoint
	restart            event.LSN // the slot's
	unread             event.LSN // the end of WAL as of unreadAt
	unreadAt           time.Time
}

func (k *keeper) run(ctx context.Context) error {
	tick := time.NewTicker(checkpoint.Every)
	defer tick.Stop()
	k.savedAt = time.Now()
	for {
		if err := k.pass(ctx, time.Now()); err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-k.books.full:
		case <-ctx.Done():
			return nil
		}
	}
}

func (k *keeper) pass(ctx context.Context, now time.Time) error {
	reached, events := k.books.unsaved()
	saved := k.books.saved().Position
	asked := saved.End < k.asked && k.asked <= reached.End
	idleDue := checkpoint.IdleDue(now.Sub(k.savedAt), saved.End, reached.End, k.restart)
	if events || asked || idleDue || reached.Copied != saved.Copied {
		k.savedAt = now
		if err := k.checkpoint(ctx); err != nil {
			return err
		}
		if events {
			k.delivered.Store(true)
		}
	}
	if now.Sub(k.watchedAt) >= watchEvery-checkpoint.Every/2 {
		k.watchedAt = now
		row := k.books.saved() // a save takes its turn while holding the books, so not inside ours
		if err := k.conn.Do(ctx, func(conn *pgx.Conn) error { return k.watch(ctx, conn, &row, reached) }); err != nil {
			return err
		}
		if len(k.books.changed) > 0 {
			if err := k.books.marker.Retry(ctx, k.conn); err != nil {
				return err
			}
		}
	}
	k.reportNotSent()
	k.progress.Show(reached.Copied)
	return k.confirm(ctx)
}

// confirm tells the slot how far the saved row is, when the rules allow.
func (k *keeper) confirm(ctx context.Context) error {
	stream, end := k.stream.Load(), k.books.saved().Position.End
	if stream == nil || k.broken.Load() || end <= k.confirmer.Confirmed() {
		return nil
	}
	return k.conn.Do(ctx, func(conn *pgx.Conn) error {
		// To a server that takes us for a synchronous standby, a confirm releases commits.
		if err := k.checkStandbyNames(ctx, conn); err != nil {
			return err
		}
		flushed, replicated, err := wal.Replicated(ctx, conn)
		if err != nil {
			return err
		}
		k.confirmer.Saved(end, flushed)
		if lsn := k.confirmer.Next(replicated); lsn != 0 {
			return stream.Confirm(lsn)
		}
		return nil
	})
}

// checkStandbyNames fails if synchronous_standby_names names walpost, and else passes it on to the loop.
func (k *keeper) checkStandbyNames(ctx context.Context, conn *pgx.Conn) error {
	names, err := wal.SynchronousStandbys(ctx, conn)
	if err != nil {
		return err
	}
	k.setStandbyNames(names)
	return nil
}

func (k *keeper) watch(ctx context.Context, conn *pgx.Conn, row *checkpoint.Row, reached event.Position) error {
	if err := k.source.watch(k, ctx, conn, row, reached); err != nil {
		return err
	}
	requested, err := deadletter.Requested(ctx, conn, k.cfg.Slot)
	if requested {
		event.Signal(k.requests)
	}
	return err
}

func (k *keeper) watchStream(ctx context.Context, conn *pgx.Conn, row *checkpoint.Row, reached event.Position) error {
	stream := k.stream.Load()
	reader := stream.Reader() // before the slot, so that the slot shows this one
	if err := k.checkStandbyNames(ctx, conn); err != nil {
		return err
	}
	slot, err := wal.ReadSlot(ctx, conn, k.cfg.Slot)
	if err != nil {
		return err
	}
	k.asked, err = checkpoint.Asked(ctx, conn, k.cfg.Slot)
	if err != nil {
		return err
	}
	if cause := row.SlotBreak(slot); cause != "" {
		return exit.Gap("%s", cause)
	}
	reading := reader != 0 && reader == stream.Reader()
	if reading && (slot.PID != reader || slot.Idle() && stream.Silence() > maxSilence) {
		return fmt.Errorf("the replication connection of slot %s is dead, though it did not close", slot.Name)
	}
	if reading && slot.Stuck() {
		return fmt.Errorf("the server is trying to end the reader of slot %s, which is waiting for the broker", slot.Name)
	}
	k.show(slot, reached)
	return k.checkCoverage(ctx, conn, row.Coverage)
}

func (k *keeper) show(slot *wal.Slot, reached event.Position) {
	k.restart = slot.Restart
	var done time.Time
	if reached.End >= k.unread {
		done, k.unread, k.unreadAt = k.unreadAt, slot.Flushed, time.Now()
	}
	k.cfg.Monitor.Update(func(s *monitor.State) {
		s.Slot = slot
		s.Reach(done)
	})
	if slot.WaitsForStandby() && time.Since(k.unreadAt) > maxSilence {
		k.rare.Warn().Str("synchronized_standby_slots", slot.Standbys).
			Msg("Postgres holds events back until every slot in synchronized_standby_slots has them: check those standbys")
	}
}
