//go:build brokers

package nats

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/ordered/orderedtest"
	"example.com/walpost/test/testbed"
)

type config = jetstream.StreamConfig

func TestMapping(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	events := []event.Event{
		{ID: []byte("1"), Topic: "ok.é", Key: []byte("k 1"), Value: []byte("\x00\r\n"), Headers: []event.Header{
			header("id", "1"), header("key", "forged"), header("Nats-Msg-Id", "forged"), header("twice", "a"), header("twice", "b"),
			header("empty", ""),
			{Key: "null"},
			header("lines", "a\r\nb"), header("padded", "a "), header("like", "base64:"), header("traceparent", trace),
		}},
		{ID: []byte("2\n"), Topic: "ok", Key: []byte{0xff}},
		{ID: []byte("3"), Topic: "ok", Key: []byte{}, Value: []byte{}},
		{ID: []byte("4"), Topic: "ok", Value: []byte{}, Headers: []event.Header{header("key", "forged")}},
	}
	acked(t, r.dial(), events...)
	acked(t, r.dial(), events...) // each is recognised as stored
	stored := r.stored("ok")
	require.Len(t, stored, 4)
	require.Equal(t, "ok.é", stored[0].Subject)
	require.Equal(t, events[0].Value, stored[0].Data)
	for i, want := range []nats.Header{
		{
			"Nats-Msg-Id": {"1"}, "key": {"k 1"}, "id": {"1"}, "twice": {"a", "b"}, "empty": {""},
			"walpost-headers": {"key=forged&Nats-Msg-Id=forged&null"}, "lines": {"base64:YQ0KYg=="}, "padded": {"base64:YSA="}, "like": {"base64:YmFzZTY0Og=="}, "traceparent": {trace},
		},
		{"Nats-Msg-Id": {"base64:Mgo="}, "key": {"base64:/w=="}, "walpost-tombstone": {"true"}},
		{"Nats-Msg-Id": {"3"}, "key": {""}},
		{"Nats-Msg-Id": {"4"}, "walpost-headers": {"key=forged"}},
	} {
		fingerprint := ordered.Fingerprint(sink.Session{RelayID: "relay"}, &events[i])
		want.Set("walpost-fingerprint", fingerprint)
		want.Set("Nats-Msg-Id", want.Get("Nats-Msg-Id")+" "+fingerprint)
		require.Equal(t, want, stored[i].Header)
	}
}

func TestOnlyTheSameEventIsADuplicate(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	first := to("ok")
	events := []event.Event{first, first, first, first, first, first, first}
	events[1].Topic = "ok.other"
	events[2].Value = []byte("other")
	events[3].Key = []byte("other")
	events[4].Table = 2
	events[5].Headers = []event.Header{header("event_type", "other")}
	events[6].Commit = 2
	for range 2 {
		acked(t, r.dial(), events...)
		require.Len(t, r.stored("ok"), 7)
	}
	for i, s := range []sink.Session{{RelayID: "other"}, {RelayID: "relay", Replay: "1"}, {RelayID: "relay", Replay: "2"}} {
		for range 2 {
			acked(t, driver.Dial(t, at(r.Addr()), s), first)
			require.Len(t, r.stored("ok"), 8+i)
		}
	}
	require.Regexp(t, "^"+string(first.ID)+" [0-9a-f]{32}$", r.stored("ok")[0].Header.Get("Nats-Msg-Id"))

	// An event is recognised after its first copy has gone, and another is not taken for it.
	stream, err := r.js.Stream(t.Context(), "ok")
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	acked(t, r.dial(), first)
	require.Empty(t, r.stored("ok"))
	first.Value = []byte("third")
	acked(t, r.dial(), first)
	require.Len(t, r.stored("ok"), 1)
}

func TestAWaveOfDuplicates(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	var events []event.Event
	for range 3000 {
		events = append(events, to("ok"))
	}
	c := r.dial()
	for range 2 {
		acked(t, c, events...)
	}
	require.Len(t, r.stored("ok"), len(events))
}

func TestRefusedEvents(t *testing.T) {
	r := newRig(t, "max_payload: 100000")
	r.stream(config{Name: "ok"})
	r.stream(config{Name: "small", MaxMsgSize: 1000})
	c := r.dial()
	sized := func(subject string, size int) event.Event {
		e := to(subject)
		msg, _, _ := message(sink.Session{RelayID: "relay"}, &e, "", 100000)
		e.Value = make([]byte, size-msg.Size()+len(subject)+len(e.Value))
		return e
	}
	acked(t, c, sized("ok", 100000), sized("small", 1000), to("ok."+strings.Repeat("a", maxSubject-3)), to("ok", header("a", strings.Repeat("a", 65300))))
	refused(t, c, sized("ok", 100001), event.TooLarge, "100001 bytes.*max_payload")
	refused(t, c, sized("small", 1001), event.TooLarge, "1001 bytes.*max_msg_size")
	refused(t, c, to("ok", header("a", strings.Repeat("a", 65536))), event.TooLarge, "headers")
	refused(t, c, to("ok.a b"), event.IllegalTopic, "not a legal subject")
	refused(t, c, to("$JS.API.STREAM.PURGE.ok"), event.IllegalTopic, "reserved")
	require.Len(t, r.stored("ok"), 3+2*5, "nothing was purged")
}

