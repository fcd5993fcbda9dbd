package decode

import (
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

// doubtful returns those of the detected markers that could be the business's columns.
func (m *mapper) doubtful(cols []Column) []Column {
	weights := map[string]evidence{}
	for _, c := range cols {
		weights[c.Name] = m.weigh(c)
	}
	anyEvident := slices.ContainsFunc(cols, func(c Column) bool { return weights[c.Name] == evident })
	// A poller, or --after-publish mark, shows that there is some marker. That says
	// nothing of a second one.
	if !anyEvident && (m.hasPollersColumns() || m.settings.MustMark && len(cols) == 1) && weights[cols[0].Name] == nameOnly {
		weights[cols[0].Name] = evident
	}
	status := cols[0]
	return filter(cols, func(c Column) bool {
		echoesStatus := weights[status.Name] == evident && status.is(textKind) && m.isNamedForDoneValue(c, status)
		return weights[c.Name] != evident && !echoesStatus
	})
}

// weigh looks at one column by itself.
func (m *mapper) weigh(c Column) evidence {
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
	case c.Indexed || c.InPredicate || startsTrue(c):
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
	initial, hasDefault := c.DefaultValue()
	waits := hasDefault && (waitingWord(initial) || initialValue.MatchString(squash(initial)))
	others := filter(values, func(v string) bool { return v != initial })
	saysSent := slices.ContainsFunc(others, func(v string) bool { return relayValue.MatchString(squash(v)) })
	hasUnknown := slices.ContainsFunc(others, unknownWord)
	isBusiness := func(v string) bool { return businessWord.MatchString(squash(v)) }
	switch {
	case isBusiness(initial) || slices.ContainsFunc(values, isBusiness), hasUnknown && !saysSent:
		return contradicted
	case waits, c.Indexed, c.InPredicate, saysSent && !hasUnknown, usualName.MatchString(squash(c.Name)):
		return evident
	}
	return nameOnly
}

// isNamedForDoneValue reports whether c is the likes of completed_at, beside a status
// that ends as COMPLETED.
func (m *mapper) isNamedForDoneValue(c, status Column) bool {
	values, _ := status.values()
	values = append(slices.Clone(values), m.settings.PublishedValue, m.memory.Done)
	return c.Name != status.Name && slices.ContainsFunc(values, func(v string) bool {
		return doneWord.MatchString(squash(v)) && strings.Contains(squash(c.Name), squash(v))
	})
}

func (m *mapper) hasPollersColumns() bool {
	for _, role := range []Role{Attempts, LastError, LastAttemptAt} {
		if _, ok := m.Column(role); ok {
			return true
		}
	}
	return len(named(m.Table.Columns, leaseName, anyKind)) > 0
}

func (m *mapper) hasBusinessColumns() bool {
	return len(named(m.Table.Columns, businessWord, timeKind|boolKind)) > 0
}

// dropDoubtfulFailureColumns leaves a lone attempts or error column alone, since it may
// tell of a payment and not of a poller. A refused event would overwrite it.
func (m *mapper) dropDoubtfulFailureColumns() {
	var found []Role
	for _, role := range []Role{Attempts, LastError, LastAttemptAt} {
		if _, ok := m.roles[role]; ok {
			found = append(found, role)
		}
	}
	if len(found) != 1 {
		return
	}
	role := found[0]
	c := m.roles[role]
	_, chosen := m.chosen[role]
	if !chosen && c.Default != "0" && !ownFailureName.MatchString(squash(c.Name)) {
		delete(m.roles, role)
	}
}
