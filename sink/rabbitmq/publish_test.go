//go:build brokers

package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/ordered/orderedtest"
)

func TestMapping(t *testing.T) {
	topic := newQueue(t)
	forged, long := header("key", "forged"), strings.Repeat("x", maxShort+1)
	publish(t, dial(t, account(server)),
		event.Event{Topic: topic, ID: []byte("7"), Key: []byte("k"), Value: []byte("\x00\xff"), Headers: []event.Header{
			header("id", "7"), forged,
			{Key: "null"},
			header("", ""), header("binary", "\xff"), header("cc", "é"),
			header("twice", "a"),
			{Key: "twice"},
			header("twice", "c"), header("x-death", "text"), header("CC", "v"),
			{Key: "BCC"},
			header(long, "v"),
		}},
		event.Event{Topic: topic, Headers: []event.Header{forged}},
		event.Event{Topic: topic, Key: []byte{}, Value: []byte{}, Headers: []event.Header{header(ordered.TombstoneHeader, "true")}},
		event.Event{Topic: topic, ID: []byte(long), Key: []byte("\x00\xff")})

	got := take(t, topic)
	require.Len(t, got, 4)
	assert.Equal(t, "7", got[0].MessageId)
	assert.Equal(t, topic, got[0].RoutingKey)
	assert.Equal(t, amqp.Persistent, got[0].DeliveryMode)
	assert.Equal(t, []byte("\x00\xff"), got[0].Body)
	assert.Subset(t, got[0].Headers, amqp.Table{
		"id": "7", "key": "k", "null": nil, "": "", "binary": []byte("\xff"), "cc": "é", "twice": "a", "x-death": "text",
		"walpost-headers": "key=forged&twice&twice=c&CC=v&BCC&" + long + "=v",
	})
	assert.NotContains(t, got[1].Headers, "key")
	assert.Equal(t, "true", got[1].Headers[ordered.TombstoneHeader])
	assert.NotContains(t, got[2].Headers, ordered.TombstoneHeader)
	assert.Equal(t, "", got[2].Headers["key"])
	assert.Equal(t, []byte("\x00\xff"), got[3].Headers["key"])
	assert.Empty(t, got[3].MessageId)
}

func TestLimitsSpareTheNeighbours(t *testing.T) {
	topic := newQueue(t)
	longest, tooLong := strings.Repeat("x", 255), strings.Repeat("x", 256)
	bind(t, "longest", "amq.topic", longest, nil, nil)
	const largestKey = 131072 - frameReserve - headerOverhead - len(ordered.KeyHeader)
	cases := []struct {
		event.Event
		want event.Reason
		fix  string
	}{
		{event.Event{Topic: topic, Value: make([]byte, maxBytes+1)}, event.TooLarge, "max size 200000"},
		{event.Event{Topic: topic, Value: make([]byte, maxBytes)}, acked, ""},
		{event.Event{Topic: topic, Value: make([]byte, 50*maxBytes)}, event.TooLarge, "max_message_size"},
		{event.Event{Topic: topic, Key: make([]byte, largestKey), Value: []byte{}, ID: []byte(longest)}, acked, ""},
		{event.Event{Topic: topic, Key: make([]byte, largestKey+1), Value: []byte{}}, event.TooLarge, "frame_max"},
		{event.Event{Topic: topic, Headers: slices.Repeat([]event.Header{header("a", "b")}, 40_000)}, event.TooLarge, "frame_max"},
		{event.Event{Topic: topic, ID: []byte(tooLong)}, acked, ""},
		{event.Event{Topic: topic, Headers: []event.Header{header(longest, "v")}}, acked, ""},
		{event.Event{Topic: topic, Headers: []event.Header{header(tooLong, "v")}}, acked, ""},
		{event.Event{Topic: topic, Headers: []event.Header{header("CC", "v")}}, acked, ""},
		{event.Event{Topic: topic, Headers: []event.Header{{Key: "BCC"}}}, acked, ""},
		{event.Event{Topic: longest}, acked, ""},
		{event.Event{Topic: tooLong}, event.IllegalTopic, "--topic"},
		{event.Event{Topic: "\xff"}, event.IllegalTopic, "UTF-8"},
		{event.Event{Topic: "a." + event.NullInTopic + "b>"}, event.IllegalTopic, "NULL"},
		{event.Event{Topic: "unbound", ID: []byte(tooLong)}, event.MissingTopic, "bind"},
		{event.Event{}, event.IllegalTopic, "routing key"},
		{event.Event{Topic: "unbound", Key: make([]byte, largestKey), Value: make([]byte, maxBytes)}, event.MissingTopic, "bind"},
	}
	const neighbours = 20
	var events []event.Event
	for _, c := range cases {
		events = append(append(events, c.Event), newEvents(topic, neighbours)...)
	}
	wave := publish(t, dial(t, account(server)), events...)
	for i, c := range cases {
		m := wave[i*(neighbours+1)]
		if assert.Equal(t, c.want, outcome(m), "case %d", i) && m.Refusal != nil {
			assert.Contains(t, m.Refusal.Detail, c.fix)
		}
	}
	assert.Equal(t, len(cases)*neighbours+8, count(wave)[acked])
	assert.Len(t, take(t, topic), len(cases)*neighbours+7, "each once, and nothing of a rehearsal")
}

