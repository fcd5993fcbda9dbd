//go:build brokers

package pulsar

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/internal/secret"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/ordered/orderedtest"
	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

const maxBytes = 100_000

// server has TLS and authorization, so that one serves every test.
type server struct {
	*brokers.Pulsar
	ca *testbed.Identity
}

func TestAgainstAServer(t *testing.T) {
	ca := testbed.NewCA(t)
	id := ca.Issue(t, "broker")
	started, err := brokers.StartPulsar(t.Context(), brokers.Options{CAFile: ca.CertFile, CertFile: id.CertFile, KeyFile: id.KeyFile, MaxBytes: maxBytes})
	require.NoError(t, err)
	t.Cleanup(started.Close)
	s := server{started.(*brokers.Pulsar), ca}
	t.Run("mapping", s.mapping)
	t.Run("bad events", s.badEvents)
	t.Run("a topic's own limit", s.topicLimit)
	t.Run("closed topics", s.closedTopics)
	t.Run("a topic that keeps nothing", s.unkept)
	t.Run("a topic that keeps some", s.partlyKept)
	t.Run("a subscription that is removed", s.unsubscribed)
	t.Run("a missing topic is not created", s.notCreated)
	t.Run("Key_Shared", s.keyShared)
	t.Run("partitions", s.partitions)
	t.Run("deduplication", s.deduplication)
	t.Run("lost producer", s.lostProducer)
	t.Run("many topics", s.manyTopics)
	t.Run("credentials", s.credentials)
	t.Run("doctor", s.doctor)
}

func (s server) config(t *testing.T, role string) ordered.Config {
	return ordered.Config{Addresses: s.Addresses(), Files: secret.TLSFiles{Flag: "--broker", CA: s.ca.CertFile}, TokenFile: testbed.NewSecretFile(t, s.Token(role))}
}

func (s server) open(t *testing.T, role string) sink.Sink {
	out, err := ordered.Open(driver.Broker(t, s.config(t, role)))(sink.Session{Retrying: func(err error) { t.Log(err) }})
	require.NoError(t, err)
	t.Cleanup(out.Close)
	return out
}

func (s server) dial(t *testing.T) *client {
	return driver.Dial(t, s.config(t, "admin"), sink.Session{}).(*client)
}

