package decode

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Mapping says how a table's rows become records. It is never modified, so
// goroutines may share it.
type Mapping struct {
	Table     Table
	Markers   []Marker
	TopicRule string // with {table} filled in
	// TopicGuessed is set if there is neither --topic nor a topic column.
	TopicGuessed bool
	// MarkersUnsettled is set, with Map's error, if Markers is empty only for want of a flag.
	MarkersUnsettled bool
	Warnings         []string

	settings       settings
	several        bool     // the relay has other tables
	original       []Column // the columns that the table had when it was first mapped
	idPrefix       string
	markersEvident bool

	roles   map[Role]Column
	chosen  map[Role][]Column // by --column or a Memory; present and empty for none
	flagged map[Role]bool     // by --column
	topic   []topicPart
	headers []columnHeader // from --header
}

// Column returns the column that has role r. For Published it is the first marker.
func (m *Mapping) Column(r Role) (Column, bool) {
	if c, ok := m.roles[r]; ok && indexOf(m.Table.Columns, c.Name) >= 0 {
		return c, true
	}
	return Column{}, false
}

// columnsOf returns the columns that have role r, dropped ones included.
func (m *Mapping) columnsOf(r Role) []Column {
	var cols []Column
	if r == Published {
		for _, marker := range m.Markers {
			cols = append(cols, marker.Column)
		}
	} else if c, ok := m.roles[r]; ok {
		cols = append(cols, c)
	}
	return cols
}

// spell returns what follows ROLE= in a --column that gives r as it is now.
func (m *Mapping) spell(r Role) string {
	cols := filter(m.columnsOf(r), func(c Column) bool { return indexOf(m.Table.Columns, c.Name) >= 0 })
	return cmp.Or(joinNames(cols, ","), none)
}

// flag spells the --column that gives role to name in this table.
func (m *Mapping) flag(role Role, name string) string {
	if m.several {
		return fmt.Sprintf("--column %s.%s=%s", m.Table, role, name)
	}
	return fmt.Sprintf("--column %s=%s", role, name)
}

// String lists the roles that have a column, and the key in any case.
func (m *Mapping) String() string {
	var parts []string
	for _, r := range roles() {
		if _, ok := m.Column(r); ok || r == Key {
			parts = append(parts, fmt.Sprintf("%s=%s", r, m.spell(r)))
		}
	}
	return Printable(strings.Join(parts, " "))
}

// Reads returns the columns that a record and Event.Row are made from, in the
// table's order.
func (m *Mapping) Reads() []Column {
	names := slices.Clone(m.Table.Key)
	for _, r := range []Role{ID, Key, AggregateType, EventType, Payload, Headers, HeaderNames, HeaderValues, Version} {
		names = append(names, m.roles[r].Name)
	}
	if m.settings.CloudEvents {
		names = append(names, m.roles[CreatedAt].Name)
	}
	for _, p := range m.topic {
		names = append(names, p.column.Name)
	}
	for _, h := range m.headers {
		names = append(names, h.column.Name)
	}
	return filter(m.Table.Columns, func(c Column) bool { return slices.Contains(names, c.Name) || m.passesTrace(c) })
}

// Equivalent reports whether two mappings of one table make the same records, formats
// aside, and change its rows in the same way.
func (m *Mapping) Equivalent(other *Mapping) bool { return slices.Equal(m.effects(), other.effects()) }

func (m *Mapping) effects() []string {
	var topic string
	for _, p := range m.topic {
		topic += p.literal
		if p.name != "" {
			topic += "{" + p.column.Name + "}"
		}
	}
	effects := []string{m.String(), topic}
	if id, ok := m.Column(ID); ok && !id.is(uuidKind) {
		effects = append(effects, m.idQualifier())
	}
	for _, h := range m.headers {
		effects = append(effects, h.name+"="+h.column.Name)
	}
	for _, marker := range m.Markers {
		effects = append(effects, fmt.Sprintf("%q %q", marker.Waiting, marker.Done))
	}
	if m.settings.CloudEvents {
		effects = append(effects, m.cloudSource())
	}
	slices.Sort(effects)
	return effects
}
