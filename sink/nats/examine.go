package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
)

func (c *client) Examine(ctx context.Context, sample []event.Event) []sink.Finding {
	defer c.forget()
	findings := []sink.Finding{{
		Level: sink.OK, Check: "connection",
		Message: fmt.Sprintf("NATS %s at %s takes events of up to %s", c.conn.ConnectedServerVersion(), c.conn.ConnectedAddr(), console.Bytes(c.conn.MaxPayload())),
	}}

	var err error
	c.ask(ctx, []question{{apiNames, "", func(r *request) { err = apiFault(apiNames, r.err) }}})
	routes := map[string]*route{}
	switch {
	case err != nil:
		findings = append(findings, sink.Finding{Level: levelOf(err), Check: "jetstream", Message: err.Error()})
	case len(sample) == 0:
		findings = append(findings, sink.Finding{
			Level: sink.Warning, Check: "topic", Message: "no row names a subject yet, and events for one that no stream takes will wait for it",
			Fix: "create a stream with `nats stream add`",
		})
	default:
		for _, e := range sample {
			if CheckTopic(e.Topic) == nil {
				routes[e.Topic] = new(route)
			}
		}
		c.findRoutes(ctx, routes)
		findings = append(findings, c.examineConsumers(ctx, routes)...)
	}
	return append(findings, ordered.TopicFindings(ordered.NewWave(sample), func(subject string, messages []*ordered.Message) []sink.Finding {
		return c.examineSubject(subject, routes[subject], messages)
	})...)
}

// examineConsumers lists those of the routes' interest streams, and names the streams for which it cannot.
func (c *client) examineConsumers(ctx context.Context, routes map[string]*route) (findings []sink.Finding) {
	for _, r := range routes {
		if r.config != nil && r.config.Retention == jetstream.InterestPolicy {
			c.named(r.stream)
		}
	}
	streams := slices.SortedFunc(maps.Values(c.streams), func(a, b *stream) int { return cmp.Compare(a.name, b.name) })
	c.refresh(ctx, streams)
	for _, s := range streams {
		if s.err != nil {
			findings = append(findings, sink.Finding{
				Level: levelOf(s.err), Check: "stream",
				Message: fmt.Sprintf("%s has interest retention, so it drops any event that no consumer's filter matches, "+
					"and walpost cannot see the filters, because %v", s.name, apiFault(apiConsumers+s.name, s.err)),
			})
		}
	}
	return findings
}

// examineSubject looks only at the messages if r is nil.
func (c *client) examineSubject(subject string, r *route, messages []*ordered.Message) []sink.Finding {
	var closed *event.Refusal
	if r != nil {
		_, discarded := c.streams[r.stream].keeper(subject)
		closed = cmp.Or(r.refusal(subject), discarded)
	}
	for _, m := range messages {
		_, size, refusal := message(c.session, m.Event, "", c.conn.MaxPayload())
		m.Refusal = cmp.Or(closed, refusal, r.sizeRefusal(size))
	}
	switch {
	case r == nil || closed != nil:
		return nil
	case r.config == nil:
		return []sink.Finding{{Level: levelOf(r.err), Check: "topic", Message: fmt.Sprintf("the stream of subject %s was not checked, because %v", subject, r.err)}}
	}
	return append([]sink.Finding{{
		Level: sink.OK, Check: "topic",
		Message: fmt.Sprintf("%s goes to stream %s, which has %s and drops duplicates for %s", subject, r.stream, console.Count(r.config.Replicas, "replica"), r.config.Duplicates),
	}}, r.risks()...)
}

func (r *route) sizeRefusal(size int) *event.Refusal {
	if r == nil || r.config == nil || r.config.MaxMsgSize <= 0 || size <= int(r.config.MaxMsgSize) {
		return nil
	}
	return tooLargeRefusal(r.stream, size)
}

// levelOf lets a user who may only publish pass.
func levelOf(err error) sink.Level {
	if errors.Is(err, errForbidden) {
		return sink.Warning
	}
	return sink.Fault
}

// risks names each way in which the stream loses what it has acknowledged.
func (r *route) risks() (findings []sink.Finding) {
	add := func(level sink.Level, risk, fix string) {
		findings = append(findings, sink.Finding{Level: level, Check: "stream", Message: r.stream + " " + risk, Fix: fix})
	}
	cfg := r.config
	switch {
	case cfg.Storage == jetstream.MemoryStorage:
		add(sink.Fault, "is kept in memory, so restarting its servers loses delivered events", "make it anew with --storage file")
	case cfg.PersistMode == jetstream.AsyncPersistMode:
		add(sink.Fault, "acknowledges before it writes, so a crash of the server loses delivered events", "make it anew with the default persist_mode")
	case cfg.Replicas <= 1:
		add(sink.Warning, "has 1 replica, so a power cut loses what that server has not synced: by default, up to 2 minutes of events",
			"in production, give it 3 replicas, or set sync_interval: always in the server's jetstream block")
	}
	if cfg.Discard == jetstream.DiscardOld && (cfg.MaxMsgs > 0 || cfg.MaxBytes > 0) || cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject {
		add(sink.Warning, "deletes its oldest events at max_msgs, max_bytes or max_msgs_per_subject, read or not", "leave room for a consumer's longest outage, or set discard to new")
	}
	if cfg.MaxAge > 0 {
		add(sink.OK, "deletes events after "+cfg.MaxAge.String()+", read or not", "")
	}
	return findings
}
