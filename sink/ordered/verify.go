package ordered

import (
	"context"
	"maps"
	"slices"
	"time"

	"example.com/walpost/event"
)

// VerifyEvery is how long a topic is trusted to keep its messages while a Send goes on.
// Asking after each wave would halve the rate of a hot key.
const VerifyEvery = 100 * time.Millisecond

// Verifier is a Client whose broker acknowledges and discards a message that nobody
// has subscribed to. No Send counts its acknowledgements until they are verified.
type Verifier interface {
	// Verify is given the topics that have acknowledged messages since its last success,
	// perhaps on another connection. It returns a refusal for each that may have
	// discarded them. After an error it is asked again, on a new connection.
	Verify(ctx context.Context, topics []string) (map[string]*event.Refusal, error)
}

// unverified holds the topics whose acknowledgements do not count yet.
type unverified struct {
	topics map[string]struct{}
	since  time.Time
}

func (u *unverified) add(wave []Message) {
	if len(u.topics) == 0 {
		u.since = time.Now()
	}
	for _, m := range wave {
		if m.Acked {
			u.topics[m.Topic] = struct{}{}
		}
	}
}

func (u *unverified) due(done bool) bool {
	return len(u.topics) > 0 && (done || time.Since(u.since) >= VerifyEvery)
}

// verify refuses the Send's events for any topic that may have discarded some. Those
// that it did store are refused too, since a duplicate is better than a guess.
func (s *session) verify(ctx context.Context) error {
	var refusals map[string]*event.Refusal
	err := s.call(ctx, func(ctx context.Context, client Client) (err error) {
		refusals, err = client.(Verifier).Verify(ctx, slices.Collect(maps.Keys(s.unverified.topics)))
		return err
	})
	if err != nil {
		return err
	}
	clear(s.unverified.topics)
	s.lines.refuseTopics(refusals)
	return nil
}
