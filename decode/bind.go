package decode

import (
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/event"
)

// absent is the place of a column that the rows do not have.
const absent = -1

// Binding makes events of rows with one list of columns. It has scratch space,
// so only one goroutine may use it.
type Binding struct {
	table       uint32
	tableName   string // leads an id made from the row's key
	idQualifier string
	timeline    int32

	id, key, payload, members field
	headerNames, headerValues field
	hstore                    bool        // members is one
	types                     *pgtype.Map // nil unless headers come from arrays
	keyEncoder, valueEncoder  encoder
	row                       []int
	topic                     []boundPart
	headers                   []boundHeader
	traces                    []boundHeader
	cloud                     *cloudEvents

	names   interner
	scratch []byte
	out     []event.Header
	fixed   int // how many of out the row's own headers cannot replace
}

// field is where a column stands in a row, and what it holds there.
type field struct {
	place int
	kind  kind
}

func (f field) of(values [][]byte) []byte {
	if f.place == absent {
		return nil
	}
	return values[f.place]
}

type boundPart struct {
	field
	text string // the literal, or what a NULL renders as
}

type boundHeader struct {
	field
	name     string
	nullable bool // sent even when NULL
}

// Bind prepares for rows with these columns, whose types decide how values are
// read. They may be from before or after the table was described; only a lack
// of the payload, the key or a part of the topic is an error.
func (m *Mapping) Bind(cols []Column) (*Binding, error) { return m.bind(cols, shape{}) }

func (m *Mapping) bind(cols []Column, s shape) (*Binding, error) {
	r := binder{Mapping: m, layout: align(m.Table, cols, s)}
	b := &Binding{table: m.Table.OID, tableName: m.Table.String(), idQualifier: m.idQualifier(), names: interner{}}
	b.id, b.members = r.role(ID), r.role(Headers)
	b.hstore = b.members.place != absent && m.roles[Headers].isHstore() && cols[b.members.place].Type == m.roles[Headers].Type
	b.headerNames, b.headerValues = r.role(HeaderNames), r.role(HeaderValues)
	if b.headerNames.place != absent {
		b.types = pgtype.NewMap()
	}
	b.key, b.keyEncoder = r.encoded(Key)
	b.payload, b.valueEncoder = r.encoded(Payload)
	b.row, b.topic, b.headers = r.rowKey(), r.topicParts(), r.columnHeaders()
	for i, c := range cols {
		if m.passesTrace(c) {
			b.traces = append(b.traces, boundHeader{field: r.field(i), name: squash(c.Name)})
			if b.members.place == i {
				b.members.place = absent
			}
		}
	}
	if m.settings.CloudEvents {
		b.cloud = r.cloudEvents(b)
	}
	if err := r.problems.err(); err != nil {
		return nil, err
	}
	return b, nil
}

// binder builds a Binding.
type binder struct {
	*Mapping
	layout
	problems problems
}

func (r *binder) field(place int) field {
	if place == absent {
		return field{place: absent}
	}
	return field{place, r.cols[place].kind()}
}

func (r *binder) role(role Role) field {
	if c, ok := r.roles[role]; ok {
		return r.field(r.find(c, role))
	}
	return r.field(absent)
}

func (r *binder) encoded(role Role) (field, encoder) {
	c, ok := r.roles[role]
	f := r.role(role)
	if f.place == absent {
		if ok {
			r.lacks(c, string(role), "--column "+string(role)+"=NAME")
		}
		return f, encoder{}
	}
	e, err := r.encoder(role, r.cols[f.place], c)
	if err != nil {
		r.problems.add("table %s: %v", r.Table, err)
	}
	return f, e
}

func (r *binder) lacks(c Column, purpose, flag string) {
	r.problems.add("table %s: its %s column %s is not in the rows being read, which have %s. "+
		"It was dropped, or added after they were written, or the publication leaves it out; pass %s with a column that they have",
		r.Table, purpose, quoteName(c.Name), joinNames(r.cols, ", "), flag)
}

func (r *binder) rowKey() []int {
	var places []int
	for _, name := range r.Table.Key {
		place, ok := r.places[name]
		if !ok {
			return nil
		}
		places = append(places, place)
	}
	return places
}

func (r *binder) topicParts() []boundPart {
	var parts []boundPart
	for _, p := range r.topic {
		part := boundPart{r.field(absent), p.literal}
		if p.name != "" {
			part = boundPart{r.field(r.find(p.column, p.role)), event.NullInTopic + p.name + ">"}
			if part.place == absent {
				r.lacks(p.column, "topic", "--topic")
			}
		}
		parts = append(parts, part)
	}
	return parts
}

func (r *binder) columnHeaders() []boundHeader {
	var headers []boundHeader
	for _, role := range []Role{EventType, AggregateType, Version} {
		if !hasColumnHeader(r.headers, string(role)) {
			headers = append(headers, boundHeader{field: r.role(role), name: string(role)})
		}
	}
	for _, h := range r.headers {
		headers = append(headers, boundHeader{field: r.field(r.find(h.column, "")), name: h.name, nullable: true})
	}
	return filter(headers, func(h boundHeader) bool { return h.place != absent })
}
