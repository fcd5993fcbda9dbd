package relay

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/recovery"
	"example.com/walpost/wal"
)

// fence shuts out earlier sessions, and settles what they left half done.
func (s *session) fence(ctx context.Context, row *checkpoint.Row, server wal.Server) (claim checkpoint.Claim, err error) {
	token, err := s.sink.Resume(ctx)
	if err != nil {
		return claim, err
	}
	if token != nil {
		if err := json.Unmarshal(token, &claim); err != nil {
			return claim, exit.Config("the position topic's record for relay %s is not walpost's (%w): nothing else may write to that topic", row.ID, err)
		}
	}
	if token == nil || !row.Honours(claim, server) {
		if claim.Writes > row.Writes {
			s.cfg.Log.Warn().Msg(wentBack)
		}
		row.NewEpoch()
		claim = checkpoint.Claim{}
	}
	if err := recovery.FollowKeys(ctx, s.conn, row, s.tables.Mappings); err != nil {
		return claim, err
	}
	row.Batch = max(row.Batch, claim.Batch)
	row.SystemID, row.Timeline = server.SystemID, server.Timeline
	s.applySettings(row)
	if s.drain == nil { // a dropped table's memory is still needed
		row.Settings.Memories = s.tables.Memories()
	}

	marker := marks.New(row.Slot, s.cfg.Log)
	for _, m := range s.tables.Mappings {
		marker.Set(m, s.tables.Mode(m))
	}
	s.books = newBooks(marker, s.tables.Changed())
	s.books.attach(s.conn, *row)
	s.books.open.position = row.Position
	err = s.books.write(ctx, func(tx pgx.Tx, row *checkpoint.Row) error { return s.settleLetters(ctx, tx, row) })
	if err != nil {
		return claim, fmt.Errorf("start the session: %w", err)
	}
	s.previous = s.books
	claim.Epoch, claim.SystemID, claim.Timeline, claim.Needs = row.Epoch, row.SystemID, row.Timeline, s.books.writes.Load()
	return claim, nil
}

// settleLetters finishes what the last session staged.
func (s *session) settleLetters(ctx context.Context, tx pgx.Tx, row *checkpoint.Row) error {
	sent, err := deadletter.Resolve(ctx, tx, row.Slot, row.Batch)
	if err != nil {
		return err
	}
	var delivered marks.List
	for i := range sent {
		if s.books.changes(&sent[i]) {
			delivered.Add(&sent[i])
		}
	}
	return s.books.marker.Apply(ctx, tx, &delivered)
}
