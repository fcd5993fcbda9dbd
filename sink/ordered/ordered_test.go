package ordered

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/internal/wait"
)

// forSeeds runs test for each seed, on a clock that skips every pause.
func forSeeds(t *testing.T, test func(t *testing.T, seed uint64)) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, seed) }) })
	}
}

// invent returns events of few topics and keys, some of which f will refuse.
func (f *fake) invent(random *rand.Rand) []*event.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	keys := [][]byte{nil, {}, []byte("a"), []byte("a"), []byte("a"), []byte("ab"), []byte("b")}
	reasons := []event.Reason{event.TooLarge, event.InvalidRecord, event.MissingTopic, event.UnauthorizedTopic}
	events := make([]*event.Event, random.IntN(60))
	for i := range events {
		events[i] = &event.Event{ID: fmt.Append(nil, i), Topic: []string{"t", "ta"}[random.IntN(2)], Key: keys[random.IntN(len(keys))]}
		if random.IntN(12) == 0 {
			f.refusals[events[i]] = &event.Refusal{Reason: reasons[random.IntN(len(reasons))]}
		}
	}
	return events
}

// check compares a finished Send with what Sink promises, and returns its duplicates.
func (f *fake) check(events []*event.Event) (duplicates int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	arrival := map[*event.Event]int{} // the first, from 1
	for i, e := range f.stored {
		if arrival[e] == 0 {
			arrival[e] = i + 1
		}
	}
	blocked, latest := map[stream]*event.Refusal{}, map[stream]int{}
	for _, e := range events {
		s := streamOf(e)
		switch ahead := blocked[s]; {
		case ahead != nil && ahead.Reason.OfTopic():
			require.Same(f.t, ahead, e.Refusal, "event %s", e.ID)
		case ahead != nil:
			require.Equal(f.t, event.ParkedIn(e.Topic), e.Refusal, "event %s", e.ID)
		default:
			require.Same(f.t, f.refusals[e], e.Refusal, "event %s", e.ID)
			if s.keyed {
				blocked[s] = e.Refusal
			}
		}
		require.Equal(f.t, e.Refusal == nil, arrival[e] != 0, "event %s must be either stored or refused", e.ID)
		if s.keyed && e.Refusal == nil {
			require.Greater(f.t, arrival[e], latest[s], "event %s overtook another", e.ID)
			latest[s] = arrival[e]
		}
	}
	duplicates, f.stored = len(f.stored)-len(arrival), nil
	return duplicates
}

// ping pings s from two goroutines until the returned function is called.
func ping(s *session) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var pingers sync.WaitGroup
	for range 2 {
		pingers.Go(func() {
			for wait.Sleep(ctx, time.Millisecond) == nil {
				_ = s.Ping(ctx)
			}
		})
	}
	return func() {
		cancel()
		pingers.Wait()
	}
}

func TestSendKeepsItsPromises(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFake(t, seed, []float64{0, 0.02, 0.2}[random.IntN(3)])
		s := f.open()
		if hash, kinds := s.lines.hash, random.Uint64N(4); kinds > 0 {
			s.lines.hash = func(e *event.Event) uint64 { return hash(e) % kinds }
		}
		if seed%4 == 0 {
			defer ping(s)()
		}
		defer s.Close()
		for range 4 {
			events := f.invent(random)
			require.NoError(t, s.Send(t.Context(), events))
			if duplicates := f.check(events); f.trouble == 0 {
				require.Zero(t, duplicates)
			}
		}
	})
}

func TestCloseLeavesNoConnection(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFake(t, seed, 0.3)
		s := f.open()
		stop := ping(s)
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(60))*time.Millisecond)
		defer cancel()
		events := f.invent(random)
		if err := s.Send(ctx, events); err == nil {
			f.check(events)
		}
		s.Close()
		stop()
		synctest.Wait()
		require.Zero(t, f.connections())
		require.ErrorIs(t, s.Ping(t.Context()), errClosed)
	})
}

func keyed(keys ...string) (events []*event.Event) {
	for _, key := range keys {
		events = append(events, &event.Event{Topic: "t", Key: []byte(key)})
	}
	return events
}

func TestOnlyARepeatedKeyCostsAWave(t *testing.T) {
	f := newFake(t, 0, 0)
	events := append(keyed("a", "b", "a", "c", "a", "b"), &event.Event{Topic: "u", Key: []byte("a")}, new(event.Event), new(event.Event), new(event.Event), new(event.Event))
	require.NoError(t, f.open().Send(t.Context(), events))
	require.Equal(t, 3, f.waves)
}

// halfOpen runs test on a session whose connection has gone silent.
func halfOpen(t *testing.T, test func(t *testing.T, f *fake, s *session)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, 0, 0)
		s := f.open()
		defer s.Close()
		require.NoError(t, s.Ping(t.Context()))
		f.silence()
		test(t, f, s)
	})
}

func pingBriefly(s *session) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	return s.Ping(ctx)
}

func TestPingReplacesAnIdleConnectionThatIsSilent(t *testing.T) {
	halfOpen(t, func(t *testing.T, _ *fake, s *session) {
		require.Error(t, pingBriefly(s))
		require.NoError(t, pingBriefly(s))
	})
}

func TestASilentWaveIsReportedAndInTheEndSentAgain(t *testing.T) {
	halfOpen(t, func(t *testing.T, f *fake, s *session) {
		reports, sent, events := make(chan error, 100), make(chan error), keyed("a", "a")
		s.Retrying = func(cause error) { reports <- cause }
		go func() { sent <- s.Send(t.Context(), events) }()
		require.ErrorIs(t, <-reports, errSilent)
		require.Error(t, pingBriefly(s))
		require.Equal(t, 1, f.connections(), "a ping must not end a wave that is only slow")
		require.NoError(t, <-sent)
		f.check(events)
	})
}

func TestSendEndsWithItsContext(t *testing.T) {
	halfOpen(t, func(t *testing.T, _ *fake, s *session) {
		stopped := errors.New("stopped")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 5*time.Second, stopped)
		defer cancel()
		require.ErrorIs(t, s.Send(ctx, keyed("a")), stopped)
	})
}
