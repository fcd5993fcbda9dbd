package kafka

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/event"
	"example.com/walpost/sink"
)

func TestWhenAMarkerMayBeMissing(t *testing.T) {
	ours := written{firstOffset: 10, leaderEpoch: 3}
	for name, c := range map[string]struct {
		written
		now  partitionFacts
		want bool
	}{
		"stable past it":                  {ours, partitionFacts{stable: 11, end: unknown, leaderEpoch: 5}, false},
		"stable at it":                    {ours, partitionFacts{stable: 10, end: unknown, leaderEpoch: 3}, true},
		"held by another, same leader":    {ours, partitionFacts{stable: 9, end: unknown, leaderEpoch: 3}, false},
		"held by another, new leader":     {ours, partitionFacts{stable: 9, end: unknown, leaderEpoch: 5}, true},
		"held by another, as leader says": {ours, partitionFacts{stable: 9, end: unknown, leaderEpoch: 5, hangs: new(false)}, false},
		"inherited, nothing open":         {nothingKnown, partitionFacts{stable: 9, end: 9}, false},
		"inherited, something open":       {nothingKnown, partitionFacts{stable: 8, end: 9}, true},
	} {
		require.Equal(t, c.want, c.mayHang(c.now), name)
	}
}

func TestAnIDWaitsForTheCheckOfItsMarkers(t *testing.T) {
	t.Parallel()
	f := newFake(t, Config{ExactlyOnce: true}, 1)
	topic := f.topic(1)
	f.resume()
	fault := f.fail(kmsg.ListOffsets, topic, kerr.OffsetNotAvailable)
	events := newEvents(topic, 5, 1, 1)
	for _, e := range events[:4] {
		f.send(e)
	}
	produced := f.count(kmsg.Produce)
	done := f.background(events[4])
	f.awaitRetry("check the markers of")
	require.Zero(t, produced.Hits())
	fault.Remove()
	require.NoError(t, <-done)
	f.audit(topic, events...)
}

func TestAnotherProducersOpenTransactionHoldsUpNoRelay(t *testing.T) {
	t.Parallel()
	r := brokerRig(t, Config{ExactlyOnce: true})
	other := newRig(t, r.bed, r.cfg)
	topic := r.topic(1)
	other.resume()
	r.resume()
	theirs, ours := newEvents(topic, 1, 1, 1), newEvents(topic, 12, 1, 1)
	require.NoError(t, other.current.Send(r.ctx(), theirs))
	for _, e := range ours {
		r.send(e)
	}
	require.NoError(t, other.current.Commit(r.ctx(), []byte("theirs")))
	r.audit(topic, append(theirs, ours...)...)
	require.NotContains(t, r.log.String(), "markers")
}

func TestResumeChecksOnlyTheRelaysOwnTopics(t *testing.T) {
	t.Parallel()
	f := newFake(t, Config{ExactlyOnce: true}, 1)
	ours, unrelated := f.topic(1), f.topic(1)
	f.send(newEvent(ours, "a", 1))
	require.NoError(t, f.current.Send(f.ctx(), newEvents(ours, 1, 1, 1)))
	f.current.Close()
	f.fail(kmsg.ListOffsets, unrelated, kerr.LeaderNotAvailable)
	require.Equal(t, "token", f.resume())
}

func TestPositionsNeedAMajorityInSync(t *testing.T) {
	t.Parallel()
	f := newFake(t, Config{ExactlyOnce: true}, 3)
	f.resume()
	require.Equal(t, "2", f.setting(positionsTopic, "min.insync.replicas"))

	weak := newFake(t, Config{ExactlyOnce: true}, 3)
	weak.create(positionsTopic, 1, "cleanup.policy", "compact", "min.insync.replicas", "1")
	weak.resume()
	require.Contains(t, weak.log.String(), "min.insync.replicas=2")
	examine, err := Examiner(weak.cfg)
	require.NoError(t, err)
	found := examine(weak.ctx(), nil)
	require.Equal(t, sink.Warning, found[len(found)-1].Level)
	require.Contains(t, fmt.Sprint(found), "--topic walpost.positions --add-config min.insync.replicas=2")
}

