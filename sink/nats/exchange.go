package nats

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// askWithin is how long JetStream's API may stay silent.
	askWithin = 2 * time.Second
	// askAtOnce keeps well within the queue that a server has for calls of that API.
	askAtOnce = 256
	// forbiddenFor is how long a forbidden call is not made again. The server logs each one.
	forbiddenFor = time.Minute
)

var (
	errSilent       = errors.New("no answer")
	errNoResponders = errors.New("no responders")
	errForbidden    = errors.New("permissions violation")
)

// exchange matches replies to requests, for one goroutine. The library's own would
// wait in vain for a forbidden request, which the server reports out of band, and
// would take any subscriber's reply for the stream's.
type exchange struct {
	inbox string
	heard chan heard

	requests  []*request // in the order sent, since forget
	first     int        // the number, in its reply subject, of requests[0]
	forbidden int        // the requests before this one have had their violations

	forbiddenAt map[string]time.Time // by call of the API
}

// heard is a reply, or an error that the server sent by itself.
type heard struct {
	msg *nats.Msg
	err error
}

type request struct {
	subject string
	err     error // errSilent until it is answered
	answer
}

// answer has the fields that we read of any of JetStream's replies.
type answer struct {
	Error *jetstream.APIError

	// Of an acknowledgement:
	Stream string
	Seq    uint64

	// Of the API:
	Type    string
	Streams []string
	Config  *jetstream.StreamConfig
	State   *jetstream.StreamState

	// Of a page of a stream's consumers:
	Consumers []consumer
	Missing   []string
	Total     int
}

func newExchange() exchange {
	return exchange{inbox: nats.NewInbox() + ".", heard: make(chan heard, 256), forbiddenAt: map[string]time.Time{}}
}

// hear is called by the library, which queues what follows.
func (c *client) hear(h heard) {
	select {
	case c.heard <- h:
	case <-c.life.Done():
	}
}

// request sends msg, and keeps no reference to it. A failure ends the connection.
func (c *client) request(msg *nats.Msg) *request {
	r := &request{subject: msg.Subject, err: errSilent}
	msg.Reply = c.inbox + strconv.Itoa(c.first+len(c.requests))
	c.requests = append(c.requests, r)
	// A closed connection reports its own, better, cause.
	if err := c.conn.PublishMsg(msg); err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
		c.end(err)
	}
	return r
}

// forget gives up all requests. Their numbers are not used again.
func (x *exchange) forget() {
	x.first += len(x.requests)
	clear(x.requests)
	x.requests, x.forbidden = x.requests[:0], 0
}

// await returns when the requests are answered, nothing has been for so long, or
// the connection or ctx has ended. It reports whether they are.
func (c *client) await(ctx context.Context, requests []*request, quiet time.Duration) bool {
	timer := time.NewTimer(quiet)
	defer timer.Stop()
	for _, r := range requests {
		for errors.Is(r.err, errSilent) {
			select {
			case h := <-c.heard:
				if c.match(h) {
					timer.Reset(quiet)
				}
			case <-timer.C:
				return false
			case <-c.life.Done():
				return false
			case <-ctx.Done():
				return false
			}
		}
	}
	return true
}

// match reports whether h answered a request.
func (x *exchange) match(h heard) bool {
	if h.msg == nil {
		return x.matchViolation(h.err)
	}
	n, err := strconv.Atoi(strings.TrimPrefix(h.msg.Subject, x.inbox))
	if n -= x.first; err != nil || n < 0 || n >= len(x.requests) || !errors.Is(x.requests[n].err, errSilent) {
		return false
	}
	r := x.requests[n]
	if len(h.msg.Data) == 0 && h.msg.Header.Get("Status") == "503" {
		r.err = errNoResponders
		return true
	}
	if json.Unmarshal(h.msg.Data, &r.answer) != nil || !r.ofJetStream() {
		r.answer = answer{}
		return false
	}
	if r.err = nil; r.Error != nil {
		r.err = r.Error
	}
	return true
}

func (a *answer) ofJetStream() bool {
	return a.Stream != "" && (a.Seq > 0 || a.Error != nil) || strings.HasPrefix(a.Type, "io.nats.jetstream.api.")
}

// matchViolation relies on the server, which sends one for each forbidden message, in order.
func (x *exchange) matchViolation(err error) bool {
	_, quoted, _ := strings.Cut(err.Error(), "Violation for Publish to ")
	subject, _ := strconv.Unquote(quoted) // "" for any other error
	n := slices.IndexFunc(x.requests[x.forbidden:], func(r *request) bool { return r.subject == subject && errors.Is(r.err, errSilent) })
	if n < 0 {
		return false
	}
	x.requests[x.forbidden+n].err = errForbidden
	x.forbidden += n + 1
	if strings.HasPrefix(subject, apiPrefix) {
		x.forbiddenAt[subject] = time.Now()
	}
	return true
}

// question is a call of JetStream's API, and what to do with its outcome.
type question struct {
	api, body string
	then      func(*request)
}

// put sends a question, and leaves it to the caller to await the answer.
func (c *client) put(q question) *request {
	if time.Since(c.forbiddenAt[q.api]) < forbiddenFor {
		return &request{err: errForbidden}
	}
	return c.request(&nats.Msg{Subject: q.api, Data: []byte(q.body)})
}

// ask puts the questions, some at a time. After a silence it takes the rest as unanswered.
func (c *client) ask(ctx context.Context, questions []question) {
	answering := true
	for some := range slices.Chunk(questions, askAtOnce) {
		if answering {
			answering = c.askLater(some)(ctx)
			continue
		}
		for _, q := range some {
			q.then(&request{err: errSilent})
		}
	}
}

// askLater puts the questions. Its result awaits and handles the answers, and reports whether all came.
func (c *client) askLater(questions []question) func(context.Context) bool {
	requests := make([]*request, len(questions))
	for i, q := range questions {
		requests[i] = c.put(q)
	}
	return func(ctx context.Context) bool {
		answered := c.await(ctx, requests, askWithin)
		for i, q := range questions {
			q.then(requests[i])
		}
		return answered
	}
}