func TestHeadersThatAStreamParses(t *testing.T) {
	bind(t, "stream", "amq.topic", "stream", amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream}, nil)
	var events []event.Event
	for _, name := range []string{"x-stream-filter-value", "x-amqp-1.0-properties", "x-amqp-1.0-app-properties", "x-amqp-1.0-message-annotations"} {
		for _, value := range [][]byte{nil, {}, []byte("text"), {0xff}} {
			events = append(events, event.Event{Topic: "stream", Headers: []event.Header{{Key: name, Value: value}}})
		}
	}
	assert.Equal(t, tally{acked: len(events)}, count(publish(t, dial(t, account(server)), events...)))
	assert.True(t, harmless(header("x-stream-filter-value", "text")), "consumers filter by it")
}

func TestReturnsAreNeverAcked(t *testing.T) {
	topic, c := newQueue(t), dial(t, account(server))
	late := newEvents("late", 2*window+1)
	wave := publish(t, c, slices.Concat(newEvents(topic, 10), late)...) // the topics share ids
	assert.Equal(t, tally{acked: 10}, count(wave[:10]))
	assert.Equal(t, tally{event.MissingTopic: len(late)}, count(wave[10:]))

	bind(t, "late", "amq.topic", "late", nil, nil)
	assert.Equal(t, tally{acked: 10}, count(publish(t, c, late[:10]...)))
}

func TestAnExchangeThatLeadsToNoQueueIsNoDelivery(t *testing.T) {
	cfg := account(server)
	cfg.Exchange = t.Name()
	next := t.Name() + "-next"
	require.NoError(t, server.Use(patient(t), func(ch *amqp.Channel) error {
		return errors.Join(
			ch.ExchangeDeclare(next, "fanout", true, false, false, false, nil),
			ch.ExchangeDeclare(cfg.Exchange, "topic", true, false, false, false, amqp.Table{"alternate-exchange": next}),
			ch.ExchangeBind(next, "bound", cfg.Exchange, false, nil),
		)
	}))
	c, events := dial(t, cfg), slices.Concat(newEvents("bound", 1), newEvents("alternate", 1))
	assert.Equal(t, tally{event.MissingTopic: 2}, count(publish(t, c, events...)))
	bind(t, next, next, "", nil, nil)
	assert.Equal(t, tally{acked: 2}, count(publish(t, c, events...)))
}

func TestAReturnAmongEqualIDs(t *testing.T) {
	cfg := account(server)
	cfg.Exchange = "amq.headers"
	bind(t, t.Name(), cfg.Exchange, "", nil, amqp.Table{"key": "routed"})
	routed := event.Event{Topic: "t", ID: []byte("1"), Key: []byte("routed")}
	returned, other := routed, routed
	returned.Key, other.ID = []byte("returned"), []byte("2")
	wave := publish(t, dial(t, cfg), routed, returned, other)
	assert.Equal(t, event.MissingTopic, outcome(wave[1]))
	assert.Equal(t, acked, outcome(wave[2]))
}

