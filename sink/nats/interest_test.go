//go:build brokers

package nats

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/ordered/orderedtest"
	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

type consumerConfig = jetstream.ConsumerConfig

func interest() config { return config{Name: "s", Retention: jetstream.InterestPolicy} }

func (r rig) consumer(cfg consumerConfig) {
	r.Helper()
	_, err := r.js.CreateOrUpdateConsumer(r.Context(), "s", cfg)
	require.NoError(r, err)
}

func (r rig) count(name string) int {
	r.Helper()
	stream, err := r.js.Stream(r.Context(), name)
	require.NoError(r, err)
	return int(stream.CachedInfo().State.Msgs)
}

// sender is a whole sink, so it also verifies what is acknowledged.
type sender struct {
	*testing.T
	sink.Sink
	warnings *[]string
}

func newSender(t *testing.T, address string) sender {
	var warnings []string
	out, err := ordered.Open(driver.Broker(t, at(address)))(sink.Session{
		Retrying: func(err error) { t.Log(err) },
		Warn:     func(risk error) { warnings = append(warnings, risk.Error()) },
	})
	require.NoError(t, err)
	t.Cleanup(out.Close)
	return sender{t, out, &warnings}
}

func (s sender) try(e event.Event) *event.Refusal {
	s.Helper()
	require.NoError(s, s.Send(orderedtest.Patient(s.T), []*event.Event{&e}))
	return e.Refusal
}

func (s sender) waits(e event.Event) {
	s.Helper()
	refusal := s.try(e)
	require.NotNil(s, refusal, "an event for %s counts as delivered", e.Topic)
	require.Equal(s, event.UnavailableTopic, refusal.Reason)
	require.Contains(s, refusal.Detail, "no consumer for subject")
}

// delivers tries again while e is refused, as the relay does.
func (s sender) delivers(e event.Event) {
	s.Helper()
	require.NoError(s, testbed.Until(orderedtest.Patient(s.T), e.Topic+" to take an event", func(context.Context) (bool, error) {
		return s.try(e) == nil, nil
	}))
}

func TestEventsWaitForAConsumerWhoseFilterMatches(t *testing.T) {
	r := newRig(t, "")
	r.stream(interest())
	s, e := newSender(t, r.Addr()), to("s.order.placed")
	s.waits(e)
	r.consumer(consumerConfig{Durable: "a", FilterSubject: "s.user.>"})
	r.consumer(consumerConfig{Durable: "b", FilterSubjects: []string{"s.order", "s.*.paid"}})
	r.consumer(consumerConfig{Name: "viewer", AckPolicy: jetstream.AckNonePolicy, InactiveThreshold: testbed.Patience})
	s.delivers(to("s.user.a.b"))
	s.delivers(to("s.order.paid"))
	s.waits(to("s.user"))
	s.waits(e)
	require.Equal(t, 2, r.count("s"))
	require.Contains(t, driver.Examine(t, at(r.Addr()), e), `fault topic: stream "s" has interest retention and no consumer for subject`)

	for i := range 300 { // more than one page of the list, which is in order of name
		r.consumer(consumerConfig{Durable: fmt.Sprint("c", i), FilterSubject: fmt.Sprint("s.", i), MemoryStorage: true})
	}
	r.consumer(consumerConfig{Durable: "z", FilterSubject: "s.*.placed"})
	s.delivers(e)
	newSender(t, r.Addr()).delivers(e) // as after a crash
	require.Equal(t, 3, r.count("s"))
	require.NotRegexp(t, "(?m)^fault|interest", driver.Examine(t, at(r.Addr()), e))
}

// Each change comes right after an event, so the next one is sent. The stream drops it and remembers its id.
func TestAStreamThatStopsKeepingEvents(t *testing.T) {
	keep := consumerConfig{Durable: "keep", FilterSubject: "s"}
	for name, c := range map[string]struct {
		from   config
		change func(rig)
	}{
		"its last consumer is deleted": {interest(), func(r rig) { require.NoError(r, r.js.DeleteConsumer(r.Context(), "s", "keep")) }},
		"the filter is changed":        {interest(), func(r rig) { r.consumer(consumerConfig{Durable: "keep", FilterSubject: "s.x"}) }},
		"its retention is changed":     {config{Name: "s"}, func(r rig) { r.stream(interest()) }},
		"it is made anew": {config{Name: "s"}, func(r rig) {
			require.NoError(r, r.js.DeleteStream(r.Context(), "s"))
			r.stream(interest())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "")
			r.stream(c.from)
			if c.from.Retention == jetstream.InterestPolicy {
				r.consumer(keep)
			}
			s, e := newSender(t, r.Addr()), to("s")
			s.delivers(to("s"))
			c.change(r)
			s.waits(e)
			s.waits(e)
			r.consumer(keep)
			before := r.count("s")
			s.delivers(e)
			require.Equal(t, before+1, r.count("s"))
		})
	}
}

func TestAConsumerThatComesAfterTheAcknowledgement(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "s"})
	c, e := r.dial(), to("s")
	acked(t, c, to("s"))
	_, err := c.(ordered.Verifier).Verify(t.Context(), []string{"s"})
	require.NoError(t, err)
	r.stream(interest())
	acked(t, c, e)
	r.consumer(consumerConfig{Durable: "late"})
	refusals, err := c.(ordered.Verifier).Verify(t.Context(), []string{"s"})
	require.NoError(t, err)
	require.Contains(t, refusals, "s")

	before := r.count("s")
	newSender(t, r.Addr()).delivers(e)
	require.Equal(t, before+1, r.count("s"))
}

