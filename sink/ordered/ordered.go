package ordered

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"example.com/walpost/event"
	"example.com/walpost/sink"
)

const (
	dialWithin = 10 * time.Second
	// answerWithin is when a connection that has not answered a wave is given up.
	answerWithin = time.Minute
)

var (
	errClosed  = errors.New("the sink is closed")
	errSilent  = errors.New("the broker has not acknowledged the last messages: check its health and the network, and run `walpost doctor`")
	errSkipped = errors.New("the broker answered for none of the messages")
)

// Open returns the opener of b's sinks, which deliver at least once.
func Open(b Broker) sink.Opener {
	return func(s sink.Session) (sink.Sink, error) {
		return &session{broker: b, Session: s, lines: newLines(), unverified: unverified{topics: map[string]struct{}{}}}, nil
	}
}

// Examiner returns doctor's check of b.
func Examiner(b Broker) sink.Examiner {
	return func(ctx context.Context, sample []event.Event) []sink.Finding {
		s := &session{broker: b, Session: sink.Session{Retrying: func(error) {}}}
		defer s.Close()
		client, err := s.connect(ctx)
		if err != nil {
			return []sink.Finding{{Level: sink.Fault, Check: "connection", Message: err.Error()}}
		}
		return client.Examine(ctx, sample)
	}
}

type session struct {
	sink.Session
	broker Broker
	lines  lines

	unverified unverified

	sending atomic.Bool

	mu     sync.Mutex // never held across a call to the broker
	client Client     // nil until needed, and after a fault
	closed bool
}

func (*session) Resume(context.Context) ([]byte, error) { return nil, nil }

func (*session) Expect([]byte) {}

func (*session) Commit(context.Context, []byte) error { return nil }

func (s *session) Ping(ctx context.Context) error {
	client, err := s.connect(ctx)
	if err != nil {
		return err
	}
	// A Send judges the connection for itself: ending a wave that is only slow would
	// send it twice. An idle connection that is silent would stay so for good.
	if err = client.Ping(ctx); err != nil && !errors.Is(ctx.Err(), context.Canceled) && !s.sending.Load() {
		s.drop(client)
	}
	return err
}

func (s *session) Send(ctx context.Context, events []*event.Event) error {
	s.sending.Store(true)
	defer s.sending.Store(false)
	s.lines.fill(events)
	defer func() { s.lines.events = nil }()
	for tries := 1; ; tries++ {
		var err error
		switch done := s.lines.done(); {
		case s.unverified.due(done):
			err = s.verify(ctx)
		case done:
			return nil
		default:
			var answered bool
			answered, err = s.publish(ctx)
			if answered {
				tries = 0
			}
		}
		if err == nil {
			continue
		}
		if err := s.Pause(ctx, tries, err); err != nil {
			return err
		}
	}
}

// publish sends the next wave, and reports whether the broker answered for any of it.
func (s *session) publish(ctx context.Context) (answered bool, err error) {
	wave := s.lines.cut()
	err = s.call(ctx, func(ctx context.Context, client Client) error {
		err := client.Publish(ctx, wave)
		if _, ok := client.(Verifier); ok {
			s.unverified.add(wave)
		}
		return err
	})
	if !s.lines.settle() {
		return false, cmp.Or(err, errSkipped)
	}
	return true, err
}

// call uses the connection, and gives it up if that fails or takes too long.
func (s *session) call(ctx context.Context, use func(context.Context, Client) error) error {
	client, err := s.connect(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerWithin, errSilent)
	defer cancel()
	// Closing ends a write that no context can interrupt.
	defer context.AfterFunc(ctx, func() { s.drop(client) })()
	err = s.Watch(ctx, func(context.Context) error { return errSilent }, func() error { return use(ctx, client) })
	if err != nil {
		s.drop(client)
	}
	return err
}

// connect returns the connection, and makes one if there is none.
func (s *session) connect(ctx context.Context) (Client, error) {
	if client, err := s.keep(nil); client != nil || err != nil {
		return client, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialWithin)
	defer cancel()
	dialled, err := s.broker.Dial(ctx, s.Session)
	if err != nil {
		return nil, err
	}
	client, err := s.keep(dialled)
	if client != dialled { // Ping and Send both dialled, or Close came between
		dialled.Close()
	}
	return client, err
}

// keep returns the connection, which is offered unless there already is one.
func (s *session) keep(offered Client) (Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.client == nil {
		s.client = offered
	}
	return s.client, nil
}

// drop closes client, unless that has been done.
func (s *session) drop(client Client) {
	s.mu.Lock()
	ours := client != nil && s.client == client
	if ours {
		s.client = nil
	}
	s.mu.Unlock()
	if ours {
		client.Close()
	}
}

func (s *session) Close() {
	s.mu.Lock()
	client := s.client
	s.closed = true
	s.mu.Unlock()
	s.drop(client)
}
