package relay

import (
	"time"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/monitor"
)

// notSentEvery is how often a backfill that keeps finding rows deleted says so.
const notSentEvery = 5 * time.Second

// notSentLog is what a session has logged of the rows that were deleted during its backfill.
type notSentLog struct {
	rows int64
	at   time.Time
}

// reportNotSent shows the saved counts of rows that were not sent, and logs their rise.
// Only the checkpoint loop may call it.
func (s *session) reportNotSent() {
	row, logged := s.books.saved(), &s.books.logged
	counts := row.NotSent
	s.cfg.Monitor.Update(func(state *monitor.State) { state.NotSent = &counts })
	if counts.Deleted == logged.rows || row.State == checkpoint.Backfilling && time.Since(logged.at) < notSentEvery {
		return
	}
	*logged = notSentLog{rows: counts.Deleted, at: time.Now()}
	s.cfg.Log.Error().Int64("rows", counts.Deleted).
		Msg("rows were deleted before the backfill reached them, and their events were not sent: pause whatever deletes undelivered rows")
}