func TestHeadersThatNATSWouldRejectOrObey(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "ok", AllowRollup: true})
	status := to("ok", header("Status", "404"))
	notice := to("ok", header("Status", "404"))
	notice.Value = nil
	acked(t, r.dial(), status, notice, to("ok", header("Nats-Rollup", "all")),
		to("ok", header("", "x"), header("a b", "x"), header("a:b", "x"), header("a\r\nb", "x"), header("é", "x")))
	stored := r.stored("ok")
	require.Len(t, stored, 4, "nothing was rolled up")
	for i, want := range []string{"Status=404", "Status=404", "Nats-Rollup=all", "=x&a+b=x&a%3Ab=x&a%0D%0Ab=x&%C3%A9=x"} {
		require.Equal(t, want, stored[i].Header.Get("walpost-headers"))
	}
}

func TestEventsWithNoID(t *testing.T) {
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	for range 2 {
		acked(t, r.dial(), event.Event{Topic: "ok", Value: []byte("a")}, event.Event{Topic: "ok", ID: []byte{}, Value: []byte("b")})
		require.Len(t, r.stored("ok"), 2)
	}
}

func TestLowControlLine(t *testing.T) {
	r := newRig(t, "max_control_line: 512")
	r.stream(config{Name: "ok"})
	outcomes, _ := publish(t.Context(), r.dial(), to("ok."+strings.Repeat("a", 600)), to("ok"))
	require.Regexp(t, "^illegal_topic: .*max_control_line", outcomes[0])
	require.Empty(t, outcomes[1])
}

func TestStreamsThatTakeNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	c := r.dial()
	refused(t, c, to("late"), event.MissingTopic, "no stream takes")
	r.stream(config{Name: "late", MaxMsgs: 1, Discard: jetstream.DiscardNew})
	acked(t, c, to("late"))
	e := to("late")
	refused(t, c, e, event.UnavailableTopic, "is full")
	r.stream(config{Name: "late", NoAck: true})
	refused(t, c, to("late"), event.UnavailableTopic, "no_ack")
	r.stream(config{Name: "late"})
	acked(t, c, e)
	require.Regexp(t, "^"+string(e.ID), r.stored("late")[2].Header.Get("Nats-Msg-Id"))
	r.stream(config{Name: "late", Sealed: true})
	refused(t, c, to("late"), event.UnavailableTopic, "sealed")
	r.stream(config{Name: "counter", AllowMsgCounter: true})
	refused(t, c, to("counter"), event.UnavailableTopic, "counters")
}

func TestASubscriberIsNoStream(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.stream(config{Name: "ok"})
	for _, reply := range []string{"", "+OK", "{}", `{"stream":"x"}`, `{"error":{"code":500}}`} {
		for _, subject := range []string{"ok", "heard"} {
			_, err := r.js.Conn().Subscribe(subject, func(m *nats.Msg) { _ = m.Respond([]byte(reply)) })
			require.NoError(t, err)
		}
	}
	require.NoError(t, r.js.Conn().Flush())
	c := r.dial()
	for range 3 {
		refused(t, c, to("heard"), event.MissingTopic, "no stream takes")
	}
	require.Less(t, c.(*client).patience(), time.Second)
	r.stream(config{Name: "heard"})
	acked(t, c, to("heard"))
}

func TestPermissions(t *testing.T) {
	users := func(allow string) string {
		return `authorization { users: [{user: admin, password: p}, {user: deaf, password: p, permissions: {subscribe: x}},
			{user: relay, password: p, permissions: {publish: [ok, absent` + allow + `]}}]}`
	}
	r := newRig(t, users(""), nats.UserInfo("admin", "p"))
	r.stream(config{Name: "ok"})
	r.stream(config{Name: "secret"})
	cfg := at("relay:p@" + r.Addr())
	c := driver.Dial(t, cfg, sink.Session{})
	refused(t, c, to(`secret."é'`), event.UnauthorizedTopic, "may not publish")
	refused(t, c, to("absent"), event.MissingTopic, "no stream answers")
	require.Contains(t, driver.Examine(t, cfg, to("ok")), "warning jetstream: JetStream cannot be asked")
	require.Contains(t, driver.Examine(t, at("deaf:p@"+r.Addr())), "subscribe to _INBOX.>")

	// Telling events apart takes no permission.
	twins := []event.Event{to("ok"), to("ok")}
	twins[1].ID, twins[1].Table = twins[0].ID, 2
	acked(t, c, twins...)
	require.Len(t, r.stored("ok"), 4+2)

	var events []event.Event
	for range 1000 {
		events = append(events, to("secret"), to("ok"))
	}
	outcomes, err := publish(t.Context(), c, events...)
	require.NoError(t, err)
	for i, outcome := range outcomes {
		require.Regexp(t, []string{"^unauthorized_topic", "^acked$"}[i%2], outcome)
	}
	require.NoError(t, r.Reload(t.Context(), users(", secret")))
	acked(t, c, events[0])
}

