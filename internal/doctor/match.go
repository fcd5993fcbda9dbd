package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/sink/kafka"
)

// The most that a comparison reads of the topics that the flags name, then of others.
const (
	ownRecords   = 20_000 // of each topic
	otherRecords = 2_000
	otherTopics  = 20
	readBytes    = 256 << 20
	// distinctive is the length from which an id turns up nowhere by chance.
	distinctive = 16
)

// evidence is what ties a record to a row, weakest first. Pollers often send no id.
type evidence int

const (
	byNothing evidence = iota
	byMention          // the id is somewhere in it
	byValue
	byID
)

// pair is a row and the record that something else made of it.
type pair struct {
	row    [][]byte
	ours   event.Event
	value  string // the meaning of ours, if no other row has the same
	theirs *kafka.Stored
	by     evidence
	unsure bool // the evidence also fits a record with another key
}

func (p *pair) offer(r *kafka.Stored, value string) {
	by, id := byNothing, p.ours.ID
	mentions := func(b []byte) bool { return len(id) >= distinctive && bytes.Contains(b, id) }
	if p.value != "" && p.value == value {
		by = byValue
	} else if mentions(r.Value) || mentions(r.Key) {
		by = byMention
	}
	for _, h := range r.Headers {
		if idHeader(h.Key) && bytes.Equal(bytes.Trim(h.Value, `"`), id) {
			by = byID
		} else if mentions(h.Value) {
			by = max(by, byMention)
		}
	}
	switch {
	case by == byNothing || by < p.by:
	case by == p.by && by != byID && !bytes.Equal(r.Key, p.theirs.Key):
		p.unsure = true
	case by > p.by: // of duplicates the first stays: a later one may be walpost's own
		p.theirs, p.by, p.unsure = r, by, false
	}
}

func idHeader(name string) bool {
	name = strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name))
	return slices.Contains([]string{"id", "ceid", "eventid", "messageid", "outboxid"}, name)
}

// canonical is the same for JSON texts that differ only in spacing and the order of members.
func canonical(text []byte) string {
	var v any
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); !json.Valid(text) || decoder.Decode(&v) != nil {
		return string(text)
	}
	out, _ := json.Marshal(v) // it has just been decoded
	return string(out)
}

// meaning is canonical, without the wrapping of any --value-format.
func meaning(value []byte) string {
	var envelope struct{ Schema, Payload json.RawMessage }
	if json.Unmarshal(value, &envelope) == nil && envelope.Schema != nil && envelope.Payload != nil {
		value = envelope.Payload
	}
	var quoted string
	if json.Unmarshal(value, &quoted) == nil {
		value = []byte(quoted)
	}
	return canonical(value)
}

// match returns the rows whose records it finds: in the topics that the flags name,
// or failing that in the likeliest others.
func (e *exam) match(ctx context.Context, m *decode.Mapping, rows [][][]byte) ([]pair, error) {
	events, err := outbox.EventsOf(m, rows)
	if err != nil {
		return nil, err
	}
	pairs, sharing := make([]pair, len(rows)), map[string]int{}
	for i := range pairs {
		pairs[i] = pair{row: rows[i], ours: events[i], value: meaning(events[i].Value)}
		sharing[pairs[i].value]++
	}
	for i := range pairs {
		if sharing[pairs[i].value] > 1 {
			pairs[i].value = ""
		}
	}
	topics, err := e.broker.TopicNames(ctx)
	if err != nil {
		return nil, err
	}
	var own, others []string
	for _, topic := range topics {
		if slices.ContainsFunc(events, func(e event.Event) bool { return e.Topic == topic }) {
			own = append(own, topic)
		} else {
			others = append(others, topic)
		}
	}
	budget := readBytes
	offer := func(r *kafka.Stored) bool {
		value := meaning(r.Value)
		for i := range pairs {
			pairs[i].offer(r, value)
		}
		budget -= len(r.Value)
		return budget > 0
	}
	lost := func(p pair) bool { return p.theirs == nil || p.unsure }
	if err := e.broker.Recent(ctx, own, ownRecords, offer); err != nil {
		return nil, err
	}
	// A topic in which one row was found is the right one; its other rows are only too old.
	right := map[string]bool{}
	for _, p := range pairs {
		right[p.ours.Topic] = right[p.ours.Topic] || !lost(p)
	}
	for _, topic := range likeliest(others, m, rows) {
		if !slices.ContainsFunc(pairs, func(p pair) bool { return lost(p) && !right[p.ours.Topic] }) {
			break
		}
		_ = e.broker.Recent(ctx, []string{topic}, otherRecords, offer) // it may well be closed to this user
	}
	return slices.DeleteFunc(pairs, func(p pair) bool { return lost(p) || right[p.ours.Topic] && p.theirs.Topic != p.ours.Topic }), nil
}

// likeliest puts first the topics whose names hold a value of the rows, or the table's name.
func likeliest(topics []string, m *decode.Mapping, rows [][][]byte) []string {
	words := map[string]bool{strings.ToLower(m.Table.Name): true}
	for _, cell := range slices.Concat(rows...) {
		if len(cell) >= 3 && len(cell) < 250 {
			words[strings.ToLower(string(cell))] = true
		}
	}
	score := map[string]int{}
	for _, topic := range topics {
		for word := range words {
			if strings.Contains(strings.ToLower(topic), word) {
				score[topic] += len(word)
			}
		}
	}
	slices.SortStableFunc(topics, func(a, b string) int { return cmp.Compare(score[b], score[a]) })
	return topics[:min(len(topics), otherTopics)]
}