func (s server) library(t *testing.T) pulsar.Client {
	c, err := s.Client()
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func (s server) admin(t *testing.T, method, path, body string) {
	t.Helper()
	require.NoError(t, s.Admin(t.Context(), method, path, body, nil))
}

// topic creates one in a namespace of its own, whose admin path it also returns.
func (s server) topic(t *testing.T, name string) (topic, namespace string) {
	t.Helper()
	topic, namespace = "public/"+name+"/t", "namespaces/public/"+name
	s.admin(t, "PUT", namespace, "{}")
	require.NoError(t, s.Create(t.Context(), topic))
	return topic, namespace
}

func (s server) read(t *testing.T, topic string) []brokers.Message {
	t.Helper()
	messages, err := s.Read(t.Context(), topic)
	require.NoError(t, err)
	return messages
}

func newEvent(topic, key string, size int, headers ...event.Header) *event.Event {
	return &event.Event{
		ID: []byte(key), Topic: topic, Key: []byte(key), Value: make([]byte, size),
		Headers: append(headers, event.Header{Key: "id", Value: []byte(key)}),
	}
}

var (
	header  = orderedtest.Header
	patient = orderedtest.Patient
)

func send(t *testing.T, out sink.Sink, events ...*event.Event) {
	t.Helper()
	require.NoError(t, out.Send(patient(t), events))
}

func refused(t *testing.T, e *event.Event, reason event.Reason, detail string) {
	t.Helper()
	require.NotNil(t, e.Refusal, "event %s", e.ID)
	require.Contains(t, e.Refusal.Detail, detail)
	require.Equal(t, reason, e.Refusal.Reason)
}

// await sends events to a topic until one is refused, or until one is not.
func await(t *testing.T, out sink.Sink, topic string, refusal bool) (e *event.Event) {
	t.Helper()
	require.NoError(t, testbed.Until(patient(t), "the topic to change", func(ctx context.Context) (bool, error) {
		e = newEvent(topic, "k", 2000)
		err := out.Send(ctx, []*event.Event{e})
		return (e.Refusal != nil) == refusal, err
	}))
	return e
}

func (s server) mapping(t *testing.T) {
	require.NoError(t, s.Create(t.Context(), "注文"))
	const topic = "persistent://public/default/注文"
	send(t, s.open(t, brokers.PulsarUser),
		&event.Event{Topic: topic, Key: []byte("é"), Value: []byte("\xff\x00"), Headers: []event.Header{
			{Key: "id", Value: []byte("1")},
			{Key: "null"},
			{Key: "empty", Value: []byte{}},
			{Key: "", Value: []byte("a\x00\n")},
			header("binary", "\xff"), header("\xff", "v"), header("id", "2"), header("walpost-base64", "key"),
		}},
		&event.Event{Topic: topic},
		&event.Event{Topic: topic, Key: []byte{}, Value: []byte{}},
		&event.Event{Topic: topic, Key: []byte("\xff\x00")},
	)
	encoded := map[string]string{"walpost-base64": "key"}
	require.Equal(t, []brokers.Message{
		{ID: "1", Key: new("é"), Value: []byte("\xff\x00"), Headers: map[string]string{
			"id": "1", "empty": "", "": "a\x00\n", "binary": "base64:/w==", "walpost-headers": "null&%FF=v&id=2&walpost-base64=key",
		}},
		{Headers: map[string]string{}},
		{Key: new(""), Value: []byte{}, Headers: encoded},
		{Key: new("/wA="), Headers: encoded},
	}, s.read(t, "注文"))
}

func (s server) badEvents(t *testing.T) {
	topic, _ := s.topic(t, "bad")
	events := []*event.Event{
		newEvent(topic, "payload", maxBytes+1),
		newEvent(topic, "metadata", maxBytes-10),
		newEvent(topic, "property", 1, event.Header{Key: "h", Value: make([]byte, 2*maxBytes)}),
		newEvent("non-persistent://"+topic, "unstored", 1),
		newEvent(topic, "good", maxBytes-200),
	}
	send(t, s.open(t, "admin"), events...)
	for _, e := range events[:3] {
		refused(t, e, event.TooLarge, "maxMessageSize")
	}
	refused(t, events[3], event.IllegalTopic, "without storing")
	require.Nil(t, events[4].Refusal)
	require.Len(t, s.read(t, topic), 1)
}

func (s server) topicLimit(t *testing.T) {
	topic, _ := s.topic(t, "limited")
	other, _ := s.topic(t, "unlimited")
	s.admin(t, "POST", brokers.PulsarPath(topic)+"/maxMessageSize", "1000")
	out := s.open(t, "admin")
	refused(t, await(t, out, topic, true), event.TooLarge, "set-max-message-size")
	s.read(t, topic)

	events := []*event.Event{
		newEvent(topic, "a", 10), newEvent(topic, "b", 1500), newEvent(other, "c", 5000), newEvent(topic, "d", 500), newEvent(topic, "e", 3000),
	}
	send(t, out, events...)
	refused(t, events[1], event.TooLarge, "set-max-message-size")
	refused(t, events[4], event.TooLarge, "set-max-message-size")
	require.Len(t, s.read(t, topic), 2)
	require.Len(t, s.read(t, other), 1)
}

func (s server) closedTopics(t *testing.T) {
	out := s.open(t, "admin")
	t.Run("missing", func(t *testing.T) {
		for _, topic := range []string{"later", "public/none/t", "none/none/t"} {
			refused(t, await(t, out, topic, true), event.MissingTopic, "does not exist")
		}
		require.NoError(t, s.Create(t.Context(), "later"))
		await(t, out, "later", false)
		s.admin(t, "DELETE", brokers.PulsarPath("later")+"?force=true", "")
		refused(t, await(t, out, "later", true), event.MissingTopic, "does not exist")
	})
	t.Run("forbidden", func(t *testing.T) {
		topic, namespace := s.topic(t, "forbidden")
		out := s.open(t, "stranger")
		for _, topic := range []string{topic, "public/none/t", "none/none/t"} {
			require.True(t, await(t, out, topic, true).Refusal.Reason.OfTopic())
		}
		refused(t, await(t, out, topic, true), event.UnauthorizedTopic, "grant")
		s.admin(t, "POST", namespace+"/permissions/stranger", `["produce"]`)
		await(t, out, topic, false)
	})
	t.Run("terminated", func(t *testing.T) {
		topic, _ := s.topic(t, "terminated")
		await(t, out, topic, false)
		s.admin(t, "POST", brokers.PulsarPath(topic)+"/terminate", "")
		refused(t, await(t, out, topic, true), event.UnavailableTopic, "terminated")
	})
	for _, policy := range []string{"producer_request_hold", "producer_exception"} {
		t.Run(policy, func(t *testing.T) {
			topic, namespace := s.topic(t, policy)
			send(t, out, newEvent(topic, "a", 5000), newEvent(topic, "b", 5000))
			s.admin(t, "POST", namespace+"/backlogQuota", `{"limitSize":1000,"limitTime":-1,"policy":"`+policy+`"}`)
			s.admin(t, "PUT", brokers.PulsarPath(topic)+"/unload", "")
			refused(t, await(t, out, topic, true), event.UnavailableTopic, "backlog quota")
		})
	}
	t.Run("schema", func(t *testing.T) {
		topic, namespace := s.topic(t, "schema")
		s.admin(t, "POST", namespace+"/schemaValidationEnforced", "true")
		s.admin(t, "POST", "schemas/"+topic+"/schema", `{"type":"STRING","schema":"","properties":{}}`)
		refused(t, await(t, out, topic, true), event.UnavailableTopic, "enforces a schema")
	})
	t.Run("encryption", func(t *testing.T) {
		topic, namespace := s.topic(t, "encryption")
		s.admin(t, "POST", namespace+"/encryptionRequired", "true")
		refused(t, await(t, out, topic, true), event.UnavailableTopic, "encryption")
	})
	t.Run("exclusive", func(t *testing.T) {
		topic, _ := s.topic(t, "exclusive")
		rival, err := s.library(t).CreateProducer(pulsar.ProducerOptions{Topic: topic, ProducerAccessMode: pulsar.ProducerAccessModeExclusive})
		require.NoError(t, err)
		refused(t, await(t, out, topic, true), event.UnavailableTopic, "exclusive")
		rival.Close()
		await(t, out, topic, false)
	})
}

// Pulsar's default is to create a topic for its first consumer.
func (s server) unkept(t *testing.T) {
	topic, namespace := s.topic(t, "unkept")
	s.admin(t, "POST", namespace+"/permissions/producer", `["produce"]`)
	for _, creation := range []string{`"non-partitioned"`, `"partitioned","defaultNumPartitions":2`} {
		s.admin(t, "POST", namespace+"/autoTopicCreation", `{"allowAutoTopicCreation":true,"topicType":`+creation+`}`)
		topic += "x"
		out, e := s.open(t, "producer"), newEvent(topic, "k", 1)
		send(t, out, e)
		refused(t, e, event.MissingTopic, "does not exist")
		consumer, err := s.library(t).Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "late"})
		require.NoError(t, err)
		await(t, out, topic, false)
		_, err = consumer.Receive(patient(t))
		require.NoError(t, err)
	}

	topic += "x"
	out := s.open(t, "admin")
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"/partitions", "2")
	refused(t, await(t, out, topic, true), event.UnavailableTopic, "no subscription")
	s.admin(t, "POST", namespace+"/retention", `{"retentionTimeInMinutes":60,"retentionSizeInMB":-1}`)
	await(t, out, topic, false)
	s.admin(t, "DELETE", namespace+"/retention", "")
	refused(t, await(t, out, topic, true), event.UnavailableTopic, "no subscription")
}

