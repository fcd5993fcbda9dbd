//go:build brokers

package conformance

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

func cleanStops(r *rig) {
	second := r.newTopic()
	r.must(r.server.Create(r.Context(), second))
	relay := r.startRelay()
	writers := r.write(0, r.topic, second)
	r.awaitMetric(relay, "walpost_events_published_total", r.rate)
	r.must(relay.Stop(r.Context()))
	r.awaitCommits(writers, r.rate/2) // a backlog, in which keys repeat within a batch
	relay = r.startRelay()
	r.awaitMetric(relay, "walpost_events_published_total", r.rate)
	r.must(writers.Stop())
	require.Zero(r, r.verify(relay, second).Duplicates)
}

func mapping(r *rig) {
	const (
		keyed, keyless = "00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"
		payload        = "{\"name\":  \"Zoë 🚚\",\n\"a\": 1}"
	)
	r.startRelay("--header", "place=seq")
	r.db.MustExec(r, `INSERT INTO outbox (id, topic, aggregate_id, payload, headers)
		VALUES ($1, $3, 'order-42', $4, '{"tenant": "acme", "id": "forged"}'), ($2, $3, NULL, '{}', NULL)`, keyed, keyless, r.topic, payload)
	r.awaitLetters()
	messages := r.read(r.topic)
	require.ElementsMatch(r, []string{keyed, keyless}, idsOf(messages))
	slices.SortFunc(messages, func(a, b brokers.Message) int { return strings.Compare(a.Headers["id"], b.Headers["id"]) })

	require.Equal(r, new("order-42"), messages[0].Key)
	require.Equal(r, payload, string(messages[0].Value))
	require.Subset(r, messages[0].Headers, map[string]string{"event_type": "Changed", "tenant": "acme", "place": "1"})
	require.Nil(r, messages[1].Key)
	require.NotEmpty(r, messages[0].ID)
	require.NotEqual(r, messages[0].ID, messages[1].ID)
}

func refusedEvent(r *rig) {
	relay := r.startRelay()
	first := r.commit(r.topic, "a", "b", "a!", "b", "a", "", "a")
	later := r.commit(r.topic, "a", "b")
	r.awaitLetters(first[2], first[4], first[6], later[0])
	require.Equal(r, []string{"too_large", "parked", "parked", "parked"},
		testbed.Value[[]string](r, r.db, `SELECT array_agg(reason ORDER BY seq) FROM walpost.dead_letters`))
	require.ElementsMatch(r, []string{first[0], first[1], first[3], first[5], later[1]}, idsOf(r.read(r.topic)))

	r.MustExec(r, 0, "dlq", "discard", "--yes", first[2])
	r.awaitLetters()
	require.Equal(r, []string{first[4], first[6], later[0]}, idsOf(r.read(r.topic)))
	require.Zero(r, r.verify(relay).Duplicates)
}

// No wildcard and no creation on demand may take an event whose topic has a NULL in it.
func nullTopic(r *rig) {
	r.db.MustExec(r, `ALTER TABLE outbox ALTER topic DROP NOT NULL`)
	r.startRelay()
	r.db.MustExec(r, `INSERT INTO outbox (id, payload) VALUES (gen_random_uuid(), '{}')`)
	r.await(`SELECT count(*) > 0 FROM walpost.dead_letters`)
	require.Equal(r, "illegal_topic", testbed.Value[string](r, r.db, `SELECT reason FROM walpost.dead_letters`))
}

func missingDestination(r *rig) {
	missing := r.newTopic()
	relay := r.startRelay()
	waiting := r.commit(missing, "a", "b", "a", "", "a")
	r.commit(r.topic, "a", "b")
	r.awaitLetters(waiting...)
	r.await(`SELECT reason = 'missing_topic' AND attempts = 0 AND strpos(error, topic) > 0 FROM walpost.dead_letters WHERE event_id = $1`, waiting[0])

	writers := r.write(0, r.topic, missing)
	r.awaitMetric(relay, "walpost_events_published_total", r.rate/4)
	r.must(r.server.Create(r.Context(), missing)) // perhaps in the middle of a batch
	r.await(`SELECT published_at IS NOT NULL FROM outbox WHERE id = $1`, waiting[0])
	r.must(writers.Stop())
	require.Zero(r, r.verify(relay, missing).Duplicates)
}

// Two relays send what differs in nothing but the relay.
func serialIDs(r *rig) {
	const n = 5
	for range 2 {
		other := r.newRig(r.T)
		other.db.MustExec(r, `ALTER TABLE outbox DROP id, DROP seq, ADD id bigserial PRIMARY KEY`)
		other.startRelay()
		other.db.MustExec(r, `INSERT INTO outbox (topic, aggregate_id, payload) SELECT $1, 'a', '{}' FROM generate_series(1, $2)`, r.topic, n)
		other.awaitLetters()
	}
	require.Equal(r, strings.Fields("1 2 3 4 5 1 2 3 4 5"), idsOf(r.read(r.topic)))
}

func replay(r *rig) {
	r.startRelay()
	ids := r.commit(r.topic, "a", "a", "a")
	r.awaitLetters()
	require.Equal(r, ids, idsOf(r.read(r.topic)))
	for range 2 {
		r.command(0, "replay", "--yes")
		again := r.read(r.topic)
		require.Equal(r, ids, idsOf(again))
		require.Contains(r, again[0].Headers, "replay")
	}
}

func forgottenSink(r *rig) {
	r.must(r.startRelay().Stop(r.Context()))
	if r.name == "kafka" {
		r.must(r.NewReadyRelay(r, "--brokers", r.server.Proxy().Addr()).Stop(r.Context()))
		return
	}
	flags := r.server.Flags()
	require.Equal(r, "--sink", flags[0])
	require.Contains(r, r.MustExec(r, 0, append([]string{"doctor"}, flags[2:]...)...).Stdout, "must be given: --sink "+r.name)

	r.Walpost = testbed.WalpostFor(r.db, nil)
	require.Contains(r, r.MustExec(r, 2, "run", "--brokers", r.server.Proxy().Addr()).Stderr, "last ran with --sink "+r.name)
}

func doctor(r *rig) {
	// faults returns the check and message of each fault in the broker's section.
	faults := func(code int) (found []string) {
		var report struct {
			Findings []struct{ Section, Check, Level, Message string }
		}
		r.must(json.Unmarshal([]byte(r.command(code, "doctor", "--json").Stdout), &report))
		examined := false
		for _, f := range report.Findings {
			if examined = examined || f.Section == "Broker"; f.Section == "Broker" && f.Level == "fault" {
				found = append(found, f.Check+": "+f.Message)
			}
		}
		require.True(r, examined)
		return found
	}
	r.commit(r.topic, "a")
	require.Empty(r, faults(0))

	if !r.blind {
		missing := r.newTopic()
		r.commit(missing, "a")
		found := faults(1)
		require.Len(r, found, 1)
		require.Contains(r, found[0], missing)
	}
	require.Empty(r, r.read(r.topic), "doctor sends nothing")

	r.mend().Refuse()
	found := faults(1)
	require.Len(r, found, 1)
	require.Regexp(r, "^connection: ", found[0])
}
