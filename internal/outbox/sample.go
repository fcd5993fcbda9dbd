package outbox

import (
	"time"

	"example.com/walpost/decode"
	"example.com/walpost/event"
)

// EventsOf returns what rows of table.Sample become.
func EventsOf(m *decode.Mapping, rows [][][]byte) ([]event.Event, error) {
	binding, err := m.Bind(m.Table.Columns)
	if err != nil {
		return nil, err
	}
	var batch event.Batch
	for i, row := range rows {
		binding.Append(&batch, row, event.Origin{Index: int64(i + 1), Time: time.Now()})
	}
	return batch.Events, nil
}
