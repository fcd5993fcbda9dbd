package decode

import "slices"

// A layout finds a mapping's columns in rows that may have been written before
// or after a change to the table.
type layout struct {
	cols      []Column
	current   []Column       // the table's
	places    map[string]int // by the name in the mapping
	strangers []Column       // in the rows, and not to be found in the mapping's table
}

// shape is what is known of rows beyond their columns.
type shape struct {
	older bool // they were written before the table was described
	leaf  bool // they are a partition's, whose columns may stand in any order
}

// align matches columns by name, and renamed ones by their place. Postgres never
// reorders columns and adds them only at the end. So if both sides have equally
// many columns between two that match, with or without the table's dropped ones,
// those are the same columns.
func align(t Table, cols []Column, s shape) layout {
	l := layout{cols: cols, current: t.Columns, places: map[string]int{}}
	for i, c := range cols {
		if indexOf(t.Columns, c.Name) >= 0 {
			l.places[c.Name] = i
		} else {
			l.strangers = append(l.strangers, c)
		}
	}
	known := filter(t.Columns, func(c Column) bool { _, ok := l.places[c.Name]; return ok })
	inOrder := slices.IsSortedFunc(known, func(a, b Column) int { return l.places[a.Name] - l.places[b.Name] })
	if !inOrder || s.leaf && len(l.strangers) > 1 {
		return l
	}

	var lost []Column // since the last match
	next := 0         // the place after the last match
	var from int16    // the number of the last match
	var num int16     // the table's last column up to which, from the last match, none was dropped
	for _, c := range t.Columns {
		place, matched := l.places[c.Name]
		if matched || c.Num == num+1 {
			num = c.Num
		}
		switch {
		case matched:
			if len(lost) == place-next {
				l.rename(lost, next)
			} else if int(c.Num-from)-1 == place-next { // the rows still have every column since dropped
				for i, renamed := range lost {
					l.rename(lost[i:i+1], next+int(renamed.Num-from)-1)
				}
			}
			lost, next, from = nil, place+1, c.Num
		case !c.Generated:
			lost = append(lost, c)
		}
	}
	// At the end, a rename looks like a drop and an add. Only a later description
	// tells them apart, by the gap that a drop leaves in the numbers.
	if s.older {
		lost = filter(lost, func(c Column) bool { return c.Num <= num })
		l.rename(lost[:min(len(lost), len(cols)-next)], next)
	}
	return l
}

func (l *layout) rename(lost []Column, first int) {
	for i, c := range lost {
		l.places[c.Name] = first + i
		l.strangers = filter(l.strangers, func(s Column) bool { return s.Name != l.cols[first+i].Name })
	}
}

// find returns the place of c, or absent. If c has a role and is not in the rows,
// they may have it under an earlier name.
func (l *layout) find(c Column, role Role) int {
	if place, ok := l.places[c.Name]; ok {
		return place
	}
	if indexOf(l.strangers, c.Name) >= 0 { // since dropped
		return indexOf(l.cols, c.Name)
	}
	if best, _ := candidates(role, l.strangers); len(best) == 1 && indexOf(l.current, c.Name) >= 0 {
		return indexOf(l.cols, best[0].Name)
	}
	return absent
}