func TestAFullQueueParksOnlyItsTopic(t *testing.T) {
	topic, c := newQueue(t), dial(t, account(server))
	bind(t, "full", "amq.topic", "full", amqp.Table{amqp.QueueMaxLenArg: 3, amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish}, nil)
	wave := publish(t, c, slices.Concat(newEvents(topic, 10), newEvents("full", 10), newEvents(topic, 10))...)
	require.Equal(t, tally{acked: 3, event.UnavailableTopic: 7}, count(wave[10:20]))
	assert.Equal(t, 23, count(wave)[acked])
	assert.Contains(t, wave[19].Refusal.Detail, "is full")

	assert.Len(t, take(t, "full"), 3)
	assert.Equal(t, tally{acked: 3}, count(publish(t, c, newEvents("full", 3)...)))
}

func TestTopicPermissions(t *testing.T) {
	cfg := newUser(t, "^amq.topic$")
	bind(t, t.Name(), "amq.topic", "guarded.#", nil, nil)
	allowTopics(t, "^guarded.open")
	c := dial(t, cfg)
	shut := newEvents("guarded.shut", 50)
	open := newEvents("", maxAllowed+1)
	for i := range open {
		open[i].Topic = fmt.Sprint("guarded.open.", i)
	}
	wave := publish(t, c, slices.Concat(open[:5], shut, open[5:500])...)
	assert.Equal(t, tally{acked: 500, event.UnauthorizedTopic: 50}, count(wave))
	assert.Contains(t, wave[5].Refusal.Detail, "guarded.shut")
	assert.Len(t, take(t, t.Name()), 500)

	allowTopics(t, ".*")
	publish(t, c, open...)
	assert.Equal(t, tally{acked: 50}, count(publish(t, c, shut...)))
	assert.Len(t, c.(*client).allowed, 1, "the topics before were too many to remember")

	// A permission that is withdrawn costs the connection, and the next one refuses.
	allowTopics(t, "^guarded.open")
	wave = ordered.NewWave(slices.Concat(open[:20], shut)) // RabbitMQ caches the last twelve topics that it allowed
	require.Error(t, c.Publish(patient(t), wave))
	assert.Equal(t, tally{unanswered: 50}, count(wave[20:]))
	assert.Equal(t, tally{event.UnauthorizedTopic: 50}, count(publish(t, dial(t, cfg), shut...)))
}

func TestFaultsOfTheExchangeRefuseNothing(t *testing.T) {
	cfg := newUser(t, "^shop$")
	wave := ordered.NewWave(newEvents("t", 3))
	assert.ErrorContains(t, dial(t, cfg).Publish(patient(t), wave), "set_permissions")

	cfg.Exchange = "shop"
	_, err := orderedtest.TryDial(t, driver.Broker(t, cfg), sink.Session{})
	require.ErrorContains(t, err, `exchange "shop" does not exist`)

	require.NoError(t, server.Use(patient(t), func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare("shop", amqp.ExchangeTopic, true, false, false, false, amqp.Table{"alternate-exchange": "amq.fanout"})
	}))
	bind(t, t.Name(), "amq.fanout", "", nil, nil)
	c := dial(t, cfg)
	assert.Equal(t, tally{acked: 3}, count(publish(t, c, newEvents("t", 3)...)), "the alternate exchange takes them")
	assert.Len(t, take(t, t.Name()), 3)

	require.NoError(t, server.Use(patient(t), func(ch *amqp.Channel) error { return ch.ExchangeDelete("shop", false, false) }))
	assert.ErrorContains(t, c.Publish(patient(t), wave), "does not exist")
	assert.ErrorContains(t, c.Ping(patient(t)), "does not exist")
	assert.Equal(t, tally{unanswered: 3}, count(wave))
}

// raiseAlarm makes the node block publishers until lift is called.
func raiseAlarm(t *testing.T) (lift func()) {
	const limit = "rabbit_disk_monitor:set_disk_free_limit(%d), rabbit_alarm:get_alarms(), ok"
	admin(t, limit, int64(1)<<60)
	lift = func() { require.NoError(t, server.Eval(context.Background(), fmt.Sprintf(limit, 1))) }
	t.Cleanup(lift)
	return lift
}

