package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka 4.3.0 to 4.4.0 write no commit or abort marker to a partition that has
// no leader, and report success (KAFKA-20734). The transaction then hangs there,
// and takes the outcome of the next one that its transactional id has in that
// partition. The client need not see any error. So an id is used again only once
// its last transaction is known to have every marker. This file finds out.

// unknown stands for an offset or a leader epoch, as it does in Kafka's protocol.
const unknown = -1

type topicPartition struct {
	topic     string
	partition int32
}

func (tp topicPartition) String() string { return fmt.Sprintf("%s-%d", tp.topic, tp.partition) }

// written is what we know of a transaction in one partition.
type written struct {
	firstOffset int64 // of its acknowledged records
	leaderEpoch int32 // from before it ended, at a time when there was a leader
}

var nothingKnown = written{firstOffset: unknown, leaderEpoch: unknown}

// transaction is one that has ended.
type transaction struct {
	id     string
	commit bool
	// unchecked are the partitions in which it may lack its marker.
	unchecked map[topicPartition]written
}

// dropStable forgets the partitions whose last stable offset has passed the transaction.
func (t *transaction) dropStable(stable map[topicPartition]int64) {
	maps.DeleteFunc(t.unchecked, func(tp topicPartition, w written) bool {
		return w.firstOffset != unknown && stable[tp] > w.firstOffset
	})
}

// partitionFacts is a partition as it is after a transaction's markers were sent.
type partitionFacts struct {
	leaderEpoch int32 // as the coordinator sees it
	readable    bool
	end, stable int64 // read in this order; the end may be unknown
	hangs       *bool // what the partition's leader says of our producer, if we may ask
}

// mayHang reports whether the transaction may lack its marker. A last stable
// offset that stays behind proves nothing, since another producer may hold it.
func (w written) mayHang(now partitionFacts) bool {
	switch {
	case now.hangs != nil:
		return *now.hangs
	case now.end != unknown && now.stable >= now.end:
		return false
	case w.firstOffset != unknown && now.stable >= w.firstOffset:
		return now.stable == w.firstOffset
	}
	// Losing a leader raises the leader epoch.
	return w.leaderEpoch == unknown || w.leaderEpoch != now.leaderEpoch
}

// findHanging leaves in t.unchecked the partitions in which t may hang, and
// returns their leader epochs. It fails while one of them has no leader.
func (s *session) findHanging(ctx context.Context, t *transaction) (map[topicPartition]int32, error) {
	state, coordinator, err := s.describeTransaction(ctx, t.id)
	if err != nil {
		return nil, err
	}
	facts, err := s.coordinatorView(ctx, coordinator, slices.Collect(maps.Keys(t.unchecked)))
	if err != nil {
		return nil, err
	}
	if err := s.addOffsets(ctx, t, facts); err != nil {
		return nil, err
	}
	dropMarked := func() {
		maps.DeleteFunc(t.unchecked, func(tp topicPartition, w written) bool { return facts[tp] == nil || !w.mayHang(*facts[tp]) })
	}
	dropMarked()
	if err := s.addProducers(ctx, t, state.ProducerID, facts); err != nil {
		return nil, err
	}
	dropMarked()
	epochs := map[topicPartition]int32{}
	for tp := range t.unchecked {
		epochs[tp] = facts[tp].leaderEpoch
	}
	return epochs, nil
}

// describeTransaction returns the state of an id, and its coordinator. It fails
// while markers are being sent. An id that Kafka does not know has no State.
func (s *session) describeTransaction(ctx context.Context, id string) (*kmsg.DescribeTransactionsResponseTransactionState, int32, error) {
	req := kmsg.NewPtrDescribeTransactionsRequest()
	req.TransactionalIDs = []string{id}
	shard := s.admin.RequestSharded(ctx, req)[0]
	if shard.Err != nil {
		return nil, 0, shard.Err
	}
	states := shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates
	if len(states) != 1 {
		return nil, 0, errors.New("the coordinator did not describe the transaction")
	}
	state := &states[0]
	switch err := kerr.ErrorForCode(state.ErrorCode); {
	case errors.Is(err, kerr.TransactionalIDNotFound):
		state.State = ""
	case err != nil:
		return nil, 0, err
	case slices.Contains([]string{"PrepareCommit", "PrepareAbort", "PrepareEpochFence"}, state.State):
		return nil, 0, kerr.ConcurrentTransactions
	}
	return state, shard.Meta.NodeID, nil
}

