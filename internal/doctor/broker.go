package doctor

import (
	"context"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/kafka"
)

// Broker is the sink to examine.
type Broker struct {
	Examine sink.Examiner
	Kafka   kafka.Config // for Compare, which reads Kafka's topics
}

func (e *exam) checkBroker(ctx context.Context) {
	if e.recent == nil && e.tables != nil {
		e.recent = []event.Event{}
	}
	e.addAll(e.sink.Examine(ctx, e.recent))
}

func (r *Report) addAll(findings []sink.Finding) {
	for _, f := range findings {
		r.add(f.Level, f.Check, f.Message, f.Fix)
	}
}
