package decode

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	literalDefault = regexp.MustCompile(`(?s)^\(*(?:'((?:[^']|'')*)'|(-?\d+|true|false))(?:\)|::[^'(]+(?:\(\d+\))?)*$`)
	lengthLimit    = regexp.MustCompile(`^character(?: varying)?\((\d+)\)$`)

	doneWord  = whole(sent + `|complete|succeeded|success|successful|finished`)
	otherWord = whole(`.*(fail|error|dead|retry|progress|flight).*|processing|publishing|sending|dispatching|` +
		`claimed|locked|dlq|poison(ed)?|discarded|abandoned|skipped|cancell?ed|expired|rejected|delayed|resubmitted`)
)

const waitingWords = "pending new created ready waiting queued scheduled started unpublished unsent unprocessed not_published not_sent"

// DefaultValue returns the column's default if that is a constant.
func (c Column) DefaultValue() (string, bool) {
	match := literalDefault.FindStringSubmatch(c.Default)
	if match == nil {
		return "", false
	}
	return strings.ReplaceAll(match[1], "''", "'") + match[2], true
}

// statusValues settles what a text, enum or integer marker waits as and is set to.
func (m *mapper) statusValues(marker *Marker) {
	c := marker.Column
	seen, closed := c.values()
	if was := m.memory; m.settings.PublishedValue == "" && was.Status == c.Num && (!closed || slices.Contains(seen, was.Done)) {
		m.settings.PublishedValue = was.Done // the rows that showed it may have been purged
	}
	marker.Waiting = m.waitingValues(c)
	marker.Done = strings.TrimSpace(m.settings.PublishedValue)
	if marker.Done == "" {
		marker.Done = doneValue(c, marker.Waiting)
	}
	var has string
	if len(seen) > 0 {
		has = " (its values include " + strings.Join(seen, ", ") + ")"
	}
	switch {
	case marker.Done == "":
		m.markerProblem(c, "is a status whose value for a published row is not evident%s; pass --published-value VALUE", has)
	case slices.Contains(marker.Waiting, marker.Done):
		m.markerProblem(c, "starts as %q, so that cannot mean published; pass another --published-value", marker.Done)
	case !c.accepts(marker.Done):
		m.markerProblem(c, "is %s and cannot hold %q%s; pass another --published-value", c.SQLType, marker.Done, has)
	case m.settings.PublishedValue == "" && !m.settings.Unmarked && !closed && !slices.Contains(seen, marker.Done):
		m.warn("published rows will get %s = %q, a value not seen in the table; --published-value chooses another",
			quoteName(c.Name), marker.Done)
	}
	if len(marker.Waiting) == 0 && (c.NotNull || m.hasUnknownValues(c)) {
		m.markerProblem(c, "is a status with no default, and its value for a waiting row is not evident%s; pass --pending-value VALUE", has)
	}
	if i := slices.IndexFunc(marker.Waiting, func(v string) bool { return !c.accepts(v) }); i >= 0 {
		m.markerProblem(c, "is %s and cannot hold %q%s; pass another --pending-value", c.SQLType, marker.Waiting[i], has)
	}
}

// values returns the best evidence of a status's values, and whether it is complete.
func (c Column) values() (values []string, closed bool) {
	if len(c.Checked) > 0 {
		return c.Checked, true
	}
	if len(c.Labels) > 0 {
		return c.Labels, true
	}
	return c.Present, false
}

func (c Column) accepts(value string) bool {
	if values, closed := c.values(); closed {
		return slices.Contains(values, value)
	}
	if c.is(integerKind) {
		_, err := strconv.ParseInt(value, 10, integerBits(c.Type))
		return err == nil
	}
	if match := lengthLimit.FindStringSubmatch(c.SQLType); match != nil {
		limit, _ := strconv.Atoi(match[1])
		return utf8.RuneCountInString(value) <= limit
	}
	return true
}

func waitingWord(value string) bool {
	return slices.ContainsFunc(strings.Fields(waitingWords), func(w string) bool { return squash(w) == squash(value) })
}

func unknownWord(value string) bool {
	return !waitingWord(value) && !doneWord.MatchString(squash(value)) && !otherWord.MatchString(squash(value))
}

// hasUnknownValues reports whether any value of c might, for all we know, mean waiting.
func (m *mapper) hasUnknownValues(c Column) bool {
	seen, _ := c.values()
	return c.is(integerKind) || slices.ContainsFunc(seen, func(v string) bool { return unknownWord(v) && v != m.settings.PublishedValue })
}

// waitingValues returns nothing if they are not evident.
func (m *mapper) waitingValues(c Column) []string {
	if given := strings.TrimSpace(m.settings.PendingValue); given != "" {
		values := strings.Split(given, ",")
		for i := range values {
			values[i] = strings.TrimSpace(values[i])
		}
		return values
	}
	seen, closed := c.values()
	if initial, ok := c.DefaultValue(); ok {
		// An application may write PENDING where the default says pending.
		return append([]string{initial}, filter(seen, func(v string) bool { return v != initial && strings.EqualFold(v, initial) })...)
	}
	if m.hasUnknownValues(c) {
		return nil
	}
	values := filter(seen, waitingWord)
	if closed {
		return values
	}
	// While a relay keeps up, a sample of the rows holds no waiting value at all.
	for w := range strings.FieldsSeq(waitingWords) {
		for _, spelling := range []string{w, strings.ToUpper(w), capitalised(w)} {
			if c.accepts(spelling) && !slices.Contains(values, spelling) {
				values = append(values, spelling)
			}
		}
	}
	return values
}

// doneValue returns "" if it is not evident.
func doneValue(c Column, waiting []string) string {
	seen, closed := c.values()
	others := filter(seen, func(v string) bool { return !slices.Contains(waiting, v) })
	done := filter(others, func(v string) bool { return doneWord.MatchString(squash(v)) })
	switch {
	case c.is(integerKind):
		return ""
	case len(done) == 1:
		return done[0]
	case len(done) > 1 || closed || slices.ContainsFunc(others, unknownWord):
		return ""
	}
	model, _ := c.DefaultValue()
	if len(seen) > 0 {
		model = cmp.Or(model, seen[0])
	}
	switch model {
	case strings.ToLower(model):
		return "published"
	case strings.ToUpper(model):
		return "PUBLISHED"
	}
	return "Published"
}

func capitalised(word string) string { return strings.ToUpper(word[:1]) + word[1:] }
