package nats

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/walpost/event"
	"example.com/walpost/sink/ordered"
)

// maxSubjects is how many subjects' streams are remembered between Sends.
const maxSubjects = 1 << 16

// directory knows which stream takes a subject, for one goroutine.
type directory struct {
	streams    map[string]*stream // by name
	bySubject  map[string]*stream
	unverified []*stream // those whose sentAt is set
	outdated   bool      // a stream has gone, or changed its subjects
}

func newDirectory() directory {
	return directory{streams: map[string]*stream{}, bySubject: map[string]*stream{}}
}

func (d *directory) named(name string) *stream {
	if d.streams[name] == nil {
		d.streams[name] = &stream{name: name}
	}
	return d.streams[name]
}

// streamOf returns nil if no known stream takes the subject.
func (d *directory) streamOf(subject string) *stream {
	if s := d.bySubject[subject]; s != nil {
		return s
	}
	for _, s := range d.streams {
		if s.takes(subject) {
			d.bySubject[subject] = s
			return s
		}
	}
	return nil
}

// acknowledged notes that the named stream has answered for a message which left at sentAt.
func (d *directory) acknowledged(subject, name string, sentAt time.Time) {
	s := d.bySubject[subject]
	if s == nil || s.name != name {
		s = d.named(name)
		d.bySubject[subject] = s
	}
	if s.sentAt.IsZero() {
		s.sentAt = sentAt
		d.unverified = append(d.unverified, s)
	}
}

// locate returns the streams of the subjects, each once, and asks JetStream about the
// subjects that are new. The error is for a question that it may yet answer.
func (c *client) locate(ctx context.Context, subjects []string) (_ []*stream, err error) {
	found := map[*stream]bool{}
	routes := map[string]*route{}
	for _, subject := range subjects {
		if s := c.streamOf(subject); s != nil {
			found[s] = true
		} else if CheckTopic(subject) == nil {
			routes[subject] = new(route)
		}
	}
	if !c.interests.empty() || time.Since(c.silentAt) > silentFor {
		c.findRoutes(ctx, routes)
	}
	for subject, r := range routes {
		if passing(r.err) {
			err = fmt.Errorf("find the stream of subject %.260q: %w", subject, r.err)
		}
		if r.stream != "" {
			s := c.named(r.stream)
			c.configure(s, r.config)
			c.bySubject[subject] = s
			found[s] = true
		}
	}
	if c.interests.empty() && ctx.Err() == nil && c.unanswered(err) {
		c.silentAt, err = time.Now(), nil
	}
	return slices.Collect(maps.Keys(found)), err
}

// prepare brings what is known of the wave's interest streams up to date. For its other
// streams it returns the questions that show a change of retention. Those travel with
// the messages, so that they cost no round trip.
func (c *client) prepare(ctx context.Context, wave []ordered.Message) ([]question, error) {
	if (c.outdated || len(c.bySubject) > maxSubjects) && len(c.unverified) == 0 {
		c.directory = newDirectory()
	}
	var subjects []string
	for i, m := range wave {
		if i == 0 || m.Topic != wave[i-1].Topic {
			subjects = append(subjects, m.Topic)
		}
	}
	streams, _ := c.locate(ctx, subjects) // an acknowledgement names its stream too, for Verify to judge
	var stale []*stream
	var questions []question
	for _, s := range streams {
		switch {
		case s.interest() && time.Since(s.listedAt) > ordered.VerifyEvery:
			stale = append(stale, s)
		case !s.interest() && s.sentAt.IsZero() && s.silentAt.IsZero():
			questions = append(questions, c.configQuestion(s))
		}
	}
	c.refresh(ctx, stale)
	for _, s := range stale {
		if err := s.fault(); err != nil {
			return nil, err
		}
	}
	return questions, nil
}

// Verify refuses the subjects of interest streams that have not had a consumer since their messages left.
func (c *client) Verify(ctx context.Context, subjects []string) (map[string]*event.Refusal, error) {
	defer c.forget()
	streams, err := c.locate(ctx, subjects)
	if err != nil {
		return nil, err
	}
	streams = slices.DeleteFunc(streams, func(s *stream) bool { return s.silent() || !s.interest() && s.checkedSinceSent() })
	c.refresh(ctx, streams)
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	for _, s := range streams {
		if err := c.judge(s); err != nil {
			return nil, err
		}
	}
	refusals := map[string]*event.Refusal{}
	for _, subject := range subjects {
		s := c.streamOf(subject)
		keeper, refusal := s.keeper(subject)
		if keeper != nil && !s.sentAt.IsZero() && keeper.existedAt.After(s.sentAt) {
			refusal = s.discardRefusal(subject)
		}
		if refusal != nil {
			refusals[subject] = refusal
			c.discardedAt.Store(time.Now().UnixNano())
		}
	}
	for _, s := range c.unverified {
		s.sentAt = time.Time{}
	}
	c.unverified = c.unverified[:0]
	return refusals, nil
}

// salt changes the ids of messages for an interest stream whenever it may have discarded
// some. It remembers their ids too, and would take the next attempt for a duplicate.
func (c *client) salt(keeper *consumer) string {
	if keeper == nil {
		return ""
	}
	return fmt.Sprint(keeper.Created.UnixNano(), c.discardedAt.Load())
}
