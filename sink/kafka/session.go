package kafka

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/sink"
)

// session is what both delivery modes are built on.
type session struct {
	*cluster
	sink.Session

	life  context.Context // of every client
	end   context.CancelFunc
	admin *kgo.Client // for all but producing

	partitioner *partitioner
	holdup      atomic.Pointer[error] // the last known reason why the watched call takes long
	topics      map[string]*topic
	remembered  int       // against maxTopics
	began       time.Time // of the Send in progress
	queues      queues
	rider       []byte // a token for the next wave to take along; its failure only spoils the producer
	wave        wave

	tokenHeaders []kgo.RecordHeader // of the open transaction's position record
}

// newClient is the one place where clients are configured.
func (s *session) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(s.Brokers...),
		kgo.ClientID("walpost"),
		kgo.WithContext(s.life),
		kgo.WithHooks(s.metrics.hooks, s),
		kgo.DisableClientMetrics(),
		kgo.RetryBackoffFn(sink.Backoff),
		kgo.MetadataMinAge(100 * time.Millisecond), // a new leader is found this fast
		kgo.MetadataMaxAge(5 * time.Second),        // and new partitions
	}, s.access.options, opts)...)
	if err != nil {
		return nil, fmt.Errorf("make a Kafka client: %w", err)
	}
	return client, nil
}

// OnBrokerConnect keeps the reason for which a client is retrying on its own.
func (s *session) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil {
		if credentialsRefused(err) {
			s.access.refused()
		}
		s.holdup.Store(new(s.explain(fmt.Errorf("connect to broker %s:%d: %w", broker.Host, broker.Port, err))))
	}
}

// Ping implements sink.Sink.
func (s *session) Ping(ctx context.Context) error {
	if err := s.admin.Ping(ctx); err != nil {
		return s.explain(err)
	}
	return nil
}

func (s *session) close(producers ...*producer) {
	s.end()
	for _, p := range producers {
		p.close()
	}
	s.admin.Close()
}
