package decode

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
)

// Each value is its column's name, so a record shows where its parts came from.
func TestRowsOfAnotherShape(t *testing.T) {
	odd := choose("key=k", "payload=p")
	for name, c := range map[string]struct {
		table, rows string
		options     Options
		shape       shape
		want, lacks string
	}{
		"reordered":                       {table: "id key topic payload", rows: "payload topic id key", want: "topic key payload"},
		"renamed between others":          {table: "id k p x", rows: "id a b x", options: odd, want: "outbox.event.outbox a b"},
		"renamed last, in a backlog":      {table: "id k p later", rows: "id k b", options: odd, shape: shape{older: true}, want: "outbox.event.outbox k b"},
		"renamed beside a generated":      {table: "id g:generated k p", rows: "id a p", options: odd, want: "outbox.event.outbox a p"},
		"renamed to a known name":         {table: "id key payload", rows: "id key body", want: "outbox.event.outbox key body"},
		"replaced, in a backlog":          {table: "id key - payload", rows: "id key body", shape: shape{older: true}, want: "outbox.event.outbox key body"},
		"last dropped and another added":  {table: "id key payload", rows: "id key note", lacks: "payload column payload"},
		"added after another was dropped": {table: "id k - p", rows: "id k note", options: odd, shape: shape{older: true}, lacks: "payload column p"},
		"dropped beside a rename":         {table: "id k p x", rows: "id a x", options: odd, lacks: "key column k"},
		"renamed beside a later drop":     {table: "id k - p x", rows: "id a gone b x", options: odd, shape: shape{older: true}, want: "outbox.event.outbox a b"},
		"two renamed in a partition":      {table: "id k p x", rows: "id a b x", options: odd, shape: shape{leaf: true}, lacks: "key column k"},
		"renamed and reordered":           {table: "id k x p", rows: "x a id p", options: odd, lacks: "key column k"},
		"key dropped, a lesser one left":  {table: "id key aggregate_id payload", rows: "id aggregate_id payload", lacks: "key column key"},
		"topic dropped":                   {table: "topic aggregate_type key payload", rows: "aggregate_type key payload", lacks: "topic column topic"},
		"topic added":                     {table: "key payload", rows: "key payload topic", want: "outbox.event.outbox key payload"},
	} {
		t.Run(name, func(t *testing.T) {
			cols := table("outbox", c.rows).Columns
			b, err := mustMap(t, c.table, c.options).bind(cols, c.shape)
			if c.lacks != "" {
				requireConfigError(t, err, c.lacks)
				return
			}
			require.NoError(t, err)
			values := make([][]byte, len(cols))
			for i := range cols {
				values[i] = []byte(cols[i].Name)
			}
			var batch event.Batch
			b.Append(&batch, values, event.Origin{})
			e := batch.Events[0]
			require.Equal(t, c.want, e.Topic+" "+string(e.Key)+" "+string(e.Value))
		})
	}
}

func TestRemap(t *testing.T) {
	before := mustMap(t, "id:pk aggregate_id kind payload tenant state:default='new':present=sent",
		Options{Topic: "{tenant}", Headers: []string{"t=tenant"}, Columns: []string{"version=none"}})
	m := before.Remap(table("renamed", "a:pk b - c d e:default='new' key topic headers:jsonb aggregate_version:int8"))
	require.Equal(t, "id=a key=b payload=c published=e", m.String())
	require.Equal(t, "sent", m.Markers[0].Done)
	e := record(t, m, row{"a": "1", "b": "k", "c": "v", "d": "x", "key": "no", "topic": "no", "headers": `{"h": 1}`})
	require.Equal(t, "x", e.Topic)
	require.Equal(t, []string{"id=1", "t=x"}, headersOf(e))
	require.Equal(t, "id=id key=aggregate_id event_type=kind payload=payload published=state", before.String())
}
