//go:build brokers

// Package conformance holds every sink to the same promises, through the real
// binary, between a real Postgres and the sink's own server. To choose a sink and
// a case: go test -tags brokers ./test/conformance -run /nats/replay
package conformance

import (
	"context"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

type sink struct {
	name  string
	start func(context.Context, brokers.Options) (brokers.Server, error)
	rate  int  // events a second that writers commit; the cases' sizes follow from it
	frail bool // its server keeps nothing through a restart, so it is only cut off
	blind bool // only a message that is really sent shows whether its topic exists

	dedupes bool // it drops a message whose id it has seen lately
}

var sinks = []sink{
	{name: "kafka", start: brokers.StartKafka, rate: 1000},
	{name: "rabbitmq", start: brokers.StartRabbitMQ, rate: 500, blind: true},
	{name: "nats", start: brokers.StartNATS, rate: 1000, dedupes: true},
	{name: "sqs", start: brokers.StartSQS, rate: 20, frail: true, dedupes: true}, // each send costs the emulator a walk of the queue
	{name: "pulsar", start: brokers.StartPulsar, rate: 200},                      // a JVM that has just started is slow, and a stop waits only 5 s
}

const (
	maxBytes  = 200_000
	oversized = 1_100_000 // also above the limit of SQS, which cannot be lowered
)

var cases = []struct {
	name     string
	run      func(*rig)
	disturbs bool   // it harms the server or its proxy, so it runs alone
	only     string // the sinks that it applies to, if not all
}{
	{name: "audit", run: cleanStops},
	{name: "mapping", run: mapping},
	{name: "refused", run: refusedEvent},
	{name: "null-topic", run: nullTopic},
	{name: "missing", run: missingDestination},
	{name: "serial-ids", run: serialIDs},
	{name: "unsubscribed", run: unsubscribed, only: "rabbitmq nats pulsar"},
	{name: "sourced", run: sourcedStreams, only: "nats"},
	{name: "versions-polled", run: polledVersions},
	{name: "versions-streamed", run: streamedVersions, only: "nats sqs"},
	{name: "versions-backfilled", run: backfilledVersions, only: "nats sqs"},
	{name: "versions-with-no-key", run: backfilledRowsWithNoKey, only: "nats sqs"},
	{name: "versions-dead-lettered", run: deadLetterVersions, only: "nats sqs"},
	{name: "kill-backfilling", run: killedInTheTable(), only: "nats sqs"},
	{name: "kill-polling", run: killedInTheTable("--source", "poll"), only: "nats sqs"},
	{name: "replay", run: replay},
	{name: "forgotten-sink", run: forgottenSink},
	{name: "doctor", run: doctor, disturbs: true},
	{name: "kill", run: killedRelay, disturbs: true},
	{name: "frozen", run: frozenBroker, disturbs: true},
	{name: "restart", run: restartedBroker, disturbs: true},
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the cases mostly wait; the command line still wins
	m.Run()
}

func TestSinks(t *testing.T) {
	postgres := testbed.NewPostgres(t, testbed.PostgresOptions{})
	for _, sink := range sinks {
		t.Run(sink.name, func(t *testing.T) {
			server, err := sink.start(t.Context(), brokers.Options{MaxBytes: maxBytes})
			require.NoError(t, err)
			t.Cleanup(server.Close)
			s := &stage{sink: sink, server: server, postgres: postgres}
			for _, c := range cases {
				if c.only != "" && !strings.Contains(c.only, sink.name) {
					continue
				}
				t.Run(c.name, func(t *testing.T) {
					if !c.disturbs {
						t.Parallel()
					}
					c.run(s.newRig(t))
				})
			}
		})
	}
}
