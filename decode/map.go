package decode

import (
	"fmt"
	"slices"
)

// Map works out each table's mapping. Its error holds every problem of every
// table, each with the flag that settles it. The mappings then hold what could be
// settled, which is enough to find further missing flags but not to read rows.
func Map(tables []Table, o Options) ([]*Mapping, error) {
	s, p := o.parse()
	for _, c := range s.choices {
		if len(c.table) > 0 && !slices.ContainsFunc(tables, func(t Table) bool { return c.names(t, tables) }) {
			p.add("--column names the table %s, which is not one of those given with --table: %s", c.table[len(c.table)-1].Text, tables)
		}
	}
	return s.mapTables(tables, p)
}

// MapGone maps a table that was dropped or replaced, and is known only from the
// stream. Nothing of it can be marked, and o may name other tables too.
func MapGone(t Table, o Options) (*Mapping, error) {
	o.PublishedValue, o.PendingValue = "", ""
	s, p := o.parse()
	s.choices = append(filter(s.choices, func(c choice) bool { return c.role != Published }), choice{role: Published})
	mappings, err := s.mapTables([]Table{t}, p)
	if err != nil {
		return nil, err
	}
	return mappings[0], nil
}

func (s settings) mapTables(tables []Table, p problems) ([]*Mapping, error) {
	mappings := make([]*Mapping, len(tables))
	mappers := make([]*mapper, len(tables))
	for i, t := range tables {
		mappings[i] = &Mapping{
			Table: t, settings: s, several: len(tables) > 1,
			roles: map[Role]Column{}, chosen: map[Role][]Column{}, flagged: map[Role]bool{},
		}
		mappers[i] = &mapper{Mapping: mappings[i], all: tables, memory: s.memoryOf(t), problems: &p, unsettled: map[Role]bool{}}
		mappers[i].run()
	}
	qualifyIDs(mappers)
	return mappings, p.err()
}

// mapper builds one table's Mapping.
type mapper struct {
	*Mapping
	all       []Table
	memory    Memory
	problems  *problems
	unsettled map[Role]bool // already reported, so that nothing is said twice
}

func (m *mapper) run() {
	m.recallColumns()
	for _, role := range roles() {
		m.choose(role)
	}
	for _, role := range roles() {
		if !m.flagged[role] {
			m.recall(role)
		}
	}
	if reason, ok := envelope(m.Table); ok && m.chosen[Payload] == nil {
		m.problem("it looks like the table of %s, so its rows are not the records that consumers expect; "+
			"to send them as they are all the same, pass %s", reason, m.flag(Payload, "NAME"))
		m.unsettled[Payload] = true
	}
	// The payload goes first, since a column named event may be it or the event type.
	for _, role := range append([]Role{Payload}, filter(roles(), func(r Role) bool { return r != Payload && r != Published })...) {
		if _, chosen := m.chosen[role]; !chosen && !m.unsettled[role] {
			m.detect(role)
		}
	}
	m.mapMarkers()
	if _, chosen := m.chosen[Key]; !chosen && !m.unsettled[Key] && m.roles[Key].Name == "" {
		m.problem("no column is named like a key, and only events with the same key stay in order; pass %s%s, or %s for no order",
			m.flag(Key, "NAME"), m.suggest(textKind|uuidKind|integerKind), m.flag(Key, none))
	}
	m.keyByID()
	m.mapTopic()
	m.mapHeaders()
	m.check()
}

// choose applies --column. A choice for this table beats one for every table.
func (m *mapper) choose(role Role) {
	choices := filter(m.settings.choices, func(c choice) bool { return c.role == role && c.names(m.Table, m.all) })
	if len(choices) == 0 {
		choices = filter(m.settings.choices, func(c choice) bool { return c.role == role && len(c.table) == 0 })
	}
	if len(choices) == 0 {
		return
	}
	m.flagged[role] = true
	var cols []Column
	var empty bool
	for _, c := range choices {
		column, found := lookUp(m.Table.Columns, c.column)
		switch {
		case c.column == "":
			empty = true
		case !found:
			m.unsettled[role] = true
			m.problem("it has no column %s for the %s role; pass %s, with one of %s",
				quoteName(c.column), role, m.flag(role, "NAME"), joinNames(m.Table.Columns, ", "))
		case indexOf(cols, column.Name) < 0:
			cols = append(cols, column)
		}
	}
	if len(cols) > 0 && empty || len(cols) > 1 && role != Published {
		m.problem("--column gives the %s role more than once; keep one", role)
	}
	if m.chosen[role] = cols; len(cols) > 0 {
		m.roles[role] = cols[0]
	}
}

