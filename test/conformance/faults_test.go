//go:build brokers

package conformance

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func killedRelay(r *rig) {
	proxy := r.mend()
	relay := r.startRelay()
	writers := r.write(0, r.topic)
	for kills := range 3 {
		r.awaitMetric(relay, "walpost_events_published_total", r.rate/3)
		if kills == 1 { // with a batch in flight for certain, which reaches the broker after its sender's death
			proxy.Freeze()
			r.awaitCommits(writers, r.rate/10)
			r.awaitMetric(relay, "walpost_pending_events", 1)
		}
		relay.Kill()
		proxy.Thaw()
		relay = r.startRelay()
	}
	r.must(writers.Stop())
	r.verifyAfterKill(relay)
}

func frozenBroker(r *rig) {
	proxy := r.mend()
	relay := r.startRelay()
	r.commit(r.topic, "a", "b")
	r.awaitLetters()
	proxy.Freeze()
	r.commit(r.topic, "a", "b", "a", "")
	r.awaitMetric(relay, "walpost_pending_events", 1)
	promised, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	r.must(relay.Stop(promised))
	require.Equal(r, 2, testbed.Value[int](r, r.db, `SELECT count(published_at) FROM outbox`), "rows marked as delivered")

	proxy.Cut()
	proxy.Thaw()
	r.verify(r.startRelay())
}

func restartedBroker(r *rig) {
	kill, start := r.server.Kill, r.server.Start
	if r.frail {
		kill, start = r.server.Proxy().Refuse, func(context.Context) error { return r.server.Proxy().Listen() }
	}
	relay := r.startRelay()
	writers := r.write(0, r.topic)
	r.awaitMetric(relay, "walpost_events_published_total", r.rate/2)
	kill()
	r.awaitCommits(writers, r.rate/2)
	noticed := relay.WaitLog(r.Context(), "waiting for the broker")
	r.must(writers.Stop())
	r.must(start(context.WithoutCancel(r.Context()))) // the other cases need it, whatever became of this one
	r.must(noticed)
	r.must(r.write(r.rate/2, r.topic).Wait())

	r.awaitLetters()
	refused, _ := relay.Metric(r.Context(), "walpost_events_refused_total") // absent until there is one
	require.Zero(r, refused, "a broker that is down must not look like a refusal")
	r.verify(relay)
}
