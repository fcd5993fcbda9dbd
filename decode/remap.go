package decode

import "slices"

// Remap carries the mapping over to t, a later description of the same table.
// Roles follow their columns through renames. A new column gets no role, and the
// marker's values stay.
//
// A dropped column keeps its role: the stream may still hold rows that have it,
// and Bind refuses those that do not.
func (m *Mapping) Remap(t Table) *Mapping {
	next := *m
	next.Table, next.roles = t, map[Role]Column{}
	next.topic, next.headers, next.Markers = slices.Clone(m.topic), slices.Clone(m.headers), slices.Clone(m.Markers)

	next.original = slices.Clone(m.original)
	for role, old := range m.roles {
		next.roles[role], _ = successor(old, t.Columns)
	}
	for i, old := range m.original {
		next.original[i], _ = successor(old, t.Columns)
	}
	for i, p := range m.topic {
		next.topic[i].column, _ = successor(p.column, t.Columns)
	}
	for i, h := range m.headers {
		next.headers[i].column, _ = successor(h.column, t.Columns)
	}
	for i, marker := range m.Markers {
		next.Markers[i].Column, _ = successor(marker.Column, t.Columns)
	}
	next.keyByID()
	return &next
}

// successor finds c in another description of its table, or else returns it.
// The name counts first, since that is what the application writes to.
func successor(c Column, cols []Column) (Column, bool) {
	i := indexOf(cols, c.Name)
	if i < 0 && c.Num != 0 {
		i = slices.IndexFunc(cols, func(other Column) bool { return other.Num == c.Num })
	}
	if i < 0 {
		return c, false
	}
	return cols[i], true
}

// keyByID addresses the rows of a table with no unique key by their indexed id.
func (m *Mapping) keyByID() {
	if id, ok := m.Column(ID); ok && len(m.Table.Key) == 0 && id.Indexed && !id.Generated {
		m.Table.Key = []string{id.Name}
	}
}
