package relay

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/recovery"
	"example.com/walpost/internal/retention"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// begin takes the session from holding the lock to being ready to stream. It
// returns what the broker has already committed.
func (s *session) begin(ctx context.Context) (none checkpoint.Claim, err error) {
	found, err := s.find(ctx)
	if err != nil {
		return none, err
	}
	action, gap, err := found.Decide(s.cfg.Adopt)
	if err != nil {
		return none, err
	}
	row := found.Row
	switch action {
	case checkpoint.SetUp, checkpoint.Adopt:
		row, err = s.firstRun(ctx, found, action == checkpoint.Adopt)
	case checkpoint.Move:
		err = s.stopPolling(ctx, row)
	case checkpoint.Broken:
		if !s.cfg.RecoverGaps || row.State == checkpoint.Detached || row.Polls() {
			return none, exit.Gap("%s", gap)
		}
		err = s.recoverGap(ctx, row, gap)
	case checkpoint.Drain:
		s.cfg.Log.Error().Str("cause", gap).Msg("the stream has a gap; first sending the events that only the slot has")
		s.drain = &drain{until: s.wal.Server.Flushed, cause: gap}
		fallthrough
	case checkpoint.Resume:
		err = errors.Join(s.reopenTables(ctx, found.Coverage, row), s.wal.EnableFailover(ctx, found.Slot))
	}
	if err == nil {
		err = s.openSink(row.ID)
	}
	if err != nil {
		return none, err
	}
	return s.fence(ctx, row, s.wal.Server)
}

// reopenTables is openTables for a relay that has run, whose stored settings must not be left out.
func (s *session) reopenTables(ctx context.Context, c wal.Coverage, row *checkpoint.Row) error {
	if err := s.checkLeftOut(ctx, c, row); err != nil {
		return err
	}
	return s.openTables(ctx, c, s.cfg.Settings.After(row.Settings))
}

// openTables maps the tables, and returns everything that the flags ask of them
// and they cannot do.
func (s *session) openTables(ctx context.Context, c wal.Coverage, settings checkpoint.Settings) error {
	var faults []error
	err := s.conn.Do(ctx, func(conn *pgx.Conn) (err error) {
		if s.tables, err = outbox.Open(ctx, conn, c, settings); err == nil {
			faults = append(faults, s.tables.CheckMarks(ctx, conn), s.tables.CheckTopics(settings), s.tables.CheckNotPolled(ctx, conn, s.cfg.Slot))
		}
		return err
	})
	if s.tables == nil {
		return err
	}
	faults = append(faults, err)
	if s.cfg.RecoverGaps {
		faults = append(faults, s.conn.Do(ctx, func(conn *pgx.Conn) error { return s.tables.CheckRecoverable(ctx, conn, s.cfg.Slot) }))
	}
	s.purgers = nil
	for _, m := range s.tables.Mappings {
		s.logIgnoredColumns(m)
		if s.cfg.Retention > 0 && !m.MarkersUnsettled {
			purger, err := retention.New(ctx, s.conn, m, s.cfg.Retention, settings.ArchiveTable, s.cfg.Log)
			s.purgers, faults = append(s.purgers, purger), append(faults, err)
		}
	}
	return errors.Join(faults...)
}

func (s *session) recoverGap(ctx context.Context, row *checkpoint.Row, gap string) error {
	s.cfg.Log.Warn().Str("cause", gap).Msg("recovering from a gap: sending the pending rows")
	r := recovery.Recovery{Leader: s.leader(), Row: row, SystemID: s.wal.Server.SystemID}
	coverage, err := r.Coverage(ctx)
	if err == nil {
		err = s.reopenTables(ctx, coverage, row)
	}
	if err == nil {
		// A new slot would only fill up again while the broker is away.
		err = s.awaitBroker(ctx, row.ID)
	}
	if err != nil {
		return err
	}
	s.applySettings(row)
	return r.Run(ctx, coverage, s.tables, s.unsent(row))
}

func (s *session) unsent(row *checkpoint.Row) (sources []table.Source) {
	for _, m := range s.tables.Mappings {
		sources = append(sources, outbox.Unsent(row, m))
	}
	return sources
}

func (s *session) leader() provision.Leader {
	return provision.Leader{Database: s.cfg.Database, Conn: s.conn, Log: s.cfg.Log}
}

// stopPolling gives a polling relay a slot, and a backfill of its pending rows.
// Until the last step the row is still one to poll from.
func (s *session) stopPolling(ctx context.Context, row *checkpoint.Row) error {
	s.cfg.Log.Info().Msg("moving from polling to the WAL")
	row.Coverage.Publication = cmp.Or(s.cfg.Publication, row.Coverage.Publication)
	coverage, err := recovery.Recovery{Leader: s.leader(), Row: row}.Coverage(ctx)
	if err == nil {
		err = s.reopenTables(ctx, coverage, row)
	}
	if err == nil {
		err = s.conn.Do(ctx, func(c *pgx.Conn) (err error) {
			coverage, err = provision.Prepare(ctx, c, coverage)
			return err
		})
	}
	if err == nil {
		err = s.awaitBroker(ctx, row.ID)
	}
	if row.Settings.Moving = true; err == nil {
		err = s.leader().Save(ctx, row)
	}
	if err != nil {
		return err
	}
	row.Coverage, row.Settings.Moving = coverage, false
	return s.leader().Capture(ctx, row, s.unsent(row))
}
