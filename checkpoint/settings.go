package checkpoint

import (
	"encoding/json"
	"strconv"

	"example.com/walpost/decode"
)

// Settings are the flags of the last run, or those given now, of which an empty one
// was left out. Commands that act for the relay, such as recover and replay, make the
// same records from them.
type Settings struct {
	Tables         []string `json:"tables"`
	Columns        []string `json:"columns,omitempty"`
	Topic          string   `json:"topic,omitempty"`
	Headers        []string `json:"headers,omitempty"`
	KeyFormat      string   `json:"key_format,omitempty"`
	ValueFormat    string   `json:"value_format,omitempty"`
	CloudEvents    Switch   `json:"cloudevents,omitempty"`
	KeepIDs        Switch   `json:"keep_ids,omitempty"`
	Partitioner    string   `json:"partitioner,omitempty"`
	Sink           string   `json:"sink,omitempty"`
	Exchange       string   `json:"rabbitmq_exchange,omitempty"`
	Delivery       string   `json:"delivery,omitempty"`
	AfterPublish   string   `json:"after_publish,omitempty"`
	PublishedValue string   `json:"published_value,omitempty"`
	PendingValue   string   `json:"pending_value,omitempty"`
	ArchiveTable   string   `json:"archive_table,omitempty"`
	// NamedSlot says that --slot was given, so the slot's name is not the database's.
	NamedSlot bool `json:"named_slot,omitempty"`

	// Reset names the settings that are left out on purpose.
	Reset []string `json:"-"`
	// Adopt says that --adopt is given.
	Adopt bool `json:"-"`

	// What the first run found and chose.
	Backfill      string `json:"backfill,omitempty"`
	TopicRequired bool   `json:"topic_required,omitempty"`
	// SourceID tells the database from others of its name. Formats 3 and 4 lack it.
	SourceID string `json:"source_id,omitempty"`
	// CopyingAll names the tables of which the work table has every row, marked or not.
	CopyingAll []string `json:"copying_all,omitempty"`
	// Moving means that a polling relay has begun to make its slot, so one of that name is its own.
	Moving bool `json:"moving,omitempty"`
	// What was detected when each table was first mapped.
	Memories []decode.Memory `json:"memories,omitempty"`
}

// The values of Settings.Delivery.
const (
	atLeastOnce = "at-least-once"
	ExactlyOnce = "exactly-once"
)

// After returns the flags s, with what earlier runs found and chose.
func (s Settings) After(earlier Settings) Settings {
	s.Backfill, s.TopicRequired, s.Memories = earlier.Backfill, earlier.TopicRequired, earlier.Memories
	s.CopyingAll, s.SourceID = earlier.CopyingAll, earlier.SourceID
	return s
}

// ToKafka reports whether the sink is Kafka.
func (s Settings) ToKafka() bool { return s.Sink == "" || s.Sink == "kafka" }

// Switch is a boolean setting: "true", "false", or empty if it was left out.
type Switch string

// NewSwitch returns the switch for a flag that is nil unless it is given.
func NewSwitch(given *bool) Switch {
	if given == nil {
		return ""
	}
	return Switch(strconv.FormatBool(*given))
}

// On reports whether the switch was given as true.
func (s Switch) On() bool { return s == "true" }

// MarshalJSON stores the switch as a boolean.
func (s Switch) MarshalJSON() ([]byte, error) { return json.Marshal(s.On()) }

// UnmarshalJSON reads a boolean.
func (s *Switch) UnmarshalJSON(text []byte) error {
	var on *bool
	err := json.Unmarshal(text, &on)
	*s = NewSwitch(on)
	return err
}
