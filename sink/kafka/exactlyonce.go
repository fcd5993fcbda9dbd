package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/event"
)

// maxRedos bounds the transactions that one Send may abort. One is the rule.
const maxRedos = 16

const transactionTimeout = 40 * time.Second

// exactlyOnce makes each Send and its Commit one Kafka transaction.
//
// A broker needs a pause between two transactions of one producer, so four take
// turns. Order holds across them because a transaction begins only when the one
// before it has ended, and consumers read a partition by offset.
//
// Once Resume has returned, no producer is ever replaced: a new one would fence
// whichever instance has taken over, and then repeat its events. What would
// need one ends the session instead.
type exactlyOnce struct {
	*session
	producers [4]*producer
	turn      int
	open      bool   // whether producers[turn] is in a transaction
	written   []byte // the token that this transaction holds already

	checker *checker  // nil on a broker that cannot describe transactions
	checks  [4]*check // of each producer's last transaction
	running sync.WaitGroup
}

func (e *exactlyOnce) Close() {
	e.close(e.producers[:]...)
	e.running.Wait()
}

func (e *exactlyOnce) transactionalID(i int) string {
	return fmt.Sprintf("%s%s-%d", transactionalPrefix, e.RelayID, i)
}

func (e *exactlyOnce) Resume(ctx context.Context) ([]byte, error) {
	if err := e.retry(ctx, func() error { return e.preparePositions(ctx) }); err != nil {
		return nil, err
	}
	if err := e.retry(ctx, func() error { return e.startChecking(ctx) }); err != nil {
		return nil, err
	}
	if err := e.retry(ctx, func() error { return e.fence(ctx) }); err != nil {
		return nil, err
	}
	// Only now is every transaction of earlier sessions committed or aborted.
	var token []byte
	err := e.retry(ctx, func() (err error) {
		token, err = e.lastToken(ctx)
		return err
	})
	return token, err
}

// startChecking checks the markers of earlier sessions, and starts the checker for this one's.
func (e *exactlyOnce) startChecking(ctx context.Context) error {
	able, err := e.describesTransactions(ctx)
	if err != nil || !able {
		return err
	}
	var ids []string
	for i := range e.producers {
		ids = append(ids, e.transactionalID(i))
	}
	if err := e.repairEarlierSessions(ctx, ids); err != nil {
		return err
	}
	e.checker = &checker{session: e.session, ended: make(chan *check, len(ids)), hurry: make(chan struct{}, 1)}
	e.running.Go(func() { e.checker.run(e.life) })
	return nil
}

// fence takes over the ids in the order in which they are then used, so of two
// rivals, one that commits has not been overtaken by the other.
func (e *exactlyOnce) fence(ctx context.Context) error {
	for i := range e.producers {
		e.producers[i].close()
		id := e.transactionalID(i)
		p, err := e.newProducer(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout))
		if err != nil {
			return err
		}
		e.producers[i] = p
		if _, _, err := p.client.ProducerID(ctx); err != nil {
			return fmt.Errorf("take over transactional id %q: %w", id, err)
		}
	}
	return nil
}

// Expect, called before Send, gives the token that Commit will probably get. It
// then travels with the events, which saves Commit a round trip if it was right.
func (e *exactlyOnce) Expect(token []byte) { e.rider = bytes.Clone(token) }

func (e *exactlyOnce) Send(ctx context.Context, events []*event.Event) error {
	if len(events) == 0 {
		return nil
	}
	if e.remembered > maxTopics {
		return fmt.Errorf("events went to more than %d topics: starting afresh to forget them", maxTopics)
	}
	e.enqueue(events)
	if err := e.sendClean(ctx); err != nil {
		e.producers[e.turn].close() // it may still hold the events
		return e.failure(ctx, err)
	}
	// The producers notice one by one, which would move keys back and forth.
	if e.partitioner.moved.Load() {
		return errors.New("a topic's partition count changed: starting afresh so that every producer uses the new one")
	}
	e.queues.finish()
	return nil
}

// sendClean leaves open a transaction in which no record failed. A record batch
// that was refused on a retry may have been written by the first try, so a
// transaction with a failure serves only to find the culprits.
func (e *exactlyOnce) sendClean(ctx context.Context) error {
	for range maxRedos {
		p, err := e.begin(ctx)
		if err != nil {
			return err
		}
		p.spoilt = false
		expected := e.rider
		if err = e.deliver(ctx, p); e.rider == nil {
			e.written = expected
		}
		if err != nil && (!errors.Is(err, errTopicRefused) || vanished(err)) || !p.spoilt {
			return err
		}
		if err := e.finish(ctx, kgo.TryAbort); err != nil {
			return fmt.Errorf("abort the transaction: %w", err)
		}
		e.queues.rewind()
	}
	return fmt.Errorf("the broker refused records in %d transactions in a row", maxRedos)
}

func (e *exactlyOnce) Commit(ctx context.Context, token []byte) error {
	p, err := e.begin(ctx)
	if err == nil && (e.written == nil || !bytes.Equal(e.written, token)) {
		err = e.writeToken(ctx, p, token)
	}
	if err == nil {
		err = e.finish(ctx, kgo.TryCommit)
	}
	if err != nil {
		return e.failure(ctx, fmt.Errorf("commit the transaction: %w", err))
	}
	return nil
}

// begin returns the producer whose turn it is, in a transaction.
func (e *exactlyOnce) begin(ctx context.Context) (*producer, error) {
	p := e.producers[e.turn]
	if e.open {
		return p, nil
	}
	if err := e.awaitCheck(ctx); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, e.end)() // the call takes no context, and can ask the broker
	if err := p.client.BeginTransaction(); err != nil {
		return nil, fmt.Errorf("begin a transaction: %w", err)
	}
	e.open = true
	p.firstOffsets = map[topicPartition]int64{}
	e.tokenHeaders = topicsHeader(e.checks[:], e.queues.all)
	return p, nil
}

// awaitCheck returns once the last transaction of the producer whose turn it is
// has every marker. The next producer's is then checked during this one's turn.
func (e *exactlyOnce) awaitCheck(ctx context.Context) error {
	if last := e.checks[e.turn]; !last.passed() {
		e.checker.needSoon()
		err := e.watched(ctx, func() error {
			select {
			case <-last.done:
				return last.err
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
		if err != nil {
			return err
		}
	}
	if !e.checks[(e.turn+1)%len(e.checks)].passed() {
		e.checker.needSoon()
	}
	return nil
}

func (e *exactlyOnce) finish(ctx context.Context, how kgo.TransactionEndTry) error {
	turn := e.turn
	e.rider, e.written = nil, nil
	e.open, e.turn = false, (turn+1)%len(e.producers)
	if err := e.watched(ctx, func() error { return e.producers[turn].client.EndTransaction(ctx, how) }); err != nil {
		return err
	}
	if e.checker != nil {
		e.checks[turn] = e.newCheck(turn, how == kgo.TryCommit)
		e.checker.ended <- e.checks[turn]
	}
	return nil
}

func (e *exactlyOnce) newCheck(turn int, commit bool) *check {
	c := &check{producer: e.producers[turn], done: make(chan struct{})}
	c.id, c.commit = e.transactionalID(turn), commit
	c.unchecked = make(map[topicPartition]written, len(c.producer.firstOffsets))
	for tp, offset := range c.producer.firstOffsets {
		c.unchecked[tp] = written{firstOffset: offset, leaderEpoch: e.topics[tp.topic].leaderEpoch(tp.partition)}
		c.topics = addTopic(c.topics, tp.topic)
	}
	return c
}

func (e *exactlyOnce) failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return e.explain(err)
}
