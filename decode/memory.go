package decode

import (
	"maps"
	"slices"
)

// Memory is what detection first chose for a table. A second guess after a
// migration could move events to another topic or partition, publish a private
// column or overwrite one. It is stored, and given back in Options. A flag always
// beats it.
type Memory struct {
	Table uint32 `json:"table"`
	// Name finds the table once a restore or a replacement has given it another OID.
	Name  string                `json:"name,omitempty"`
	Roles map[Role][]Remembered `json:"roles"` // empty for a role that had no column
	// Columns are those that the table had at first. Detection looks at no other.
	// Formats 3 and 4 lack them.
	Columns []Remembered `json:"columns,omitempty"`
	// MarkersEvident says that the markers were not chosen by their names alone.
	MarkersEvident bool `json:"markers_evident,omitempty"`
	// Done is what the status column numbered Status was set to.
	Status int16  `json:"status,omitempty"`
	Done   string `json:"done,omitempty"`
	// IDPrefix qualifies the ids that are not UUIDs, unless it is empty.
	IDPrefix string `json:"id_prefix,omitempty"`
	// Key is what the stored addresses of its rows are made of.
	Key []Remembered `json:"key,omitempty"`
}

// Remembered is a column of a Memory. Its number finds it after a rename.
type Remembered struct {
	Name string `json:"name"`
	Num  int16  `json:"num"`
}

func (r Remembered) column() Column { return Column{Name: r.Name, Num: r.Num} }

func remember(cols ...Column) []Remembered {
	remembered := make([]Remembered, len(cols))
	for i, c := range cols {
		remembered[i] = Remembered{c.Name, c.Num}
	}
	return remembered
}

// Memory returns what the next Map of this table should hold to.
func (m *Mapping) Memory() Memory {
	memory := Memory{
		Table: m.Table.OID, Name: m.Table.String(), Roles: map[Role][]Remembered{},
		Columns: remember(m.original...), MarkersEvident: m.markersEvident, IDPrefix: m.idPrefix,
	}
	for _, role := range roles() {
		if m.flagged[role] || onlyOrders(role) {
			continue
		}
		memory.Roles[role] = remember(m.columnsOf(role)...)
	}
	for _, marker := range m.Markers {
		if marker.Column.is(textKind) {
			memory.Status, memory.Done = marker.Column.Num, marker.Done
		}
	}
	for _, name := range m.Table.Key {
		c, _ := successor(Column{Name: name}, m.Table.Columns) // a dropped id keeps its role
		memory.Key = append(memory.Key, Remembered{name, c.Num})
	}
	return memory
}

// onlyOrders reports whether a role is for the order and age of rows. A column that
// is added for that purpose can do no harm, so these roles are detected at each start.
func onlyOrders(role Role) bool { return role == Sequence || role == CreatedAt }

// Rekeyed reports whether m finds rows by other columns than it did when the
// memories were taken. An address from then could be that of another row now.
func (m *Mapping) Rekeyed(memories []Memory) bool {
	key := m.Memory().Key
	return len(key) > 0 && slices.ContainsFunc(memories, func(was Memory) bool {
		return was.Table == m.Table.OID && len(was.Key) > 0 &&
			!slices.EqualFunc(was.Key, key, func(a, b Remembered) bool { return a.Name == b.Name || a.Num == b.Num })
	})
}

// memoryOf returns what is remembered of t, or the zero value. The name counts
// first, since a restore can give one table the OID that another had.
func (s settings) memoryOf(t Table) Memory {
	name := t.String()
	i := slices.IndexFunc(s.Memories, func(memory Memory) bool { return memory.Name == name })
	if i < 0 {
		i = slices.IndexFunc(s.Memories, func(memory Memory) bool { return memory.Table == t.OID })
	}
	switch {
	case i < 0:
		return Memory{}
	case s.Memories[i].Table != t.OID:
		return s.Memories[i].renumbered(t)
	}
	return s.Memories[i]
}

// renumbered gives the memory the column numbers of t, which has taken its table's
// place. Only names carry over from one table to another.
func (memory Memory) renumbered(t Table) Memory {
	renumber := func(old []Remembered) []Remembered {
		cols := make([]Column, len(old))
		for i, was := range old {
			cols[i], _ = successor(Column{Name: was.Name}, t.Columns)
		}
		return remember(cols...)
	}
	status := slices.IndexFunc(memory.Columns, func(c Remembered) bool { return c.Num == memory.Status })
	memory.Columns = renumber(memory.Columns)
	memory.Status = 0
	if status >= 0 {
		memory.Status = memory.Columns[status].Num
	}
	memory.Roles = maps.Clone(memory.Roles)
	for role, cols := range memory.Roles {
		memory.Roles[role] = renumber(cols)
		if len(cols) == 1 && role != Published && indexOf(t.Columns, cols[0].Name) < 0 {
			// The new table has another name for it, which is detected as at a first run.
			best, _ := candidates(role, t.Columns)
			memory.Columns = append(memory.Columns, remember(best...)...)
			delete(memory.Roles, role)
		}
	}
	return memory
}

// recallColumns notes which columns the table had when it was first mapped.
func (m *mapper) recallColumns() {
	if m.memory.Columns == nil {
		// Formats 3 and 4 took no headers from arrays, and an upgrade must not start to.
		m.original = filter(m.Table.Columns, func(c Column) bool { return m.memory.Table == 0 || !c.is(textArrayKind) })
		return
	}
	for _, was := range m.memory.Columns {
		c, _ := successor(was.column(), m.Table.Columns)
		m.original = append(m.original, c)
	}
}

// recall gives a role that no flag names the columns that it had before.
func (m *mapper) recall(role Role) {
	remembered, ok := m.memory.Roles[role]
	if !ok {
		return
	}
	var cols []Column
	for _, was := range remembered {
		c, found := successor(was.column(), m.Table.Columns)
		switch {
		case found:
			cols = append(cols, c)
		case m.cannotLose(role):
			m.unsettled[role] = true
			m.problem("its %s column %s has been dropped since the last run; restore it, or pass %s",
				role, quoteName(was.Name), m.flag(role, "NAME"))
			return
		case role == ID:
			return // nothing is misrouted by looking again
		case addsHeaders(role):
			cols = append(cols, c) // the stream may still hold rows that have it
		}
	}
	m.chosen[role] = cols
	if len(cols) > 0 {
		m.roles[role] = cols[0]
	}
}

// cannotLose reports whether events would go astray if the role's column were
// simply left out.
func (m *mapper) cannotLose(role Role) bool {
	switch role {
	case Key, Payload:
		return true
	case Topic:
		return m.settings.Topic == ""
	case AggregateType:
		return m.settings.Topic == "" && len(m.memory.Roles[Topic]) == 0 && len(m.chosen[Topic]) == 0
	case Published:
		return len(markerCandidates(m.added())) > 0 // another has taken its place
	}
	return false
}

func addsHeaders(role Role) bool {
	return slices.Contains([]Role{EventType, AggregateType, Version, Headers, HeaderNames, HeaderValues}, role)
}
