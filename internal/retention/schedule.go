package retention

import (
	"maps"
	"math/bits"
	"slices"
	"time"

	"example.com/walpost/internal/table"
)

const (
	spanPages    = 256 // over all partitions
	measureEvery = time.Second
	patrolEvery  = 5 * time.Second
)

// schedule cuts a table into spans of pages, and knows when each can next hold a
// row that is due. That takes the place of an index.
//
// A row can turn up in a span already old, by an update or an import. The spans
// that the table grows into are therefore visited at once, and a slow patrol
// visits the others in turn.
type schedule struct {
	heaps     map[uint32]table.Heap
	width     int64
	due       []time.Time
	at        int // the span last chosen
	patrol    int
	measured  time.Time
	patrolled time.Time
}

func (s *schedule) stale(now time.Time) bool { return now.Sub(s.measured) >= measureEvery }

// resize takes in the table's present size.
func (s *schedule) resize(heaps []table.Heap, now time.Time) {
	if width := max(4, int64(spanPages>>max(0, bits.Len(uint(len(heaps)))-1))); width != s.width {
		*s = schedule{width: width, patrolled: now}
	}
	var spans int64
	known := make(map[uint32]table.Heap, len(heaps))
	for _, h := range heaps {
		known[h.OID] = h
		spans = max(spans, s.spans(h))
	}
	s.due = append(s.due, make([]time.Time, max(0, int(spans)-len(s.due)))...)[:spans]
	for _, h := range heaps {
		switch old := s.heaps[h.OID]; {
		case old.File != h.File: // new or rewritten
			clear(s.due[:s.spans(h)])
		case old.Pages < h.Pages:
			clear(s.due[old.Pages/s.width : s.spans(h)])
		}
	}
	if spans > 0 && now.Sub(s.patrolled) >= patrolEvery {
		s.patrol, s.patrolled = (s.patrol+1)%len(s.due), now
		s.due[s.patrol] = time.Time{}
	}
	s.heaps, s.measured = known, now
}

func (s *schedule) spans(h table.Heap) int64 { return (h.Pages + s.width - 1) / s.width }

// next chooses a span that is due, going round so that none is starved.
func (s *schedule) next(now time.Time) (int, bool) {
	for i := range s.due {
		if span := (s.at + i) % len(s.due); !s.due[span].After(now) {
			s.at = span
			return span, true
		}
	}
	return 0, false
}

func (s *schedule) pages(span int) (from, to int64) {
	return int64(span) * s.width, int64(span+1) * s.width
}

// reaching returns the heaps that have pages in the span, oldest first.
func (s *schedule) reaching(span int) (heaps []table.Heap) {
	for _, oid := range slices.Sorted(maps.Keys(s.heaps)) {
		if h := s.heaps[oid]; s.spans(h) > int64(span) {
			heaps = append(heaps, h)
		}
	}
	return heaps
}

func (s *schedule) visited(span int, now time.Time, wait time.Duration) { s.due[span] = now.Add(wait) }

// leastWait keeps a short retention from reading a large table without pause.
func (s *schedule) leastWait() time.Duration {
	return min(max(time.Second, time.Duration(len(s.due))*20*time.Millisecond), time.Minute)
}
