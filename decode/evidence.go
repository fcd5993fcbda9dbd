package decode

import (
	"regexp"
	"slices"
	"strings"
)

// An outbox often carries an order's own status, or the time of its delivery. Taking
// that for a marker would overwrite it, so a name that the business could have chosen
// needs more evidence than the name.

var (
	// relayName is a name that only a relay would use, and usualName one that mostly does.
	relayName = whole(`.*(outbox|kafka|relay|publication|emitted|produced).*|` +
		`(publish(ing)?|send|push)(status|state|` + sent + `.*)|needspublish(ing)?`)
	usualName = whole(`.*(published|sent|processed|acked|forwarded).*|needssend(ing)?|` +
		`(event|message|msg)` + sent + `.*|(dispatch|processing)(status|state)`)
	// relayValue is a status that says that a message has gone out.
	relayValue   = whole(`published|sent|processed|relayed|emitted|produced|acked`)
	initialValue = whole(`todo|init|initial|unsent|none`)
	// businessWord is a state of an order, a payment or a document, or the time of one.
	businessWord = whole(`(is)?((un)?paid|shipped|refunded|returned|approved|confirmed|placed|fulfilled|settled|captured|` +
		`authori[sz]ed|invoiced|(in)?active|suspended|closed)` + when)
	cancelled = whole(`cancell?ed`)
	sentWord  = regexp.MustCompile(sent)
	leaseName = whole(`locked(by|until|at)|claimed(by|at)|leased?(owner|until|expiresat)|next(retry|attempt|try)` + when +
		`|max(attempts|retries)`)

	// ownFailureName is a name for attempts or their error that says whose they are.
	ownFailureName = whole(`(last|` + ofSender + `).*|.*(count|retry|retries)|timessent`)
)

// evidence is how well a column is known to be a marker.
type evidence int

const (
	contradicted evidence = iota // it shows signs of being the business's
	nameOnly
	evident
)

// doubtful returns those of the markers that could be the business's columns. Recalled
// ones are already in use, and stay so on any evidence.
func (m *mapper) doubtful(cols []Column, recalled bool) []Column {
	weights := map[string]evidence{}
	for _, c := range cols {
		weights[c.Name] = m.weigh(c, recalled)
	}
	first := cols[0]
	anyEvident := slices.ContainsFunc(cols, func(c Column) bool { return weights[c.Name] == evident })
	// A poller, or --after-publish mark, shows that there is some marker. That says
	// nothing of a second one.
	if !anyEvident && weights[first.Name] == nameOnly && (m.hasPollersColumns(first) || m.settings.MustMark && len(cols) == 1) {
		weights[first.Name] = evident
	}
	searched := filter(cols, m.isSearched)
	return filter(cols, func(c Column) bool {
		if weights[c.Name] != evident {
			echoesStatus := c.Name != first.Name && weights[first.Name] == evident && first.is(textKind) && m.agree(c, first)
			return !echoesStatus
		}
		// Where an index shows what the poller goes by, any other marker must say the same.
		stray := len(searched) > 0 && !m.isSearched(c) && !relayName.MatchString(squash(c.Name)) && !m.agree(c, searched[0])
		return stray && !recalled && m.settings.PublishedValue == ""
	})
}

// weigh looks at one column by itself.
func (m *mapper) weigh(c Column, recalled bool) evidence {
	name := squash(c.Name)
	switch {
	case relayName.MatchString(name):
		return evident
	case m.settings.PublishedValue != "" && c.is(textKind|integerKind|boolKind) && m.takesPublishedValue(c):
		return evident
	case c.is(integerKind):
		return evident // it is not set without --published-value
	case c.is(textKind):
		return m.weighStatus(c)
	case c.Indexed || c.InPredicate || startsTrue(c) || recalled && c.Default == "false":
		return evident
	case usualName.MatchString(name) && (strings.Contains(name, "published") || !m.hasBusinessColumns()):
		return evident
	}
	return nameOnly
}

// takesPublishedValue reports whether --published-value is meant for c.
func (m *mapper) takesPublishedValue(c Column) bool {
	if c.is(boolKind) {
		return !slices.ContainsFunc(m.free(), Column.IsStatus)
	}
	return c.accepts(strings.TrimSpace(m.settings.PublishedValue))
}

