package decode

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShapes(t *testing.T) {
	text, err := os.ReadFile("testdata/shapes.txt")
	require.NoError(t, err)
	for _, entry := range strings.Split(strings.TrimSpace(string(text)), "\n\n")[1:] {
		lines := strings.Split(entry, "\n")
		name, _, _ := strings.Cut(lines[0], ",")
		tables, says := []Table{table(name, lines[1])}, map[string]string{}
		for _, line := range lines[2:] {
			label, value, _ := strings.Cut(line, ": ")
			says[label] = value
		}
		t.Run(lines[0], func(t *testing.T) {
			var o Options
			if says["with"] != "" {
				_, err := Map(tables, o)
				requireConfigError(t, err, strings.Split(says["asks"], " | ")...)
			}
			for flag := range strings.FieldsSeq(says["with"]) {
				switch name, value, _ := strings.Cut(flag, "="); name {
				case "--published-value":
					o.PublishedValue = value
				case "--pending-value":
					o.PendingValue = value
				default:
					o.Columns = append(o.Columns, flag)
				}
			}
			mappings, err := Map(tables, o)
			require.NoError(t, err)
			require.Equal(t, says["maps"], mappings[0].String())

			o.Memories = []Memory{mappings[0].Memory()}
			pinned, err := Map(tables, o)
			require.NoError(t, err)
			require.Equal(t, says["maps"], pinned[0].String())
			require.Equal(t, mappings[0].Markers, pinned[0].Markers)
		})
	}
}

func TestMarkerValues(t *testing.T) {
	for _, c := range []struct{ column, published, pending, waiting, done, asks string }{
		{column: "status:default='pending'", waiting: "pending", done: "published"},
		{column: "status:default='NEW':present=NEW,FAILED,IN_PROGRESS", waiting: "NEW", done: "PUBLISHED"},
		{column: "status:default='Pending'", waiting: "Pending", done: "Published"},
		{column: "status:default='pending':present=sent,PENDING", waiting: "pending,PENDING", done: "sent"},
		{column: "status:default='todo':check=todo,done,dead", waiting: "todo", done: "done"},
		{column: "status!:enum=UNPUBLISHED,PUBLISHED", waiting: "UNPUBLISHED", done: "PUBLISHED"},
		{column: "status:enum=SENT,FAILED", done: "SENT"},
		{column: "status:default='pending':present=sent", published: "out", waiting: "pending", done: "out"},
		{column: "status:int2:default=0", published: "2", waiting: "0", done: "2"},
		{column: "status:int2!", published: "2", pending: "0, 1", waiting: "0,1", done: "2"},
		{column: "is_sent:bool", waiting: "false", done: "true"},
		{column: "status:bool:default=true", published: "false", waiting: "true", done: "false"},

		{column: "status:int2:default=0:check=0,1", asks: "--published-value"},
		{column: "status:int2", published: "2", asks: "--pending-value"},
		{column: "status:int2:default=0", published: "70000", asks: `cannot hold "70000"`},
		{column: "status:default='pending':present=pending,shipped", asks: "pending, shipped"},
		{column: "status:default='new':enum=new,sent,delivered", asks: "new, sent, delivered"},
		{column: "status:default='new':enum=new,failed", asks: "--published-value"},
		{column: "status:default='new':enum=new,sent", published: "SENT", asks: `cannot hold "SENT"`},
		{column: "status:default='new':enum=new,sent", pending: "old", asks: `cannot hold "old"`},
		{column: "status:default='PUBLISHED'", asks: `starts as "PUBLISHED"`},
		{column: "status!:present=TODO,SENT", asks: "--pending-value"},
		{column: "sent:limit=1:default='N'", asks: `cannot hold "PUBLISHED"`},
		{column: "published:bool:default=true", asks: "--published-value false"},
	} {
		t.Run(c.column, func(t *testing.T) {
			tables := []Table{table("outbox", debeziums+" "+c.column)}
			o := Options{PublishedValue: c.published, PendingValue: c.pending}
			mappings, err := Map(tables, o)
			if c.asks != "" {
				requireConfigError(t, err, c.asks, "--column published=none")
				o.Columns = []string{"published=none"}
				mappings, err = Map(tables, o)
				require.NoError(t, err)
				require.Empty(t, mappings[0].Markers)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.waiting, strings.Join(mappings[0].Markers[0].Waiting, ","))
			require.Equal(t, c.done, mappings[0].Markers[0].Done)
		})
	}
}

func TestWaitingValueNeedNotBePresent(t *testing.T) {
	marker := mustMap(t, debeziums+" status!:present=SENT", Options{}).Markers[0]
	require.Equal(t, "SENT", marker.Done)
	require.Subset(t, marker.Waiting, []string{"PENDING", "NEW", "pending"})
}

