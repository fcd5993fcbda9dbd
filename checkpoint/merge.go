package checkpoint

import (
	"cmp"
	"slices"
	"strings"

	"example.com/walpost/decode"
)

// This file is the one place where given settings meet stored ones. A relay that is
// about to lead must be given every stored setting that matters. Any other command
// inherits those that it is not given.

// The names of the settings that are compared item by item.
const (
	columnSetting = "column"
	headerSetting = "header"
)

// scalar is a setting with one value.
type scalar struct {
	name  string
	value *string
	// byDefault is what leaving it out gives. It is empty where that depends on the tables.
	byDefault string
	// sink, unless empty, is the only one that the setting applies to.
	sink string
	// recent is set for a setting that formats 3 and 4 did not store.
	recent bool
}

func (s *Settings) scalars() []scalar {
	return []scalar{
		{name: "topic", value: &s.Topic},
		{name: "key-format", value: &s.KeyFormat, byDefault: "raw"},
		{name: "value-format", value: &s.ValueFormat, byDefault: "raw"},
		{name: "cloudevents", value: (*string)(&s.CloudEvents), byDefault: "false"},
		{name: "keep-ids", value: (*string)(&s.KeepIDs), byDefault: "false"},
		{name: "partitioner", value: &s.Partitioner, byDefault: "java", sink: "kafka"},
		{name: "sink", value: &s.Sink, byDefault: "kafka"},
		{name: "rabbitmq-exchange", value: &s.Exchange, byDefault: "amq.topic", sink: "rabbitmq", recent: true},
		{name: "delivery", value: &s.Delivery, byDefault: atLeastOnce, recent: true},
		{name: "after-publish", value: &s.AfterPublish},
		{name: "published-value", value: &s.PublishedValue},
		{name: "pending-value", value: &s.PendingValue},
		{name: "archive-table", value: &s.ArchiveTable, byDefault: noArchive, recent: true},
	}
}

// noArchive stands for the default of --archive-table in comparisons and messages.
const noArchive = "(none)"

func (c scalar) appliesTo(sink string) bool { return c.sink == "" || c.sink == cmp.Or(sink, "kafka") }

func (c scalar) effective() string { return cmp.Or(*c.value, c.byDefault) }

// SettingNames lists what Settings.Reset may hold.
func SettingNames() []string {
	names := []string{columnSetting, headerSetting}
	for _, c := range new(Settings).scalars() {
		names = append(names, c.name)
	}
	return names
}

// Setting is one stored value, or one item of a repeatable setting.
type Setting struct {
	Name, Value string
	// OfTables is set if only the tables can tell whether leaving it out changes anything.
	OfTables bool
}

// LeftOut returns the stored settings that s neither gives nor resets, but for those
// that are known to be at their defaults.
func (s Settings) LeftOut(stored Settings) []Setting {
	var left []Setting
	for _, item := range decode.OmittedColumns(stored.Columns, s.Columns) {
		left = append(left, Setting{Name: columnSetting, Value: item, OfTables: true})
	}
	for _, item := range decode.OmittedHeaders(stored.Headers, s.Headers) {
		left = append(left, Setting{Name: headerSetting, Value: item})
	}
	sink := s.Sink
	if !slices.Contains(s.Reset, "sink") {
		sink = cmp.Or(sink, stored.Sink)
	}
	given := s.scalars()
	for i, was := range stored.scalars() {
		if *given[i].value == "" && was.effective() != was.byDefault && was.appliesTo(sink) {
			left = append(left, Setting{Name: was.name, Value: *was.value, OfTables: was.byDefault == ""})
		}
	}
	return slices.DeleteFunc(left, func(setting Setting) bool { return slices.Contains(s.Reset, setting.Name) })
}

// With returns s with these settings given too.
func (s Settings) With(settings ...Setting) Settings {
	s.Columns, s.Headers = slices.Clone(s.Columns), slices.Clone(s.Headers)
	scalars := s.scalars()
	for _, setting := range settings {
		switch setting.Name {
		case columnSetting:
			s.Columns = append(s.Columns, setting.Value)
		case headerSetting:
			s.Headers = append(s.Headers, setting.Value)
		default:
			i := slices.IndexFunc(scalars, func(c scalar) bool { return c.name == setting.Name })
			*scalars[i].value = setting.Value
		}
	}
	return s
}

// Inherit returns s with the stored value of everything that it leaves out, and with
// what earlier runs found and chose.
func (s Settings) Inherit(stored Settings) Settings {
	if s.Tables == nil {
		s.Tables = stored.Tables
	}
	return s.With(s.LeftOut(stored)...).After(stored)
}

// OrDefaultTable returns s with the table "outbox" if it names none.
func (s Settings) OrDefaultTable() Settings {
	if s.Tables == nil {
		s.Tables = []string{"outbox"}
	}
	return s
}

// ToStore returns s as a run stores it. The delivery mode is stored even at its default,
// which tells these settings from those of formats 3 and 4.
func (s Settings) ToStore() Settings {
	s.Delivery = cmp.Or(s.Delivery, atLeastOnce)
	return s
}

// Change is a setting whose value differs from the stored one.
type Change struct{ Name, From, To string }

// Changes lists how s differs from the stored settings.
func (s Settings) Changes(stored Settings) []Change {
	list := func(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), ",") }
	changes := []Change{
		{columnSetting, list(stored.Columns), list(s.Columns)},
		{headerSetting, list(stored.Headers), list(s.Headers)},
	}
	now := s.scalars()
	for i, was := range stored.scalars() {
		if !was.recent || stored.Delivery != "" {
			changes = append(changes, Change{was.name, was.effective(), now[i].effective()})
		}
	}
	return slices.DeleteFunc(changes, func(c Change) bool { return c.From == c.To })
}
