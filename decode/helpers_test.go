package decode

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
)

const (
	outboxOID = 20000

	recommended = "sequence:int8:serial:pk id:uuid! aggregate_type! aggregate_id! event_type! version:int8 payload:jsonb " +
		"headers:jsonb created_at:timestamptz!:default=now() published_at:timestamptz"
	debeziums = "id:uuid:pk aggregatetype:varchar! aggregateid:varchar! type:varchar! payload:jsonb"
)

var commitTime = time.Date(2026, 3, 4, 5, 6, 7, 8000, time.UTC)

// table reads columns written as name[:type][:property]..., where the type is
// text if left out, ! is NOT NULL, and a lone - is a dropped column.
func table(name, columns string) Table {
	t := Table{OID: outboxOID, Schema: "public", Name: name}
	types := pgtype.NewMap()
	for i, spec := range strings.Fields(columns) {
		if spec == "-" {
			continue
		}
		parts := strings.Split(strings.ReplaceAll(spec, "!", ""), ":")
		c := Column{Name: parts[0], Type: pgtype.TextOID, SQLType: "text", NotNull: strings.Contains(spec, "!"), Num: int16(i + 1)}
		for _, part := range parts[1:] {
			switch property, value, _ := strings.Cut(part, "="); property {
			case "pk":
				c.NotNull, c.Unique, c.Indexed, t.Key = true, true, true, append(t.Key, c.Name)
			case "unique":
				c.Unique, c.Indexed = true, true
			case "indexed":
				c.Indexed = true
			case "predicate":
				c.InPredicate, c.Selected = true, strings.Fields(value)
			case "hstore":
				c.Type, c.SQLType = firstUserOID+1, "public.hstore"
			case "serial":
				c.Serial = true
			case "generated":
				c.Generated = true
			case "default":
				c.Default = value
			case "limit":
				c.SQLType = "character varying(" + value + ")"
			case "enum":
				c.Type, c.SQLType, c.Labels = firstUserOID, "an_enum", strings.Split(value, ",")
			case "check":
				c.Checked = strings.Split(value, ",")
			case "present":
				c.Present = strings.Split(value, ",")
			default:
				typ, ok := types.TypeForName(part)
				if !ok {
					panic("no type " + part)
				}
				c.Type, c.SQLType = typ.OID, part
			}
		}
		t.Columns = append(t.Columns, c)
	}
	return t
}

func mustMap(t testing.TB, columns string, o Options) *Mapping {
	t.Helper()
	mappings, err := Map([]Table{table("outbox", columns)}, o)
	require.NoError(t, err)
	return mappings[0]
}

func choose(columns ...string) Options { return Options{Columns: columns} }

func requireConfigError(t *testing.T, err error, parts ...string) {
	t.Helper()
	require.Equal(t, exit.BadConfig, exit.Code(err), "%v", err)
	for _, part := range parts {
		require.ErrorContains(t, err, part)
	}
}

// row gives values by column name; the others are NULL.
type row map[string]string

func (r row) values(cols []Column) [][]byte {
	values := make([][]byte, len(cols))
	for i, c := range cols {
		if v, ok := r[c.Name]; ok {
			values[i] = []byte(v)
		}
	}
	return values
}

// record returns the event for a row, whose memory is overwritten afterwards.
func record(t *testing.T, m *Mapping, r row) event.Event {
	t.Helper()
	b, err := m.Bind(m.Reads())
	require.NoError(t, err)
	var batch event.Batch
	values := r.values(m.Reads())
	b.Append(&batch, values, event.Origin{Commit: 255, Index: 3, Time: commitTime})
	require.Equal(t, r.values(m.Reads()), values, "the row was modified")
	for _, v := range values {
		clear(v)
	}
	return batch.Events[0]
}

func headersOf(e event.Event) []string {
	var all []string
	for _, h := range e.Headers {
		if h.Value == nil {
			all = append(all, h.Key+" is null")
		} else {
			all = append(all, fmt.Sprintf("%s=%s", h.Key, h.Value))
		}
	}
	return all
}