// skipNextMarkers makes the broker report the next transaction as ended, and leave it open until its id ends another.
func (f *fake) skipNextMarkers() {
	var skipped *kmsg.EndTxnRequest // the broker runs one control function at a time
	var done bool
	f.broker.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		f.broker.KeepControl()
		switch req := req.(type) {
		case *kmsg.EndTxnRequest:
			if skipped == nil {
				skipped = req
				return req.ResponseKind(), nil, true
			}
			done = done || req.TransactionalID == skipped.TransactionalID
		case *kmsg.InitProducerIDRequest:
			if skipped != nil && !done && *req.TransactionalID == skipped.TransactionalID {
				resp := req.ResponseKind().(*kmsg.InitProducerIDResponse)
				resp.ProducerID, resp.ProducerEpoch = skipped.ProducerID, skipped.ProducerEpoch
				return resp, nil, true
			}
		case *kmsg.DescribeTransactionsRequest:
			if skipped != nil && !done && req.TransactionalIDs[0] == skipped.TransactionalID {
				resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
				resp.TransactionStates = []kmsg.DescribeTransactionsResponseTransactionState{{
					TransactionalID: skipped.TransactionalID, State: "CompleteCommit",
					ProducerID: skipped.ProducerID, ProducerEpoch: skipped.ProducerEpoch,
				}}
				return resp, nil, true
			}
		}
		return nil, nil, false
	})
}

// TestMarkersThatKafkaSkips has these cases and more on Apache Kafka.
func TestASkippedCommitMarkerIsWritten(t *testing.T) {
	t.Parallel()
	for name, after := range map[string]func(f *fake, topic string) []*event.Event{
		"in silence": func(*fake, string) []*event.Event { return nil },
		"after a crash": func(f *fake, _ string) []*event.Event {
			f.current.Close()
			require.Equal(f, "token", f.resume())
			return nil
		},
		"before its id aborts": func(f *fake, topic string) []*event.Event {
			events := newEvents(topic, 4, 4, 1)
			poisoned(events[3])
			for _, e := range events {
				f.sendAcrossSessions(e)
			}
			return events
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, Config{ExactlyOnce: true}, 1)
			topic := f.topic(1)
			f.validate(topic)
			f.resume()
			f.skipNextMarkers()
			first := newEvent(topic, "a", 1)
			f.send(first)
			events := append(after(f, topic), first)
			f.awaitStable(topic)
			f.audit(topic, events...)
		})
	}
}

// awaitStable waits until no open transaction holds up the topic's consumers.
func (r *rig) awaitStable(topic string) {
	r.poll("no transaction is open in "+topic, func() bool {
		end, endErr := r.admin.ListEndOffsets(r.ctx(), topic)
		stable, stableErr := r.admin.ListCommittedOffsets(r.ctx(), topic)
		if endErr != nil || stableErr != nil || end.Error() != nil || stable.Error() != nil {
			return false
		}
		return stable[topic][0].Offset >= end[topic][0].Offset
	})
}

func TestHealthyMarkersNeedOnlyTheStableOffsets(t *testing.T) {
	t.Parallel()
	f := newFake(t, Config{ExactlyOnce: true}, 1)
	topic := f.topic(3)
	f.resume()
	listed, described := f.count(kmsg.ListOffsets), f.count(kmsg.DescribeTransactions)
	const transactions = 120
	for range transactions {
		f.send(newEvents(topic, 6, 6, 1)...)
	}
	t.Logf("%d ListOffsets requests for %d transactions", listed.Hits(), transactions)
	require.LessOrEqual(t, listed.Hits(), transactions)
	require.Zero(t, described.Hits())
}