func (m *mapper) weighStatus(c Column) evidence {
	values, closed := c.values()
	if !closed && strings.EqualFold(m.memory.Done, "published") {
		// The relay may have made that value up, and written it over the business's.
		values = filter(values, func(v string) bool { return v != m.memory.Done })
	}
	initial, _ := c.DefaultValue()
	others := filter(values, func(v string) bool { return v != initial })
	if anyMatches(businessWord, append(others, initial)) {
		return contradicted
	}
	// An application may index its own status too, if only to find what was cancelled.
	indexed := m.isSearched(c) || c.Indexed && !anyMatches(cancelled, others)
	signs := len(filter([]bool{startsWaiting(c), indexed, anyMatches(relayValue, others), usualName.MatchString(squash(c.Name))}, isTrue))
	if !slices.ContainsFunc(others, unknownWord) {
		return min(nameOnly+evidence(signs), evident)
	}
	// A value that we do not know takes a second sign.
	if signs >= 2 || signs == 1 && m.hasPollersColumns(c) {
		return evident
	}
	return contradicted
}

func isTrue(b bool) bool { return b }

func anyMatches(word *regexp.Regexp, values []string) bool {
	return slices.ContainsFunc(values, func(v string) bool { return word.MatchString(squash(v)) })
}

func startsWaiting(status Column) bool {
	initial, _ := status.DefaultValue()
	return waitingWord(initial) || initialValue.MatchString(squash(initial))
}

// isSearched reports whether a partial index tells waiting rows by c, as a poller's does.
func (m *mapper) isSearched(c Column) bool {
	initial, _ := c.DefaultValue()
	tellsWaiting := func(v string) bool { return v == initial || waitingWord(v) || doneWord.MatchString(squash(v)) }
	return c.InPredicate && (len(c.Selected) == 0 || slices.ContainsFunc(c.Selected, tellsWaiting))
}

// agree reports whether two markers use the same word for a row that has gone, as
// completed_at and a status COMPLETED do.
func (m *mapper) agree(a, b Column) bool {
	words := m.doneWords(b)
	unknown := func(c Column) bool { return c.is(textKind|integerKind) && len(m.doneWords(c)) == 0 }
	relays := func(c Column) bool { return c.is(textKind) && anyMatches(relayValue, m.doneWords(c)) }
	if (unknown(a) || relays(a)) && usualName.MatchString(squash(b.Name)) || (unknown(b) || relays(b)) && usualName.MatchString(squash(a.Name)) {
		return true
	}
	return slices.ContainsFunc(m.doneWords(a), func(word string) bool { return slices.Contains(words, word) })
}

// doneWords returns the words such as sent in a column's name, and among a status's values.
func (m *mapper) doneWords(c Column) []string {
	texts := []string{c.Name}
	if c.is(textKind) {
		values, _ := c.values()
		texts = slices.Concat(texts, values, []string{m.settings.PublishedValue, m.memory.Done})
	}
	var words []string
	for _, text := range texts {
		words = append(words, sentWord.FindAllString(squash(text), -1)...)
	}
	return words
}

// hasPollersColumns reports whether other columns show that a poller goes by the marker.
// Beside a status that can be cancelled, attempts and their error may be a payment's.
func (m *mapper) hasPollersColumns(marker Column) bool {
	values, _ := marker.values()
	for _, role := range failureRoles() {
		c, ok := m.FailureColumn(role)
		if ok && (ownFailureName.MatchString(squash(c.Name)) || !anyMatches(cancelled, values)) {
			return true
		}
	}
	return len(named(m.Table.Columns, leaseName, anyKind)) > 0
}

func (m *mapper) hasBusinessColumns() bool {
	return len(named(m.Table.Columns, businessWord, timeKind|boolKind)) > 0
}

func failureRoles() []Role { return []Role{Attempts, LastError, LastAttemptAt} }

// FailureColumn is Column for a role that a failed attempt is written to. It leaves out a
// lone attempts or error column, which may tell of a payment and not of a poller.
func (m *Mapping) FailureColumn(role Role) (Column, bool) {
	c, ok := m.Column(role)
	accompanied := slices.ContainsFunc(failureRoles(), func(other Role) bool {
		_, has := m.Column(other)
		return has && other != role
	})
	leased := len(named(m.Table.Columns, leaseName, anyKind)) > 0
	if !ok || !m.flagged[role] && !accompanied && !leased && c.Default != "0" && !ownFailureName.MatchString(squash(c.Name)) {
		return Column{}, false
	}
	return c, true
}
