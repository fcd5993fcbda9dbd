package checkpoint

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLeftOut(t *testing.T) {
	columns := func(items ...string) Settings { return Settings{Columns: items} }
	for name, c := range map[string]struct {
		stored, given Settings
		want          []string
	}{
		"nothing stored":        {given: Settings{Topic: "a", Delivery: ExactlyOnce}},
		"stored defaults":       {stored: Settings{KeyFormat: "raw", Partitioner: "java", Sink: "kafka", CloudEvents: "false"}.ToStore()},
		"another value":         {stored: Settings{Topic: "a", CloudEvents: "true"}, given: Settings{Topic: "b", CloudEvents: "false"}},
		"reset":                 {stored: Settings{Topic: "a", Columns: []string{"key=k"}}, given: Settings{Reset: []string{"topic", "column"}}},
		"reset of another":      {stored: Settings{Topic: "a"}, given: Settings{Reset: []string{"column"}}, want: []string{"topic a"}},
		"one column of two":     {stored: columns("key=k,payload=p"), given: columns("KEY = j"), want: []string{"column payload=p"}},
		"a table's, respelled":  {stored: columns("outbox.key=k"), given: columns("public.Outbox.key=j")},
		"another table's":       {stored: columns("a.key=k"), given: columns("b.key=k"), want: []string{"column a.key=k"}},
		"one marker of two":     {stored: columns("published=a,b"), given: columns("published=a"), want: []string{"column published=b"}},
		"other markers":         {stored: columns("published=a,b"), given: columns("published=none")},
		"a role left empty":     {stored: columns("headers=none"), want: []string{"column headers=none"}},
		"one header of two":     {stored: Settings{Headers: []string{"a=x", "b=y"}}, given: Settings{Headers: []string{"a=z"}}, want: []string{"header b=y"}},
		"another sink's":        {stored: Settings{Partitioner: "sarama"}, given: Settings{Sink: "nats"}},
		"a sink and its option": {stored: Settings{Sink: "rabbitmq", Exchange: "x"}, want: []string{"sink rabbitmq", "rabbitmq-exchange x"}},
		"what purges lose":      {stored: Settings{ArchiveTable: "old"}, want: []string{"archive-table old"}},
	} {
		var got []string
		for _, setting := range c.given.LeftOut(c.stored) {
			got = append(got, setting.Name+" "+setting.Value)
		}
		require.Equal(t, c.want, got, name)
		require.Empty(t, c.given.Inherit(c.stored).LeftOut(c.stored), name)
	}
}

func TestChanges(t *testing.T) {
	given := Settings{Topic: "b", Columns: []string{"id=i", "key=k"}, Delivery: ExactlyOnce, KeyFormat: "raw", ArchiveTable: "old"}
	earlierFormat := Settings{Topic: "a", Columns: []string{"key=k", "id=i"}}
	require.Equal(t, []Change{{"topic", "a", "b"}}, given.Changes(earlierFormat))
	require.Equal(t, []Change{{"topic", "a", "b"}, {"delivery", atLeastOnce, ExactlyOnce}, {"archive-table", noArchive, "old"}},
		given.Changes(earlierFormat.ToStore()))
}

func TestSwitchIsStoredAsABoolean(t *testing.T) {
	stored, err := json.Marshal(Settings{CloudEvents: "true", Reset: []string{"topic"}, Adopt: true})
	require.NoError(t, err)
	require.JSONEq(t, `{"tables": null, "cloudevents": true}`, string(stored))
}
