package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"example.com/walpost/sink"
)

const (
	// connectWithin is for one address, and leaves time to try others.
	connectWithin = 3 * time.Second
	// giveUpAfter is how long a connection may stay silent. A stream that changes
	// its leader never answers for what was in flight.
	giveUpAfter = 10 * time.Second
)

// client is one connection, which never reconnects.
type client struct {
	session sink.Session
	conn    *nats.Conn
	life    context.Context // ends with the connection, and closes its socket
	end     context.CancelCauseFunc
	exchange
	directory

	discardedAt *atomic.Int64 // the broker's
	interests   *interests    // likewise

	hastyUntil time.Time // see patience
	silentAt   time.Time // when JetStream last did not say which stream takes a subject
}

func (b *broker) connect(ctx context.Context, server string, s sink.Session, options []nats.Option) (*client, error) {
	c := &client{session: s, exchange: newExchange(), directory: newDirectory(), discardedAt: &b.discardedAt, interests: &b.interests}
	c.life, c.end = context.WithCancelCause(context.Background())
	defer context.AfterFunc(ctx, c.Close)()
	socket := &dialer{life: c.life}
	var err error
	c.conn, err = nats.Connect(server, append([]nats.Option{
		nats.Name("walpost"), nats.NoReconnect(), nats.Timeout(connectWithin),
		nats.SetCustomDialer(socket), nats.SkipHostLookup(), nats.IgnoreDiscoveredServers(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.hear(heard{err: err}) }),
		nats.ClosedHandler(func(conn *nats.Conn) {
			c.end(fmt.Errorf("the connection to NATS at %s was lost: %w", server, cmp.Or(conn.LastError(), nats.ErrConnectionClosed)))
		}),
	}, options...)...)
	if err == nil {
		context.AfterFunc(c.life, c.conn.Close)
		_, err = c.conn.Subscribe(c.inbox+"*", func(m *nats.Msg) { c.hear(heard{msg: m}) })
	}
	if err == nil {
		err = cmp.Or(c.conn.FlushTimeout(connectWithin), c.conn.LastError()) // the subscription may be forbidden
	}
	if err != nil {
		c.Close()
		return nil, cmp.Or(context.Cause(ctx), socket.err, err)
	}
	return c, nil
}

// dialer closes the socket when life ends. The library cannot: its Close waits for a
// write that is stuck. It also keeps the error, which the library replaces.
type dialer struct {
	life context.Context
	err  error
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: connectWithin}).DialContext(d.life, network, address)
	if d.err = err; err == nil {
		context.AfterFunc(d.life, func() { _ = socket.Close() })
	}
	return socket, err
}

func (c *client) Ping(ctx context.Context) error {
	answered := make(chan error, 1)
	go func() { answered <- c.conn.FlushTimeout(time.Minute) }() // it waits behind a stuck write, until Close
	select {
	case err := <-answered:
		if err != nil {
			return fmt.Errorf("NATS does not answer (%w): check that the server is up", err)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *client) Close() { c.end(errors.New("the connection to NATS is closed")) }
