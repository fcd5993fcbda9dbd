//go:build brokers

package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

const outboxTable = `CREATE TABLE outbox (id uuid PRIMARY KEY, seq bigserial, topic text NOT NULL, aggregate_id text,
	event_type text NOT NULL DEFAULT 'Changed', payload text, headers jsonb, published_at timestamptz)`

// stage is what the cases of one sink share.
type stage struct {
	sink
	server   brokers.Server
	postgres *testbed.Postgres
	topics   atomic.Int64
}

// rig is one case's database, topic and audit.
type rig struct {
	*testing.T
	*stage
	testbed.Walpost
	db    *testbed.Database
	audit *audit.Audit
	topic string
}

func (s *stage) newRig(t *testing.T) *rig {
	r := &rig{T: t, stage: s, audit: audit.New(), db: s.postgres.NewDatabase(t, outboxTable), topic: s.newTopic()}
	r.Walpost = testbed.WalpostFor(r.db, nil)
	r.Env = append(r.Env, s.server.Env()...)
	r.must(s.server.Create(t.Context(), r.topic))
	return r
}

// newTopic names a topic that does not exist.
func (s *stage) newTopic() string { return s.server.Topic(fmt.Sprintf("case-%d", s.topics.Add(1))) }

func (r *rig) must(err error) {
	r.Helper()
	require.NoError(r, err)
}

// await waits for a query to select true.
func (r *rig) await(query string, args ...any) {
	r.Helper()
	r.must(r.db.WaitFor(r.Context(), query, args...))
}

// startRelay waits until the relay is ready.
func (r *rig) startRelay(flags ...string) *testbed.Relay {
	r.Helper()
	return r.NewReadyRelay(r, slices.Concat(r.server.Flags(), flags)...)
}

// command runs a command that takes the broker's flags, and must exit with code.
func (r *rig) command(code int, args ...string) testbed.Result {
	r.Helper()
	return r.MustExec(r, code, slices.Concat(args, r.server.Flags())...)
}

// write starts audited writers to the topics, at the sink's rate. With no number
// of events, they go on until stopped.
func (r *rig) write(events int, topics ...string) *audit.Writers {
	r.Helper()
	const writers = 4
	w, err := r.audit.Write(r.Context(), audit.Workload{
		URL: r.db.URL, Insert: `INSERT INTO outbox (id, topic, aggregate_id, payload) VALUES (@id, @type, @key, @payload)`,
		Types: topics, TopicPrefix: new(""), Events: events, Writers: writers, Keys: 40, Hot: 0.2, MaxRows: 12, Rollbacks: 0.1,
		Pace: func(rows int) time.Duration { return time.Duration(writers*rows) * time.Second / time.Duration(r.rate) },
	})
	r.must(err)
	r.Cleanup(func() { _ = w.Stop() })
	return w
}

// awaitCommits waits until the writers have committed n more events.
func (r *rig) awaitCommits(w *audit.Writers, n int) {
	r.Helper()
	n += w.Committed()
	r.must(testbed.Until(r.Context(), "commits", func(context.Context) (bool, error) { return w.Committed() >= n, nil }))
}

// commit commits an event for each key, in one transaction, and returns their ids.
// An empty key is NULL. A key that ends in "!" gets a payload that no sink here takes.
func (r *rig) commit(topic string, keys ...string) []string {
	r.Helper()
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = r.audit.Add(topic, strings.TrimSuffix(key, "!"))
	}
	r.db.MustExec(r, `INSERT INTO outbox (id, topic, aggregate_id, payload)
		SELECT id, $1, nullif(rtrim(key, '!'), ''), CASE WHEN key LIKE '%!' THEN repeat('x', $4) ELSE '{}' END
		FROM unnest($2::uuid[], $3::text[]) e (id, key)`, topic, ids, keys, oversized)
	for i, key := range keys {
		if strings.HasSuffix(key, "!") {
			r.audit.Settle(audit.RolledBack, ids[i]) // it must never arrive
		} else {
			r.audit.Settle(audit.Committed, ids[i])
		}
	}
	return ids
}

// awaitLetters waits until these are the dead letters, in this order, and every
// other row is marked as delivered or is oversized.
func (r *rig) awaitLetters(ids ...string) {
	r.Helper()
	r.await(`SELECT ARRAY(SELECT event_id FROM walpost.dead_letters WHERE state <> 'discarded' ORDER BY seq) = coalesce($1::text[], '{}')
		AND NOT EXISTS (SELECT FROM outbox WHERE published_at IS NULL AND length(payload) < $2 AND id::text <> ALL (coalesce($1::text[], '{}')))`,
		ids, oversized)
}

func (r *rig) awaitMetric(relay *testbed.Relay, name string, least int) {
	r.Helper()
	r.must(relay.WaitMetric(r.Context(), name, func(v float64) bool { return v >= float64(least) }))
}

func (r *rig) awaitCount(topic string, least int64) {
	r.Helper()
	r.must(testbed.Until(r.Context(), fmt.Sprintf("%d messages in %s", least, topic), func(ctx context.Context) (bool, error) {
		n, err := r.server.Count(ctx, topic)
		return n >= least, err
	}))
}

// read returns a topic's new messages, and shows them to the audit.
func (r *rig) read(topic string) []brokers.Message {
	r.Helper()
	messages, err := r.server.Read(r.Context(), topic)
	r.must(err)
	for _, m := range messages {
		key := ""
		if m.Key != nil {
			key = *m.Key
		}
		r.audit.Arrived(m.Headers["id"], topic, key)
	}
	return messages
}

// verify waits until the relay says that all is delivered, stops it, and fails if
// the broker shows a promise broken. Stop the writers first.
func (r *rig) verify(relay *testbed.Relay, moreTopics ...string) audit.Report {
	r.Helper()
	r.awaitLetters()
	r.must(relay.Stop(r.Context()))
	for _, topic := range append(moreTopics, r.topic) {
		r.read(topic)
	}
	report := r.audit.Report()
	r.must(report.Err())
	require.NotZero(r, report.Received, "the audit saw nothing")
	r.Log(report)
	return report
}

// mend undoes, when the case ends, whatever it did to the proxy.
func (r *rig) mend() *testbed.Proxy {
	proxy := r.server.Proxy()
	r.Cleanup(func() {
		proxy.Thaw()
		proxy.Refuse()
		r.must(proxy.Listen())
	})
	return proxy
}

func idsOf(messages []brokers.Message) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.Headers["id"])
	}
	return ids
}
