package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"example.com/walpost/event"
	"example.com/walpost/sink/ordered"
)

// sent is a message that has left, and what came of it.
type sent struct {
	*ordered.Message
	*request
	size int
}

// Publish believes a stream that answers "duplicate", because no other event has the same Nats-Msg-Id.
func (c *client) Publish(ctx context.Context, wave []ordered.Message) error {
	defer c.forget()
	questions, err := c.prepare(ctx, wave)
	if err != nil {
		return err
	}
	sentAt := time.Now()
	all, requests := c.send(wave)
	awaitAnswers := c.askLater(questions)
	c.await(ctx, requests, c.patience())
	routes := c.refuseHomeless(ctx, all)
	c.await(ctx, requests, giveUpAfter)
	broken := cmp.Or(context.Cause(ctx), context.Cause(c.life))
	refuseLongest(all, broken)

	for _, s := range all {
		switch {
		case s.Refusal != nil:
		case s.err == nil && s.Seq > 0:
			s.Acked = true
			c.acknowledged(s.Topic, s.Stream, sentAt)
		default:
			s.Refusal = s.refusal()
			if s.Refusal == nil && err == nil {
				err = cmp.Or(broken, s.fault(routes[s.Topic]))
			}
		}
	}
	if err != nil {
		return err
	}
	awaitAnswers(ctx) // Verify asks again for any that is missing
	return nil
}

// send puts the wave on its way, less the messages that it refuses.
func (c *client) send(wave []ordered.Message) ([]sent, []*request) {
	all, requests := make([]sent, 0, len(wave)), make([]*request, 0, len(wave))
	maxPayload := c.conn.MaxPayload()
	for i := range wave {
		m := &wave[i]
		keeper, discarded := c.bySubject[m.Topic].keeper(m.Topic)
		msg, size, refusal := message(c.session, m.Event, c.salt(keeper), maxPayload)
		m.Refusal = cmp.Or(discarded, refusal)
		if m.Refusal == nil {
			r := c.request(msg)
			all, requests = append(all, sent{m, r, size}), append(requests, r)
		}
	}
	return all, requests
}

// patience is how long a silence lasts before its cause is looked for. A plain
// subscriber to a subject that has no stream keeps the server from saying so. Once
// that has been seen we look sooner, or each such event would hold up all others.
func (c *client) patience() time.Duration {
	if time.Now().Before(c.hastyUntil) {
		return 10 * time.Millisecond
	}
	return time.Second
}

// refuseHomeless refuses the messages that no stream will answer for. One that is
// electing a leader does not answer either, so only JetStream's word counts.
func (c *client) refuseHomeless(ctx context.Context, all []sent) map[string]*route {
	lost := func(s sent) bool { return errors.Is(s.err, errSilent) || errors.Is(s.err, errNoResponders) }
	routes := map[string]*route{}
	for _, s := range all {
		if lost(s) {
			routes[s.Topic] = new(route)
		}
	}
	c.findRoutes(ctx, routes)
	for _, s := range all {
		if !lost(s) {
			continue
		}
		r, silent := routes[s.Topic], errors.Is(s.err, errSilent)
		s.Refusal = r.refusal(s.Topic)
		if !silent && r.stream == "" && errors.Is(r.err, errForbidden) { // we may not ask, and other subjects must not wait
			s.Refusal = event.Refuse(event.MissingTopic, "no stream answers for subject %.260q: create one, or bring back the servers that hold it", s.Topic)
		}
		if s.Refusal != nil && silent {
			s.err, c.hastyUntil = errNoResponders, time.Now().Add(time.Minute)
		}
	}
	return routes
}

// refuseLongest finds a culprit if the server has hung up on a line that was too
// long. It does not announce that limit.
func refuseLongest(all []sent, broken error) {
	if len(all) == 0 || broken == nil || !strings.Contains(strings.ToLower(broken.Error()), "maximum control line") {
		return
	}
	longest := slices.MaxFunc(all, func(a, b sent) int { return len(a.Topic) - len(b.Topic) })
	for _, s := range all {
		if s.Topic == longest.Topic && errors.Is(s.err, errSilent) {
			s.Refusal = event.Refuse(event.IllegalTopic, "subject %.260q is too long for the NATS server: raise its max_control_line", s.Topic)
		}
	}
}

// The error codes of JetStream that need telling apart.
const (
	codeTooLarge  jetstream.ErrorCode = 10054
	codeNotStored jetstream.ErrorCode = 10077
	codeSealed    jetstream.ErrorCode = 10109
	codeCounter   jetstream.ErrorCode = 10169
)

func code(err error) jetstream.ErrorCode {
	if e, ok := errors.AsType[*jetstream.APIError](err); ok {
		return e.ErrorCode
	}
	return 0
}

// refusal is nil for a fault that is not the event's or its subject's own.
func (s sent) refusal() *event.Refusal {
	switch code := code(s.err); {
	case errors.Is(s.err, errForbidden):
		return event.Refuse(event.UnauthorizedTopic, "walpost may not publish to subject %.260q: allow that in its NATS user's permissions", s.Topic)
	case code == codeTooLarge, code == codeNotStored && strings.Contains(s.Error.Description, "too large"):
		return tooLargeRefusal(s.Stream, s.size)
	case code == codeNotStored && strings.HasPrefix(s.Error.Description, "maximum"):
		return closedRefusal(s.Stream, "is full ("+s.Error.Description+") and discards new messages: consume them, or raise that limit")
	case code == codeSealed:
		return closedRefusal(s.Stream, isSealed)
	case code == codeCounter:
		return closedRefusal(s.Stream, isCounter)
	}
	return nil
}

// fault explains why the message must be sent again. r is nil if the stream answered.
func (s sent) fault(r *route) error {
	switch {
	case r == nil || s.Error != nil:
		return fmt.Errorf("NATS stream %q cannot store events now (%w): check the server's log, its disk, and the account's JetStream limits", s.Stream, s.err)
	case r.stream == "":
		return fmt.Errorf("no stream answers for subject %.260q, and %w", s.Topic, r.err)
	}
	return fmt.Errorf("NATS stream %q does not answer (%w): if it is not just electing a leader, bring back the servers that hold it", r.stream, s.err)
}
