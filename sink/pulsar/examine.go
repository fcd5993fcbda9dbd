package pulsar

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
)

func (c *client) Examine(ctx context.Context, sample []event.Event) []sink.Finding {
	defer context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })()
	brokerBytes := c.admin.maxBytes(ctx)
	connection := sink.Finding{Level: sink.OK, Check: "connection", Message: c.host.String() + " answers"}
	if c.admin.version != "" {
		connection.Message += ", and is Pulsar " + c.admin.version
	}
	return append([]sink.Finding{connection}, ordered.TopicFindings(ordered.NewWave(sample), func(name string, messages []*ordered.Message) []sink.Finding {
		return c.examineTopic(ctx, name, messages, brokerBytes)
	})...)
}

func (c *client) examineTopic(ctx context.Context, name string, messages []*ordered.Message, brokerBytes int) []sink.Finding {
	var findings []sink.Finding
	var p policies
	t := &topic{name: name}
	err := c.open(t)
	c.release(t)
	switch {
	case err != nil:
		findings = []sink.Finding{{Level: sink.Fault, Check: "topic", Message: err.Error()}}
	case t.refusal == nil:
		p, err = c.admin.policies(ctx, name)
		p.brokerBytes, findings = brokerBytes, p.findings(name, t.keeping)
		if err != nil {
			findings = append(findings, sink.Finding{
				Level: sink.Warning, Check: "topic", Message: fmt.Sprintf("the policies of topic %q were not examined: %v", name, err),
				Fix: "run doctor with the credentials of the tenant's administrator",
			})
		}
	}
	for _, m := range messages {
		m.Refusal = cmp.Or(t.refusal, p.refusal(m.Event))
	}
	return findings
}

func (p policies) findings(name string, k keeping) []sink.Finding {
	var findings []sink.Finding
	add := func(level sink.Level, what, fix string) {
		findings = append(findings, sink.Finding{Level: level, Check: "topic", Message: "topic " + strconv.Quote(name) + " " + what, Fix: fix})
	}
	if k.retained {
		add(sink.OK, "has no subscription, and keeps messages for its retention", "")
	} else {
		add(sink.OK, "keeps messages for its subscriptions", "")
	}
	if p.ttl > 0 {
		add(sink.Warning, fmt.Sprintf("drops messages that are unread after %d s", p.ttl), "remove the message TTL of the topic, namespace or broker")
	}
	for _, quota := range p.quotas {
		if quota.Policy == "consumer_backlog_eviction" && (quota.LimitSize > 0 || quota.LimitTime > 0) {
			add(sink.Warning, "drops unread messages when its backlog quota is used up", "set the quota's policy to producer_request_hold")
			break
		}
	}
	if p.persistence.BookkeeperAckQuorum == 1 {
		add(sink.Warning, "acknowledges a message that one bookie has", "raise the ack quorum to 2 with `pulsar-admin namespaces set-persistence`")
	}
	return findings
}

func (p policies) refusal(e *event.Event) *event.Refusal {
	switch {
	case p.brokerBytes > 0 && size(e) > p.brokerBytes:
		return sizeRefusal(e, brokerLimit)
	case p.topicBytes > 0 && size(e) > p.topicBytes:
		return sizeRefusal(e, topicLimit)
	}
	return nil
}
