package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
)

const (
	// positionsTopic holds each exactly-once relay's last token, in partition 0.
	positionsTopic      = "walpost.positions"
	transactionalPrefix = "walpost-"

	// topicsHeaderName is the header of a position record that lists the topics in
	// which the relay's transactions may lack markers. No header means any topic.
	topicsHeaderName = "topics"
	maxListedTopics  = 100
)

// The isolation levels of Kafka's protocol.
const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1
)

func positionsDenied() error {
	return exit.Config("--delivery exactly-once needs topic %q, and walpost's Kafka user may not create, read or write it: "+
		"create it with one partition and cleanup.policy=compact, and grant Read, Write and DescribeConfigs on it", positionsTopic)
}

// preparePositions makes sure that the topic exists and keeps tokens for good.
func (s *session) preparePositions(ctx context.Context) error {
	t := &topic{name: positionsTopic}
	topics := []*topic{t}
	if err := s.locate(ctx, topics, false); err != nil {
		return err
	}
	if t.missing() {
		if err := s.createPositions(ctx); err != nil {
			return err
		}
		if err := s.awaitTopics(ctx, slices.Clone(topics), surelyCreated); err != nil {
			return err
		}
	}
	switch {
	case t.verdict != nil && t.verdict.Reason == event.UnauthorizedTopic:
		return positionsDenied()
	case t.verdict != nil:
		return fmt.Errorf("topic %q was created, but does not show yet", positionsTopic)
	}
	if err := s.readLimits(ctx, topics); err != nil {
		return err
	}
	if t.replicas > 2 && t.minInSync == 1 {
		s.Log.Warn().Str("topic", positionsTopic).
			Msg("the relay's position may be on one broker alone, and losing it would repeat events: set min.insync.replicas=2 on the topic")
	}
	switch t.cleanup {
	case "compact":
	case "":
		s.Log.Warn().Str("topic", positionsTopic).Msg("cannot check that the topic has cleanup.policy=compact: grant DescribeConfigs on it")
	default:
		return exit.Config("topic %q has cleanup.policy=%s, which would let the relay's position expire: set cleanup.policy=compact", positionsTopic, t.cleanup)
	}
	return nil
}

