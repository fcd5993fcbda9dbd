package decode

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/event"
)

func hasHeader(headers []event.Header, name string) bool {
	for i := range headers {
		if headers[i].Key == name {
			return true
		}
	}
	return false
}

// addOnce adds a header unless it has no value or its name is taken.
func (b *Binding) addOnce(name string, value []byte) {
	if len(value) > 0 && !hasHeader(b.out, name) {
		b.out = append(b.out, event.Header{Key: name, Value: value})
	}
}

// addMembers spreads the headers column. What it cannot spread goes whole into one
// header, so that nothing is lost.
func (b *Binding) addMembers(batch *event.Batch, column []byte) {
	text := bytes.Trim(column, jsonSpace)
	switch string(text) {
	case "", "null", "{}", "[]":
		return
	}
	b.fixed = len(b.out)
	var spread bool
	switch {
	case b.hstore:
		spread = b.spreadHstore(batch, text)
	case b.members.kind == jsonKind || json.Valid(text):
		spread = b.spreadJSON(batch.Copy(text))
	}
	if !spread {
		b.out = b.out[:b.fixed]
		b.addOnce(string(Headers), batch.Copy(column))
	}
}

// addMember adds one of the row's own headers, whose name may repeat.
func (b *Binding) addMember(name string, value []byte) {
	if !hasHeader(b.out[:b.fixed], name) {
		b.out = append(b.out, event.Header{Key: name, Value: value})
	}
}

// addJSONMember gives a string's text, no value for null, and any other value's JSON.
func (b *Binding) addJSONMember(name, value []byte) {
	if value[0] == 'n' {
		value = nil
	}
	b.addMember(b.names.get(unquote(name)), unquote(value))
}

// spreadJSON reports whether text is a collection of headers. It unescapes text in place.
func (b *Binding) spreadJSON(text []byte) bool {
	if text[0] == '"' { // an application that encodes its headers, and whose driver does so again
		text = bytes.Trim(unquote(text), jsonSpace)
		if !json.Valid(text) {
			return false
		}
	}
	switch text[0] {
	case '{':
		b.spreadObject(text)
		return true
	case '[':
		return b.spreadArray(text)
	}
	return false
}

func (b *Binding) spreadObject(object []byte) {
	for rest := object[1:]; ; {
		var name, value []byte
		name, rest = nextJSON(rest)
		value, rest = nextJSON(rest)
		if len(value) == 0 {
			return
		}
		b.addJSONMember(name, value)
	}
}

// spreadArray reads a list of headers, as Kafka's clients have them.
func (b *Binding) spreadArray(array []byte) bool {
	for rest := array[1:]; ; {
		var element []byte
		element, rest = nextJSON(rest)
		if len(element) == 0 {
			return true
		}
		if !b.spreadElement(element) {
			return false
		}
	}
}

// spreadElement reads ["tenant", "a"], {"key": "tenant", "value": "a"} or {"tenant": "a"}.
func (b *Binding) spreadElement(element []byte) bool {
	if element[0] != '[' && element[0] != '{' {
		return false
	}
	var parts [5][]byte
	count, rest := 0, element[1:]
	for ; count < len(parts); count++ {
		parts[count], rest = nextJSON(rest)
		if len(parts[count]) == 0 {
			break
		}
	}
	isName := func(i int) bool {
		return bytes.EqualFold(parts[i], []byte(`"key"`)) || bytes.EqualFold(parts[i], []byte(`"name"`))
	}
	isValue := func(i int) bool { return bytes.EqualFold(parts[i], []byte(`"value"`)) }
	var name, value []byte
	switch isObject := element[0] == '{'; {
	case count == 2 && (!isObject || !isName(0)):
		name, value = parts[0], parts[1]
	case count == 4 && isObject && isName(0) && isValue(2):
		name, value = parts[1], parts[3]
	case count == 4 && isObject && isValue(0) && isName(2):
		name, value = parts[3], parts[1]
	}
	if len(name) == 0 || name[0] != '"' {
		return false
	}
	b.addJSONMember(name, value)
	return true
}

func (b *Binding) spreadHstore(batch *event.Batch, text []byte) bool {
	var members pgtype.Hstore
	if members.Scan(string(text)) != nil {
		return false
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		b.addMember(name, copyText(batch, members[name]))
	}
	return true
}

// addHeaderArrays pairs an array of names with one of values. If they do not pair up,
// each goes whole into one header.
func (b *Binding) addHeaderArrays(batch *event.Batch, nameArray, valueArray []byte) {
	b.fixed = len(b.out)
	var names []string
	var values []*string
	namesErr := b.types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, nameArray, &names)
	valuesErr := b.types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, valueArray, &values)
	if namesErr != nil || valuesErr != nil || len(names) != len(values) {
		b.addOnce(string(HeaderNames), batch.Copy(nameArray))
		b.addOnce(string(HeaderValues), batch.Copy(valueArray))
		return
	}
	for i, name := range names {
		b.addMember(name, copyText(batch, values[i]))
	}
}

func copyText(batch *event.Batch, text *string) []byte {
	if text == nil {
		return nil
	}
	return append(batch.Alloc(len(*text))[:0], *text...)
}
