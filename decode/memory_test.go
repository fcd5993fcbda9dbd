package decode

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
)

func TestMemoryHoldsAcrossMigrations(t *testing.T) {
	const before = "id:pk aggregate_type aggregate_id payload status:default='pending'"
	stored, err := json.Marshal(mustMap(t, before+":present=sent", Options{}).Memory())
	require.NoError(t, err)
	o := Options{Memories: make([]Memory, 1)}
	require.NoError(t, json.Unmarshal(stored, &o.Memories[0]))

	grown := mustMap(t, before+" topic key body headers", o)
	require.Equal(t, "id=id key=aggregate_id aggregate_type=aggregate_type payload=payload published=status", grown.String())
	require.Equal(t, "outbox.event.{aggregate_type}", grown.TopicRule)
	require.Equal(t, "sent", grown.Markers[0].Done, "the table has been emptied")
	require.Equal(t, o.Memories[0], grown.Memory())

	require.Contains(t, mustMap(t, "id:pk aggregate_type subject_ref blob status:default='pending'", o).String(), "key=subject_ref aggregate_type=aggregate_type payload=blob")

	dropped := table("outbox", before)
	dropped.Columns = append(dropped.Columns[:1], dropped.Columns[2:]...)
	_, err = Map([]Table{dropped}, o)
	requireConfigError(t, err, "aggregate_type has been dropped", "--column aggregate_type=NAME")

	o.Columns, o.PublishedValue = []string{"key=key", "topic=topic"}, "out"
	flagged := mustMap(t, before+" topic key", o)
	require.Contains(t, flagged.String(), "key=key")
	require.Equal(t, "out", flagged.Markers[0].Done)
	require.NotContains(t, flagged.Memory().Roles, Key)
}

// remembering returns options with what a run on the tables would have stored.
func remembering(t *testing.T, o Options, tables ...Table) Options {
	t.Helper()
	mappings, err := Map(tables, o)
	require.NoError(t, err)
	o.Memories = nil
	for _, m := range mappings {
		o.Memories = append(o.Memories, m.Memory())
	}
	return o
}

func TestAddedColumnsWaitForAFlag(t *testing.T) {
	const before = "id:pk aggregate_id payload notes"
	const after = "id:pk aggregate_id payload context metadata:jsonb type traceparent published_at:timestamptz last_error"
	values := row{"id": "1", "context": `{"a": 1}`, "metadata": `{"email": "x"}`, "type": "T", "traceparent": "00-a"}
	o := remembering(t, Options{}, table("outbox", before))
	replaced := table("outbox", after)
	replaced.OID++
	restored, err := Map([]Table{replaced}, o)
	require.NoError(t, err)

	for name, m := range map[string]*Mapping{
		"running":   mustMap(t, before, Options{}).Remap(table("outbox", after)),
		"restarted": mustMap(t, after, o),
		"twice":     mustMap(t, after, remembering(t, o, table("outbox", after))),
		"restored":  restored[0],
	} {
		require.Equal(t, "id=id key=aggregate_id payload=payload", m.String(), name)
		require.Equal(t, []string{"id=1"}, headersOf(record(t, m, values)), name)
		ignored := strings.Join(m.Ignored(), "\n")
		for _, flag := range []string{
			"--column headers=metadata", "--column event_type=type", "--header traceparent=traceparent", "--column published=published_at",
		} {
			require.Contains(t, ignored, flag, name)
		}
	}

	o.Columns, o.Headers = []string{"headers=metadata"}, []string{"traceparent=traceparent"}
	named := mustMap(t, after, o)
	require.Equal(t, []string{"id=1", "traceparent=00-a", "email=x"}, headersOf(record(t, named, values)))
	require.NotContains(t, strings.Join(named.Ignored(), "\n"), "metadata")

	o = remembering(t, o, table("outbox", after))
	o.Columns, o.Headers = nil, nil
	require.NotContains(t, mustMap(t, after, o).String(), "metadata", "detection must not take it once the flag is reset")
}

func TestBacklogKeepsTheHeadersOfADroppedColumn(t *testing.T) {
	before := table("outbox", "id:pk key headers payload")
	m := mustMap(t, "id:pk key - payload", remembering(t, Options{}, before))
	b, err := m.bind(before.Columns, shape{older: true})
	require.NoError(t, err)
	var batch event.Batch
	b.Append(&batch, row{"id": "1", "headers": `{"a": 1}`}.values(before.Columns), event.Origin{})
	require.Equal(t, []string{"id=1", "a=1"}, headersOf(batch.Events[0]))
}

func TestReplacedMarkerIsAskedAbout(t *testing.T) {
	o := remembering(t, Options{}, table("outbox", "id:pk key payload sent_at:timestamptz"))
	require.Empty(t, mustMap(t, "id:pk key payload -", o).Markers)
	_, err := Map([]Table{table("outbox", "id:pk key payload - published_at:timestamptz")}, o)
	requireConfigError(t, err, "sent_at has been dropped", "--column published=NAME")
}

func TestAddedCreationTimeIsNoRival(t *testing.T) {
	const before = "id:pk key payload created_at:timestamptz"
	o := remembering(t, Options{}, table("outbox", before))
	require.Contains(t, mustMap(t, before+" inserted_at:timestamptz", o).String(), "created_at=created_at")
}

func TestUpgradePublishesNoArrays(t *testing.T) {
	const columns = "id:pk key payload header_keys:_text header_values:_text"
	m := mustMap(t, columns, Options{Memories: []Memory{{Table: outboxOID}}})
	require.Equal(t, "id=id key=key payload=payload", m.String())
	require.Contains(t, strings.Join(m.Ignored(), "\n"), "--column header_names=header_keys")
	require.Equal(t, m.String(), mustMap(t, columns, Options{Memories: []Memory{m.Memory()}}).String())
}