func TestAnAlarmIsWaitedOut(t *testing.T) {
	topic := newQueue(t)
	for _, end := range []string{"lift", "cut", "cancel"} {
		c := dial(t, account(server))
		publish(t, c, newEvents(topic, 1)...)
		blocked := c.(*client).conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		lift := raiseAlarm(t)
		ctx, cancel := context.WithCancel(patient(t))
		wave, done := ordered.NewWave(newEvents(topic, 100)), make(chan error)
		go func() { done <- c.Publish(ctx, wave) }()
		require.True(t, (<-blocked).Active)

		map[string]func(){"lift": lift, "cut": server.Proxy().Cut, "cancel": cancel}[end]()
		if err := <-done; end == "lift" {
			assert.NoError(t, err)
			assert.Equal(t, tally{acked: 100}, count(wave))
		} else {
			assert.Error(t, err, end)
			assert.GreaterOrEqual(t, count(wave)[unanswered], 99, end) // RabbitMQ reads one message before it blocks
			assert.Zero(t, count(wave)[event.MissingTopic]+count(wave)[event.UnavailableTopic], end)
		}
		cancel()
		lift()
	}
}

func TestExamine(t *testing.T) {
	topic, cfg := newQueue(t), newUser(t, "^amq.topic$")
	allowTopics(t, "^(Test|large)")
	examine := func(sample ...event.Event) string { return driver.Examine(t, cfg, sample...) }
	report := examine(event.Event{Topic: topic}, event.Event{Topic: "shut"}, event.Event{Topic: topic},
		event.Event{Topic: "large"}, event.Event{Topic: "large", Value: make([]byte, maxBytes+1)})
	assert.Regexp(t, `^ok connection: RabbitMQ 4\..*\nok topic: .*TestExamine\nfault topic: .*"large".*max_message_size\n`+
		`fault topic: .*'shut'.*set_topic_permissions.*\nwarning queues: .*\n$`, report)
	assert.Empty(t, take(t, topic))
	assert.NotContains(t, examine(), sink.Fault)

	lift := raiseAlarm(t)
	assert.Contains(t, examine(), "fault exchange: RabbitMQ blocks publishers (low on disk)")
	lift()
	cfg.Exchange = "amq.direct"
	assert.Contains(t, examine(), `fault exchange: walpost may not publish to exchange "amq.direct"`)
}

func TestNodesAndVhosts(t *testing.T) {
	dead := orderedtest.FreeAddress(t)
	cfg := account(server)
	cfg.Addresses = []string{dead, "amqp://" + server.Proxy().Addr() + "/a%2Fshop"}
	b := driver.Broker(t, cfg)
	_, err := orderedtest.TryDial(t, b, sink.Session{})
	assert.ErrorContains(t, err, dead+" cannot be reached")
	assert.ErrorContains(t, err, "check the vhost")

	admin(t, `rabbit_vhost:add(<<"a/shop">>, <<"test">>)`)
	admin(t, `rabbit_auth_backend_internal:set_permissions(<<%q>>, <<"a/shop">>, <<"^$">>, <<".*">>, <<"^$">>, <<"test">>)`, cfg.User)
	topic := newQueue(t) // in the other vhost
	for range cfg.Addresses {
		c, err := orderedtest.TryDial(t, b, sink.Session{})
		require.NoError(t, err)
		assert.Equal(t, tally{event.MissingTopic: 1}, count(publish(t, c, newEvents(topic, 1)...)))
	}
}

func TestACleanRestartRefusesNothing(t *testing.T) {
	topics := []string{newQueue(t), "classic"}
	bind(t, "classic", "amq.topic", "classic", nil, nil)
	s, err := ordered.Open(driver.Broker(t, account(server)))(sink.Session{Retrying: func(error) {}})
	require.NoError(t, err)
	defer s.Close()
	restarted := make(chan error, 1)
	for round := 0; len(restarted) == 0; round++ {
		var events []*event.Event
		for _, e := range slices.Concat(newEvents(topics[0], 100), newEvents(topics[1], 100)) {
			events = append(events, &e)
		}
		require.NoError(t, s.Send(patient(t), events))
		for _, e := range events {
			require.Nil(t, e.Refusal)
		}
		if round == 0 {
			go func() { restarted <- server.Eval(t.Context(), "rabbit:stop(), rabbit:start()") }()
		}
	}
	require.NoError(t, <-restarted)
}
