package nats

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// silentFor is how long a call that JetStream left unanswered is not made again for the sake of retention.
	silentFor = time.Minute
	// warnEvery is how often a warning about one stream is repeated.
	warnEvery = 10 * time.Minute
)

// interests are the streams that have been seen with interest retention, on any connection.
type interests struct {
	mu    sync.Mutex
	names map[string]bool
}

func (i *interests) add(name string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.names == nil {
		i.names = map[string]bool{}
	}
	i.names[name] = true
}

func (i *interests) has(name string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.names[name]
}

func (i *interests) empty() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.names) == 0
}

// unanswered reports whether err is JetStream's own silence, on a connection that still works.
func (c *client) unanswered(err error) bool {
	return errors.Is(err, errSilent) && c.life.Err() == nil && c.conn.FlushTimeout(askWithin) == nil
}

// judge returns why s cannot be judged now, and warns if its acknowledgements must be taken on trust.
// A leaf node without JetStream passes messages on, but may leave every call of the API unanswered.
func (c *client) judge(s *stream) error {
	if !c.interests.has(s.name) && c.unanswered(s.err) {
		s.silentAt = time.Now()
		c.warn(s, fmt.Errorf("NATS stream %q acknowledges events, but JetStream does not answer %s, so they count as delivered: "+
			"give it limits or workqueue retention, or connect to a server that has JetStream", s.name, apiInfo+s.name))
		return nil
	}
	return s.fault()
}

func (c *client) warn(s *stream, risk error) {
	if c.session.Warn != nil && time.Since(s.warnedAt) > warnEvery {
		s.warnedAt = time.Now()
		c.session.Warn(risk)
	}
}