func TestOneErrorForEveryTable(t *testing.T) {
	tables := []Table{table("orders", "id:pk body data status:int4"), table("My Events", "id:pk key payload")}
	_, err := Map(tables, Options{Topic: "{tenant}", Headers: []string{"at=made"}, Columns: []string{"ordres.key=id"}})
	requireConfigError(t, err,
		"--column public.orders.payload=body or", "--column public.orders.key=NAME", "--published-value",
		`table public."My Events": {tenant}`, "no column made for --header at", "the table ordres")
}

func TestChoices(t *testing.T) {
	tables := []Table{table("a", debeziums+" Odd.Name,1 none"), table("A", debeziums), table("B", debeziums)}
	mappings, err := Map(tables, choose(` KEY = Type `, `a.key="Odd.Name,1"`, `public.b.Key=NONE,a.eventType="none"`))
	require.NoError(t, err)
	require.Contains(t, mappings[0].String(), `key="Odd.Name,1" aggregate_type=aggregatetype event_type="none"`)
	require.Contains(t, mappings[1].String(), "key=type aggregate_type=aggregatetype event_type=type")
	require.Contains(t, mappings[2].String(), "key=none")

	for _, flags := range [][]string{{"published=a,b"}, {"published=a", "b"}, {"published=a", "published=b"}} {
		require.Len(t, mustMap(t, debeziums+" a:bool b:timestamptz", choose(flags...)).Markers, 2)
	}
}

func TestUnfitChoices(t *testing.T) {
	columns := debeziums + " tenant:generated price:numeric at:timestamptz!"
	for want, o := range map[string]Options{
		"no column nope for the key": choose("key=nope"),
		"more than once":             choose("key=type", "key=none"),
		"tenant is a generated":      choose("key=tenant"),
		"must be json":               choose("headers=price"),
		"must be a timestamp":        choose("created_at=type"),
		"cannot be set as a marker":  choose("published=price"),
		"is NOT NULL":                choose("published=at"),
		"pass --key-format raw":      {Columns: []string{"key=price"}, KeyFormat: "json"},
	} {
		_, err := Map([]Table{table("outbox", columns)}, o)
		requireConfigError(t, err, want)
	}
}

func TestValidate(t *testing.T) {
	require.NoError(t, Options{Topic: "a.{ Event_Type }-{table}", KeyFormat: "JSON", ValueFormat: "json_schema"}.Validate())
	for want, o := range map[string]Options{
		"expected ROLE=NAME":  choose("key"),
		"body is not a role":  choose("body=payload"),
		"a name is missing":   choose("key="),
		"out of place":        choose(`key="a"b`),
		"tombstone":           choose("payload=none"),
		"SCHEMA.TABLE":        choose("a.b.c.key=d"),
		`\x1b`:                choose("\x1b[2J=d"),
		"NAME=COLUMN":         {Headers: []string{"tenant"}},
		"--column id=NAME":    {Headers: []string{"id=a"}},
		"twice":               {Headers: []string{"a=b", "a=c"}},
		"do not pair":         {Topic: "a.{b"},
		"between { and }":     {Topic: "a.{}"},
		`cannot hold " "`:     {Topic: "my topic"},
		"at most 249":         {Topic: strings.Repeat("a", 250)},
		"is {aggregate_type}": {Topic: "${routedByValue}.events"},
		"--value-format":      {ValueFormat: "avro"},
	} {
		requireConfigError(t, o.Validate(), want)
	}
}

func TestTopicRule(t *testing.T) {
	for _, c := range []struct {
		columns, flag, rule string
		guessed             bool
	}{
		{debeziums, "", "outbox.event.{aggregate_type}", true},
		{"key payload", "", "outbox.event.outbox", true},
		{debeziums + " topic", "", "{topic}", false},
		{debeziums + " topic", "{table}.{event_type}", "outbox.{event_type}", false},
	} {
		m := mustMap(t, c.columns, Options{Topic: c.flag})
		require.Equal(t, c.rule, m.TopicRule)
		require.Equal(t, c.guessed, m.TopicGuessed)
	}
	_, err := Map([]Table{table("my events", "key payload")}, Options{})
	requireConfigError(t, err, "--topic without {table}")
}

func TestWarnings(t *testing.T) {
	require.Empty(t, mustMap(t, recommended, Options{}).Warnings)
	for columns, want := range map[string]string{
		"event_type":                "rather than type",
		"partition_key":             "rather than aggregateid",
		"available_at:timestamp":    "whatever available_at says",
		"kafka_headers:_text":       "no headers are taken",
		"published_at:int8":         "not taken for a marker",
		"status:default='pending'!": `status = "published"`,
	} {
		warnings := mustMap(t, debeziums+" "+columns, Options{}).Warnings
		require.Len(t, warnings, 1)
		require.Contains(t, warnings[0], want)
	}
}

func TestIndexedIDAddressesRows(t *testing.T) {
	require.Equal(t, []string{"id"}, mustMap(t, "id:indexed key payload", Options{}).Table.Key)
	require.Empty(t, mustMap(t, "id key:indexed payload", Options{}).Table.Key)
}