// coordinatorView describes partitions as the broker that sends their markers
// sees them. It leaves out those that are gone, or to which we may not write.
func (s *session) coordinatorView(ctx context.Context, node int32, all []topicPartition) (map[topicPartition]*partitionFacts, error) {
	wanted := byTopic(all)
	topics, err := writableTopics(ctx, s.admin.Broker(int(node)), slices.AppendSeq([]string{}, maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}
	facts := map[topicPartition]*partitionFacts{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if !slices.Contains(wanted[*t.Topic], p.Partition) {
				continue
			}
			if p.Leader < 0 {
				return nil, noLeader(*t.Topic, p)
			}
			facts[topicPartition{*t.Topic, p.Partition}] = &partitionFacts{
				leaderEpoch: p.LeaderEpoch, readable: !denies(&t, kmsg.ACLOperationRead), end: unknown,
			}
		}
	}
	return facts, nil
}

// writableTopics describes those of the named topics that can hold our records. Nil names all.
func writableTopics(ctx context.Context, broker kmsg.Requestor, names []string) ([]kmsg.MetadataResponseTopic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = true
	if names != nil {
		req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	}
	for i := range names {
		req.Topics[i].Topic = &names[i]
	}
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return nil, err
	}
	var writable []kmsg.MetadataResponseTopic
	for _, t := range resp.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case t.Topic == nil || topicRefusal(*t.Topic, err) != nil:
		case err != nil:
			return nil, fmt.Errorf("look up topic %q: %w", *t.Topic, err)
		case !t.IsInternal && !denies(&t, kmsg.ACLOperationWrite):
			writable = append(writable, t)
		}
	}
	return writable, nil
}

// addOffsets adds the last stable offsets to facts, and the end offsets where t's own are unknown.
func (s *session) addOffsets(ctx context.Context, t *transaction, facts map[topicPartition]*partitionFacts) error {
	all := slices.Collect(maps.Keys(facts))
	blind := slices.DeleteFunc(slices.Clone(all), func(tp topicPartition) bool { return t.unchecked[tp].firstOffset != unknown })
	ends, err := s.latestOffsets(ctx, blind, readUncommitted)
	if err != nil {
		return err
	}
	stable, err := s.latestOffsets(ctx, all, readCommitted)
	if err != nil {
		return err
	}
	for tp, end := range ends {
		facts[tp].end = end
	}
	for tp, offset := range stable {
		facts[tp].stable = offset
	}
	return nil
}

// latestOffsets returns the offsets up to which a consumer can read. With an
// error, it returns those of the partitions that did answer.
func (s *session) latestOffsets(ctx context.Context, partitions []topicPartition, isolation int8) (map[topicPartition]int64, error) {
	if len(partitions) == 0 {
		return nil, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.TimeoutMillis = isolation, 0
	for name, numbers := range byTopic(partitions) {
		t := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = number, -1 // -1: the latest
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, failure := req.RequestWith(ctx, s.admin)
	if resp == nil {
		return nil, failure
	}
	offsets := make(map[topicPartition]int64, len(partitions))
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				failure = fmt.Errorf("list the offsets of partition %d of topic %q: %w", p.Partition, t.Topic, err)
				continue
			}
			offsets[topicPartition{t.Topic, p.Partition}] = p.Offset
		}
	}
	return offsets, failure
}

// addProducers adds to facts whether the producer has an open transaction, for the partitions that we may read.
func (s *session) addProducers(ctx context.Context, t *transaction, producerID int64, facts map[topicPartition]*partitionFacts) error {
	readable := slices.DeleteFunc(slices.Collect(maps.Keys(t.unchecked)), func(tp topicPartition) bool { return !facts[tp].readable })
	if len(readable) == 0 {
		return nil
	}
	req := kmsg.NewPtrDescribeProducersRequest()
	for name, numbers := range byTopic(readable) {
		req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: numbers})
	}
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return err
	}
	open := func(p kmsg.DescribeProducersResponseTopicPartitionActiveProducer) bool {
		return p.ProducerID == producerID && p.CurrentTxnStartOffset != unknown
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			// A partition that does not answer is judged by its offsets.
			if f := facts[topicPartition{topic.Topic, p.Partition}]; f != nil && p.ErrorCode == 0 {
				f.hangs = new(slices.ContainsFunc(p.ActiveProducers, open))
			}
		}
	}
	return nil
}

func byTopic(partitions []topicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range partitions {
		topics[tp.topic] = append(topics[tp.topic], tp.partition)
	}
	return topics
}
