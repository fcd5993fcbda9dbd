package decode

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
)

const (
	serialColumns = "id:int8:serial:pk key payload"
	someUUID      = "2d654e8a-0723-48b0-ae76-6e826f56b187"
)

func tableIn(schema, columns string) Table {
	t := table("outbox", columns)
	t.Schema, t.OID = schema, outboxOID+uint32(len(schema))
	return t
}

// idsOf returns what each table makes of a row with this id.
func idsOf(t *testing.T, id string, o Options, tables ...Table) (ids []string) {
	t.Helper()
	mappings, err := Map(tables, o)
	require.NoError(t, err)
	for _, m := range mappings {
		ids = append(ids, string(record(t, m, row{"id": id}).ID))
	}
	return ids
}

func TestIDsOfSeveralTables(t *testing.T) {
	a, bb := tableIn("a", serialColumns), tableIn("bb", serialColumns)
	qualified, plain := []string{"a.outbox:1", "bb.outbox:1"}, []string{"1", "1"}
	require.Equal(t, []string{"1"}, idsOf(t, "1", Options{}, a))
	require.Equal(t, qualified, idsOf(t, "1", Options{}, a, bb))
	require.Equal(t, plain, idsOf(t, "1", Options{KeepIDs: true}, a, bb))

	texts := []Table{tableIn("a", "id:pk key payload"), tableIn("bb", "id:uuid:pk key payload")}
	require.Equal(t, []string{someUUID, someUUID}, idsOf(t, someUUID, Options{}, texts...))

	alone := remembering(t, Options{}, a)
	require.Equal(t, []string{"1", "bb.outbox:1"}, idsOf(t, "1", remembering(t, alone, a, bb), a, bb))

	both := remembering(t, Options{}, a, bb)
	renamed := a
	renamed.Name = "events"
	require.Equal(t, qualified[:1], idsOf(t, "1", both, renamed), "neither a rename nor the other table's removal changes ids")

	adopted := remembering(t, Options{Adopting: true}, a, bb)
	adopted.Adopting = false
	require.Equal(t, append(plain, "ccc.outbox:1"), idsOf(t, "1", adopted, a, bb, tableIn("ccc", serialColumns)))
}

func TestIDsOfAnEarlierFormat(t *testing.T) {
	a, bb := tableIn("a", serialColumns), tableIn("bb", serialColumns)
	o := Options{Memories: []Memory{{Table: a.OID}, {Table: bb.OID}}}
	require.Equal(t, []string{"a.outbox:1", "bb.outbox:1"}, idsOf(t, "1", o, a, bb))
	require.Equal(t, "1", idsOf(t, "1", o, a, tableIn("bb", "id:uuid:pk key payload"))[0])
	require.Equal(t, []string{"1", "bb.outbox:1"}, idsOf(t, "1", Options{Memories: o.Memories[:1]}, a, bb))

	const shared = "id:int8:serial:pk:default=nextval('ids') key payload"
	require.Equal(t, []string{"1", "1"}, idsOf(t, "1", o, tableIn("a", shared), tableIn("bb", shared)))

	o.Adopted = true
	require.Equal(t, []string{"1", "1"}, idsOf(t, "1", o, a, bb))
}

func TestTwoBackfillsOfRowsWithNoKeyShareNoID(t *testing.T) {
	m := mustMap(t, "key payload", Options{})
	first := func(payload string) string {
		b, err := m.Bind(m.Reads())
		require.NoError(t, err)
		var batch event.Batch
		b.Append(&batch, row{"payload": payload}.values(m.Reads()), event.Origin{Index: 1})
		return string(batch.Events[0].ID)
	}
	require.Equal(t, first("a"), first("a"))
	require.NotEqual(t, first("a"), first("b"))
}

func TestCloudSourceTellsServersApart(t *testing.T) {
	o := Options{CloudEvents: true, Source: "shop", SourceID: "0a1b"}
	require.Contains(t, headersOf(record(t, mustMap(t, serialColumns, o), row{"id": "1"})), "ce_source=//0a1b/shop/public/outbox")
	require.Contains(t, headersOf(record(t, mustMap(t, recommended, o), order())), "ce_source=/shop/public/outbox")
}

func TestPossibleLargeObject(t *testing.T) {
	for _, format := range []string{"raw", "json", "json-schema"} {
		m := mustMap(t, "id key payload headers", Options{ValueFormat: format})
		for payload, want := range map[string]uint32{"16512": 16512, "42": 0, "16512x": 0, "4294967296": 0, `{"a":16512}`: 0, "": 0} {
			oid, _ := m.PossibleLargeObject(new(record(t, m, row{"payload": payload})))
			require.Equal(t, want, oid, "%s as %s", payload, format)
		}
		oid, column := m.PossibleLargeObject(new(record(t, m, row{"headers": "16513"})))
		require.EqualValues(t, 16513, oid)
		require.Equal(t, "headers", column)
	}
}
