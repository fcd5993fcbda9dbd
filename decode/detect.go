package decode

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// A rule recognises a role's column by its type and its whole, squashed name.
type rule struct {
	role  Role
	kinds kind
	name  *regexp.Regexp
}

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

const (
	ofEvent  = `(outbox|domain|integration)?(event|message|msg|record|kafka|outbox)?`
	ofEntity = `(entity|resource|eventable|stream|subject|object|saga)`
	ofSender = `(publish(ing)?|publication|delivery|dispatch|send|push|relay|processing|completion)`
	when     = `(at|on|time|date|datetime|timestamp|ts)?(utc)?`
	sent     = `(published|sent|processed|dispatched|delivered|relayed|completed|acked|acknowledged|emitted|produced|forwarded|handled|done)`
)

// rules are tried in order, and a column takes the first role it fits. Of a
// role's rules, a later one counts only if the earlier found nothing. So names
// share a rule, and are ambiguous together, unless one is plainly the better.
var rules = []rule{
	{Payload, textKind | jsonKind | bytesKind, whole(
		ofEvent + `(json|raw|serialized)?(payload|body|content|data)(json|jsonb|bytes|text)?|` +
			`(serialized|json)(event|message)|(event|message)json|(kafka|message|msg|record)value`)},
	{Payload, jsonKind | bytesKind, whole(`(domain)?event|message|msg|value|json`)},
	{Payload, textKind, whole(`message|value`)},

	{ID, scalarKind, whole(`(domain|integration)?(event|message|msg)(id|uuid|guid|identifier)`)},
	{ID, textKind | uuidKind | bytesKind, whole(`uuid|guid|ulid|identifier`)},
	{ID, scalarKind, whole(`id`)},
	{ID, scalarKind, whole(`outbox(event|message|record)?(id|uuid)`)},

	{Key, scalarKind, whole(ofEvent + `(partition|partitioning|ordering)?key`)},
	{Key, scalarKind, whole(ofEvent + `(aggregate|agg)(root)?(id|identifier|uuid|guid|key)`)},
	{Key, scalarKind, whole(ofEntity + `(id|identifier|uuid|guid|key)`)},

	{AggregateType, textKind, whole(ofEvent + `(aggregate|agg)(root)?(type|name|kind)`)},
	{AggregateType, textKind, whole(`aggregate|entity|` + ofEntity + `(type|name|kind)`)},

	{EventType, textKind | integerKind, whole(`(outbox|domain)?eventtype(name)?`)},
	{EventType, textKind, whole(ofEvent + `type(name)?|(event|message)(name|kind)`)},
	{EventType, textKind, whole(`name|event|kind`)},

	{Headers, textKind | jsonKind, whole(`(` + ofEvent + `|payload|custom)header(s|bag)?(json)?`)},
	{Headers, textKind | jsonKind, whole(ofEvent + `meta(data)?(json)?`)},
	{Headers, textKind | jsonKind, whole(`context`)},

	{HeaderNames, textArrayKind, whole(ofEvent + `header(keys|names)`)},
	{HeaderValues, textArrayKind, whole(ofEvent + `headervalues`)},

	{Topic, textKind, whole(`(` + ofEvent + `|target|destination)topic(name)?`)},
	{Topic, textKind, whole(`destination(name)?`)},

	{Version, integerKind, whole(`(aggregate|entity|stream)(version|sequence|seq|revision)`)},
	{Version, integerKind, whole(`version`)},

	{CreatedAt, timeKind, whole(`(date|time)?(created?|creation|inserted|added|enqueued)` + when)},
	{CreatedAt, timeKind, whole(`(date|time)?(occur+ed|raised|recorded)` + when + `|event(time|date|timestamp)`)},
	{CreatedAt, timeKind, whole(`timestamp|time|ts`)},

	{Attempts, integerKind, whole(
		`(num|numberof|` + ofSender + `)?(attempts?|retry|retries|tries)(count)?|(failures?|fail|errors?)count|timessent`)},
	{LastError, textKind | jsonKind, whole(`(last)?` + ofSender + `?(error|failure)(message|msg|reason|log|text|details?)?`)},
	{LastAttemptAt, timeKind, whole(`last(attempt|attempted|try|tried|retry|retried|resubmission)` + when)},
}

var (
	sequenceName = whole(`(global)?(sequence|seq|position|offset|ordinal)(number|num|no|id)?`)
	aggregateID  = whole(`(aggregate|entity|stream)(root)?(id|identifier|uuid)`)
	delayName    = whole(`(available|scheduled?|scheduledfor|deliver|send|publish|process|run|visible|due|enqueue)` +
		`(at|after|time|for)(utc)?|notbefore|delayuntil`)
	headerArrays = whole(ofEvent + `headers`)
)

