package decode

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
)

func order() row {
	return row{
		"sequence": "9", "id": "e1", "aggregate_type": "Order", "aggregate_id": "42", "event_type": "Paid", "version": "3",
		"payload": `{"a": 1}`, "headers": `{"tenant": "a\u00e9"}`, "created_at": "2026-01-02 03:04:05.678+00",
	}
}

func TestRecord(t *testing.T) {
	m := mustMap(t, recommended, Options{Headers: []string{"at=createdAt"}})
	e := record(t, m, order())
	require.Equal(t, []string{
		"id=e1", "event_type=Paid", "aggregate_type=Order", "version=3", "at=2026-01-02 03:04:05.678+00", "tenant=aé",
	}, headersOf(e))
	e.Headers = nil
	require.Equal(t, event.Event{
		ID: []byte("e1"), Topic: "outbox.event.Order", Key: []byte("42"), Value: []byte(`{"a": 1}`),
		Table: outboxOID, Row: []byte("9"), Origin: event.Origin{Commit: 255, Index: 3, Time: commitTime},
	}, e)

	e = record(t, m, row{"id": "e2"})
	require.Equal(t, "outbox.event.<NULL aggregate_type>", e.Topic)
	require.Equal(t, []string{"id=e2", "at is null"}, headersOf(e))
	require.Nil(t, e.Key)
	require.Nil(t, e.Value)

	e = record(t, m, row{"aggregate_id": "", "payload": ""})
	require.Equal(t, []byte{}, e.Key)
	require.Equal(t, []byte{}, e.Value)
}

func TestBytea(t *testing.T) {
	m := mustMap(t, "id:bytea:pk key:bytea payload:bytea sig:bytea", Options{Headers: []string{"sig=sig"}})
	e := record(t, m, row{"id": `\x00fffe`, "key": `\x`, "payload": `\x00ff`, "sig": `\x41`})
	require.Equal(t, []string{"id=AP/+", "sig=A"}, headersOf(e))
	require.Equal(t, `\x00fffe`, string(e.Row))
	require.Equal(t, []byte{}, e.Key)
	require.Equal(t, []byte{0, 255}, e.Value)

	require.Equal(t, `\x00`, string(record(t, mustMap(t, "key payload", Options{}), row{"payload": `\x00`}).Value))
}

func TestIDFallsBack(t *testing.T) {
	m := mustMap(t, "a:pk b:pk event_id key payload", Options{})
	e := record(t, m, row{"a": "x:y", "b": "z"})
	require.Equal(t, `public.outbox:x\:y:z`, string(e.ID))
	require.Equal(t, "x:y\x00z", string(e.Row))
	require.Equal(t, `public.outbox:x:y\:z`, string(record(t, m, row{"a": "x", "b": "y:z"}).ID))

	e = record(t, mustMap(t, "key payload", Options{}), row{})
	require.Equal(t, "0:255:3", string(e.ID))
	require.Nil(t, e.Row)
}

func TestHeadersColumn(t *testing.T) {
	m := mustMap(t, "id key type payload headers", Options{})
	for text, want := range map[string][]string{
		` { "a" : "b" , "n":-1.5e3,"t":true,"z":null,"e":""} `: {"a=b", "n=-1.5e3", "t=true", "z is null", "e="},
		`{"o": {"a": ["}", "\""]}, "l": [1, {}], "s": "null"}`: {`o={"a": ["}", "\""]}`, "l=[1, {}]", "s=null"},
		`{"\u0069d": "x", "event_type": "y", "a": 1, "a": 2}`:  {"a=1", "a=2"},
		`{"\ud83d\ude00\n": "\ud83dx\/\\"}`:                    {"😀\n=\ufffdx/\\"},
		`[{"key": "a"}]`:                                       {`headers=[{"key": "a"}]`},
		`[{"key": "a", "value": "b"}, {"Value": 2, "Name": "n"}, {"key": "z", "value": null}, {"key": "a", "value": "\u00e9"}]`: {"a=b", "n=2", "z is null", "a=é"},
		`[["a", "b"], {"c": {"d": 1}}, ["id", "x"]]`:            {"a=b", `c={"d": 1}`},
		`"{\"a\": \"b\\n\"}"`:                                   {"a=b\n"},
		`"[[\"a\", 1]]"`:                                        {"a=1"},
		`[["a\n", "b"], "c"]`:                                   {`headers=[["a\n", "b"], "c"]`},
		`[{"key": "a", "value": "Yg==", "encoding": "base64"}]`: {`headers=[{"key": "a", "value": "Yg==", "encoding": "base64"}]`},
		`[[1, 2]]`: {`headers=[[1, 2]]`},
		`"text"`:   {`headers="text"`},
		`""`:       {`headers=""`},
		`{"a": 1`:  {`headers={"a": 1`},
		`a=b`:      {"headers=a=b"},
		`null`:     {},
		`{ }`:      {},
		``:         {},
	} {
		got := headersOf(record(t, m, row{"id": "1", "type": "T", "headers": text}))
		require.Equal(t, append([]string{"id=1", "event_type=T"}, want...), got, text)
	}
}

