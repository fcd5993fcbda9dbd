//go:build brokers

package conformance

import (
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// The row that these cases send over and over. A broker that drops duplicates must keep each version.
const (
	switchID     = "00000000-0000-4000-8000-000000000001"
	upsertSwitch = `INSERT INTO outbox (id, topic, aggregate_id, payload) VALUES ('` + switchID + `', $1, 'switch', $2)
		ON CONFLICT (id) DO UPDATE SET payload = excluded.payload, published_at = NULL`
)

func (r *rig) requirePayloads(want string) {
	r.Helper()
	var got []string
	for _, m := range r.read(r.topic) {
		got = append(got, string(m.Value))
	}
	require.Equal(r, strings.Fields(want), got)
}

func polledVersions(r *rig) {
	r.startRelay("--source", "poll", "--poll-interval", "20ms")
	for _, state := range strings.Fields("on off on off on") {
		r.db.MustExec(r, upsertSwitch, r.topic, state)
		r.awaitLetters()
	}
	r.db.MustExec(r, `UPDATE outbox SET published_at = NULL`)
	r.awaitLetters()
	r.db.MustExec(r, `DELETE FROM outbox`)
	r.db.MustExec(r, upsertSwitch, r.topic, "on")
	r.awaitLetters()
	r.requirePayloads("on off on off on on on")
}

func streamedVersions(r *rig) {
	r.startRelay()
	for _, state := range strings.Fields("on off on") {
		r.db.MustExec(r, `DELETE FROM outbox`)
		r.db.MustExec(r, upsertSwitch, r.topic, state)
		r.awaitLetters()
	}
	r.requirePayloads("on off on")
}

func backfilledVersions(r *rig) {
	for i, state := range strings.Fields("on off on") {
		r.db.MustExec(r, upsertSwitch, r.topic, state)
		if i > 0 {
			r.MustExec(r, 0, "detach", "--yes")
			r.MustExec(r, 0, "recover", "--yes")
		}
		relay := r.startRelay()
		r.awaitLetters()
		r.must(relay.Stop(r.Context()))
	}
	r.requirePayloads("on off on")
}

func backfilledRowsWithNoKey(r *rig) {
	r.db.MustExec(r, `ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, DROP published_at`)
	r.db.MustExec(r, `INSERT INTO outbox (id, topic, aggregate_id, payload) SELECT $1, $2, 'switch', unnest('{on,off,on}'::text[])`,
		switchID, r.topic)
	r.awaitMetric(r.startRelay("--backfill", "all"), "walpost_events_published_total", 3)
	r.requirePayloads("on off on")
}

// Each relay numbers its dead letters from 1, since it finds none left.
func deadLetterVersions(r *rig) {
	r.db.MustExec(r, `ALTER TABLE outbox ALTER topic DROP NOT NULL`)
	for _, state := range strings.Fields("on off on") {
		relay := r.startRelay()
		r.db.MustExec(r, `DELETE FROM outbox`)
		r.db.MustExec(r, upsertSwitch, nil, state)
		r.awaitLetters(switchID)
		r.MustExec(r, 0, "dlq", "retry", "--yes", "--topic", r.topic, switchID)
		r.awaitLetters()
		r.must(relay.Stop(r.Context()))
	}
	r.requirePayloads("on off on")
}

// killedInTheTable kills a relay in the middle of one key's backlog, which the next one reads from its start.
func killedInTheTable(flags ...string) func(*rig) {
	return func(r *rig) {
		r.commit(r.topic, strings.Fields(strings.Repeat("a ", r.rate/2))...)
		relay := r.startRelay(flags...)
		r.awaitCount(r.topic, 1)
		relay.Kill()
		r.verifyAfterKill(r.startRelay(flags...))
	}
}

// verifyAfterKill also requires that a broker which drops duplicates has recognised what was sent again.
func (r *rig) verifyAfterKill(relay *testbed.Relay) {
	r.Helper()
	report := r.verify(relay)
	if r.dedupes {
		require.Zero(r, report.Duplicates)
	}
}
