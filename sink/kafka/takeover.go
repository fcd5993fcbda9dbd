package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// inherited is a transactional id that was taken over from an earlier session.
type inherited struct {
	owner
	last outcome
	// open are the partitions of a transaction that we found open, and so aborted.
	open []topicPartition
}

// describesTransactions reports whether the broker has the requests with which
// markers are checked. One from before Kafka 3.0 lacks them, and skips no marker.
func (s *session) describesTransactions(ctx context.Context) (bool, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "walpost", "1"
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return false, err
	}
	has := func(key kmsg.Key) bool {
		return slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == key.Int16() })
	}
	return has(kmsg.DescribeTransactions) && has(kmsg.DescribeProducers), nil
}

// repairEarlierSessions stops the relay's earlier sessions, and returns once
// the last transaction of each of the ids has every marker.
func (s *session) repairEarlierSessions(ctx context.Context, ids []string) error {
	all := make([]inherited, len(ids))
	for i, id := range ids {
		all[i].id = id
		if err := s.insist(ctx, "take over", id, func() error { return s.takeOver(ctx, &all[i]) }); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(all, func(in inherited) bool { return in.last != checked }) {
		return nil
	}
	recent, err := s.uncheckedTopics(ctx)
	if err != nil {
		return err
	}
	for _, in := range all {
		partitions := in.open
		switch {
		case in.last == committed:
			partitions, err = s.partitionsOf(ctx, recent)
		case in.last == aborted && in.open == nil:
			// It need not have got as far as its position record, so it can be in any topic.
			partitions, err = s.partitionsOf(ctx, nil)
		}
		if err != nil {
			return err
		}
		t := &transaction{id: in.id, commit: in.last == committed, unchecked: map[topicPartition]written{}}
		for _, tp := range partitions {
			t.unchecked[tp] = nothingKnown
		}
		if err := s.repair(ctx, &in.owner, t); err != nil {
			return err
		}
	}
	return nil
}

// takeOver makes one attempt. The coordinator refuses the attempt with which it aborts an open transaction.
func (s *session) takeOver(ctx context.Context, in *inherited) error {
	state, _, err := s.describeTransaction(ctx, in.id)
	if err != nil {
		return err
	}
	in.last = outcomeOf(state.State, time.Duration(state.TimeoutMillis)*time.Millisecond)
	switch {
	case state.State == "Ongoing" && in.last == committed:
		// A repair was interrupted, and taking over would abort it.
		if err := s.endTransaction(ctx, &owner{in.id, state.ProducerID, state.ProducerEpoch}, true); err != nil {
			return err
		}
	case state.State == "CompleteAbort" && in.last == committed:
		s.Log.Error().Str("transactional_id", in.id).Msg("Kafka aborted the repair of a committed transaction, so consumers may miss " +
			"events from just before a partition lost its leader; `walpost replay --since` can send them again")
	case state.State == "Ongoing" && state.TimeoutMillis != int32(abortTimeout.Milliseconds()):
		in.open = nil
		for _, t := range state.Topics {
			for _, partition := range t.Partitions {
				in.open = append(in.open, topicPartition{t.Topic, partition})
			}
		}
	}
	in.producerID, in.epoch = unknown, unknown
	return s.initProducer(ctx, &in.owner, in.last)
}

// partitionsOf lists the partitions of those topics to which we may write. Nil names all.
func (s *session) partitionsOf(ctx context.Context, names []string) ([]topicPartition, error) {
	topics, err := writableTopics(ctx, s.admin, names)
	if err != nil {
		return nil, err
	}
	var partitions []topicPartition
	for _, t := range topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, topicPartition{*t.Topic, p.Partition})
		}
	}
	return partitions, nil
}
