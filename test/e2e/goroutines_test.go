package e2e

import (
	"testing"

	"example.com/walpost/test/testbed"
)

// The leak profile of `make test-race` cannot see a goroutine that still could wake, such as one on a ticker.
func TestEndedSessionsLeaveNoGoroutines(t *testing.T) {
	inBothDeliveries(t, func(t *testing.T, delivery string) {
		r := newLettersRig(t, servers{})
		relay := r.start(delivery)
		r.commit("a")
		r.awaitLetters()
		before, err := relay.Metric(t.Context(), "go_goroutines")
		r.must(err)

		const sessions = 4
		for range sessions {
			walsender := testbed.Value[int](t, r.db, `SELECT active_pid`+ourSlot+` AND NOT temporary`)
			r.sql(`SELECT pg_terminate_backend($1)`, walsender)
			r.await(`SELECT active_pid <> $1`+ourSlot+` AND NOT temporary`, walsender)
			r.commit("a")
			r.awaitLetters()
		}
		r.must(relay.WaitMetric(t.Context(), "go_goroutines", func(n float64) bool { return n < before+sessions }))
	})
}