func TestHeadersOfOtherTypes(t *testing.T) {
	m := mustMap(t, "id key payload headers:hstore", Options{})
	got := record(t, m, row{"id": "1", "headers": `"b"=>"x\"y", "a"=>NULL, "id"=>"2"`})
	require.Equal(t, []string{"id=1", "a is null", `b=x"y`}, headersOf(got))

	m = mustMap(t, "id key payload header_keys:_text header_values:_varchar", Options{})
	got = record(t, m, row{"id": "1", "header_keys": `{a,"b c",id,e}`, "header_values": `{NULL,"x,y",2,""}`})
	require.Equal(t, []string{"id=1", "a is null", "b c=x,y", "e="}, headersOf(got))
	got = record(t, m, row{"id": "1", "header_keys": `{a,b}`, "header_values": `{x}`})
	require.Equal(t, []string{"id=1", "header_names={a,b}", "header_values={x}"}, headersOf(got))
	require.Equal(t, []string{"id=1"}, headersOf(record(t, m, row{"id": "1"})))
}

func FuzzHeadersColumn(f *testing.F) {
	f.Add(`[{"key": "a", "value": "b"}, ["c", null]]`)
	f.Add(`"{\"a\": 1}"`)
	f.Add(`{"a": "b\u00e9\ud83d\ude00", "n": [1, {"x": "]"}], "z": null}`)
	f.Add("traceparent=a\\\n  b\n#c\\\n")
	asText := mustMap(f, "id key payload headers", Options{})
	unchecked := mustMap(f, "id key payload headers:json tracingspancontext", Options{})
	f.Fuzz(func(t *testing.T, text string) {
		record(t, unchecked, row{"headers": text, "tracingspancontext": text})

		var members map[string]json.RawMessage
		if !utf8.ValidString(text) || json.Unmarshal([]byte(text), &members) != nil {
			return
		}
		want, got := map[string][]byte{}, map[string][]byte{}
		for name, value := range members {
			var s *string
			if want[name] = value; json.Unmarshal(value, &s) == nil {
				if want[name] = nil; s != nil {
					want[name] = []byte(*s)
				}
			}
		}
		want["id"] = []byte("1")
		for _, h := range record(t, asText, row{"id": "1", "headers": text}).Headers {
			got[h.Key] = h.Value
		}
		require.Equal(t, want, got)
	})
}

func TestTraceContext(t *testing.T) {
	m := mustMap(t, "id key payload headers:jsonb traceParent tracingspancontext", Options{})
	for _, c := range []struct {
		row  row
		want []string
	}{
		{row{"headers": `{"traceparent": "00-a", "tracestate": "k=v"}`}, []string{"traceparent=00-a", "tracestate=k=v"}},
		{row{"traceParent": "00-b", "headers": `{"traceparent": "00-a"}`}, []string{"traceparent=00-b"}},
		{
			row{"tracingspancontext": "#Sat Jan 02\\\r\ntraceparent=00-c\r\nother=x\n  tracestate : k\\=v,\\\n   l\\=\\u0077\nbaggage a\\:b"},
			[]string{"traceparent=00-c", "tracestate=k=v,l=w", "baggage=a:b"},
		},
		{row{"traceParent": "", "tracingspancontext": "#only a comment\n"}, []string{}},
	} {
		require.Equal(t, c.want, headersOf(record(t, m, c.row))[1:])
	}
}

