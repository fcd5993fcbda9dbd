package ordered

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/sink"
)

// discarder is a fake whose topic "t" discards what it acknowledges, from a given wave on.
type discarder struct {
	*fake
	from    int
	refusal *event.Refusal
}

type discarderClient struct {
	*fakeClient
	broker *discarder
}

func (d *discarder) Dial(ctx context.Context, s sink.Session) (Client, error) {
	c, err := d.fake.Dial(ctx, s)
	if err != nil {
		return nil, err
	}
	return discarderClient{c.(*fakeClient), d}, nil
}

func (c discarderClient) Publish(ctx context.Context, wave []Message) error {
	time.Sleep(VerifyEvery / 4)
	return c.fakeClient.Publish(ctx, wave)
}

func (c discarderClient) Verify(_ context.Context, topics []string) (map[string]*event.Refusal, error) {
	if c.unlucky() {
		return nil, errBroken
	}
	refusals := map[string]*event.Refusal{}
	for _, topic := range topics {
		if topic == "t" && c.waves >= c.broker.from {
			refusals[topic] = c.broker.refusal
		}
	}
	return refusals, nil
}

func TestAcknowledgementsCountOnlyOnceVerified(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 2))
		d := &discarder{fake: newFake(t, seed, 0.05), from: random.IntN(3), refusal: &event.Refusal{Reason: event.UnavailableTopic}}
		events := d.invent(random)
		// The last event needs a third wave, by which the topic discards.
		for range 3 {
			events = append(events, &event.Event{Topic: "t", Key: []byte("last")})
		}
		out, _ := Open(d)(sink.Session{Retrying: func(error) {}})
		defer out.Close()
		if seed%2 == 0 {
			out.(*session).lines.hash = func(e *event.Event) uint64 { return uint64(len(e.Key)) }
		}
		require.NoError(t, out.Send(t.Context(), events))

		var others []*event.Event
		for _, e := range events {
			if e.Topic == "t" {
				require.NotNil(t, e.Refusal, "event %s", e.ID)
			} else {
				others = append(others, e)
			}
		}
		require.Same(t, d.refusal, events[len(events)-1].Refusal)
		d.check(others)
	})
}