func TestASubjectThatMovesToAnotherStream(t *testing.T) {
	r := newRig(t, "")
	r.stream(interest())
	s, e := newSender(t, r.Addr()), to("s")
	s.waits(e)
	_, err := r.js.UpdateStream(t.Context(), config{Name: "s", Subjects: []string{"other"}, Retention: jetstream.InterestPolicy})
	require.NoError(t, err)
	_, err = r.js.CreateStream(t.Context(), config{Name: "new", Subjects: []string{"s"}})
	require.NoError(t, err)
	s.delivers(e)
	require.Equal(t, 1, r.count("new"))
}

func TestFiltersSeeTheSubjectThatIsStored(t *testing.T) {
	r := newRig(t, `mappings { "mapped": "s.x.y" }`)
	s := newSender(t, r.Addr())
	for _, destination := range []string{"t.$2.{{ wildcard(1) }}", "t.{{partition(5,1,2)}}.$1.$2", "t.{{Partition(7)}}"} {
		cfg := config{Name: "s", SubjectTransform: &jetstream.SubjectTransformConfig{Source: "s.*.*", Destination: destination}}
		r.stream(cfg)
		subjects := []string{"s.a.b", "s.order.42", "s.é.x", "s.a"}
		for _, subject := range subjects {
			s.delivers(to(subject))
		}
		for i, m := range r.stored("s") {
			require.Equal(t, m.Subject, transform(cfg.SubjectTransform, subjects[i]))
		}
		require.NoError(t, r.js.DeleteStream(t.Context(), "s"))
	}

	cfg := interest()
	cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "s.>", Destination: "t.>"}
	r.stream(cfg)
	s.waits(to("mapped"))
	r.consumer(consumerConfig{Durable: "a", FilterSubject: "s.a"})
	s.waits(to("s.a"))
	r.consumer(consumerConfig{Durable: "b", FilterSubject: "t.>"})
	s.delivers(to("s.a"))
	s.delivers(to("mapped"))
	require.Equal(t, 2, r.count("s"))
}

func TestAStreamThatSourcesAnInterestStreamIsItsConsumer(t *testing.T) {
	r := newRig(t, "")
	r.stream(interest())
	_, err := r.js.CreateStream(t.Context(), config{Name: "archive", Sources: []*jetstream.StreamSource{{Name: "s"}}})
	require.NoError(t, err)
	newSender(t, r.Addr()).delivers(to("s"))
	require.NoError(t, testbed.Until(t.Context(), "the copy", func(context.Context) (bool, error) { return r.count("archive") == 1, nil }))
}

func TestAUserWhoMayNotListConsumers(t *testing.T) {
	r := newRig(t, `authorization { users: [{user: admin, password: p}, {user: blind, password: p, permissions: {publish: s}},
		{user: relay, password: p, permissions: {publish: [s, "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*"]}}]}`, nats.UserInfo("admin", "p"))
	r.stream(interest())
	s := newSender(t, "relay:p@"+r.Addr())
	s.waits(to("s"))
	r.consumer(consumerConfig{Durable: "keep"})
	refusal := newSender(t, "relay:p@"+r.Addr()).try(to("s"))
	require.NotNil(t, refusal)
	require.Contains(t, refusal.Detail, "allow this NATS user to publish to $JS.API.CONSUMER.LIST.s")
	require.Nil(t, newSender(t, "blind:p@"+r.Addr()).try(to("s")))
	require.Equal(t, 1, r.count("s"))
	require.Regexp(t, `fault .*has interest retention.*publish to \$JS.API.CONSUMER.LIST.s`,
		driver.Examine(t, at("relay:p@"+r.Addr()), to("s")))
}

// A subscriber on the leaf node keeps it from saying that nobody answers the API.
func TestAStreamBehindALeafNodeThatLeavesTheAPIUnanswered(t *testing.T) {
	hub, err := testbed.ReservePort()
	require.NoError(t, err)
	t.Cleanup(hub.Release)
	r := newRig(t, fmt.Sprintf(`leafnodes { listen: %q }`, hub.Addr()))
	r.stream(config{Name: "s"})
	leaf, err := brokers.StartNATSLeaf(t.Context(), hub.Addr())
	require.NoError(t, err)
	t.Cleanup(leaf.Close)
	watcher, err := nats.Connect(leaf.Addr())
	require.NoError(t, err)
	t.Cleanup(watcher.Close)
	require.NoError(t, testbed.Until(orderedtest.Patient(t), "the leaf node to reach the stream", func(ctx context.Context) (bool, error) {
		_, err := watcher.RequestWithContext(ctx, "s", nil)
		return err == nil, nil
	}))
	seen, err := watcher.SubscribeSync(">")
	require.NoError(t, err)
	require.NoError(t, watcher.Flush())

	s := newSender(t, leaf.Addr())
	require.Nil(t, s.try(to("s")))
	for _, subject := range []string{"s", "s.new", "s.last"} {
		require.Nil(t, s.try(to(subject)))
	}
	require.Equal(t, 5, r.count("s"))
	require.Len(t, *s.warnings, 1)
	require.Contains(t, (*s.warnings)[0], "JetStream does not answer")

	calls := 0
	for m, err := range seen.Msgs() {
		require.NoError(t, err)
		if m.Subject == "s.last" {
			break
		}
		if strings.HasPrefix(m.Subject, apiPrefix) {
			calls++
		}
	}
	require.Equal(t, 2, calls, "only the first batch asks, for its stream's name and retention")
}