func (s server) notCreated(t *testing.T) {
	topic, namespace := s.topic(t, "uncreated")
	topic += "-later"
	s.admin(t, "POST", namespace+"/permissions/producer", `["produce"]`)
	s.admin(t, "POST", namespace+"/autoTopicCreation", `{"allowAutoTopicCreation":true,"topicType":"non-partitioned"}`)
	out := s.open(t, "producer")
	await(t, out, topic, true)
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"/partitions", "3") // 409 if the topic exists
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"/subscription/keep", "")
	await(t, out, topic, false)
}

func (s server) unsubscribed(t *testing.T) {
	topic, namespace := s.topic(t, "unsubscribed")
	other := topic + "-other"
	require.NoError(t, s.Create(t.Context(), other))
	s.admin(t, "POST", namespace+"/permissions/producer", `["produce"]`)
	out, subscription := s.open(t, "producer"), brokers.PulsarPath(topic)+"/subscription/keep"
	send(t, out, newEvent(topic, "k", 1), newEvent(other, "k", 1))

	// The admin API is not behind the proxy, so it approves of messages that arrive only after the removal.
	events := []*event.Event{newEvent(topic, "k", 1), newEvent(other, "k", 1), newEvent(topic, "k", 1), newEvent(other, "k", 1)}
	s.Proxy().Freeze()
	defer s.Proxy().Thaw()
	done, ctx := make(chan error), patient(t)
	go func() { done <- out.Send(ctx, events) }()
	require.NoError(t, testbed.Until(ctx, "both topics to await receipts", func(context.Context) (bool, error) {
		return strings.Count(stacks(), "pulsar.(*client).send(") == 2 && !strings.Contains(stacks(), "pulsar.(*client).open("), nil
	}))
	s.admin(t, "DELETE", subscription, "")
	s.Proxy().Thaw()
	require.NoError(t, <-done)
	refused(t, events[0], event.UnavailableTopic, "no subscription")
	refused(t, events[2], event.UnavailableTopic, "no subscription")
	require.Nil(t, events[1].Refusal)
	require.Nil(t, events[3].Refusal)
	require.Len(t, s.read(t, other), 3)

	s.admin(t, "PUT", subscription, "")
	await(t, out, topic, false)

	// A topic that walpost may no longer ask about holds up no other.
	s.admin(t, "DELETE", namespace+"/permissions/producer", "")
	refusals, err := driver.Dial(t, s.config(t, "producer"), sink.Session{}).(*client).Verify(ctx, []string{topic})
	require.NoError(t, err)
	require.Equal(t, unauthorizedRefusal(topic), refusals[topic])
}

