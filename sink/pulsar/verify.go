package pulsar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/walpost/event"
)

// Verify refuses the topics that have lost their last subscription. A subscription starts
// at the end of its topic, so one that is made later would not get their events.
func (c *client) Verify(ctx context.Context, names []string) (map[string]*event.Refusal, error) {
	defer context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })()
	refusals := map[string]*event.Refusal{}
	for some := range slices.Chunk(names, maxTopics) {
		topics := c.admit(some)
		var group errgroup.Group
		for _, t := range topics {
			group.Go(func() error { return c.verify(t) })
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		for _, t := range topics {
			if !t.keeping.keeps() {
				refusals[t.name] = t.refusal
			}
		}
	}
	return refusals, nil
}

// verify leaves t refused, unless it keeps its events.
func (c *client) verify(t *topic) error {
	if t.refusal != nil && !t.keeping.keeps() {
		return nil // a later wave found that, and a subscription made since then came too late
	}
	err := c.vet(t)
	if errors.Is(err, errDenied) { // the other topics must not wait for a permission
		c.refuse(t, unauthorizedRefusal(t.name))
		return nil
	}
	return err
}

// vet refuses t if it is missing, or does not keep its events.
func (c *client) vet(t *topic) error {
	k, err := c.admin.keepingAgain(c.life, t.name, t.keeping)
	switch {
	case errors.Is(err, errNotFound):
		c.refuse(t, missingRefusal(t.name))
	case err != nil:
		return fmt.Errorf("ask the admin API whether topic %q keeps its events: %w", t.name, err)
	case !k.keeps():
		c.refuse(t, unkeptRefusal(t.name))
	default:
		t.keeping, t.vettedAt = k, time.Now()
	}
	return nil
}

func (c *client) refuse(t *topic, why *event.Refusal) {
	c.release(t)
	t.keeping, t.refusal, t.refusedAt = keeping{}, why, time.Now()
}
