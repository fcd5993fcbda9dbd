package kafka

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/test/testbed"
)

const (
	patience = 30 * time.Second
	tick     = 20 * time.Millisecond
)

var serial atomic.Int64

func unique(prefix string) string {
	return fmt.Sprintf("%s-%d-%d", prefix, time.Now().Unix(), serial.Add(1))
}

// journal collects lines from any goroutine.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.text.Reset()
}

// rig is a relay's sink and a view of its broker.
type rig struct {
	testing.TB
	cfg     Config
	relay   string
	reg     *prometheus.Registry
	opener  sink.Opener
	bed     *testbed.Broker
	admin   *kadm.Client
	current sink.Sink
	log     journal
	retries journal
}

func newRig(t testing.TB, bed *testbed.Broker, cfg Config) *rig {
	r := &rig{TB: t, bed: bed, admin: bed.Admin, cfg: cfg, relay: unique("relay"), reg: prometheus.NewRegistry()}
	r.cfg.Log = zerolog.New(&r.log)
	if r.cfg.Brokers == nil {
		r.cfg.Brokers = bed.Addrs
	}
	var err error
	r.opener, err = New(r.cfg, r.reg)
	require.NoError(t, err)
	return r
}

func inBothModes(t *testing.T, test func(*testing.T, Config)) {
	t.Parallel()
	for name, exactly := range map[string]bool{"at-least-once": false, "exactly-once": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, Config{ExactlyOnce: exactly})
		})
	}
}

func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	client, err := r.bed.Client(opts...)
	require.NoError(r, err)
	r.Cleanup(client.Close)
	return client
}

func (r *rig) open() sink.Sink {
	s, err := r.opener(sink.Session{RelayID: r.relay, Retrying: func(cause error) { _, _ = fmt.Fprintln(&r.retries, cause) }})
	require.NoError(r, err)
	r.Cleanup(s.Close)
	return s
}

// resume starts a session, leaving any earlier one running, and returns its token.
func (r *rig) resume() string {
	r.current = r.open()
	token, err := r.current.Resume(r.ctx())
	require.NoError(r, err)
	return string(token)
}

func (r *rig) try(events ...*event.Event) error {
	if r.current == nil {
		r.resume()
	}
	if exact, ok := r.current.(*exactlyOnce); ok {
		exact.Expect([]byte("token"))
	}
	if err := r.current.Send(r.ctx(), events); err != nil {
		return err
	}
	return r.current.Commit(r.ctx(), []byte("token"))
}

func (r *rig) send(events ...*event.Event) []event.Reason {
	require.NoError(r, r.try(events...))
	return reasons(events)
}

// background runs a Send and its Commit beside the test.
func (r *rig) background(events ...*event.Event) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.try(events...) }()
	return done
}

// sendAcrossSessions does as the relay does when exactly-once ends a session.
func (r *rig) sendAcrossSessions(events ...*event.Event) []event.Reason {
	if err := r.try(events...); err != nil {
		require.True(r, r.cfg.ExactlyOnce, "at-least-once must carry on in place: %v", err)
		r.current.Close()
		r.resume()
		return r.send(events...)
	}
	return reasons(events)
}

// poll calls done on the test's goroutine until it is true.
func (r *rig) poll(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(tick) {
		require.True(r, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func (r *rig) awaitRetry(cause string) {
	r.poll("the sink reports "+cause, func() bool { return strings.Contains(r.retries.String(), cause) })
}

// topic creates a topic with settings given as name, value, name, value.
func (r *rig) topic(partitions int, settings ...string) string {
	name := unique("t")
	r.create(name, partitions, settings...)
	return name
}

func (r *rig) create(name string, partitions int, settings ...string) {
	configs := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		configs[settings[i]] = settings[i+1]
	}
	require.NoError(r, r.bed.CreateTopic(r.ctx(), name, partitions, configs))
}

func (r *rig) setLimit(topic string, limit int) {
	value := strconv.Itoa(limit)
	_, err := r.admin.AlterTopicConfigs(r.ctx(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &value}}, topic)
	require.NoError(r, err)
	r.poll("the limit shows", func() bool { return r.setting(topic, "max.message.bytes") == value })
}

func (r *rig) setting(topic, name string) string {
	described, err := r.admin.DescribeTopicConfigs(r.ctx(), topic)
	require.NoError(r, err)
	for _, c := range described[0].Configs {
		if c.Key == name {
			return c.MaybeValue()
		}
	}
	return ""
}

// read returns what a read_committed consumer sees in a topic.
func (r *rig) read(topic string) []*kgo.Record {
	ends, err := r.admin.ListEndOffsets(r.ctx(), topic)
	require.NoError(r, err)
	require.NoError(r, ends.Error())
	left := map[int32]int64{}
	ends.Each(func(o kadm.ListedOffset) {
		if o.Offset > 0 {
			left[o.Partition] = o.Offset
		}
	})
	client := r.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond))
	defer client.Close()
	var records []*kgo.Record
	for ctx := r.ctx(); len(left) > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(r, fetches.Err())
		for _, record := range fetches.Records() {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= left[record.Partition] {
				delete(left, record.Partition)
			}
		}
	}
	return records
}

// audit requires that topic holds just the events that were not refused, each
// once, and each key's in order.
func (r *rig) audit(topic string, events ...*event.Event) {
	want, got := map[string][]string{}, map[string][]string{}
	add := func(to map[string][]string, key, id []byte) {
		lane := "key " + string(key)
		if key == nil {
			lane = string(id)
		}
		to[lane] = append(to[lane], string(id))
	}
	for _, e := range events {
		if e.Topic == topic && e.Refusal == nil {
			add(want, e.Key, e.ID)
		}
	}
	for _, record := range r.read(topic) {
		add(got, record.Key, record.Headers[0].Value)
	}
	require.Equal(r, want, got)
}

func (r *rig) counter(name string) float64 {
	families, err := r.reg.Gather()
	require.NoError(r, err)
	var sum float64
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name {
				sum += m.GetCounter().GetValue()
			}
		}
	}
	return sum
}

const noKey = "<null>"

// newEvent has a payload of size bytes that does not compress.
func newEvent(topic, key string, size int) *event.Event {
	id := fmt.Appendf(nil, "%09d", serial.Add(1))
	e := &event.Event{ID: id, Topic: topic, Value: make([]byte, size), Headers: []event.Header{{Key: "id", Value: id}}}
	_, _ = rand.NewChaCha8([32]byte{}).Read(e.Value)
	if key != noKey {
		e.Key = []byte(key)
	}
	return e
}

func newEvents(topic string, count, keys, size int) []*event.Event {
	events := make([]*event.Event, count)
	for i := range events {
		events[i] = newEvent(topic, strconv.Itoa(i%keys), size)
	}
	return events
}

const delivered = event.Reason("")

func reasons(events []*event.Event) []event.Reason {
	all := make([]event.Reason, len(events))
	for i, e := range events {
		if e.Refusal != nil {
			all[i] = e.Refusal.Reason
		}
	}
	return all
}

func are(reasons ...event.Reason) []event.Reason { return reasons }

func noneRefused(events []*event.Event) []event.Reason { return make([]event.Reason, len(events)) }
