package checkpoint

import (
	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
)

// Settings are the flags of the last run. Commands that act for the relay, such
// as recover and replay, make the same records from them.
type Settings struct {
	Tables         []string `json:"tables"`
	Columns        []string `json:"columns,omitempty"`
	Topic          string   `json:"topic,omitempty"`
	Headers        []string `json:"headers,omitempty"`
	KeyFormat      string   `json:"key_format,omitempty"`
	ValueFormat    string   `json:"value_format,omitempty"`
	CloudEvents    bool     `json:"cloudevents,omitempty"`
	Partitioner    string   `json:"partitioner,omitempty"`
	Sink           string   `json:"sink,omitempty"` // empty: left out, so Kafka
	AfterPublish   string   `json:"after_publish,omitempty"`
	PublishedValue string   `json:"published_value,omitempty"`
	PendingValue   string   `json:"pending_value,omitempty"`

	// What the first run found and chose.
	Backfill      string `json:"backfill,omitempty"`
	TopicRequired bool   `json:"topic_required,omitempty"`
	// CopyingAll names the tables of which the work table has every row, marked or not.
	CopyingAll []string `json:"copying_all,omitempty"`
	// Moving means that a polling relay has begun to make its slot, so one of that name is its own.
	Moving bool `json:"moving,omitempty"`
	// What the last run detected.
	Memories []decode.Memory `json:"memories,omitempty"`
}

// After returns the flags s, with what earlier runs found and chose.
func (s Settings) After(earlier Settings) Settings {
	s.Backfill, s.TopicRequired, s.Memories = earlier.Backfill, earlier.TopicRequired, earlier.Memories
	s.CopyingAll = earlier.CopyingAll
	return s
}

// ToKafka reports whether the sink is Kafka.
func (s Settings) ToKafka() bool { return s.Sink == "" || s.Sink == "kafka" }

// CheckSink returns an error if --sink is left out, which means Kafka, for a relay
// that last ran on another broker.
func (s Settings) CheckSink(earlier Settings) error {
	if s.Sink != "" || earlier.ToKafka() {
		return nil
	}
	return exit.Config("this relay last ran with --sink %s: pass that, or --sink kafka to send to Kafka instead", earlier.Sink)
}