func named(cols []Column, name *regexp.Regexp, kinds kind) []Column {
	return filter(cols, func(c Column) bool { return c.is(kinds) && name.MatchString(squash(c.Name)) })
}

// candidates returns the columns that fit role best, and those that fit less well.
func candidates(role Role, cols []Column) (best, rest []Column) {
	for _, r := range rules {
		if r.role != role {
			continue
		}
		if found := named(cols, r.name, r.kinds); len(best) == 0 {
			best = found
		} else {
			rest = append(rest, filter(found, func(c Column) bool { return indexOf(best, c.Name) < 0 })...)
		}
	}
	return best, rest
}

// detect fills a role that the user did not choose.
func (m *mapper) detect(role Role) {
	best, rest := candidates(role, m.detectable(role))
	switch role {
	case ID:
		best = m.idCandidates(best, rest)
	case Key:
		if len(best) == 1 && best[0].Unique { // it guards against duplicates, and would order nothing
			best = append(best, rest...)
		}
	case Version:
		best = filter(best, m.countsAggregate)
	case Sequence:
		best = m.sequenceCandidates()
	default:
	}
	if original := filter(best, m.isOriginal); len(original) > 0 {
		best = original
	}
	switch {
	case len(best) == 1:
		m.roles[role] = best[0]
		if len(rest) > 0 && (role == Key || role == EventType || role == Topic) {
			m.warn("%s is the %s column rather than %s; %s chooses another",
				quoteName(best[0].Name), role, joinNames(rest, " or "), m.flag(role, "NAME"))
		}
	case len(best) > 1 && (role == Attempts || role == LastError || role == LastAttemptAt):
		// Neither a record nor its order depends on these, so they can stay empty.
	case len(best) > 1:
		m.ambiguous(role, best)
	case role == Payload:
		m.unsettled[role] = true
		cause := "no column is named like a payload"
		if unfit := named(m.free(), rules[0].name, anyKind); len(unfit) > 0 {
			cause = fmt.Sprintf("%s is %s, and only json, jsonb, text or bytea is taken for a payload", quoteName(unfit[0].Name), unfit[0].SQLType)
			if unfit[0].Type == pgtype.OIDOID {
				cause += " (walpost does not read large objects)"
			}
		}
		m.problem("%s; pass %s%s", cause, m.flag(role, "NAME"), m.suggest(textKind|jsonKind|bytesKind))
	}
}

// idCandidates lets a specific name beat a plain id only if it is evidently
// unique. It could refer to another table, and consumers drop events that share an id.
func (m *mapper) idCandidates(best, rest []Column) []Column {
	if len(best) != 1 || best[0].Unique {
		return best
	}
	surrogate := func(c Column) bool { return c.is(integerKind) && !best[0].is(integerKind) }
	return append(best, filter(rest, func(c Column) bool { return squash(c.Name) == "id" && !surrogate(c) })...)
}

// countsAggregate tells an aggregate's version from a row's optimistic lock or serial number.
func (m *Mapping) countsAggregate(c Column) bool {
	return !c.Serial && (squash(c.Name) != "version" || len(named(m.Table.Columns, aggregateID, anyKind)) > 0)
}

// sequenceCandidates are the columns that number the whole table's rows. One
// that the application fills may start again with each transaction or aggregate.
func (m *mapper) sequenceCandidates() []Column {
	isKey := func(c Column) bool { return slices.Equal(m.Table.Key, []string{c.Name}) }
	if found := filter(named(m.Table.Columns, sequenceName, integerKind), func(c Column) bool { return c.Serial || isKey(c) }); len(found) > 0 {
		return found
	}
	serials := filter(m.Table.Columns, func(c Column) bool { return c.Serial && c.is(integerKind) })
	if i := slices.IndexFunc(serials, isKey); i >= 0 {
		return serials[i : i+1]
	}
	return serials
}

// LooksLikeOutbox reports whether a table that is not named like an outbox has
// the columns of one.
func LooksLikeOutbox(cols []Column) bool {
	has := func(r Role) bool { best, _ := candidates(r, cols); return len(best) > 0 }
	_, framework := envelope(Table{Columns: cols})
	return framework || has(Payload) && (has(Topic) || has(EventType) && (has(AggregateType) || len(markerCandidates(cols)) > 0))
}
