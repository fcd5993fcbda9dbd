package decode

import (
	"bytes"
	"strconv"

	"example.com/walpost/event"
)

// Hibernate's @Lob keeps a text in a large object, and puts only that object's OID in
// the column. Nothing in the column's type shows this.

// maxNumberedValue is more than an OID takes in any value format.
const maxNumberedValue = 256

// MayHoldLargeObjects reports whether the payload or the headers come from a column of
// a type in which an OID can stand for its content.
func (m *Mapping) MayHoldLargeObjects() bool {
	return m.roles[Payload].is(textKind|otherKind|integerKind) || m.roles[Headers].is(textKind)
}

// PossibleLargeObject returns the OID that is all of an event's payload or headers
// column, and that column. It returns 0 if neither is such a number.
func (m *Mapping) PossibleLargeObject(e *event.Event) (oid uint32, column string) {
	if len(e.Value) <= maxNumberedValue && !m.roles[Payload].is(jsonKind|bytesKind) {
		if oid := parseOID(m.settings.valueFormat.unwrap(e.Value)); oid != 0 {
			return oid, quoteName(m.roles[Payload].Name)
		}
	}
	for i := range e.Headers {
		if h := &e.Headers[i]; h.Key == string(Headers) {
			return parseOID(h.Value), quoteName(m.roles[Headers].Name)
		}
	}
	return 0, ""
}

// unwrap takes off what the format has put around a number.
func (f format) unwrap(value []byte) []byte {
	if f == schemaJSON {
		_, value, _ = bytes.CutLast(value, []byte(`,"payload":`))
	}
	if f == raw {
		return value
	}
	return bytes.Trim(value, `"}`)
}

// parseOID returns 0 unless text is an OID that Postgres could have given out.
func parseOID(text []byte) uint32 {
	// The error of a failed parse is allocated, and most payloads show at once what they are.
	if len(text) == 0 || len(text) > len("4294967295") || text[0] < '1' || text[0] > '9' {
		return 0
	}
	oid, err := strconv.ParseUint(string(text), 10, 32)
	if err != nil || oid < firstUserOID {
		return 0
	}
	return uint32(oid)
}
