// Package event holds what the relay's stages hand to each other: events, the
// batches that carry them and positions in the stream.
package event

import (
	"strings"
	"time"
)

// Event is one outbox row, shaped as the record it becomes. Its slices belong
// to the Batch that holds it and are valid until that batch is reset.
type Event struct {
	ID      []byte // what consumers drop duplicates by; also among the Headers
	Topic   string
	Key     []byte // nil: no key and no order. Empty is a key like any other
	Value   []byte // nil: a tombstone
	Headers []Header

	Table uint32 // OID of the outbox table; the root, if it is partitioned
	// Row addresses the row in Table: the text of its key columns, joined by
	// RowSeparator. It is nil if the table has no such key.
	Row []byte
	Origin

	// Letter is set once the event is among the dead letters.
	Letter Letter
	// Refusal says why the event was not delivered. A sink leaves it nil for
	// every event that the broker acknowledged.
	Refusal *Refusal
}

// RowSeparator joins the columns of Event.Row. Postgres text cannot hold it.
const RowSeparator = 0

// Header is a record header. A nil Value is sent as null.
type Header struct {
	Key   string
	Value []byte
}

// Origin is an event's place in its source.
type Origin struct {
	// Commit is the commit LSN of the row's transaction, and Index counts that
	// transaction's inserts from 1, those of other tables included. A row read
	// from the table has no Commit, and Index is its number in the work table.
	Commit LSN
	Index  int64
	Xid    uint32    // 0 for a row read from the table
	Xmin   uint32    // the version of the row that a poll read; else 0
	Time   time.Time // of the commit; for a row read from the table, of the read

	// Snapshot tells one work table from the next. For a row read from the table, it
	// is the LSN at which the stream will start. Batch.Add sets it.
	Snapshot LSN
}

// StoredXid is the xid column of the relay's own tables: Xid, or minus Xmin.
func (o Origin) StoredXid() int64 { return int64(o.Xid) - int64(o.Xmin) }

// Letter identifies a dead letter. Seq is 0 for an event that is not one.
type Letter struct {
	Seq  int64 // order of arrival among a relay's dead letters
	Lane int64 // shared by the letters that must leave in Seq order
}

// SplitRow returns the columns of an Event.Row, or nil for nil.
func SplitRow(row []byte) []string {
	if row == nil {
		return nil
	}
	return strings.Split(string(row), string(rune(RowSeparator)))
}

// JoinRow is the inverse of SplitRow.
func JoinRow(columns []string) []byte {
	if len(columns) == 0 {
		return nil
	}
	return []byte(strings.Join(columns, string(rune(RowSeparator))))
}
