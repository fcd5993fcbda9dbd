package decode

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

var (
	stampName = whole(`(date|time)?(` + ofEvent + `|` + ofSender + `)` + sent + `(tokafka)?` + when +
		`|completion(time|date|timestamp)`)
	flagName      = whole(`(is|was|has|hasbeen)?` + ofEvent + sent + `(tokafka|flag)?`)
	unsentName    = whole(`(is)?(pending|(un|not)` + sent + `)|needs(publish(ing)?|send(ing)?|dispatch)`)
	ownStatusName = whole(`(outbox|` + ofSender + `)(status|state)`)
	statusName    = whole(ofEvent + `(status|state)(name|code|id)?`)
)

// IsStatus reports whether the column is named and typed like a status, so that
// its CHECK and its values are worth reading.
func (c Column) IsStatus() bool {
	name := squash(c.Name)
	return c.is(textKind|integerKind) &&
		(ownStatusName.MatchString(name) || statusName.MatchString(name) || flagName.MatchString(name))
}

// markerCandidates groups the likely markers by sort. A table may have one of each.
func markerCandidates(cols []Column) [][]Column {
	statuses := named(cols, ownStatusName, textKind|integerKind)
	if len(statuses) == 0 {
		statuses = filter(cols, Column.IsStatus)
	}
	flags := slices.Concat(named(cols, flagName, boolKind), named(cols, statusName, boolKind), filter(named(cols, unsentName, boolKind), startsTrue))
	stamps := filter(named(cols, stampName, timeKind), waitsAsNull)
	return filter([][]Column{statuses, flags, stamps}, func(group []Column) bool { return len(group) > 0 })
}

func startsTrue(c Column) bool { initial, _ := c.DefaultValue(); return initial == "true" }

func waitsAsNull(c Column) bool {
	return !c.NotNull && (c.Default == "" || strings.HasPrefix(c.Default, "NULL"))
}

// detectMarkers returns one marker of each sort that the table has.
func (m *mapper) detectMarkers() []Column {
	var cols []Column
	for _, group := range markerCandidates(m.detectable(Published)) {
		if len(group) > 1 {
			m.problem("%s could each say that a row is published; name every marker to set, as in %s, or pass %s",
				joinNames(group, " and "), m.flag(Published, joinNames(group, ",")), m.flag(Published, none))
			continue
		}
		cols = append(cols, group[0])
	}
	return cols
}

// evidentMarkers returns those of the markers that no flag names which may be used,
// and asks about the others.
func (m *mapper) evidentMarkers(cols []Column, recalled bool) []Column {
	m.markersEvident = len(cols) == 0 || recalled && m.memory.MarkersEvident
	if m.markersEvident {
		return cols
	}
	doubtful := m.doubtful(cols, recalled)
	m.markersEvident = len(doubtful) == 0
	rest := filter(cols, func(c Column) bool { return indexOf(doubtful, c.Name) < 0 })
	switch {
	case m.markersEvident, recalled && m.settings.Unmarked: // a relay that writes no marker carries on
		return cols
	case m.settings.KeepRows:
		m.markersEvident = true
		return rest
	}
	m.problem("%s is named like a marker, but too little shows that it tells whether an event was sent, and it may be the application's own; "+
		"if walpost is to go by it and overwrite it, pass %s; if not, pass %s",
		joinNames(doubtful, " or "), m.flag(Published, joinNames(cols, ",")), m.flag(Published, cmp.Or(joinNames(rest, ","), none)))
	return cols
}

func (m *mapper) mapMarkers() {
	cols, chosen := m.chosen[Published]
	before := len(*m.problems)
	if !chosen && !m.unsettled[Published] {
		cols = m.detectMarkers()
	}
	if !m.flagged[Published] {
		cols = m.evidentMarkers(cols, chosen)
	}
	hasStatus := slices.ContainsFunc(cols, func(c Column) bool { return c.is(textKind | integerKind) })
	for _, c := range cols {
		marker := Marker{Column: c, Timestamp: c.is(timeKind)}
		switch {
		case c.Generated || !c.is(timeKind|boolKind|textKind|integerKind):
			m.markerProblem(c, "cannot be set as a marker, which is a plain timestamp, boolean, text, enum or integer; name another")
		case marker.Timestamp && !waitsAsNull(c):
			m.markerProblem(c, "is NOT NULL or has a default, so it cannot tell waiting rows from published ones; name another")
		case c.is(boolKind):
			m.flagValues(&marker, hasStatus)
		case !marker.Timestamp:
			m.statusValues(&marker)
		}
		m.Markers = append(m.Markers, marker)
	}
	if m.MarkersUnsettled = m.unsettled[Published] || len(*m.problems) > before; m.MarkersUnsettled {
		m.Markers = nil
	}
	if len(cols) > 0 {
		m.roles[Published] = cols[0]
	} else if unfit := named(m.free(), stampName, anyKind); len(unfit) > 0 && !chosen {
		m.warn("%s is not taken for a marker: a time of publishing must be a timestamp that starts as NULL", joinNames(unfit, " or "))
	}
}

func (m *mapper) markerProblem(c Column, format string, args ...any) {
	m.problem("%s "+format+", or pass %s to leave rows unmarked",
		slices.Concat([]any{quoteName(c.Name)}, args, []any{m.flag(Published, none)})...)
}

// flagValues settles a boolean. --published-value is the status's if there is one.
func (m *mapper) flagValues(marker *Marker, hasStatus bool) {
	done := !unsentName.MatchString(squash(marker.Column.Name))
	if given, err := strconv.ParseBool(m.settings.PublishedValue); err == nil && !hasStatus {
		done = given
	}
	marker.Done, marker.Waiting = strconv.FormatBool(done), []string{strconv.FormatBool(!done)}
	if initial, _ := marker.Column.DefaultValue(); initial == marker.Done {
		m.markerProblem(marker.Column, "starts as %t, which would mean published; pass --published-value %t", done, !done)
	}
}