// free returns the columns that no role has taken. The key, the topic and the
// sequence only borrow a column: it keeps whatever else it means.
func (m *mapper) free() []Column {
	return filter(m.Table.Columns, func(c Column) bool {
		for role, taken := range m.roles {
			if taken.Name == c.Name && role != Key && role != Topic && role != Sequence {
				return false
			}
		}
		return true
	})
}

// detectable returns the free columns that detection may give the role to.
func (m *mapper) detectable(role Role) []Column {
	if onlyOrders(role) && !m.settings.CloudEvents { // ce_time publishes the creation time
		return m.free()
	}
	return filter(m.free(), m.isOriginal)
}

func (m *mapper) mapHeaders() {
	for _, h := range m.settings.headers {
		column, ok := lookUp(m.Table.Columns, h.column.Name)
		if role, isRole := parseRole(h.column.Name); !ok && isRole {
			column, ok = m.roles[role]
		}
		if !ok {
			m.problem("it has no column %s for --header %s; the columns are %s",
				quoteName(h.column.Name), h.name, joinNames(m.Table.Columns, ", "))
			continue
		}
		m.headers = append(m.headers, columnHeader{h.name, column})
	}
}

// check finds the columns that cannot do what their role asks.
func (m *mapper) check() {
	for _, c := range filter(m.Reads(), func(c Column) bool { return c.Generated }) {
		m.problem("%s is a generated column, which Postgres leaves out of the WAL; "+
			"choose another with --column, --topic or --header, or leave its role empty with --column ROLE=none", quoteName(c.Name))
	}
	for _, need := range []struct {
		role  Role
		kinds kind
		what  string
	}{
		{Headers, textKind | jsonKind, "json, jsonb, hstore or text"},
		{HeaderNames, textArrayKind, "text[]"},
		{HeaderValues, textArrayKind, "text[]"},
		{CreatedAt, timeKind | integerKind, "a timestamp, or an integer that counts from 1970"},
	} {
		if c, ok := m.Column(need.role); ok && !c.is(need.kinds) {
			m.problem("%s is %s, but the %s column must be %s; pass another, or %s",
				quoteName(c.Name), c.SQLType, need.role, need.what, m.flag(need.role, none))
		}
	}
	for _, role := range []Role{Key, Payload} {
		if c, ok := m.roles[role]; ok {
			if _, err := m.encoder(role, c, c); err != nil {
				m.problem("%v", err)
			}
		}
	}
	if delays := named(m.free(), delayName, timeKind); len(delays) > 0 {
		m.warn("events are sent when they commit, whatever %s says", joinNames(delays, " or "))
	}
	if arrays := named(m.free(), headerArrays, textArrayKind|otherKind); len(arrays) > 0 && !m.flagged[Headers] {
		m.warn("no headers are taken from %s, whose type does not say how names and values pair up; --header NAME=%s sends it whole",
			joinNames(arrays, " or "), quoteName(arrays[0].Name))
	}
}

func (m *mapper) ambiguous(role Role, cols []Column) {
	m.unsettled[role] = true
	flags := m.flag(role, quoteName(cols[0].Name))
	for _, c := range cols[1:] {
		flags += " or " + m.flag(role, quoteName(c.Name))
	}
	m.problem("%s could each be the %s column; pass %s", joinNames(cols, " and "), role, flags)
}

// suggest lists the columns that are still free and have a fitting type.
func (m *mapper) suggest(kinds kind) string {
	cols := filter(m.free(), func(c Column) bool { return c.is(kinds) })
	if len(cols) == 0 {
		return ""
	}
	return " (perhaps " + joinNames(cols, ", ") + ")"
}

func (m *mapper) problem(format string, args ...any) {
	m.problems.add("table %s: %s", m.Table, fmt.Sprintf(format, args...))
}

func (m *mapper) warn(format string, args ...any) {
	m.Warnings = append(m.Warnings, Printable(fmt.Sprintf("table %s: %s", m.Table, fmt.Sprintf(format, args...))))
}
