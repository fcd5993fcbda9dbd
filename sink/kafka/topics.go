package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/event"
)

const (
	// maxTopics is how many topics a session remembers before it starts afresh.
	maxTopics = 10_000
	// trustFor is how long what we know of a topic may refuse a new event.
	trustFor = 900 * time.Millisecond
)

// topic is what we last learnt of a topic.
type topic struct {
	name       string
	illegal    bool           // by its name alone
	looked     time.Time      // zero: never
	verdict    *event.Refusal // why it takes no events
	wasMissing bool           // at the look before the one in progress
	id         [16]byte

	leaderEpochs map[int32]int32 // of the partitions that had a leader

	limit   int    // max.message.bytes; 0 if we may not read it
	budget  int    // the most bytes of it that go in a wave
	cleanup string // cleanup.policy; empty if we may not read it

	replicas  int // of its first partition
	minInSync int // min.insync.replicas; 0 if we may not read it

	queue int // its index in queues.all, while it has one
}

func (t *topic) missing() bool { return t.verdict != nil && t.verdict.Reason == event.MissingTopic }

// leaderEpoch may be called on nil.
func (t *topic) leaderEpoch(partition int32) int32 {
	if t == nil {
		return unknown
	}
	epoch, ok := t.leaderEpochs[partition]
	if !ok {
		return unknown
	}
	return epoch
}

func (t *topic) compacted() bool { return strings.Contains(t.cleanup, "compact") }

func (t *topic) wantsKeyOf(it item) bool { return it.Key == nil && t.compacted() }

func (t *topic) exceededBy(it item) bool { return t.limit > 0 && batchOverhead+it.size > t.limit }

func (s *session) topicNamed(name string) *topic {
	t := s.topics[name]
	if t == nil {
		t = &topic{name: strings.Clone(name), verdict: event.RefuseName(CheckTopic(name)), budget: defaultBudget}
		t.illegal = t.verdict != nil
		s.topics[t.name] = t
		s.remembered += 1 + len(name)/256 // an illegal name can be of any length
	}
	return t
}