func (s server) partlyKept(t *testing.T) {
	topic, _ := s.topic(t, "partly")
	c := s.dial(t)
	refusal := func(topic string) *event.Refusal {
		wave := []ordered.Message{{Event: newEvent(topic, "k", 1)}}
		require.NoError(t, c.Publish(patient(t), wave))
		require.Equal(t, wave[0].Refusal == nil, wave[0].Acked)
		return wave[0].Refusal
	}
	require.Nil(t, refusal(topic))
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"/compaction", "")
	require.NoError(t, testbed.Until(patient(t), "the compactor to subscribe", func(ctx context.Context) (bool, error) {
		var names []string
		err := s.Admin(ctx, "GET", brokers.PulsarPath(topic)+"/subscriptions", "", &names)
		return len(names) == 2, err
	}))
	s.admin(t, "DELETE", brokers.PulsarPath(topic)+"/subscription/keep", "")
	c.topics[topic].vettedAt = time.Now().Add(-ordered.VerifyEvery)
	require.Equal(t, unkeptRefusal(topic), refusal(topic))

	topic += "-split"
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"/partitions", "2")
	s.admin(t, "PUT", brokers.PulsarPath(topic)+"-partition-0/subscription/keep", "")
	require.Equal(t, unkeptRefusal(topic), refusal(topic))
}

func (s server) keyShared(t *testing.T) {
	topic, _ := s.topic(t, "shared")
	received := make(chan pulsar.ConsumerMessage, 1000)
	for range 3 {
		_, err := s.library(t).Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "s", Type: pulsar.KeyShared, MessageChannel: received})
		require.NoError(t, err)
	}
	out := s.open(t, "admin")
	const keys = 20
	for wave := range keys { // each begins with another key
		var events []*event.Event
		for i := range keys {
			events = append(events, newEvent(topic, strings.Repeat("k", (wave+i)%keys), 1))
		}
		send(t, out, events...)
	}
	owners, ctx := map[string]string{}, patient(t)
	for range keys * keys {
		select {
		case m := <-received:
			if owner, ok := owners[m.Key()]; ok {
				require.Equal(t, owner, m.Name(), "key %q went to two consumers", m.Key())
			}
			owners[m.Key()] = m.Name()
		case <-ctx.Done():
			t.Fatal("messages are missing")
		}
	}
}

func (s server) partitions(t *testing.T) {
	s.admin(t, "PUT", brokers.PulsarPath("split")+"/partitions", "7")
	s.admin(t, "PUT", brokers.PulsarPath("split")+"/subscription/keep", "")
	inJava := map[string]int{"": 0, "zzzzzzzzzz": 566504512 % 7, "héllo": 103094734 % 7, "注文😀": 857323330 % 7}
	var events []*event.Event
	for key := range inJava {
		events = append(events, newEvent("split", key, 1), newEvent("split", key, 1))
	}
	send(t, s.open(t, "admin"), events...)
	found := 0
	for partition := range 7 {
		for _, m := range s.read(t, "split-partition-"+strconv.Itoa(partition)) {
			require.Equal(t, inJava[*m.Key], partition, *m.Key)
			found++
		}
	}
	require.Len(t, events, found)
}

