package checkpoint

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/wal"
)

func TestDecide(t *testing.T) {
	const refused Action = 0
	for name, test := range map[string]struct {
		change func(*Found)
		adopt  bool
		want   Action
	}{
		"slot at the row":           {change: func(*Found) {}, want: Resume},
		"slot behind the row":       {change: func(f *Found) { f.Slot.Confirmed-- }, want: Resume},
		"--adopt left in":           {change: func(*Found) {}, adopt: true, want: Resume},
		"backfilling":               {change: func(f *Found) { f.Row.State = Backfilling }, want: Resume},
		"nothing yet":               {change: func(f *Found) { f.Row, f.Slot = nil, nil }, want: SetUp},
		"crashed while creating":    {change: func(f *Found) { f.Row.State = Creating; f.Slot.Confirmed++ }, want: SetUp},
		"nothing to adopt":          {change: func(f *Found) { f.Row, f.Slot = nil, nil }, adopt: true, want: refused},
		"a stranger's slot":         {change: func(f *Found) { f.Row = nil }, want: refused},
		"adopted":                   {change: func(f *Found) { f.Row = nil }, adopt: true, want: Adopt},
		"adopting a dead slot":      {change: func(f *Found) { f.Row, f.Slot.Invalid = nil, "wal_removed" }, adopt: true, want: refused},
		"another database's slot":   {change: func(f *Found) { f.Slot.Local = false }, want: refused},
		"another plugin":            {change: func(f *Found) { f.Slot.Plugin = "decoderbufs" }, want: refused},
		"detached":                  {change: func(f *Found) { f.Row.State = Detached }, want: Broken},
		"a gap that was mended":     {change: func(f *Found) { f.Row.Gap = "earlier" }, want: Broken},
		"slot ahead":                {change: func(f *Found) { f.Slot.Confirmed++ }, want: Broken},
		"slot missing":              {change: func(f *Found) { f.Slot = nil }, want: Broken},
		"slot invalidated":          {change: func(f *Found) { f.Slot.Invalid = "idle_timeout" }, want: Broken},
		"another cluster":           {change: func(f *Found) { f.SystemID = "t" }, want: Broken},
		"publication recreated":     {change: func(f *Found) { f.Coverage.OID++ }, want: Broken},
		"table taken out, put back": {change: func(f *Found) { f.Coverage.Tables[0].Via = "table 9" }, want: Broken},
		"table replaced":            {change: func(f *Found) { f.Coverage.Tables[0].Usurped = true }, want: Drain},
		"table replaced, slot gone": {change: func(f *Found) { f.Coverage.Tables[0].Usurped, f.Slot = true, nil }, want: Broken},
	} {
		coverage := func() wal.Coverage {
			return wal.Coverage{OID: 1, Inserts: true, Tables: []wal.Covered{{OID: 2, Name: "outbox", Exists: true, Via: "table 3"}}}
		}
		f := Found{
			Row:      &Row{State: Streaming, SystemID: "s", Coverage: coverage(), Position: event.Position{End: 100}},
			Slot:     &wal.Slot{Database: "d", Local: true, Plugin: "pgoutput", Confirmed: 100},
			SystemID: "s", Coverage: coverage(),
		}
		test.change(&f)
		action, cause, err := f.Decide(test.adopt)
		require.Equal(t, test.want, action, name)
		require.Equal(t, test.want == refused, exit.Code(err) == exit.BadConfig, name)
		require.Equal(t, test.want == Broken || test.want == Drain, cause != "", name)
	}
}

// Every later release must read what this one stores.
func TestStoredFormats(t *testing.T) {
	var claim Claim
	require.NoError(t, json.Unmarshal([]byte(`{"epoch":1,"system_id":"2","timeline":3,"writes":4,"needs":5,"batch":6,
		"position":{"copied":7,"end":8,"commit":9,"rows":10,"time":"2027-01-02T03:04:05Z"}}`), &claim))
	require.Equal(t, Claim{
		Epoch: 1, SystemID: "2", Timeline: 3, Writes: 4, Needs: 5, Batch: 6,
		Position: event.Position{Copied: 7, End: 8, Commit: 9, Rows: 10, Time: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)},
	}, claim)

	var coverage wal.Coverage
	require.NoError(t, json.Unmarshal([]byte(`{"publication":"p","oid":1,"xmin":"2","via_root":true,
		"tables":[{"oid":3,"schema":"s","name":"n","via":"table 4","partitions":[5]}]}`), &coverage))
	require.Equal(t, wal.Coverage{
		Publication: "p", OID: 1, Xmin: "2", ViaRoot: true,
		Tables: []wal.Covered{{OID: 3, Schema: "s", Name: "n", Via: "table 4", Partitions: []uint32{5}}},
	}, coverage)

	var settings Settings
	require.NoError(t, json.Unmarshal([]byte(`{"tables":["t"],"columns":["key=k"],"topic":"o","headers":["h=c"],"key_format":"json",
		"value_format":"raw","cloudevents":true,"partitioner":"sarama","sink":"nats","after_publish":"mark","published_value":"1",
		"pending_value":"0","backfill":"all","topic_required":true}`), &settings))
	require.Equal(t, Settings{
		Tables: []string{"t"}, Columns: []string{"key=k"}, Topic: "o", Headers: []string{"h=c"}, KeyFormat: "json", ValueFormat: "raw",
		CloudEvents: "true", Partitioner: "sarama", Sink: "nats", AfterPublish: "mark", PublishedValue: "1", PendingValue: "0", Backfill: "all", TopicRequired: true,
	}, settings)
}

func TestDecidePoll(t *testing.T) {
	const refused Action = 0
	slot := &wal.Slot{Name: "s", Local: true, Database: "d", Plugin: "pgoutput"}
	for name, test := range map[string]struct {
		change     func(*Found)
		poll, move Action // with --source poll, and without
	}{
		"polling":           {func(*Found) {}, Resume, Move},
		"nothing yet":       {func(f *Found) { f.Row = nil }, SetUp, SetUp},
		"no row, a slot":    {func(f *Found) { f.Row, f.Slot = nil, slot }, refused, refused},
		"a stranger's slot": {func(f *Found) { f.Slot = slot }, refused, refused},
		"a slot elsewhere":  {func(f *Found) { f.Slot = &wal.Slot{Database: "other"} }, Resume, refused},
		"half moved":        {func(f *Found) { f.Slot, f.Row.Settings.Moving = slot, true }, Resume, Move},
		"half created":      {func(f *Found) { f.Slot, f.Row.State = slot, Creating }, refused, SetUp},
		"slot lost":         {func(f *Found) { f.Row.State = Streaming }, refused, Broken},
		"half detached":     {func(f *Found) { f.Slot, f.Row.State = slot, Detached }, refused, Broken},
		"detached":          {func(f *Found) { f.Row.State = Detached }, Resume, Broken},
		"table dropped":     {func(f *Found) { f.Coverage.Tables[0].Exists = false }, Drain, Broken},
		"table replaced":    {func(f *Found) { f.Coverage.Tables[0].Usurped = true }, Drain, Broken},
		"restored":          {func(f *Found) { f.Coverage.Tables[0].Usurped, f.Coverage.Home = true, 2 }, Broken, Broken},
	} {
		f := Found{Row: &Row{State: Polling}, Coverage: wal.Coverage{Tables: []wal.Covered{{Exists: true}}}}
		test.change(&f)
		poll, _, _ := f.DecidePoll()
		move, _, _ := f.Decide(false)
		require.Equal(t, []Action{test.poll, test.move}, []Action{poll, move}, name)
	}
}
