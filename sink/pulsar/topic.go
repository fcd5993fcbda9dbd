package pulsar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"

	"example.com/walpost/event"
	"example.com/walpost/sink/ordered"
)

const (
	// maxTopics is how many topics keep their producer.
	maxTopics = 256
	// refusalLasts spares the other topics a question about a refused one in every wave.
	refusalLasts = 500 * time.Millisecond
)

var errLost = errors.New("the broker closed the producer: it is stopping, or moving or blocking the topic")

// topic is a producer, or why there is none. One goroutine at a time uses it.
type topic struct {
	name     string
	lastWave int

	producer pulsar.Producer
	life     context.Context // ends when the producer will get no more receipts
	lose     context.CancelCauseFunc
	fits     int // the largest size that has passed a trial

	keeping  keeping
	vettedAt time.Time // when keeping was read

	refusal   *event.Refusal
	refusedAt time.Time
}

// admit returns the topics of these names, and drops the longest unused to make room.
func (c *client) admit(names []string) []*topic {
	c.waves++
	topics := make([]*topic, len(names))
	for i, name := range names {
		if c.topics[name] == nil {
			c.topics[name] = &topic{name: name}
		}
		topics[i] = c.topics[name]
		topics[i].lastWave = c.waves
	}
	if excess := len(c.topics) - maxTopics; excess > 0 {
		byAge := slices.SortedFunc(maps.Values(c.topics), func(a, b *topic) int { return a.lastWave - b.lastWave })
		for _, t := range byAge[:excess] {
			c.release(t)
			delete(c.topics, t.name)
		}
	}
	return topics
}

func (c *client) release(t *topic) {
	if t.producer != nil {
		t.lose(errClosed)
		c.background(t.producer.Close)
		t.producer = nil
	}
}

// open gives t a live producer, or a refusal.
func (c *client) open(t *topic) error {
	if t.live() {
		if time.Since(t.vettedAt) <= ordered.VerifyEvery {
			return nil
		}
		return c.vet(t)
	}
	if time.Since(t.refusedAt) < refusalLasts {
		return nil
	}
	c.release(t)
	t.keeping, t.refusal = keeping{}, event.RefuseName(CheckTopic(t.name))
	if t.refusal != nil {
		return nil
	}
	// A producer would create a missing topic, with no partitions. If the admin API is
	// closed to us, only a producer tells whether the topic is too.
	vetted := c.vet(t)
	if t.refusal != nil || vetted != nil && !errors.Is(vetted, errDenied) {
		return vetted
	}
	if err := c.produce(t); err != nil || t.refusal != nil {
		return err
	}
	return vetted
}

func (t *topic) live() bool { return t.producer != nil && t.life.Err() == nil }

// produce gives t a new producer, or a refusal.
func (c *client) produce(t *topic) error {
	life, lose := context.WithCancelCause(c.life)
	options := pulsar.ProducerOptions{
		// With no Name the broker makes up a new one, so its deduplication drops nothing.
		Topic: t.name, MessageRouter: newRouter(), SendTimeout: -1,
		// Key_Shared hands a whole batch to the consumer of its first key, and a wave has
		// no two events of one key.
		DisableBatching: true,
		// The library asks for this policy when it loses the producer, and gives no other notice.
		MaxReconnectToBroker: new(uint(0)),
		BackOffPolicyFunc: func() backoff.Policy {
			lose(errLost)
			return backoff.NewDefaultBackoff()
		},
	}
	producer, err := call(c.life, c, func() (pulsar.Producer, error) { return c.library.CreateProducer(options) })
	if err == nil {
		t.producer, t.life, t.lose = producer, life, lose
		c.known.Store(new(t.name))
		return nil
	}
	lose(err)
	if t.refusal = topicRefusal(t.name, err); t.refusal == nil {
		return fmt.Errorf("open topic %q: %w", t.name, err)
	}
	t.refusedAt = time.Now()
	return nil
}