func (s server) deduplication(t *testing.T) {
	topic, namespace := s.topic(t, "deduplicated")
	s.admin(t, "POST", namespace+"/deduplication", "true")
	for range 3 {
		s.admin(t, "PUT", brokers.PulsarPath(topic)+"/unload", "")
		send(t, s.open(t, "admin"), newEvent(topic, "a", 1), newEvent(topic, "b", 1))
		require.Len(t, s.read(t, topic), 2)
	}
}

func (s server) lostProducer(t *testing.T) {
	topic, _ := s.topic(t, "lost")
	for fault, interrupt := range map[string]func(*client){"cut": func(*client) { s.Proxy().Cut() }, "closed": (*client).Close} {
		c := s.dial(t)
		require.NoError(t, c.Publish(patient(t), []ordered.Message{{Event: newEvent(topic, "first", 1)}}))
		wave := make([]ordered.Message, 3000) // more than the library queues
		for i := range wave {
			wave[i].Event = newEvent(topic, strconv.Itoa(i), 1)
		}
		s.Proxy().Freeze()
		done := make(chan error)
		ctx := patient(t)
		go func() { done <- c.Publish(ctx, wave) }()
		require.NoError(t, testbed.Until(ctx, "the wave to start", func(context.Context) (bool, error) {
			return strings.Contains(stacks(), "SendAsync"), nil
		}))
		interrupt(c)
		require.Error(t, <-done, fault)
		require.NoError(t, ctx.Err(), "the fault went unnoticed")
		s.Proxy().Cut()
		s.Proxy().Thaw()
		for _, m := range wave {
			require.False(t, m.Acked || m.Refusal != nil)
		}
		require.Len(t, s.read(t, topic), 1)
	}
}

func stacks() string {
	buf := make([]byte, 4<<20)
	return string(buf[:runtime.Stack(buf, true)])
}

func (s server) manyTopics(t *testing.T) {
	first, _ := s.topic(t, "many")
	c := s.dial(t)
	require.NoError(t, c.Publish(patient(t), []ordered.Message{{Event: newEvent(first, "k", 1)}}))
	wave := make([]ordered.Message, maxTopics+10)
	for i := range wave {
		wave[i].Event = newEvent(fmt.Sprint(first, i), "k", 1)
	}
	require.NoError(t, c.Publish(patient(t), wave))
	for _, m := range wave {
		refused(t, m.Event, event.MissingTopic, m.Topic)
	}
	require.Len(t, c.topics, maxTopics)
	require.NoError(t, testbed.Until(patient(t), "the oldest producer to close", func(ctx context.Context) (bool, error) {
		var stats struct{ Publishers []struct{} }
		err := s.Admin(ctx, "GET", brokers.PulsarPath(first)+"/stats", "", &stats)
		return len(stats.Publishers) == 0, err
	}))
}

