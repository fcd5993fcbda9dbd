package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/internal/wait"
)

// Taking over a transactional id erases its last outcome at the coordinator, and
// a missing marker can be written only afterwards. So that a crash in between
// loses nothing, the same request stores the outcome, as the id's transaction
// timeout. No record is ever produced under these timeouts.
const (
	// A commit's repair that timed out would abort what it is to commit, so it gets Kafka's default maximum.
	commitTimeout      = 15*time.Minute - time.Millisecond
	shortCommitTimeout = transactionTimeout - time.Millisecond // for a broker with a lower maximum
	abortTimeout       = transactionTimeout - 2*time.Millisecond
)

// outcome is how an id's last transaction ended, if its markers are yet to be checked.
type outcome int

const (
	checked outcome = iota
	committed
	aborted
)

// outcomeOf reads the coordinator's record of an id. An open transaction with records is about to be aborted.
func outcomeOf(state string, timeout time.Duration) outcome {
	switch {
	case state == "":
		return checked
	case timeout == commitTimeout || timeout == shortCommitTimeout || state == "CompleteCommit":
		return committed
	case timeout == abortTimeout || state == "CompleteAbort" || state == "Ongoing":
		return aborted
	}
	return checked
}

// owner is a transactional id as we hold it, for writing markers alone.
type owner struct {
	id         string
	producerID int64
	epoch      int16
}

// initProducer takes over o.id, and stores the outcome with it. If o has a
// producer id, the coordinator refuses once another producer has taken over.
func (s *session) initProducer(ctx context.Context, o *owner, last outcome) error {
	timeouts := map[outcome][]time.Duration{
		checked:   {transactionTimeout},
		committed: {commitTimeout, shortCommitTimeout},
		aborted:   {abortTimeout},
	}
	for _, timeout := range timeouts[last] {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.ProducerID, req.ProducerEpoch = &o.id, o.producerID, o.epoch
		req.TransactionTimeoutMillis = int32(timeout.Milliseconds()) //nolint:gosec // at most 15 minutes
		resp, err := req.RequestWith(ctx, s.admin)
		if err != nil {
			return err
		}
		switch err := kerr.ErrorForCode(resp.ErrorCode); {
		case err == nil:
			o.producerID, o.epoch = resp.ProducerID, resp.ProducerEpoch
			return nil
		case !errors.Is(err, kerr.InvalidTransactionTimeout):
			return err
		}
	}
	return kerr.InvalidTransactionTimeout
}

// repair returns once t has every marker. It writes those that may be missing
// with an empty transaction of the same id and outcome, which is harmless in a
// partition that did have its marker.
func (s *session) repair(ctx context.Context, o *owner, t *transaction) error {
	for len(t.unchecked) > 0 {
		err := s.insist(ctx, "check the markers of", t.id, func() error {
			epochs, err := s.findHanging(ctx, t)
			if err != nil || len(epochs) == 0 {
				return err
			}
			if err := s.writeMarkers(ctx, o, t); err != nil {
				return err
			}
			// These markers can be skipped too.
			for tp, epoch := range epochs {
				t.unchecked[tp] = written{firstOffset: unknown, leaderEpoch: epoch}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) writeMarkers(ctx context.Context, o *owner, t *transaction) error {
	partitions := slices.Collect(maps.Keys(t.unchecked))
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = o.id, o.producerID, o.epoch
	for name, numbers := range byTopic(partitions) {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: numbers})
	}
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("add partition %d of topic %q: %w", p.Partition, topic.Topic, err)
			}
		}
	}
	err = s.insist(ctx, "write the markers of", t.id, func() error { return s.endTransaction(ctx, o, t.commit) })
	if err != nil {
		return err
	}
	s.Log.Warn().Str("transactional_id", t.id).Bool("commit", t.commit).
		Int("partitions", len(partitions)).Stringer("example", partitions[0]).
		Msg("wrote a transaction's markers again, since Kafka may have skipped them while a partition had no leader")
	return nil
}

func (s *session) endTransaction(ctx context.Context, o *owner, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = o.id, o.producerID, o.epoch, commit
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}
	if resp.Version >= 5 && resp.ProducerID >= 0 { // from this version on, each transaction has its own epoch
		o.producerID, o.epoch = resp.ProducerID, resp.ProducerEpoch
	}
	return nil
}

// insist calls try until it succeeds, or the transactional id is no longer ours.
// Unlike retry it may run beside a Send, and its first pauses are as short as
// the sending of markers. A watched call that waits for it reports the cause.
func (s *session) insist(ctx context.Context, action, id string, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		err = fmt.Errorf("%s transactional id %q: %w", action, id, err)
		if isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping,
			kerr.InvalidTxnState, kerr.InvalidTransactionTimeout) {
			return err
		}
		s.holdup.Store(new(s.explain(err)))
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
