package status

import (
	"fmt"
	"strings"
	"time"

	"example.com/walpost/internal/console"
)

const (
	labelWidth = 16
	// overdue is the age from which a pending event is shown as a warning.
	overdue = 10 * time.Second
	unknown = "unknown"
)

// Print shows s to a person.
func (s *Status) Print(c console.Console) {
	line := func(label string, of func() (console.Style, string)) {
		style, text := of()
		c.Hang(c.Paint(console.Dim, fmt.Sprintf("%-*s", labelWidth, label)), labelWidth, style, text)
	}
	line("Relay", func() (console.Style, string) {
		if s.Polls {
			return console.Bold, strings.Join(s.Tables, ", ") + ", polled as " + s.Slot
		}
		return console.Bold, strings.Join(s.Tables, ", ") + " on slot " + s.Slot
	})
	line("State", s.state)
	line("Leader", s.leader)
	if b := s.Backfill; b != nil {
		line("Backfill", func() (console.Style, string) {
			return console.Plain, fmt.Sprintf("%d of %s (%d%%)", b.Done, console.Count(b.Total, "row"), 100*b.Done/max(1, b.Total))
		})
	}
	line("Oldest pending", s.oldest)
	if !s.Polls || s.Retained != nil {
		line("Lag", s.lag)
		line("Retained WAL", s.retained)
	}
	line("Dead letters", s.letters)
}

func (s *Status) state() (console.Style, string) {
	switch {
	case s.Gap != "":
		return console.Red, s.State + ": " + s.Gap + "\nRun `walpost recover`, which first says what it will send."
	case s.Leader == nil && s.Polls:
		return console.Yellow, s.State + ": events wait for `walpost run --source poll`"
	case s.Leader == nil:
		return console.Yellow, s.State + ": events wait for `walpost run`"
	case s.Held:
		return console.Yellow, s.State + ": events are held, waiting for a synchronous standby"
	}
	return console.Green, s.State
}

func (s *Status) leader() (console.Style, string) {
	if s.Leader == nil {
		return console.Yellow, "none"
	}
	return console.Plain, "Postgres session " + *s.Leader
}

func (s *Status) oldest() (console.Style, string) {
	seconds := func(n *float64) time.Duration { return time.Duration(*n * float64(time.Second)) }
	switch {
	case s.Oldest != nil && *s.Oldest == 0:
		return console.Plain, "none"
	case s.Oldest != nil:
		return warnIf(seconds(s.Oldest) > overdue), console.Age(seconds(s.Oldest)) + " old"
	case s.AtMost != nil && seconds(s.AtMost) < fresh:
		return console.Plain, "at most " + console.Age(seconds(s.AtMost)) + " old"
	case s.AtMost != nil:
		return console.Yellow, fmt.Sprintf("%s, at most %s old: %s", unknown, console.Age(seconds(s.AtMost)), s.Why)
	}
	return console.Yellow, unknown + ": " + s.Why
}

func (s *Status) lag() (console.Style, string) {
	switch {
	case s.Lag == nil:
		return console.Yellow, unknown
	case s.WaitsForStandby:
		return console.Yellow, console.Bytes(*s.Lag) + " of WAL, held back for a standby in synchronized_standby_slots"
	}
	return console.Plain, console.Bytes(*s.Lag) + " of WAL"
}

func (s *Status) retained() (console.Style, string) {
	switch {
	case s.Retained == nil:
		return console.Yellow, unknown
	case s.Cap < 0:
		return console.Yellow, console.Bytes(*s.Retained) + ", with no cap (max_slot_wal_keep_size)"
	}
	return warnIf(*s.Retained > s.Cap/2), console.Bytes(*s.Retained) + " of at most " + console.Bytes(s.Cap)
}

func (s *Status) letters() (console.Style, string) {
	switch l := s.Letters; {
	case l == nil:
		return console.Yellow, unknown + ": too many to count in a moment; see `walpost dlq list`"
	case l.Total() > 0:
		return console.Yellow, l.String() + "; see `walpost dlq list`"
	}
	return console.Plain, "none"
}

func (l *Letters) String() string {
	return fmt.Sprintf("%d retrying, %d out of attempts, %d parked behind them", l.Retrying, l.Exhausted, l.Parked)
}

func warnIf(b bool) console.Style {
	if b {
		return console.Yellow
	}
	return console.Plain
}
