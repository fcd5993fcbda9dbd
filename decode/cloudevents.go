package decode

import (
	"bytes"
	"net/url"
	"path"
	"time"

	"example.com/walpost/event"
)

// cloudEvents adds the headers of the CloudEvents Kafka binding's binary mode.
// Events share its byte slices, which nothing modifies.
type cloudEvents struct {
	version, source, defaultType, contentType []byte
	eventType, created                        field
}

// cloudSource is ce_source, which with the id must be unique. Databases on two servers
// can have the same name, so ids that are not UUIDs need the relay's id as well.
func (m *Mapping) cloudSource() string {
	source := url.URL{Path: path.Join("/", m.settings.Source, m.Table.Schema, m.Table.Name)}
	if id, _ := m.Column(ID); !id.is(uuidKind) && !m.settings.KeepIDs {
		source.Host = m.settings.SourceID
	}
	return source.String()
}

func (r *binder) cloudEvents(b *Binding) *cloudEvents {
	c := &cloudEvents{
		version:     []byte("1.0"),
		source:      []byte(r.cloudSource()),
		defaultType: []byte(r.Table.Name),
		eventType:   r.role(EventType),
		created:     r.role(CreatedAt),
	}
	switch {
	case b.payload.kind == jsonKind || r.settings.valueFormat != raw:
		c.contentType = []byte("application/json")
	case b.payload.kind == bytesKind:
		c.contentType = []byte("application/octet-stream")
	}
	return c
}

// addCloudIdentity adds the attributes that the headers column cannot replace.
func (b *Binding) addCloudIdentity(id []byte) {
	b.addOnce("ce_specversion", b.cloud.version)
	b.addOnce("ce_id", id)
}

// addCloudContext adds the attributes that the row did not give itself.
func (b *Binding) addCloudContext(batch *event.Batch, values [][]byte, o event.Origin) {
	c := b.cloud
	b.addOnce("ce_source", c.source)
	b.addOnce("ce_type", batch.Copy(c.eventType.of(values)))
	b.addOnce("ce_type", c.defaultType)
	if b.key.kind != bytesKind {
		b.addOnce("ce_subject", batch.Copy(b.key.of(values)))
	}
	// Sessions run in UTC, so exactly the finite times with a zone end like this.
	// One with no zone names no instant, and the commit time is better.
	if t, ok := bytes.CutSuffix(c.created.of(values), []byte("+00")); ok && len(t) >= len(time.DateTime) && t[len(time.DateOnly)] == ' ' {
		stamp := append(append(batch.Alloc(len(t) + 1)[:0], t...), 'Z')
		stamp[len(time.DateOnly)] = 'T'
		b.addOnce("ce_time", stamp)
	} else if o.Commit != 0 {
		b.addOnce("ce_time", o.Time.UTC().AppendFormat(batch.Alloc(len(time.RFC3339Nano))[:0], time.RFC3339Nano))
	}
	if b.payload.of(values) != nil {
		b.addOnce("content-type", c.contentType)
	}
}
