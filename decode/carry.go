package decode

import (
	"slices"
	"strconv"
	"strings"

	"example.com/walpost/event"
)

// carriedPrefix starts the name of a carried header. No flag can hold a NUL.
const carriedPrefix = "\x00"

// Carrying returns a mapping whose events also hold the values of cols, for a caller
// that must place them among the table's rows. Unload them before they are stored or sent.
func (m *Mapping) Carrying(cols []Column) *Mapping {
	next := *m
	next.headers = slices.Clone(m.headers)
	for i, col := range cols {
		next.headers = append(next.headers, columnHeader{name: carriedPrefix + strconv.Itoa(i), column: col})
	}
	return &next
}

// Unload takes the n carried values out of e. One is nil if it was NULL, or if the row
// did not have the column.
func Unload(e *event.Event, n int) [][]byte {
	values := make([][]byte, n)
	e.Headers = slices.DeleteFunc(e.Headers, func(h event.Header) bool {
		number, carried := strings.CutPrefix(h.Key, carriedPrefix)
		i, err := strconv.Atoi(number)
		if !carried || err != nil || i < 0 || i >= n {
			return false
		}
		if values[i] == nil { // a member of a JSON column can spell a NUL, but comes later
			values[i] = h.Value
		}
		return true
	})
	return values
}
