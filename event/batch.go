package event

import "slices"

// BatchBytes is the size at which a batch is full, unless a feed has given it more
// room. A batch exceeds its size by at most its last event.
const BatchBytes = 2 << 20

const (
	chunkBytes = 256 << 10
	// What an Event and a Header take in memory, here and in the sink, beyond
	// their bytes. Counting it bounds a batch of tiny events too.
	eventOverhead  = 384
	headerOverhead = 80
)

// Batch is the unit of sending, of order and of the checkpoint. It owns its
// events' bytes, and reuses that memory after Reset. The zero value is empty.
type Batch struct {
	Events []Event
	// Position is how far the source had got when it last touched the batch. It
	// can move with no event added.
	Position Position

	size    int
	room    int      // in place of BatchBytes, if more
	chunks  [][]byte // the arena; chunks[:used] are in use
	used    int
	free    []byte // the rest of chunks[used-1]
	headers []Header
}

// Alloc returns n bytes that live until Reset. They are not zeroed, and the
// result is never nil.
func (b *Batch) Alloc(n int) []byte {
	b.size += n
	if n > len(b.free) || b.free == nil {
		if n > chunkBytes {
			return make([]byte, n) // not kept, so one huge event does not pin its memory
		}
		if b.used == len(b.chunks) {
			b.chunks = append(b.chunks, make([]byte, chunkBytes))
		}
		b.free = b.chunks[b.used]
		b.used++
	}
	p := b.free[:n:n]
	b.free = b.free[n:]
	return p
}

// Copy returns a copy of p that lives until Reset. Nil stays nil.
func (b *Batch) Copy(p []byte) []byte {
	if p == nil {
		return nil
	}
	c := b.Alloc(len(p))
	copy(c, p)
	return c
}

// Add appends e, whose bytes must already live until Reset. The Headers slice
// itself is copied, so the caller may reuse it.
func (b *Batch) Add(e Event) {
	if e.Commit == 0 {
		e.Snapshot = b.Position.End
	}
	start := len(b.headers)
	b.headers = append(b.headers, e.Headers...)
	e.Headers = slices.Clip(b.headers[start:])
	b.Events = append(b.Events, e)
	b.size += eventOverhead + headerOverhead*len(e.Headers)
}

// AddCopy appends a deep copy of e.
func (b *Batch) AddCopy(e Event) {
	e.ID, e.Key, e.Value, e.Row = b.Copy(e.ID), b.Copy(e.Key), b.Copy(e.Value), b.Copy(e.Row)
	b.Add(e)
	headers := b.Events[len(b.Events)-1].Headers
	for i := range headers {
		headers[i].Value = b.Copy(headers[i].Value)
	}
}

// Addressed returns the events of a table that have a Row, and those rows.
func (b *Batch) Addressed(table uint32) (events []*Event, rows [][]byte) {
	for i := range b.Events {
		if e := &b.Events[i]; e.Table == table && e.Row != nil {
			events, rows = append(events, e), append(rows, e.Row)
		}
	}
	return events, rows
}

// Size is about how much memory the batch's events take.
func (b *Batch) Size() int { return b.size }

// Full reports whether the batch should take no more events.
func (b *Batch) Full() bool { return b.size >= max(BatchBytes, b.room) }

// Reset empties the batch and invalidates every slice that it handed out.
func (b *Batch) Reset() {
	clear(b.Events)
	clear(b.headers)
	*b = Batch{Events: b.Events[:0], headers: b.headers[:0], chunks: b.chunks}
}
