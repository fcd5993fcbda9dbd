package relay

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/provision"
	"example.com/walpost/wal"
)

// firstRun sets a relay up, or adopts a slot, and returns its saved row. Nothing
// is changed until every flag has been checked.
func (s *session) firstRun(ctx context.Context, found checkpoint.Found, adopt bool) (*checkpoint.Row, error) {
	row := cmp.Or(found.Row, new(checkpoint.New(s.cfg.Slot)))
	coverage, err := s.planFirstRun(ctx, row, adopt)
	if err != nil {
		return nil, err
	}
	if err := s.conn.Do(ctx, func(c *pgx.Conn) (err error) {
		if adopt {
			err = provision.CheckAdoptable(ctx, c, coverage)
		}
		if err == nil {
			row.Coverage, err = provision.Prepare(ctx, c, coverage)
		}
		return err
	}); err != nil {
		return nil, err
	}
	row.SystemID, row.Timeline = s.wal.Server.SystemID, s.wal.Server.Timeline
	sources := s.tables.Backfill(row.Slot, row.Settings)

	if slot := found.Slot; slot != nil && slot.Invalid == "" && len(sources) == 0 {
		// What it holds was committed at some unknown time, so recovery must ask.
		row.State, row.Position = checkpoint.Streaming, event.Position{End: slot.Confirmed}
		if err := s.wal.EnableFailover(ctx, slot); err != nil {
			return nil, err
		}
		return row, s.leader().Save(ctx, row)
	}
	// A slot holds WAL, so there is none until its events have somewhere to go.
	// The row comes first: a slot with no row is somebody else's.
	if err := s.awaitBroker(ctx, row.ID); err != nil {
		return nil, err
	}
	if err := s.leader().Save(ctx, row); err != nil {
		return nil, err
	}
	return row, s.leader().Capture(ctx, row, sources)
}

// planFirstRun finds the tables and makes the first run's choices. It returns
// every flag that is missing in one error.
func (s *session) planFirstRun(ctx context.Context, row *checkpoint.Row, adopt bool) (c wal.Coverage, err error) {
	settings := s.firstSettings(row)
	resumed := row.Settings.Backfill == outbox.BackfillPending && slices.Equal(row.Settings.Tables, settings.Tables)
	if c, err = s.findTables(ctx, row); err != nil {
		return c, err
	}
	faults := s.openTables(ctx, c, settings)
	if s.tables == nil {
		return c, faults
	}
	row.Settings, err = s.tables.Choose(ctx, s.conn, settings, adopt, resumed)
	if faults != nil || err != nil {
		return c, errors.Join(faults, err)
	}
	row.Settings.Memories = s.tables.Memories()
	return c, s.checkSample(ctx)
}

// firstSettings returns the settings that a first run stores.
func (s *session) firstSettings(row *checkpoint.Row) checkpoint.Settings {
	settings := s.cfg.Settings.ToStore()
	settings.SourceID = row.ID
	return settings
}

// checkSample looks for large objects in the newest rows, so that no slot is made for
// events that cannot be sent.
func (s *session) checkSample(ctx context.Context) error {
	if s.cfg.AllowLargeObjectIDs {
		return nil
	}
	return s.tables.LargeObjects(s.conn).CheckNewest(ctx)
}

// findTables returns a Look at the tables of a relay that is not yet set up.
func (s *session) findTables(ctx context.Context, row *checkpoint.Row) (c wal.Coverage, err error) {
	err = s.conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		if c, err = outbox.Find(ctx, conn, cmp.Or(s.cfg.Publication, s.cfg.Slot), s.cfg.Settings.Tables); err != nil || row.Writes > 0 {
			return err
		}
		return outbox.CheckFirstRun(ctx, conn, s.cfg.Slot, s.cfg.Settings, c)
	})
	return c, err
}