func (s *session) createPositions(ctx context.Context) error {
	replicas := s.TopicReplication
	if replicas <= 0 {
		// The broker's default is often 1, and every transaction needs this topic.
		cluster, err := metadataRequest(nil).RequestWith(ctx, s.admin)
		if err != nil {
			return err
		}
		replicas = int16(min(len(cluster.Brokers), 3)) //nolint:gosec // at most 3
	}
	settings := map[string]*string{
		"cleanup.policy":      new("compact"),
		"segment.bytes":       new("16777216"), // the newest segment is never compacted
		"delete.retention.ms": new("600000"),   // how long each transaction's marker outlives its token
	}
	// A majority, but for two replicas: there the broker's default chooses between safety and availability.
	if replicas > 0 && replicas != 2 {
		settings["min.insync.replicas"] = new(strconv.Itoa(int(replicas)/2 + 1))
	}
	answer, err := kadm.NewClient(s.admin).CreateTopic(ctx, 1, cmp.Or(replicas, -1), settings, positionsTopic)
	switch {
	case err == nil || errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case isAny(err, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return positionsDenied()
	case isAny(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidTopicException):
		return exit.Config("Kafka refuses to create topic %q (%w %s): create it with one partition and cleanup.policy=compact", positionsTopic, err, answer.ErrMessage)
	}
	return fmt.Errorf("create topic %q: %w %s", positionsTopic, err, answer.ErrMessage)
}

func (s *session) tokenRecord(token []byte) kgo.Record {
	return kgo.Record{Topic: positionsTopic, Key: []byte(s.RelayID), Value: token, Headers: s.tokenHeaders}
}

// topicsHeader lists the topics of the transactions that are not yet checked, and of the one that begins.
func topicsHeader(checks []*check, queues []queue) []kgo.RecordHeader {
	names := []string{positionsTopic}
	for _, c := range checks {
		if c.passed() {
			continue
		}
		for _, name := range c.topics {
			names = addTopic(names, name)
		}
	}
	for i := range queues {
		if t := queues[i].topic; !t.illegal {
			names = addTopic(names, t.name)
		}
	}
	if len(names) > maxListedTopics {
		return nil
	}
	return []kgo.RecordHeader{{Key: topicsHeaderName, Value: []byte(strings.Join(names, ","))}}
}

// addTopic adds to a set, unless that is already too large to list.
func addTopic(names []string, name string) []string {
	if len(names) > maxListedTopics || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// uncheckedTopics returns the topics in which a committed transaction of an
// earlier session may lack markers, or nil if it can be any. The record that
// says so may lack its own marker, or have been aborted.
func (s *session) uncheckedTopics(ctx context.Context) ([]string, error) {
	last, err := s.lastPosition(ctx, readUncommitted)
	if err != nil || last == nil {
		return nil, err
	}
	for _, h := range last.Headers {
		if h.Key == topicsHeaderName {
			return strings.Split(string(h.Value), ","), nil
		}
	}
	return nil, nil
}

func (s *session) writeToken(ctx context.Context, p *producer, token []byte) error {
	records := []kgo.Record{s.tokenRecord(slices.Clone(token))}
	return s.watched(ctx, func() error {
		errs, err := p.produce(ctx, records)
		if err = cmp.Or(err, errs[&records[0]]); err != nil {
			return fmt.Errorf("write to topic %q: %w", positionsTopic, err)
		}
		return nil
	})
}

// lastToken reads the relay's last committed token.
func (s *session) lastToken(ctx context.Context) ([]byte, error) {
	last, err := s.lastPosition(ctx, readCommitted)
	if err != nil || last == nil {
		return nil, err
	}
	return last.Value, nil
}

// lastPosition reads the relay's last record, if any. It looks back from the high
// watermark in growing windows. The last stable offset would not do: another
// relay's open transaction can hold that below our last commit.
func (s *session) lastPosition(ctx context.Context, isolation int8) (_ *kgo.Record, err error) {
	defer func() {
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			err = positionsDenied()
		} else if err != nil {
			err = fmt.Errorf("read topic %q: %w", positionsTopic, err)
		}
	}()
	admin := kadm.NewClient(s.admin)
	start, err := offsetOf(admin.ListStartOffsets(ctx, positionsTopic))
	if err != nil {
		return nil, err
	}
	end, err := offsetOf(admin.ListEndOffsets(ctx, positionsTopic))
	if err != nil {
		return nil, err
	}
	for window := int64(64); end > start; window *= 8 {
		from := max(start, end-window)
		last, err := s.lastRecord(ctx, from, end, isolation)
		if err != nil || last != nil {
			return last, err
		}
		end = from
	}
	return nil, nil
}

func offsetOf(offsets kadm.ListedOffsets, err error) (int64, error) {
	if err = cmp.Or(err, offsets.Error()); err != nil {
		return 0, err
	}
	offset, ok := offsets.Lookup(positionsTopic, 0)
	if !ok {
		return 0, kerr.UnknownTopicOrPartition
	}
	return offset.Offset, nil
}

// lastRecord returns the relay's last record from offset from on,
// having read at least up to end. It fetches by hand because a consumer does not
// say how far it has read past aborted and compacted records.
func (s *session) lastRecord(ctx context.Context, from, end int64, isolation int8) (*kgo.Record, error) {
	meta, err := metadataRequest([]*topic{{name: positionsTopic}}).RequestWith(ctx, s.admin)
	if err != nil {
		return nil, err
	}
	if len(meta.Topics) != 1 {
		return nil, kerr.UnknownTopicOrPartition
	}
	t := meta.Topics[0]
	at := slices.IndexFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == 0 && p.Leader >= 0 })
	if at < 0 {
		return nil, cmp.Or(kerr.ErrorForCode(t.ErrorCode), error(kerr.LeaderNotAvailable))
	}
	var last *kgo.Record
	for from < end {
		records, next, err := s.fetch(ctx, t.TopicID, t.Partitions[at].Leader, from, isolation)
		if err != nil {
			return nil, err
		}
		if next == from {
			s.holdup.Store(new(fmt.Errorf("waiting for another relay's transaction in topic %q, which ends within a minute; "+
				"if it does not, Kafka has skipped its marker: start that relay, which writes it", positionsTopic)))
		}
		for _, r := range records {
			if string(r.Key) == s.RelayID {
				last = r
			}
		}
		from = next
	}
	return last, nil
}

// fetch returns records from offset from on, and where to go on.
func (s *session) fetch(ctx context.Context, topicID [16]byte, leader int32, from int64, isolation int8) ([]*kgo.Record, int64, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = from, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MinBytes, req.MaxWaitMillis = isolation, 1, 250
	req.Topics = []kmsg.FetchRequestTopic{{Topic: positionsTopic, TopicID: topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, s.admin.Broker(int(leader)))
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, 0, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), error(kerr.UnknownTopicOrPartition))
	}
	level := kgo.ReadUncommitted()
	if isolation == readCommitted {
		level = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Topic: positionsTopic, Offset: from, IsolationLevel: level},
		&resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, fetched.Err
}
