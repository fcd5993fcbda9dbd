package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/walpost/event"
)

// checkAfter is how long a transaction's markers go unchecked if its id is not needed.
const checkAfter = 500 * time.Millisecond

// errRepaired ends a session, since a repair takes the id away from its producer.
var errRepaired = explained{errors.New("a transaction's markers were written again: starting afresh with new producers")}

// check is a transaction of this session on its way through the checker.
type check struct {
	transaction           // the checker's, until done
	producer    *producer // likewise
	topics      []string  // never changed

	done chan struct{}
	err  error // why the id must not be used again
}

// passed reports whether the transaction is known to have every marker. So it is if there was none.
func (c *check) passed() bool {
	if c == nil {
		return true
	}
	select {
	case <-c.done:
		return c.err == nil
	default:
		return false
	}
}

// checker checks and repairs the markers of a session's transactions, while the
// other ids take their turns. One request to each leader usually covers several.
type checker struct {
	*session
	ended   chan *check   // has room for one of each id
	hurry   chan struct{} // the oldest one's id is next but one
	pending []*check      // oldest first
}

func (c *checker) needSoon() { event.Signal(c.hurry) }

// run returns when ctx ends.
func (c *checker) run(ctx context.Context) {
	for ctx.Err() == nil {
		if len(c.pending) == 0 {
			select {
			case first := <-c.ended:
				c.pending = append(c.pending, first)
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-c.hurry:
		case <-time.After(checkAfter):
		case <-ctx.Done():
			return
		}
		for len(c.ended) > 0 {
			c.pending = append(c.pending, <-c.ended)
		}
		c.checkPending(ctx)
	}
}

// checkPending finishes the oldest check, and the others that need no more than the last stable offsets.
func (c *checker) checkPending(ctx context.Context) {
	partitions := map[topicPartition]written{}
	for _, p := range c.pending {
		maps.Copy(partitions, p.unchecked)
	}
	stable, _ := c.latestOffsets(ctx, slices.Collect(maps.Keys(partitions)), readCommitted) // one that failed stays unchecked
	for _, p := range c.pending {
		p.dropStable(stable)
	}
	oldest := c.pending[0]
	if len(oldest.unchecked) > 0 {
		oldest.err = c.examine(ctx, oldest)
	}
	c.pending = slices.DeleteFunc(c.pending, func(p *check) bool {
		if p != oldest && len(p.unchecked) > 0 {
			return false
		}
		close(p.done)
		return true
	})
}

// examine takes a closer look at a transaction, and repairs it if it may hang.
func (c *checker) examine(ctx context.Context, p *check) error {
	err := c.insist(ctx, "check the markers of", p.id, func() error {
		_, err := c.findHanging(ctx, &p.transaction)
		return err
	})
	if err != nil || len(p.unchecked) == 0 {
		return err
	}
	o, err := c.takeFromProducer(ctx, p)
	if err != nil {
		return err
	}
	if err := c.repair(ctx, o, &p.transaction); err != nil {
		return err
	}
	return errRepaired
}

// takeFromProducer takes over the id, unless another instance has done so.
func (c *checker) takeFromProducer(ctx context.Context, p *check) (*owner, error) {
	producerID, epoch, err := p.producer.client.ProducerID(ctx)
	if err != nil {
		return nil, fmt.Errorf("repair transactional id %q: %w", p.id, err)
	}
	// The coordinator would abort a successor's open transaction before it compared the epochs.
	err = c.insist(ctx, "repair", p.id, func() error {
		state, _, err := c.describeTransaction(ctx, p.id)
		if err == nil && (state.ProducerID != producerID || state.ProducerEpoch != epoch) {
			return kerr.ProducerFenced
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	o, last := &owner{p.id, producerID, epoch}, aborted
	if p.commit {
		last = committed
	}
	return o, c.insist(ctx, "repair", p.id, func() error { return c.initProducer(ctx, o, last) })
}
