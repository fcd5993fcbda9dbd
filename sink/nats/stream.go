package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"example.com/walpost/event"
)

// listWithin outlasts the 4 s for which a cluster waits for a consumer that is down.
const listWithin = 6 * time.Second

// stream is what JetStream last said of one. With interest retention, it acknowledges
// and discards any message that no consumer's filter matches.
type stream struct {
	name   string
	config *jetstream.StreamConfig // nil if JetStream does not tell
	readAt time.Time               // when config came
	err    error                   // why the last question had no answer

	// These are known only with interest retention.
	consumers []consumer
	listedAt  time.Time
	unlisted  bool // it has consumers, but walpost may not list them

	sentAt time.Time // of the first wave whose acknowledgements are not verified; zero if none

	silentAt time.Time // when its acknowledgements were last taken on trust; see judge
	warnedAt time.Time
}

// consumer has the fields that we read of one. The library's type rejects the policies of newer servers.
type consumer struct {
	Created time.Time
	Now     time.Time `json:"ts"`
	Config  struct {
		Durable   string   `json:"durable_name"`
		AckPolicy string   `json:"ack_policy"`
		Filter    string   `json:"filter_subject"`
		Filters   []string `json:"filter_subjects"`
	}

	existedAt time.Time // the earliest time, by our own clock, at which it certainly existed
}

// keeps reports whether the stream holds the subject's messages for c. One that is
// ephemeral and acknowledges nothing is somebody looking at the stream.
func (c *consumer) keeps(subject string) bool {
	switch {
	case c.Config.Durable == "" && c.Config.AckPolicy == "none":
		return false
	case c.Config.Filter != "":
		return matches(c.Config.Filter, subject)
	}
	return len(c.Config.Filters) == 0 || matchesAny(c.Config.Filters, subject)
}

func matchesAny(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return matches(filter, subject) })
}

func (s *stream) interest() bool {
	return s != nil && s.config != nil && s.config.Retention == jetstream.InterestPolicy
}

// silent reports whether JetStream has lately left a question about s unanswered.
func (s *stream) silent() bool { return !s.interest() && time.Since(s.silentAt) < silentFor }

func (s *stream) takes(subject string) bool {
	return s.config != nil && matchesAny(s.config.Subjects, subject)
}

// checkedSinceSent reports whether the configuration was asked for along with the unverified messages.
func (s *stream) checkedSinceSent() bool { return !s.sentAt.IsZero() && !s.readAt.Before(s.sentAt) }

// keeper returns the oldest consumer for which s keeps the subject's messages, or a
// refusal if s discards them. It returns neither if that does not depend on consumers,
// or cannot be known.
func (s *stream) keeper(subject string) (*consumer, *event.Refusal) {
	if s.interest() && s.unlisted && errors.Is(s.err, errForbidden) {
		// Its counts of messages cannot tell one that was dropped from one that was consumed at once.
		return nil, closedRefusal(s.name, "has interest retention, so it drops any event that no consumer's filter matches, "+
			"and walpost may not see the filters: allow this NATS user to publish to "+apiConsumers+s.name)
	}
	if !s.interest() || s.unlisted {
		return nil, nil
	}
	stored := anySubject // if it came here by a mapping in the server's configuration
	if s.takes(subject) {
		stored = transform(s.config.SubjectTransform, subject)
	}
	for i := range s.consumers {
		if s.consumers[i].keeps(stored) {
			return &s.consumers[i], nil
		}
	}
	return nil, s.discardRefusal(subject)
}

func (s *stream) discardRefusal(subject string) *event.Refusal {
	return closedRefusal(s.name, fmt.Sprintf("has interest retention and no consumer for subject %.260q, so it would acknowledge events "+
		"and drop them: add one with `nats consumer add`, or use limits or workqueue retention", subject))
}

// fault is why s cannot be judged now. It is nil if asking again would not help.
func (s *stream) fault() error {
	if !passing(s.err) {
		return nil
	}
	return fmt.Errorf("NATS stream %q does not answer (%w) whether it keeps events: "+
		"if it is not just electing a leader, bring back the servers that hold it", s.name, s.err)
}

// passing reports whether JetStream may yet answer a question that failed so. It never
// will to a user who may only publish, or about a stream of another account or domain.
func passing(err error) bool {
	switch code(err) {
	case jetstream.JSErrCodeStreamNotFound, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount:
		return false
	}
	return err != nil && !errors.Is(err, errForbidden) && !errors.Is(err, errNoResponders)
}

func (c *client) configure(s *stream, config *jetstream.StreamConfig) {
	s.config = config
	if s.interest() {
		c.interests.add(s.name)
	}
}

// configQuestion asks for s's configuration.
func (c *client) configQuestion(s *stream) question {
	return question{apiInfo + s.name, "", func(r *request) {
		s.err = r.err
		if passing(r.err) {
			return
		}
		if s.config != nil && (r.Config == nil || !slices.Equal(s.config.Subjects, r.Config.Subjects)) {
			c.outdated = true
		}
		s.readAt, s.silentAt = time.Now(), time.Time{}
		c.configure(s, r.Config)
		s.unlisted = r.State != nil && r.State.Consumers > 0 // until they are listed
	}}
}

// refresh asks for the streams' configurations, and for the consumers of those with interest retention.
func (c *client) refresh(ctx context.Context, streams []*stream) {
	questions := make([]question, len(streams))
	for i, s := range streams {
		questions[i] = c.configQuestion(s)
	}
	c.ask(ctx, questions)
	for _, s := range streams {
		if s.interest() && s.err == nil {
			s.err = c.listConsumers(ctx, s)
		}
	}
}

func (c *client) listConsumers(ctx context.Context, s *stream) error {
	asked := time.Now()
	var consumers []consumer
	for more := s.unlisted; more; {
		r := c.put(question{api: apiConsumers + s.name, body: fmt.Sprintf(`{"offset":%d}`, len(consumers))})
		c.await(ctx, []*request{r}, listWithin)
		if errors.Is(r.err, errForbidden) {
			s.listedAt = asked
		}
		if r.err != nil {
			return r.err
		}
		for _, found := range r.Consumers {
			found.existedAt = s.existedAt(found)
			consumers = append(consumers, found)
		}
		more = len(r.Consumers) > 0 && len(consumers)+len(r.Missing) < r.Total
	}
	slices.SortFunc(consumers, func(a, b consumer) int { return a.Created.Compare(b.Created) })
	s.consumers, s.listedAt, s.unlisted = consumers, asked, false
	return nil
}

// existedAt goes by the consumer's age, because the server's clock may differ from ours.
func (s *stream) existedAt(found consumer) time.Time {
	i, known := slices.BinarySearchFunc(s.consumers, found.Created, func(c consumer, t time.Time) int { return c.Created.Compare(t) })
	if known {
		return s.consumers[i].existedAt
	}
	return time.Now().Add(-max(found.Now.Sub(found.Created), 0))
}