func TestAStreamThatIsDownIsNotMissing(t *testing.T) {
	t.Parallel()
	routes := []string{orderedtest.FreeAddress(t), orderedtest.FreeAddress(t), orderedtest.FreeAddress(t)}
	var nodes []rig
	for i, route := range routes {
		nodes = append(nodes, newRig(t, fmt.Sprintf("server_name: n%d\nserver_tags: [n%[1]d]\ncluster { name: c, listen: %q, routes: [\"nats://%s\"] }",
			i, route, strings.Join(routes, `", "nats://`))))
	}
	r := nodes[0]
	for _, cfg := range []config{{Name: "three", Subjects: []string{"three.*"}, Replicas: 3}, {Name: "one", Placement: &jetstream.Placement{Tags: []string{"n2"}}}} {
		require.NoError(t, testbed.Retry(t.Context(), "a stream", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := r.js.CreateStream(ctx, cfg)
			return err
		}))
	}
	twins := []event.Event{to("three.a"), to("three.b")}
	twins[1].ID = twins[0].ID
	deliver := func(events ...event.Event) error {
		outcomes, err := publish(t.Context(), r.dial(), events...)
		require.Subset(t, []string{"", "acked"}, outcomes)
		return err
	}
	require.NoError(t, testbed.Retry(t.Context(), "both streams", func(context.Context) error { return deliver(to("one"), to("three.a")) }))
	before := len(r.stored("three"))
	acked(t, r.dial(), twins...)
	require.Len(t, r.stored("three"), before+2)

	nodes[2].Kill()
	require.NoError(t, testbed.Until(t.Context(), "JetStream to name the stream", func(context.Context) (bool, error) {
		err := deliver(to("one"))
		require.Error(t, err)
		return strings.Contains(err.Error(), `stream "one" does not answer`), nil
	}))
}

func TestCloseEndsAStuckWrite(t *testing.T) {
	r := newRig(t, "")
	proxy := testbed.NewProxy(t, r.Addr())
	c := driver.Dial(t, at(proxy.Addr()), sink.Session{})
	proxy.Freeze()
	big := to("ok")
	big.Value = make([]byte, 1000000)
	wave := make([]ordered.Message, 64)
	for i := range wave {
		wave[i].Event = &big
	}
	done := make(chan error)
	go func() { done <- c.Publish(t.Context(), wave) }()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.Ping(ctx), context.DeadlineExceeded)
	c.Close()
	require.ErrorContains(t, <-done, "is closed")
	require.Nil(t, big.Refusal)
}

func TestExamine(t *testing.T) {
	r := newRig(t, "")
	var sample []event.Event
	for _, cfg := range []config{
		{Name: "plain"},
		{Name: "memory", Storage: jetstream.MemoryStorage},
		{Name: "async", PersistMode: jetstream.AsyncPersistMode},
		{Name: "interest", Retention: jetstream.InterestPolicy},
		{Name: "capped", MaxMsgsPerSubject: 1, MaxAge: time.Hour},
		{Name: "mute", NoAck: true},
		{Name: "small", MaxMsgSize: 10},
	} {
		r.stream(cfg)
		sample = append(sample, to(cfg.Name), to(cfg.Name))
	}
	report := driver.Examine(t, at(r.Addr()), append(sample, to("absent"), to("a b"))...)
	for _, want := range []string{
		"ok connection: NATS 2.", "ok topic: plain goes to stream plain", "warning stream: plain has 1 replica",
		"fault stream: memory is kept in memory", "fault stream: async acknowledges before", `fault topic: stream "interest" has interest retention and no consumer`,
		"warning stream: capped deletes its oldest", "capped deletes events after 1h", `fault topic: stream "mute" never acknowledges`,
		"max_msg_size", `fault topic: no stream takes subject "absent"`, `"a b" is not a legal subject`,
	} {
		require.Equal(t, 1, strings.Count(report, want), "%s in\n%s", want, report)
	}
	require.NotRegexp(t, "(?m)^fault", driver.Examine(t, at(r.Addr()), to("plain")))
	require.Empty(t, r.stored("plain"))

	// An account has JetStream only if it is given it.
	off := start(t, "accounts { a: { users: [{user: u, password: p}] } }")
	require.Contains(t, driver.Examine(t, at("u:p@"+off.Addr())), "fault jetstream: JetStream does not answer")
	outcomes, err := publish(t.Context(), driver.Dial(t, at("u:p@"+off.Addr()), sink.Session{}), to("plain"))
	require.ErrorContains(t, err, "enable it")
	require.Empty(t, outcomes[0])
}