// refresh looks up the queued topics that are new, and those for which old
// knowledge would refuse or delay events. Any other topic costs no request.
func (s *session) refresh(ctx context.Context) error {
	var stale []*topic
	for i := range s.queues.all {
		q := &s.queues.all[i]
		t := q.topic
		hinders := t.verdict != nil || q.bytes > t.budget || q.loose && t.compacted()
		if !t.illegal && (t.looked.IsZero() || hinders && s.began.Sub(t.looked) > q.trust()) {
			stale = append(stale, t)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	return s.look(ctx, stale)
}

// trust is how old our knowledge of the queue's topic may be. A dead letter may
// have been released because its cause was just cured, and has few attempts: so
// nothing learnt before this Send may refuse one. That costs a look for each Send
// at most, and the relay rests between rounds of letters that fail.
func (q *queue) trust() time.Duration {
	t := q.topic
	for _, it := range q.items[:q.letters] {
		if t.verdict != nil || t.exceededBy(it) || t.wantsKeyOf(it) {
			return 0
		}
	}
	return trustFor
}

// look brings topics up to date, and creates the missing ones if it may.
func (s *session) look(ctx context.Context, topics []*topic) error {
	return s.retry(ctx, func() error {
		// With CreateTopics, the broker must not get there first with its own settings.
		if err := s.locate(ctx, topics, !s.CreateTopics); err != nil {
			return err
		}
		if err := s.createMissing(ctx, topics); err != nil {
			return err
		}
		if err := s.readLimits(ctx, topics); err != nil {
			return err
		}
		for _, t := range topics {
			t.looked, t.wasMissing = time.Now(), t.missing()
		}
		return nil
	})
}

func metadataRequest(topics []*topic) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = make([]kmsg.MetadataRequestTopic, len(topics)) // nil would ask for all
	for i, t := range topics {
		req.Topics[i].Topic = &t.name
	}
	return req
}

// locate sets the verdict of topics, with one request.
func (s *session) locate(ctx context.Context, topics []*topic, autoCreate bool) error {
	req := metadataRequest(topics)
	req.AllowAutoTopicCreation = autoCreate
	req.IncludeTopicAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return err
	}
	answers := map[string]*kmsg.MetadataResponseTopic{}
	for i, answer := range resp.Topics {
		if answer.Topic != nil {
			answers[*answer.Topic] = &resp.Topics[i]
		}
	}
	for _, t := range topics {
		answer := answers[t.name]
		if answer == nil {
			return fmt.Errorf("the broker did not answer for topic %q", t.name)
		}
		if err := s.learn(t, answer); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) learn(t *topic, answer *kmsg.MetadataResponseTopic) error {
	err := kerr.ErrorForCode(answer.ErrorCode)
	t.leaderEpochs = map[int32]int32{}
	for _, p := range answer.Partitions {
		if p.Partition == 0 {
			t.replicas = len(p.Replicas)
		}
		if p.Leader >= 0 {
			t.leaderEpochs[p.Partition] = p.LeaderEpoch
		}
	}
	switch {
	case errors.Is(err, kerr.LeaderNotAvailable): // it exists, and the producer will wait
		t.verdict = nil
		return nil
	case err == nil && answer.IsInternal:
		err = kerr.InvalidTopicException
	case err == nil && denies(answer, kmsg.ACLOperationWrite):
		err = kerr.TopicAuthorizationFailed
	}
	verdict := topicRefusal(t.name, err)
	if err != nil && verdict == nil {
		return fmt.Errorf("look up topic %q: %w", t.name, err)
	}
	t.verdict = verdict
	if err == nil || t.missing() {
		if t.id != [16]byte{} && t.id != answer.TopicID {
			s.Log.Error().Str("topic", t.name).Bool("recreated", err == nil).
				Msg("the topic was deleted, and the events in it are gone; `walpost replay` can send those that the outbox still holds")
		}
		t.id = answer.TopicID
	}
	return nil
}

// denies reports whether the broker says that we may not do op. If it does not list Describe, it has not said.
func denies(answer *kmsg.MetadataResponseTopic, op kmsg.ACLOperation) bool {
	may := func(op kmsg.ACLOperation) bool { return answer.AuthorizedOperations&(1<<op) != 0 }
	return may(kmsg.ACLOperationDescribe) && !may(op)
}

// readLimits reads the settings of the topics that exist, with one request. A
// topic whose settings we may not read is left to the broker's judgement.
func (s *session) readLimits(ctx context.Context, topics []*topic) error {
	req := kmsg.NewPtrDescribeConfigsRequest()
	byName := map[string]*topic{}
	for _, t := range topics {
		if t.verdict == nil {
			byName[t.name] = t
			t.limit, t.budget, t.cleanup = 0, defaultBudget, ""
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name,
				ConfigNames: []string{"max.message.bytes", "cleanup.policy", "min.insync.replicas"},
			})
		}
	}
	if len(byName) == 0 {
		return nil
	}
	resp, err := req.RequestWith(ctx, s.admin)
	if err != nil {
		return context.Cause(ctx) // not every Kafka-compatible broker has this request
	}
	for _, resource := range resp.Resources {
		t := byName[resource.ResourceName]
		for _, setting := range resource.Configs {
			switch {
			case t == nil || setting.Value == nil:
			case setting.Name == "cleanup.policy":
				t.cleanup = *setting.Value
			case setting.Name == "min.insync.replicas":
				t.minInSync, _ = strconv.Atoi(*setting.Value) // 0 is unknown
			case setting.Name == "max.message.bytes":
				if limit, err := strconv.Atoi(*setting.Value); err == nil && limit > 0 {
					t.limit, t.budget = limit, min(limit, maxEventBytes)
				}
			}
		}
	}
	return nil
}
