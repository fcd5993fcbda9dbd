package decode

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/event"
)

// format is how a key or a value is written. The JSON formats give the bytes of
// Kafka Connect's JsonConverter behind Debezium, without and with schemas.
type format int

const (
	raw format = iota
	plainJSON
	schemaJSON
)

func parseFormat(s string) (format, error) {
	switch squash(s) {
	case "", "raw":
		return raw, nil
	case "json":
		return plainJSON, nil
	case "jsonschema":
		return schemaJSON, nil
	}
	return raw, errors.New("expected raw, json or json-schema")
}

// encoder writes one column in one format. The zero value copies.
type encoder struct {
	format         format
	kind           kind
	prefix, suffix string
	ifNull         []byte // Connect writes the column's default for NULL
	scratch        []byte
}

// encoder returns the encoder for the key or the payload. The column is
// described twice: as the rows have it, and as the catalog does.
func (m *Mapping) encoder(role Role, inRows, c Column) (encoder, error) {
	e, flag := encoder{format: m.settings.valueFormat, kind: inRows.kind()}, "--value-format"
	if role == Key {
		e.format, flag = m.settings.keyFormat, "--key-format"
	}
	if e.format != raw && inRows.is(timeKind|textArrayKind|otherKind) {
		return e, fmt.Errorf("%s cannot write %s as Debezium would: the JSON formats take text, enum, uuid, json, "+
			"integer, boolean and bytea columns; pass %s raw", flag, quoteName(c.Name), flag)
	}
	if c.Type != inRows.Type { // retyped, so the rest may not hold either
		c = Column{Type: inRows.Type, NotNull: c.NotNull}
	}
	e.ifNull = connectDefault(c)
	if e.format == schemaJSON {
		e.prefix, e.suffix = `{"schema":`+connectSchema(c)+`,"payload":`, "}"
	}
	return e, nil
}

func integerBits(oid uint32) int {
	switch oid {
	case pgtype.Int2OID:
		return 16
	case pgtype.Int4OID:
		return 32
	}
	return 64
}

// connectDefault is the default that Debezium declares for c, or nil. One that
// is no constant shows as the zero of its type.
func connectDefault(c Column) []byte {
	if c.Default == "" || strings.HasPrefix(c.Default, "NULL") || c.is(bytesKind) {
		return nil
	}
	if value, constant := c.DefaultValue(); constant {
		return []byte(value)
	}
	return []byte(map[kind]string{integerKind: "0", jsonKind: "{}", uuidKind: "00000000-0000-0000-0000-000000000000"}[c.kind()])
}

// connectSchema describes c as Debezium does.
func connectSchema(c Column) string {
	typ, name := "string", ""
	switch {
	case c.is(integerKind):
		typ = fmt.Sprintf("int%d", integerBits(c.Type))
	case c.is(boolKind):
		typ = "boolean"
	case c.is(bytesKind):
		typ = "bytes"
	case c.is(jsonKind):
		name = "Json"
	case c.is(uuidKind):
		name = "Uuid"
	case c.Type == pgtype.XMLOID:
		name = "Xml"
	case len(c.Labels) > 0:
		name = "Enum"
	}
	s := fmt.Appendf(nil, `{"type":%q,"optional":%t`, typ, !c.NotNull)
	if name != "" {
		s = fmt.Appendf(s, `,"name":"io.debezium.data.%s","version":1`, name)
	}
	if name == "Enum" {
		s = append(appendQuoted(append(s, `,"parameters":{"allowed":`...), []byte(strings.Join(c.Labels, ","))), '}')
	}
	if value := connectDefault(c); value != nil {
		s = appendJSON(append(s, `,"default":`...), value, c.kind())
	}
	return string(s) + "}"
}

func (e *encoder) encode(batch *event.Batch, v []byte) []byte {
	if e.format == raw {
		return rawBytes(batch, v, e.kind)
	}
	if v == nil {
		v = e.ifNull
	} else if e.kind == bytesKind {
		v = rawBytes(batch, v, bytesKind)
	}
	out := append(appendJSON(append(e.scratch[:0], e.prefix...), v, e.kind), e.suffix...)
	if cap(out) <= event.BatchBytes {
		e.scratch = out
	}
	return batch.Copy(out)
}

func appendJSON(out, v []byte, k kind) []byte {
	switch {
	case v == nil:
		return append(out, "null"...)
	case k == integerKind:
		return append(out, v...)
	case k == boolKind && len(v) > 0 && v[0] == 't':
		return append(out, "true"...)
	case k == boolKind:
		return append(out, "false"...)
	case k == bytesKind:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), v), '"')
	}
	return appendQuoted(out, v)
}

// appendQuoted escapes as Jackson does. encoding/json differs, and in a key one
// different byte is another partition.
func appendQuoted(out, s []byte) []byte {
	out = append(out, '"')
	plain := 0
	for i := 0; i < len(s); {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' && c < 0xF0 { // from 0xF0, a character takes two UTF-16 units
			i++
			continue
		}
		out = append(out, s[plain:i]...)
		r, size := utf8.DecodeRune(s[i:])
		if letter := strings.IndexByte(escapedBytes, c); letter >= 0 {
			out = append(out, '\\', escapeLetters[letter])
		} else if high, low := utf16.EncodeRune(r); high != utf8.RuneError {
			out = appendCodeUnit(appendCodeUnit(out, high), low)
		} else {
			out = appendCodeUnit(out, r)
		}
		i += size
		plain = i
	}
	return append(append(out, s[plain:]...), '"')
}

func appendCodeUnit(out []byte, r rune) []byte {
	const digits = "0123456789ABCDEF"
	return append(out, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}