func TestCloudEventsReadBySDK(t *testing.T) {
	m := mustMap(t, recommended, Options{CloudEvents: true, Source: "my shop"})
	read := func(r row) string {
		e := record(t, m, r)
		headers := map[string][]byte{}
		for _, h := range e.Headers {
			require.NotContains(t, headers, h.Key)
			headers[h.Key] = h.Value
		}
		message := kafka_sarama.NewMessage(e.Value, string(headers["content-type"]), headers)
		require.Equal(t, binding.EncodingBinary, message.ReadEncoding())
		ce, err := binding.ToEvent(t.Context(), message)
		require.NoError(t, err)
		require.NoError(t, ce.Validate())
		return fmt.Sprintf("%s|%s|%s|%s|%s|%s|%s",
			ce.ID(), ce.Source(), ce.Type(), ce.Subject(), ce.Time().Format(time.RFC3339Nano), ce.DataContentType(), ce.Data())
	}
	require.Equal(t, `e1|/my%20shop/public/outbox|Paid|42|2026-01-02T03:04:05.678Z|application/json|{"a": 1}`, read(order()))
	require.Equal(t, `e2|/my%20shop/public/outbox|outbox||2026-03-04T05:06:07.000008Z||`, read(row{"id": "e2", "created_at": "infinity"}))
	require.Equal(t, `e3|urn:shop|Own||2026-03-04T05:06:07.000008Z|text/plain|1`, read(row{
		"id": "e3", "event_type": "Paid", "payload": "1",
		"headers": `{"ce_id": "no", "ce_source": "urn:shop", "ce_type": "Own", "content-type": "text/plain"}`,
	}))
}

// The expected bytes were recorded from Debezium's router with Connect's JsonConverter.
func TestJSONFormats(t *testing.T) {
	const null = "\x00"
	for _, c := range []struct{ column, value, schema, json string }{
		{"varchar!", "q\"\\/<>&\u2028é😀\x7f\x01\x1f\b\f\n\r\t", `"string","optional":false`, `"q\"\\/<>&` + "\u2028é" + `\uD83D\uDE00` + "\x7f" + `\u0001\u001F\b\f\n\r\t"`},
		{"jsonb", `{"a": 1}`, `"string","optional":true,"name":"io.debezium.data.Json","version":1`, `"{\"a\": 1}"`},
		{"jsonb:default=jsonb_build_object()", "2", `"string","optional":true,"name":"io.debezium.data.Json","version":1,"default":"{}"`, `"2"`},
		{"uuid", null, `"string","optional":true,"name":"io.debezium.data.Uuid","version":1`, `null`},
		{"xml", "<a/>", `"string","optional":true,"name":"io.debezium.data.Xml","version":1`, `"<a/>"`},
		{"enum=a,b,c:default='a'", "a", `"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":"a,b,c"},"default":"a"`, `"a"`},
		{"text:default='x''y'", null, `"string","optional":true,"default":"x'y"`, `"x'y"`},
		{"text:default=md5('a')", "b", `"string","optional":true,"default":""`, `"b"`},
		{"int8!", "-42", `"int64","optional":false`, `-42`},
		{"int8!:default=nextval('s')", "1", `"int64","optional":false,"default":0`, `1`},
		{"int4:default=7", null, `"int32","optional":true,"default":7`, `7`},
		{"int2", "1", `"int16","optional":true`, `1`},
		{"bool:default=true", "f", `"boolean","optional":true,"default":true`, `false`},
		{"bytea", `\x00fffe`, `"bytes","optional":true`, `"AP/+"`},
		{"bytea", `\x`, `"bytes","optional":true`, `""`},
	} {
		m := mustMap(t, "key:"+c.column+" body:"+c.column, Options{Columns: []string{"key=key", "payload=body"}, KeyFormat: "json", ValueFormat: "json-schema"})
		r := row{"key": c.value, "body": c.value}
		if c.value == null {
			clear(r)
		}
		e := record(t, m, r)
		require.Equal(t, c.json, string(e.Key))
		require.Equal(t, `{"schema":{"type":`+c.schema+`},"payload":`+c.json+`}`, string(e.Value))
	}
}

func TestNamesAreBounded(t *testing.T) {
	m := mustMap(t, "topic key payload", Options{})
	b, err := m.Bind(m.Table.Columns)
	require.NoError(t, err)
	var batch event.Batch
	for i := range 3 * maxInterned {
		b.Append(&batch, [][]byte{fmt.Append(nil, i), nil, nil}, event.Origin{})
		require.Equal(t, fmt.Sprint(i), batch.Events[i].Topic)
	}
	require.LessOrEqual(t, len(b.names), maxInterned)

	batch.Reset()
	huge := strings.Repeat("t", event.BatchBytes)
	b.Append(&batch, [][]byte{[]byte(huge), nil, nil}, event.Origin{})
	require.True(t, batch.Full())
	require.NotContains(t, b.names, huge)
}
