package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"example.com/walpost/event"
)

// The calls of JetStream's API that walpost makes. Each only reads.
const (
	apiPrefix    = "$JS.API."
	apiNames     = apiPrefix + "STREAM.NAMES"
	apiInfo      = apiPrefix + "STREAM.INFO."
	apiConsumers = apiPrefix + "CONSUMER.LIST."
)

const (
	isSealed  = "is sealed: give the subject to another stream"
	isCounter = "holds only counters: give the subject to another stream"
)

// route is what JetStream says of a subject.
type route struct {
	stream string // "" if there is none, or it is not known
	config *jetstream.StreamConfig
	err    error // why stream or config is not known
}

// findRoutes fills in the routes, whose keys are subjects.
func (c *client) findRoutes(ctx context.Context, routes map[string]*route) {
	var names, infos []question
	byStream := map[string][]*route{}
	for subject, to := range routes {
		body, _ := json.Marshal(map[string]string{"subject": subject}) // strings cannot fail
		names = append(names, question{apiNames, string(body), func(r *request) {
			if to.err = apiFault(apiNames, r.err); len(r.Streams) > 0 {
				to.stream = r.Streams[0]
				byStream[to.stream] = append(byStream[to.stream], to)
			}
		}})
	}
	c.ask(ctx, names)
	for stream, routes := range byStream {
		infos = append(infos, question{apiInfo + stream, "", func(r *request) {
			for _, to := range routes {
				to.config, to.err = r.Config, apiFault(apiInfo+stream, r.err)
			}
		}})
	}
	c.ask(ctx, infos)
}

func apiFault(api string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errForbidden):
		return fmt.Errorf("JetStream cannot be asked (%w): allow this NATS user to publish to %s", err, api)
	}
	return fmt.Errorf("JetStream does not answer (%w): enable it on the server (-js) and for the account, and keep most of a cluster's servers up", err)
}

// refusal is nil unless the subject is known to take no events.
func (r *route) refusal(subject string) *event.Refusal {
	switch {
	case r.err == nil && r.stream == "":
		return event.Refuse(event.MissingTopic, "no stream takes subject %.260q: create one with `nats stream add`, or add the subject to one", subject)
	case r.config == nil:
		return nil
	case r.config.NoAck:
		return closedRefusal(r.stream, "never acknowledges: turn off its no_ack")
	case r.config.Sealed:
		return closedRefusal(r.stream, isSealed)
	case r.config.AllowMsgCounter:
		return closedRefusal(r.stream, isCounter)
	}
	return nil
}

// closedRefusal blames the topic, so its events wait for it and use up no attempts.
func closedRefusal(stream, why string) *event.Refusal {
	return event.Refuse(event.UnavailableTopic, "stream %q %s", stream, why)
}

func tooLargeRefusal(stream string, size int) *event.Refusal {
	return event.Refuse(event.TooLarge, "the event takes %d bytes, more than stream %q accepts: raise the stream's max_msg_size", size, stream)
}
