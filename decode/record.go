package decode

import (
	"bytes"
	"encoding/hex"

	"example.com/walpost/event"
)

// Append adds the event that a row becomes. The values are Postgres's text for
// the bound columns, nil for NULL, and are copied. It cannot fail: a row that
// makes no legal record makes one that the sink refuses.
func (b *Binding) Append(batch *event.Batch, values [][]byte, o event.Origin) {
	e := event.Event{Table: b.table, Origin: o}
	e.Row = b.rowKey(batch, values)
	e.ID = b.eventID(batch, values, e.Row, o)
	e.Topic = b.topicName(batch, values)
	e.Key = b.keyEncoder.encode(batch, b.key.of(values))
	e.Value = b.valueEncoder.encode(batch, b.payload.of(values))

	// Whatever comes first keeps its name.
	b.out = append(b.out[:0], event.Header{Key: string(ID), Value: e.ID})
	for _, h := range b.headers {
		if v := h.of(values); v != nil || h.nullable {
			b.out = append(b.out, event.Header{Key: h.name, Value: rawBytes(batch, v, h.kind)})
		}
	}
	if b.cloud != nil {
		b.addCloudIdentity(e.ID)
	}
	for _, h := range b.traces {
		b.addTrace(batch, h.name, h.of(values))
	}
	b.addMembers(batch, b.members.of(values))
	if b.types != nil {
		b.addHeaderArrays(batch, b.headerNames.of(values), b.headerValues.of(values))
	}
	if b.cloud != nil {
		b.addCloudContext(batch, values, o)
	}
	e.Headers = b.out
	batch.Add(e)
	clear(b.out) // or they would keep a huge value alive
}

// rawBytes copies a value as Postgres prints it; a bytea becomes its bytes.
func rawBytes(batch *event.Batch, v []byte, k kind) []byte {
	if k == bytesKind {
		if digits, ok := bytes.CutPrefix(v, []byte(`\x`)); ok {
			out := batch.Alloc(hex.DecodedLen(len(digits)))
			if _, err := hex.Decode(out, digits); err == nil {
				return out
			}
		}
	}
	return batch.Copy(v)
}

func (b *Binding) rowKey(batch *event.Batch, values [][]byte) []byte {
	if len(b.row) == 0 {
		return nil
	}
	n := len(b.row) - 1
	for _, place := range b.row {
		if values[place] == nil {
			return nil
		}
		n += len(values[place])
	}
	row := batch.Alloc(n)[:0]
	for i, place := range b.row {
		if i > 0 {
			row = append(row, event.RowSeparator)
		}
		row = append(row, values[place]...)
	}
	return row
}

func (b *Binding) topicName(batch *event.Batch, values [][]byte) string {
	name := b.scratch[:0]
	for _, p := range b.topic {
		if v := p.of(values); v != nil {
			name = append(name, v...)
		} else {
			name = append(name, p.text...)
		}
	}
	if len(name) > maxTopicBytes {
		return string(batch.Copy(name)) // the copy makes it count towards the batch's size
	}
	b.scratch = name
	return b.names.get(name)
}

// interner spares an allocation for each topic and header name that recurs.
type interner map[string]string

const maxInterned = 8192

func (in interner) get(name []byte) string {
	if s, ok := in[string(name)]; ok {
		return s
	}
	s := string(name)
	if len(s) <= maxTopicBytes {
		if len(in) >= maxInterned {
			clear(in)
		}
		in[s] = s
	}
	return s
}
