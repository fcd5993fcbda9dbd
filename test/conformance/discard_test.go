//go:build brokers

package conformance

import (
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

func (r *rig) jetStream() jetstream.JetStream {
	conn, err := nats.Connect(r.server.Proxy().Addr())
	r.must(err)
	r.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	r.must(err)
	return js
}

// subscription returns the ways to add and remove the only reason that the broker has to keep the topic's messages.
func (r *rig) subscription() (add, remove func() error) {
	ctx := r.Context()
	switch server := r.server.(type) {
	case *brokers.Pulsar:
		path := brokers.PulsarPath(r.topic) + "/subscription/keep"
		add = func() error { return server.Admin(ctx, "PUT", path, "", nil) }
		remove = func() error { return server.Admin(ctx, "DELETE", path, "", nil) }
	case *brokers.RabbitMQ:
		add = func() error { return server.Create(ctx, r.topic) }
		remove = func() error {
			return server.Use(ctx, func(ch *amqp.Channel) error { return ch.QueueUnbind(r.topic, r.topic, "amq.topic", nil) })
		}
	default:
		js := r.jetStream()
		add = func() error {
			_, err := js.CreateConsumer(ctx, r.topic, jetstream.ConsumerConfig{Durable: "keep"})
			return err
		}
		remove = func() error { return js.DeleteConsumer(ctx, r.topic, "keep") }
		r.must(add())
		_, err := js.UpdateStream(ctx, jetstream.StreamConfig{Name: r.topic, Subjects: []string{r.topic}, Retention: jetstream.InterestPolicy})
		r.must(err)
	}
	return add, remove
}

func unsubscribed(r *rig) {
	add, remove := r.subscription()
	r.must(remove())
	relay := r.startRelay()
	for range 2 { // before the relay's first event, and then just after one
		waiting := r.commit(r.topic, "a", "a", "a")
		r.await(`SELECT count(*) = 3 OR NOT EXISTS (SELECT FROM outbox WHERE published_at IS NULL) FROM walpost.dead_letters`)
		require.Equal(r, 3, testbed.Value[int](r, r.db, `SELECT count(*) FROM outbox WHERE published_at IS NULL`), "rows still pending")

		r.must(add())
		r.awaitLetters()
		arrived := idsOf(r.read(r.topic)) // Pulsar's reader also finds what is about to be deleted
		require.Equal(r, waiting, arrived[max(len(arrived)-len(waiting), 0):])
		r.must(remove())
	}
	r.must(relay.Stop(r.Context()))
}

// A stream keeps the Nats-Msg-Id of what it sources, and drops duplicates by it.
func sourcedStreams(r *rig) {
	all := r.newTopic()
	config := jetstream.StreamConfig{Name: all, Duplicates: testbed.Patience}
	for range 2 {
		other := r.newRig(r.T)
		other.db.MustExec(r, `ALTER TABLE outbox DROP id, DROP seq, ADD id bigserial PRIMARY KEY`)
		other.startRelay()
		other.db.MustExec(r, `INSERT INTO outbox (topic, payload) SELECT $1, '{}' FROM generate_series(1, 5)`, other.topic)
		other.awaitLetters()
		config.Sources = append(config.Sources, &jetstream.StreamSource{Name: other.topic})
	}
	_, err := r.jetStream().CreateStream(r.Context(), config)
	r.must(err)
	r.awaitCount(all, 10)
}
