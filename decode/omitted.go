package decode

import (
	"slices"
	"strings"
)

// OmittedColumns returns the items of the stored --column flags that the given ones
// neither repeat nor replace.
func OmittedColumns(stored, given []string) []string {
	before, _ := Options{Columns: stored}.parse() // both were validated when they were given
	now, _ := Options{Columns: given}.parse()
	return spellChoices(filter(before.choices, func(c choice) bool { return !c.isReplaced(before.choices, now.choices) }))
}

// ColumnsWithout returns the items of --column flags that are not for these tables alone.
func ColumnsWithout(columns []string, removed []Table) []string {
	s, _ := Options{Columns: columns}.parse() // they were validated when they were given
	return spellChoices(filter(s.choices, func(c choice) bool {
		return !slices.ContainsFunc(removed, func(t Table) bool { return c.names(t, removed) })
	}))
}

func spellChoices(choices []choice) (items []string) {
	for _, c := range choices {
		items = append(items, c.String())
	}
	return items
}

// isReplaced reports whether the choices now given have a say in c's role. To give
// only some of the markers is to leave the others out.
func (c choice) isReplaced(before, now []choice) bool {
	rivals := filter(now, c.sameTarget)
	if c.role != Published {
		return len(rivals) > 0
	}
	earlier := filter(before, c.sameTarget)
	return slices.ContainsFunc(rivals, func(rival choice) bool {
		return rival.sameColumn(c) || !slices.ContainsFunc(earlier, rival.sameColumn)
	})
}

// sameTarget reports whether two choices are for one role of the same tables.
func (c choice) sameTarget(other choice) bool {
	if c.role != other.role || (len(c.table) == 0) != (len(other.table) == 0) {
		return false
	}
	shared := min(len(c.table), len(other.table))
	sameName := func(a, b Name) bool { return strings.EqualFold(a.Text, b.Text) }
	return slices.EqualFunc(c.table[len(c.table)-shared:], other.table[len(other.table)-shared:], sameName)
}

func (c choice) sameColumn(other choice) bool { return squash(c.column) == squash(other.column) }

// String spells the choice as --column takes it.
func (c choice) String() string {
	var text string
	for _, name := range c.table {
		text += quoteName(name.Text) + "."
	}
	if c.column == "" {
		return text + string(c.role) + "=" + none
	}
	return text + string(c.role) + "=" + quoteName(c.column)
}

// OmittedHeaders returns the items of the stored --header flags whose names the given ones lack.
func OmittedHeaders(stored, given []string) []string {
	before, _ := Options{Headers: stored}.parse() // both were validated when they were given
	now, _ := Options{Headers: given}.parse()
	var omitted []string
	for _, h := range before.headers {
		if !hasColumnHeader(now.headers, h.name) {
			omitted = append(omitted, h.name+"="+quoteName(h.column.Name))
		}
	}
	return omitted
}
