package decode

import (
	"fmt"
	"slices"
)

// A migration can add a column for any purpose, so one that the table did not have
// at first is neither published nor written to until a flag names it.

func (m *Mapping) isOriginal(c Column) bool { return indexOf(m.original, c.Name) >= 0 }

// added returns the columns that the table has gained since it was first mapped.
func (m *Mapping) added() []Column {
	return filter(m.Table.Columns, func(c Column) bool { return !m.isOriginal(c) })
}

// passesTrace reports whether c holds trace context that goes into the headers.
func (m *Mapping) passesTrace(c Column) bool {
	named := func(h columnHeader) bool { return h.column.Name == c.Name }
	return isTrace(c) && (m.isOriginal(c) || slices.ContainsFunc(m.headers, named))
}

// Ignored has a sentence for each added column that would have had a role, had the
// table had it at first.
func (m *Mapping) Ignored() []string {
	read := m.Reads()
	added := filter(m.added(), func(c Column) bool { return indexOf(read, c.Name) < 0 })
	var sentences []string
	note := func(c Column, fate, flag string) {
		sentences = append(sentences, Printable(fmt.Sprintf("table %s: column %s is new to this relay, so it is not %s; %s changes that",
			m.Table, quoteName(c.Name), fate, flag)))
	}
	for _, role := range []Role{ID, Key, Topic, EventType, AggregateType, Version, Headers, HeaderNames, HeaderValues} {
		best, _ := candidates(role, added)
		for _, c := range best {
			note(c, "published", m.flag(role, quoteName(c.Name)))
		}
	}
	for _, c := range filter(added, isTrace) {
		note(c, "published", fmt.Sprintf("--header %s=%s", squash(c.Name), quoteName(c.Name)))
	}
	if len(m.Markers) > 0 || m.flagged[Published] {
		return sentences
	}
	for _, c := range slices.Concat(markerCandidates(added)...) {
		note(c, "taken for a marker", m.flag(Published, quoteName(c.Name)))
	}
	return sentences
}