func (s server) credentials(t *testing.T) {
	require.NoError(t, s.Create(t.Context(), "guarded"))
	publish := func(b ordered.Broker) error {
		c, err := b.Dial(patient(t), sink.Session{})
		if err != nil {
			return err
		}
		defer c.Close()
		wave := []ordered.Message{{Event: newEvent("guarded", "k", 1)}}
		require.NoError(t, c.Publish(patient(t), wave))
		require.True(t, wave[0].Acked)
		return nil
	}
	id := s.ca.Issue(t, brokers.PulsarUser)
	nobody, api := orderedtest.FreeAddress(t), s.Addresses()[1]
	for name, c := range map[string]struct {
		change func(*ordered.Config)
		want   string
	}{
		"certificate": {func(c *ordered.Config) { c.TokenFile, c.Files.Cert, c.Files.Key = "", id.CertFile, id.KeyFile }, ""},
		"password": {func(c *ordered.Config) {
			c.TokenFile, c.User, c.Password = "", brokers.PulsarUser, brokers.PulsarPassword
		}, ""},
		"second address": {func(c *ordered.Config) { c.Addresses = []string{nobody, s.Proxy().Addr(), api} }, ""},
		"second admin":   {func(c *ordered.Config) { c.Addresses = []string{s.Proxy().Addr(), "https://" + nobody, api} }, ""},
		"no admin":       {func(c *ordered.Config) { c.Addresses = []string{s.Proxy().Addr(), "https://" + nobody} }, "admin API does not answer"},
		"wrong password": {func(c *ordered.Config) { c.TokenFile, c.User, c.Password = "", brokers.PulsarUser, "hunter2" }, "not accepted"},
		"none":           {func(c *ordered.Config) { c.TokenFile = "" }, "not accepted"},
		"other CA":       {func(c *ordered.Config) { c.Files.CA = testbed.NewCA(t).CertFile }, "unknown authority"},
		"other name": {func(c *ordered.Config) {
			c.Addresses = []string{strings.Replace(s.Proxy().Addr(), "127.0.0.1", "localhost", 1), api}
		}, "x509"},
		"no TLS": {func(c *ordered.Config) { c.Addresses, c.Files.CA = []string{s.Proxy().Addr(), api}, "" }, "--broker-tls"},
		"down":   {func(c *ordered.Config) { c.Addresses = []string{nobody, api} }, "connection refused"},
	} {
		cfg := s.config(t, brokers.PulsarUser)
		c.change(&cfg)
		if err := publish(driver.Broker(t, cfg)); c.want == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, c.want, name)
			require.NotContains(t, err.Error(), "hunter2")
		}
	}

	cfg := s.config(t, brokers.PulsarUser)
	testbed.RotateFile(t, cfg.TokenFile, "hunter2")
	b := driver.Broker(t, cfg)
	err := publish(b)
	require.ErrorContains(t, err, "not accepted")
	require.NotContains(t, err.Error(), "hunter2")
	testbed.RotateFile(t, cfg.TokenFile, "token:"+s.Token(brokers.PulsarUser)+" \n")
	require.NoError(t, publish(b))
}

func (s server) doctor(t *testing.T) {
	examine := func(cfg ordered.Config, e *event.Event) string { return driver.Examine(t, cfg, *e) }
	cfg := s.config(t, "admin")
	topic, namespace := s.topic(t, "doctor")
	good := newEvent(topic, "k", 1)
	report := examine(cfg, good)
	require.Contains(t, report, "is Pulsar 5.")
	require.Contains(t, report, "keeps messages for its subscriptions")
	require.Contains(t, report, "that one bookie has")
	require.NotContains(t, report, "fault")
	require.NotContains(t, report, "drops")
	require.Contains(t, examine(cfg, newEvent(topic, "k", maxBytes)), `fault topic: event "k" of topic "public/doctor/t" would be refused`)
	producer := s.config(t, brokers.PulsarUser)
	require.Contains(t, examine(producer, good), "fault topic: walpost may not write")
	s.admin(t, "POST", namespace+"/permissions/"+brokers.PulsarUser, `["produce"]`)
	report = examine(producer, good)
	require.Contains(t, report, "keeps messages for its subscriptions")
	require.Contains(t, report, "warning topic: the policies of topic \""+topic+"\" were not examined")

	s.admin(t, "POST", namespace+"/autoTopicCreation", `{"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":2}`)
	unread := newEvent(topic+"-unread", "k", 1)
	c := s.dial(t)
	c.known.Store(&unread.Topic)
	require.NoError(t, c.Ping(patient(t)))
	for range 2 { // neither Ping nor doctor creates it
		require.Contains(t, examine(cfg, unread), "does not exist")
	}
	s.admin(t, "PUT", brokers.PulsarPath(unread.Topic)+"/partitions", "2")
	require.Contains(t, examine(cfg, unread), "fault topic: topic \""+unread.Topic+"\" has no subscription")
	s.admin(t, "POST", namespace+"/retention", `{"retentionTimeInMinutes":-1,"retentionSizeInMB":-1}`)
	s.admin(t, "POST", namespace+"/messageTTL", "3600")
	s.admin(t, "POST", namespace+"/backlogQuota", `{"limitSize":1000000,"limitTime":-1,"policy":"consumer_backlog_eviction"}`)
	report = examine(cfg, unread)
	require.Contains(t, report, "keeps messages for its retention")
	require.Contains(t, report, "unread after 3600 s")
	require.Contains(t, report, "when its backlog quota is used up")

	s.admin(t, "POST", brokers.PulsarPath(topic)+"/terminate", "")
	require.Contains(t, examine(cfg, good), "terminated")
}
