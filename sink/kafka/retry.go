package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/internal/exit"
	"example.com/walpost/sink"
)

// pause reports a fault that is about to be retried, and backs off.
func (s *session) pause(ctx context.Context, tries int, cause error) error {
	return s.Pause(ctx, tries, s.explain(cause))
}

// retry calls try until it succeeds, or finds a fault that the user must fix.
func (s *session) retry(ctx context.Context, try func() error) error {
	for tries := 1; ; tries++ {
		err := s.watched(ctx, try)
		if err == nil || exit.Code(err) == exit.BadConfig {
			return err
		}
		if err := s.pause(ctx, tries, err); err != nil {
			return err
		}
	}
}

// watched runs a call in which the client retries in silence, and meanwhile
// reports why it takes long.
func (s *session) watched(ctx context.Context, call func() error) error {
	s.holdup.Store(nil)
	return s.Watch(ctx, s.diagnose, call)
}

// diagnose finds the likeliest reason why the broker has not answered.
func (s *session) diagnose(ctx context.Context) error {
	if err := s.holdup.Swap(nil); err != nil {
		return *err
	}
	var topics []*topic
	for _, q := range s.queues.all {
		if !q.topic.illegal {
			topics = append(topics, q.topic)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, sink.StallAfter)
	defer cancel()
	resp, err := metadataRequest(topics).RequestWith(ctx, s.admin)
	if err != nil {
		return s.explain(err)
	}
	cause := errors.New("the brokers answer but have not acknowledged: check their logs and quotas, and that min.insync.replicas (for transactions, also transaction.state.log.replication.factor) can be met")
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			switch {
			case t.Topic == nil:
			case p.Leader < 0:
				return noLeader(*t.Topic, p)
			case len(p.ISR) < len(p.Replicas):
				cause = fmt.Errorf("of brokers %v only %v are in sync for partition %d of topic %q: bring back the others, to meet min.insync.replicas",
					p.Replicas, p.ISR, p.Partition, *t.Topic)
			}
		}
	}
	return cause
}

// explained is an error whose text holds the fix.
type explained struct{ error }

func noLeader(topic string, p kmsg.MetadataResponseTopicPartition) error {
	return explained{fmt.Errorf("partition %d of topic %q has no leader: start one of brokers %v", p.Partition, topic, p.Replicas)}
}

// explain adds the fix to an error from the broker or the network.
func (s *session) explain(err error) error {
	if _, ok := errors.AsType[explained](err); ok {
		return err
	}
	fix := s.access.fix(err)
	_, network := errors.AsType[net.Error](err)
	switch {
	case fix != "":
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		fix = "grant walpost's Kafka user Write on its topics, and before Kafka 2.8 IdempotentWrite on the cluster"
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		fix = fmt.Sprintf("grant walpost's Kafka user Write and Describe on the transactional ids that start with %q", transactionalPrefix)
	case isAny(err, kerr.UnsupportedCompressionType, kerr.UnsupportedForMessageFormat):
		fix = "the broker may not take this codec: try --compression none"
	case lostRecords(err):
		fix = "the broker may have lost events that it acknowledged: check for an unclean leader election, set min.insync.replicas to 2 or more, and see `walpost replay`"
	case isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch):
		fix = "another instance took over, or the transaction timed out"
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		fix = "check that enough brokers are up for transaction.state.log.replication.factor and transaction.state.log.min.isr"
	case network || isAny(err, io.EOF, io.ErrUnexpectedEOF):
		fix = "check that Kafka is up, and that --brokers and its advertised.listeners can be reached from here"
	default:
		fix = "see the broker's log"
	}
	return fmt.Errorf("kafka at %s: %w; %s", strings.Join(s.Brokers, ","), err, fix)
}
