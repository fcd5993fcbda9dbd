// Package sink is the seam between the relay and a broker.
package sink

import (
	"context"

	"example.com/walpost/event"
)

// Sink delivers events to a broker for one session. Ping may be called at any
// time; the other methods are called by one goroutine. After an error from
// Resume, Send or Commit the only valid call is Close.
type Sink interface {
	// Ping reports whether the broker answers and accepts our credentials.
	Ping(ctx context.Context) error

	// Resume is called once, before the first Send. An exactly-once sink fences
	// the relay's earlier sessions and returns the token of their last Commit.
	// The result is nil if there was none, and for any other sink.
	Resume(ctx context.Context) ([]byte, error)

	// Expect says, before a Send, what Commit will be given if nothing is refused.
	// The sink saves a round trip by sending it with the events. Like Commit, it
	// is called only under exactly-once delivery.
	Expect(token []byte)

	// Send returns once the broker has acknowledged every event but those on
	// which it sets Refusal. Events of one topic and key first arrive in the
	// order given: after one is refused none of the later ones is sent, and they
	// are refused as event.Parked, or for the topic's own fault. Faults that
	// time can cure are retried for as long as ctx lasts. Send keeps no
	// reference to the events once it has returned nil.
	Send(ctx context.Context, events []*event.Event) error

	// Commit follows each Send under exactly-once delivery, and makes that Send's
	// events and token visible together; an error leaves it unknown whether it
	// did. Under at-least-once delivery it is not called, so Send must leave
	// nothing for it to do.
	Commit(ctx context.Context, token []byte) error

	// Close abandons whatever is in flight, and returns promptly.
	Close()
}

// Session is what a sink needs to know of the session that it serves.
type Session struct {
	// RelayID is the same for every session of a relay, and unique to it.
	RelayID string
	// Replay is set, and unique, when delivered events are sent again on purpose.
	Replay string
	// Retrying is told the cause whenever the sink retries a fault in place.
	Retrying func(cause error)
	// Warn, if set, is told of a way to lose events that the sink cannot rule out. The sink limits how often.
	Warn func(risk error)
}

// Opener makes a session's sink. It does not wait for the broker.
type Opener func(Session) (Sink, error)
