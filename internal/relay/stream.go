package relay

import (
	"context"
	"fmt"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// readWAL fills the feed: with the rest of any backfill, then from the slot.
func (s *session) readWAL(ctx context.Context, row *checkpoint.Row) error {
	if row.State == checkpoint.Backfilling {
		s.announce(row, "backfilling", s.adviseOnServer)
		if err := table.Read(ctx, s.conn, table.Stored(row.Slot), s.tables.Mappings, row.Position, s.feed); err != nil {
			return err
		}
	}
	stream, err := s.wal.Start(ctx, row.Slot, row.Coverage.Publication, row.Position.End)
	if err != nil {
		return err
	}
	// Only now can nobody else move the slot.
	slot, err := s.leader().Slot(ctx, row.Slot)
	if err != nil {
		return err
	}
	if cause := row.SlotBreak(slot); cause != "" {
		return exit.Gap("%s", cause)
	}
	if s.cfg.SQLCatchUp {
		stream.Leaps = &wal.Leaps{Conn: s.conn, Log: s.cfg.Log}
	}
	s.stream.Store(stream)
	s.announce(row, "streaming", s.adviseOnServer)

	resolver := s.tables.Resolver(s.conn, row.Coverage)
	resolver.Remapped = func(m *decode.Mapping) error {
		if m.Rekeyed(row.Settings.Memories) && s.drain == nil { // the events under way have the old addresses
			return fmt.Errorf("table %s has a new key", m.Table.SQL())
		}
		s.books.marker.Set(m, s.tables.Mode(m))
		s.logIgnoredColumns(m)
		return nil
	}
	resolver.Latest = func() wal.Coverage { return *s.books.coverage.Load() }
	// A change to the publication makes Postgres describe the table again. Looking
	// then keeps later events from overtaking the ones that it skipped.
	resolver.Described = s.coverageChecker(ctx, row.Coverage)
	from := row.Position
	from.Copied = row.ToCopy
	return stream.Run(ctx, resolver.Decoder(ctx, from, row.Timeline), s.feed)
}

func (s *session) adviseOnServer() {
	advice, _ := pg.Get(s.life.db, s.conn, wal.Advise) // only a hint
	for _, a := range advice {
		if a.Fix != "" {
			s.cfg.Log.Warn().Str("fix", a.Fix).Msg(a.Text)
		}
	}
}
