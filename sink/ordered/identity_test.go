package ordered

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/sink"
)

func TestFingerprintTellsEventsApart(t *testing.T) {
	seen := map[string]string{}
	distinct := func(name string, s sink.Session, e event.Event) {
		got := Fingerprint(s, &e)
		require.Len(t, got, 32)
		require.Empty(t, seen[got], "the same as with another %s", name)
		seen[got] = name
	}
	distinct("relay", sink.Session{RelayID: "x"}, event.Event{})
	distinct("replay", sink.Session{Replay: "x"}, event.Event{})
	x, later := []byte("x"), time.Unix(1, 0)
	for name, e := range map[string]event.Event{
		"nothing":      {},
		"table":        {Table: 1},
		"id":           {ID: x},
		"topic":        {Topic: "x"},
		"key":          {Key: x},
		"value":        {Value: x},
		"header":       {Headers: []event.Header{{Key: "x"}}},
		"header value": {Headers: []event.Header{{Key: "x", Value: x}}},

		"copied row":          {Row: x},
		"place in work table": {Origin: event.Origin{Index: 1}},
		"work table":          {Origin: event.Origin{Snapshot: 1}},

		"WAL":                  {Origin: event.Origin{Commit: 1}},
		"commit":               {Origin: event.Origin{Commit: 2}},
		"place in transaction": {Origin: event.Origin{Commit: 1, Index: 1}},
		"commit at a used LSN": {Origin: event.Origin{Commit: 1, Time: later}},

		"poll":       {Origin: event.Origin{Xmin: 1}},
		"version":    {Origin: event.Origin{Xmin: 2}},
		"polled row": {Origin: event.Origin{Xmin: 1}, Row: x},

		"dead letter":                  {Letter: event.Letter{Seq: 1}},
		"next dead letter":             {Letter: event.Letter{Seq: 2}},
		"dead letter with used number": {Letter: event.Letter{Seq: 1}, Origin: event.Origin{Time: later}},
	} {
		distinct(name, sink.Session{}, e)
	}
}

func TestFingerprintSurvivesAnotherReading(t *testing.T) {
	later, letter := time.Unix(1, 0), event.Letter{Seq: 1}
	for source, readings := range map[string][2]event.Event{
		"poll":        {{Origin: event.Origin{Xmin: 1}}, {Origin: event.Origin{Xmin: 1, Index: 2, Time: later}}},
		"work table":  {{Origin: event.Origin{Snapshot: 1}}, {Origin: event.Origin{Snapshot: 1, Time: later}}},
		"dead letter": {{Letter: letter, Row: []byte("1"), Origin: event.Origin{Xmin: 1}}, {Letter: letter}},
	} {
		require.Equal(t, Fingerprint(sink.Session{}, &readings[0]), Fingerprint(sink.Session{}, &readings[1]), source)
	}
}
