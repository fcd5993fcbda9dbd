package relay

import (
	"context"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/wal"
)

// checkLeftOut returns an error if this run lacks a flag that the last one had.
func (s *session) checkLeftOut(ctx context.Context, c wal.Coverage, row *checkpoint.Row) error {
	return s.conn.Do(ctx, func(conn *pgx.Conn) error { return outbox.CheckLeftOut(ctx, conn, c, s.cfg.Settings, row.Settings) })
}

// applySettings puts this run's settings in the row, and logs how they differ from the last run's.
func (s *session) applySettings(row *checkpoint.Row) {
	for _, change := range s.cfg.Settings.Changes(row.Settings) {
		s.cfg.Log.Warn().Str("flag", "--"+change.Name).Str("from", change.From).Str("to", change.To).Msg("a setting has changed since the last run")
	}
	row.Settings = s.cfg.Settings.After(row.Settings).ToStore()
}

// logIgnoredColumns says once of each added column that it is not used.
func (r *relay) logIgnoredColumns(m *decode.Mapping) {
	for _, sentence := range m.Ignored() {
		if _, said := r.ignored.LoadOrStore(sentence, true); !said {
			r.cfg.Log.Warn().Msg(sentence)
		}
	}
}
