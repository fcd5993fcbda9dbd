package kafka

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/sink"
)

// Examiner checks cfg, and returns doctor's check of its cluster.
func Examiner(cfg Config) (sink.Examiner, error) {
	_, err := New(cfg, prometheus.NewRegistry())
	return func(ctx context.Context, sample []event.Event) []sink.Finding {
		in, err := Inspect(cfg)
		if err != nil {
			return fault("connection", err)
		}
		defer in.Close()
		found, reached := in.Reach(ctx)
		if !reached {
			return found
		}
		if cfg.ExactlyOnce {
			found = append(found, in.examinePositions(ctx)...)
		}
		return append(found, in.examineTopics(ctx, sample)...)
	}, err
}

func fault(check string, err error) []sink.Finding {
	return []sink.Finding{{Level: sink.Fault, Check: check, Message: err.Error()}}
}

// examinePositions checks the topic that exactly-once needs, if it exists.
func (in *Inspector) examinePositions(ctx context.Context) []sink.Finding {
	t := in.s.topicNamed(positionsTopic)
	if err := in.s.locate(ctx, []*topic{t}, false); err != nil {
		return fault("exactly-once", err)
	}
	if t.missing() {
		return []sink.Finding{{Level: sink.OK, Check: "exactly-once", Message: "the position topic is made by the first run"}}
	}
	if err := in.s.preparePositions(ctx); err != nil {
		return fault("exactly-once", err)
	}
	facts := []topicFacts{{Name: positionsTopic}}
	if err := in.replication(ctx, facts); err != nil {
		return fault("exactly-once", err)
	}
	found := []sink.Finding{{Level: sink.OK, Check: "exactly-once", Message: "the position topic exists"}}
	if level, message, fix := facts[0].judge(in.s.Brokers[0]); level != sink.OK {
		found = append(found, sink.Finding{Level: level, Check: "exactly-once", Message: message, Fix: fix})
	}
	return found
}

func (in *Inspector) examineTopics(ctx context.Context, sample []event.Event) (found []sink.Finding) {
	add := func(level sink.Level, message, fix string) {
		found = append(found, sink.Finding{Level: level, Check: "topic", Message: message, Fix: fix})
	}
	topics, err := in.topics(ctx, sample)
	if err != nil {
		return fault("topic", err)
	}
	creation := in.s.autoCreation(ctx)
	if len(topics) == 0 && sample != nil {
		if creation == surelyCreated || in.s.CreateTopics {
			add(sink.OK, "no row names one yet; each is created with its first event", "")
		} else {
			add(sink.Warning, "no row names one yet, and events for a missing one will wait for it", "create the topics, or pass --create-topics")
		}
	}
	for _, t := range topics {
		switch {
		case t.Refusal == nil:
			add(t.judge(in.s.Brokers[0]))
		case t.Refusal.Reason != event.MissingTopic:
			add(sink.Fault, t.Refusal.Detail, "")
		case in.s.CreateTopics:
			add(sink.OK, t.Name+" is created with its first event", "")
		case creation == surelyCreated:
			add(sink.Warning, t.Name+" does not exist: the broker will create it with its own defaults, and no consumer may be reading it",
				"check --topic, and create it or pass --create-topics")
		case creation == perhapsCreated:
			add(sink.Warning, t.Refusal.Detail, "")
		default:
			add(sink.Fault, t.Refusal.Detail, "")
		}
	}
	return found
}

// judge says how safe an event is in a topic that exists.
func (t topicFacts) judge(broker string) (level sink.Level, message, fix string) {
	set := func(n int) string {
		return fmt.Sprintf("kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config min.insync.replicas=%d", broker, t.Name, n)
	}
	facts := fmt.Sprintf("%s has %s and %s", t.Name, console.Count(t.Partitions, "partition"), console.Count(t.Replicas, "replica"))
	if t.MaxBytes > 0 {
		facts += ", and takes events of up to " + console.Bytes(int64(t.MaxBytes))
	}
	switch {
	case t.MinInSync > t.Replicas:
		return sink.Fault, fmt.Sprintf("%s, but its min.insync.replicas is %d, which can never be met", facts, t.MinInSync), set(max(1, t.Replicas-1))
	case t.InSync < max(1, t.MinInSync):
		return sink.Fault, fmt.Sprintf("%s; a partition has only %d in sync, too few to take a write", facts, t.InSync), "bring back the brokers that are down or behind"
	case t.Replicas == 1:
		return sink.Warning, facts + "; losing that broker's disk loses delivered events", "in production, give it 3 replicas and min.insync.replicas=2"
	case t.MinInSync == 1:
		return sink.Warning, facts + "; with min.insync.replicas=1 a delivered event may be on one broker alone", set(2)
	case t.MinInSync == 0:
		return sink.Warning, facts + "; its size limit and min.insync.replicas could not be read", "grant this Kafka user DescribeConfigs on it"
	}
	return sink.OK, fmt.Sprintf("%s; min.insync.replicas is %d", facts, t.MinInSync), ""
}
