package ordered

import (
	"hash/maphash"

	"example.com/walpost/event"
)

// lines holds a Send's events, in one line for each topic and key. Only the head
// of a line is ever at the broker, so nothing can overtake a refused event. Its
// memory is reused.
type lines struct {
	events []*event.Event
	next   []int // for each event, the one behind it in its line; 0 if none
	heads  []int
	wave   []Message // events[heads[i]]

	// Keys whose hashes collide share a line, which costs a wave and nothing else.
	hash func(*event.Event) uint64
	last map[uint64]int
}

func newLines() lines {
	seed := maphash.MakeSeed()
	return lines{
		hash: func(e *event.Event) uint64 { return maphash.String(seed, e.Topic)*31 + maphash.Bytes(seed, e.Key) },
		last: map[uint64]int{},
	}
}

func (l *lines) fill(events []*event.Event) {
	l.events, l.next, l.heads = events, l.next[:0], l.heads[:0]
	clear(l.last)
	for i, e := range events {
		l.next = append(l.next, 0)
		if e.Key == nil {
			l.heads = append(l.heads, i)
			continue
		}
		line := l.hash(e)
		if before, ok := l.last[line]; ok {
			l.next[before] = i
		} else {
			l.heads = append(l.heads, i)
		}
		l.last[line] = i
	}
}

func (l *lines) done() bool { return len(l.heads) == 0 }

// cut returns the head of every line.
func (l *lines) cut() []Message {
	clear(l.wave)
	l.wave = l.wave[:0]
	for _, i := range l.heads {
		l.wave = append(l.wave, Message{Event: l.events[i]})
	}
	return l.wave
}

// settle books the answers to the last wave, and reports whether there were any.
func (l *lines) settle() (answered bool) {
	heads := l.heads[:0]
	for n, m := range l.wave {
		i := l.heads[n]
		if !m.Acked && m.Refusal == nil {
			heads = append(heads, i)
			continue
		}
		answered = true
		if m.Refusal != nil {
			l.parkBehind(i)
		}
		heads = l.appendNext(heads, i)
	}
	l.heads = heads
	return answered
}

// appendNext appends the first event behind i that is not refused, if there is one.
func (l *lines) appendNext(heads []int, i int) []int {
	for i = l.next[i]; i != 0; i = l.next[i] {
		if l.events[i].Refusal == nil {
			return append(heads, i)
		}
	}
	return heads
}

// refuseTopics refuses every event of these topics, whether or not it has been sent.
func (l *lines) refuseTopics(refusals map[string]*event.Refusal) {
	if len(refusals) == 0 {
		return
	}
	for _, e := range l.events {
		if e.Refusal == nil {
			e.Refusal = refusals[e.Topic]
		}
	}
	heads := l.heads[:0]
	for _, i := range l.heads {
		if l.events[i].Refusal == nil {
			heads = append(heads, i)
		} else {
			heads = l.appendNext(heads, i)
		}
	}
	l.heads = heads
}

func (l *lines) parkBehind(i int) {
	refused := l.events[i]
	why := refused.Refusal
	if !why.Reason.OfTopic() {
		why = event.ParkedIn(refused.Topic)
	}
	for i = l.next[i]; i != 0; i = l.next[i] {
		if e := l.events[i]; e.Topic == refused.Topic && string(e.Key) == string(refused.Key) {
			e.Refusal = why
		}
	}
}
