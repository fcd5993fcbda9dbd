package monitor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/gate"
	"example.com/walpost/wal"
)

const (
	// stalledAfter is how long the broker may take over a batch.
	stalledAfter = 3 * time.Second
	// behindAfter is how old State.Done may be on a relay that is caught up: it
	// moves with two timers of a second each, and trails them by one round.
	behindAfter = 6 * time.Second
)

// State is what the gauges and the readiness probe are worked out from.
type State struct {
	Leader  bool
	Polls   bool
	HadSlot bool // at some time
	// Waiting says why the relay neither streams nor stands by; empty if it does.
	Waiting     string
	BrokerFault string // empty while the broker answers

	Slot    *wal.Slot           // nil if unknown
	Letters *gate.Count         // nil if unknown
	Feed    *event.Feed         // nil unless streaming
	NotSent *checkpoint.NotSent // nil if unknown

	// The batch at the broker.
	Sending      int
	SendingSince time.Time
	// Held is how many events of that batch wait for a synchronous standby.
	Held int
	// Oldest is the commit time of that batch's first event, or when a backfill's
	// first row was read. It outlasts a session that fails with events unsent.
	Oldest time.Time
	// Done is a time before which every commit is delivered or a dead letter; zero if
	// unknown. It bounds the age of events still in the WAL.
	Done time.Time
}

// Send notes that n events go to the broker: batch's, and any released letters.
func (s *State) Send(n int, batch []event.Event, now time.Time) {
	s.Sending, s.SendingSince = n, now
	if len(batch) > 0 && (batch[0].Xid != 0 || s.Oldest.IsZero()) {
		s.Oldest = batch[0].Time
	}
}

// Sent notes that the broker has answered for batch.
func (s *State) Sent(batch []event.Event) {
	s.Sending = 0
	if n := len(batch); n > 0 && batch[n-1].Xid != 0 {
		s.Reach(batch[n-1].Time)
	}
}

// Reach notes that everything committed before t is delivered or a dead letter.
func (s *State) Reach(t time.Time) {
	if t.After(s.Done) {
		s.Done = t
	}
	if s.Sending == 0 && !t.IsZero() {
		s.Oldest = time.Time{}
	}
}

// NotReady says why the relay is not doing its job, or is empty if it is.
func (s State) NotReady(now time.Time) string {
	switch {
	case s.BrokerFault != "":
		return s.BrokerFault
	case s.Waiting != "":
		return s.Waiting
	case s.Stalled(now):
		return "the broker is not acknowledging events"
	}
	return ""
}

// Stalled reports whether the batch at the broker is overdue.
func (s State) Stalled(now time.Time) bool {
	return s.Sending > 0 && now.Sub(s.SendingSince) > stalledAfter
}

// pending returns the number of events read and not acknowledged, and the age of
// the oldest undelivered one. It reports false if the relay cannot know.
func (s State) pending(now time.Time) (events int, age time.Duration, known bool) {
	oldest := s.Oldest
	if s.Feed != nil {
		var first time.Time
		if events, first = s.Feed.Waiting(); oldest.IsZero() {
			oldest = first
		}
	}
	// With nothing in hand, whatever waits is in the WAL.
	if oldest.IsZero() {
		if oldest = s.Done; s.Feed != nil && now.Sub(s.Done) < behindAfter {
			oldest = now
		}
	}
	if c := s.Letters; c != nil && !c.Oldest.IsZero() && (oldest.IsZero() || c.Oldest.Before(oldest)) {
		oldest = c.Oldest
	}
	return events + s.Sending + s.Held, max(0, now.Sub(oldest)), !oldest.IsZero()
}

// gauges leaves out what is unknown: a 0 would look like health.
type gauges struct {
	monitor *Monitor

	leader, ready, pending, age, lag, retained, safe, letters, notSent *prometheus.Desc
}

func newGauges(m *Monitor) *gauges {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("walpost_"+name, help, labels, nil)
	}
	return &gauges{
		monitor:  m,
		leader:   desc("leader", "1 if this instance holds the leader's lock."),
		ready:    desc("ready", "1 if this instance stands by, or streams with the broker answering."),
		pending:  desc("pending_events", "Events read and not yet acknowledged, dead letters aside."),
		age:      desc("oldest_pending_age_seconds", "Age of the oldest undelivered event; while it is still in the WAL, the most that it can be."),
		lag:      desc("slot_lag_bytes", "WAL written past the slot's confirmed position."),
		retained: desc("slot_retained_bytes", "WAL that the slot keeps on the server's disk."),
		safe:     desc("slot_safe_bytes", "WAL that can still be written before the slot is invalidated; absent with no cap."),
		letters:  desc("dead_letters", "Undelivered events among the dead letters.", "state"),
		notSent:  desc("rows_not_sent", "Rows that the latest backfill or recovery did not send.", "reason"),
	}
}

func (g *gauges) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{g.leader, g.ready, g.pending, g.age, g.lag, g.retained, g.safe, g.letters, g.notSent} {
		ch <- d
	}
}

func (g *gauges) Collect(ch chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value float64, labels ...string) {
		ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	s, now := g.monitor.State(), time.Now()
	set(g.leader, oneIf(s.Leader))
	set(g.ready, oneIf(s.NotReady(now) == ""))
	events, age, known := s.pending(now)
	if known {
		set(g.age, age.Seconds())
	}
	if s.Feed != nil {
		set(g.pending, float64(events))
	}
	// A slot that is still being made has no position.
	if slot := s.Slot; slot != nil && slot.Invalid == "" && slot.Confirmed != 0 {
		set(g.lag, float64(slot.Lag()))
		set(g.retained, float64(slot.Retained()))
		if slot.SafeBytes != nil {
			set(g.safe, float64(*slot.SafeBytes))
		}
	}
	if c := s.Letters; c != nil && s.Feed != nil {
		set(g.letters, float64(c.Retrying), string(gate.Retrying))
		set(g.letters, float64(c.Exhausted), string(gate.Exhausted))
		set(g.letters, float64(c.Parked), string(gate.Parked))
	}
	if n := s.NotSent; n != nil && s.Feed != nil {
		set(g.notSent, float64(n.Deleted), "deleted")
		set(g.notSent, float64(n.State), "state")
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
