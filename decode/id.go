package decode

import (
	"encoding/base64"
	"slices"
	"strconv"
	"uuid"

	"github.com/cespare/xxhash/v2"

	"example.com/walpost/event"
)

// qualifyIDs decides, once for each table, whether its ids are qualified by its name.
// Consumers drop events that share an id, and two serial columns count alike.
func qualifyIDs(mappers []*mapper) {
	var earlier []*mapper // served by a release that made no such decision
	for _, m := range mappers {
		switch {
		case m.memory.Columns != nil:
			m.idPrefix = m.memory.IDPrefix
		case m.memory.Table != 0:
			earlier = append(earlier, m)
		case len(mappers) > 1 && !m.settings.Adopting:
			m.qualify()
		}
	}
	if canCollide(earlier) && !earlier[0].settings.Adopted {
		for _, m := range earlier {
			m.qualify()
		}
	}
	plain := filter(mappers, func(m *mapper) bool { return m.idQualifier() == "" && m.idSource() != "" })
	if canCollide(plain) {
		plain[0].warn("its ids are kept as they are, and can equal those of another table; " +
			"consumers that drop duplicates must tell the tables apart, by topic for example")
	}
}

func (m *mapper) qualify() { m.idPrefix = m.Table.String() + ":" }

// idQualifier is what leads an id that is not a UUID.
func (m *Mapping) idQualifier() string {
	if m.settings.KeepIDs {
		return ""
	}
	return m.idPrefix
}

// idSource names what numbers the table's events: its sequence, which tables can
// share, or else the table. It is empty if no other table can have the same ids.
func (m *Mapping) idSource() string {
	id, ok := m.Column(ID)
	switch {
	case !ok || id.is(uuidKind):
		return ""
	case id.Serial && id.Default != "":
		return id.Default
	}
	return m.Table.String()
}

func canCollide(mappers []*mapper) bool {
	var sources []string
	for _, m := range mappers {
		if source := m.idSource(); source != "" {
			sources = append(sources, source)
		}
	}
	return slices.ContainsFunc(sources, func(source string) bool { return source != sources[0] })
}

func isUUID(text []byte) bool {
	const canonicalLength = 36
	var parsed uuid.UUID
	return len(text) == canonicalLength && parsed.UnmarshalText(text) == nil
}

// eventID is the id column, else the table's name and the row's key, else the
// row's place in its source.
func (b *Binding) eventID(batch *event.Batch, values [][]byte, row []byte, o event.Origin) []byte {
	id := b.scratch[:0]
	switch v := b.id.of(values); {
	case v != nil && b.id.kind == bytesKind:
		// Ids are typed and stored as text, and Debezium's choice is base64.
		id = append(id, b.idQualifier...)
		id = base64.StdEncoding.AppendEncode(id, rawBytes(batch, v, bytesKind))
	case v != nil && (b.idQualifier == "" || isUUID(v)):
		return batch.Copy(v)
	case v != nil:
		id = append(id, b.idQualifier...)
		id = append(id, v...)
	case row != nil:
		id = append(id, b.tableName...)
		id = appendRowKey(id, row)
	default:
		id = b.appendPlace(id, values, o)
	}
	b.scratch = id
	return batch.Copy(id)
}

func appendRowKey(id, row []byte) []byte {
	id = append(id, ':')
	for _, c := range row {
		switch c {
		case event.RowSeparator:
			c = ':'
		case ':', '\\':
			id = append(id, '\\')
		}
		id = append(id, c)
	}
	return id
}

// appendPlace appends the timeline, the commit LSN and the row's number. Every
// backfill numbers its rows from 1, so there a hash of the row stands for the LSN.
func (b *Binding) appendPlace(id []byte, values [][]byte, o event.Origin) []byte {
	place := uint64(o.Commit)
	if o.Commit == 0 {
		for _, v := range values {
			place = 31*place + xxhash.Sum64(v)
		}
	}
	id = strconv.AppendInt(id, int64(b.timeline), 10)
	id = append(id, ':')
	id = strconv.AppendUint(id, place, 10)
	id = append(id, ':')
	return strconv.AppendInt(id, o.Index, 10)
}
