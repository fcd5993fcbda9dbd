// Package decode turns pgoutput messages and table rows into events, and works
// out which column plays which role. It does no I/O.
package decode

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/event"
)

// Table is an outbox table as the catalog describes it.
type Table struct {
	OID          uint32
	Schema, Name string
	Columns      []Column
	// Key names the columns that find a row through an index: the primary key,
	// else a unique index on NOT NULL columns, else (in a Mapping, which knows
	// the roles) an indexed id column. It is empty if there are none.
	Key []string
	// Partitioned tables name the columns of every level's partition key.
	Partitioned  bool
	PartitionKey []string
	// AsOf is the end of the WAL when the table was described, or 0 if unknown.
	AsOf event.LSN
}

// String is the table's schema-qualified name, quoted only where it must be.
func (t Table) String() string { return quoteName(t.Schema) + "." + quoteName(t.Name) }

// SQL is the table's quoted, schema-qualified name.
func (t Table) SQL() string { return pgx.Identifier{t.Schema, t.Name}.Sanitize() }

// Column is a column of a Table.
type Column struct {
	Name    string
	Type    uint32 // OID, with domains resolved to their base type
	SQLType string // as a cast would spell it, with its modifier
	NotNull bool

	// The rest is known only to the catalog, and is zero in a Relation.
	Num         int16    // attnum, which survives a rename
	Default     string   // the expression, as Postgres prints it
	Serial      bool     // filled from a sequence
	Generated   bool     // computed, and so absent from the WAL
	Indexed     bool     // leads a complete B-tree or hash index
	InPredicate bool     // of a partial index
	Unique      bool     // has a unique index to itself
	Labels      []string // of an enum, in order
	Checked     []string // of a status: the values that a CHECK lists
	Selected    []string // of a status: the values that its partial indexes name
	Present     []string // of a status: the values in a sample of the rows
}

// kind is a set of the type families that the relay tells apart.
type kind uint16

const (
	textKind kind = 1 << iota // also enums, and types of extensions such as citext
	jsonKind
	bytesKind
	integerKind
	boolKind
	timeKind
	uuidKind
	textArrayKind
	otherKind

	anyKind    = ^kind(0)
	scalarKind = anyKind &^ jsonKind
)

// firstUserOID is where the OIDs of objects that Postgres does not ship start.
const firstUserOID = 16384

func (c Column) is(k kind) bool { return c.kind()&k != 0 }

func (c Column) kind() kind {
	switch c.Type {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID, pgtype.XMLOID:
		return textKind
	case pgtype.JSONOID, pgtype.JSONBOID:
		return jsonKind
	case pgtype.ByteaOID:
		return bytesKind
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		return integerKind
	case pgtype.BoolOID:
		return boolKind
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		return timeKind
	case pgtype.UUIDOID:
		return uuidKind
	case pgtype.TextArrayOID, pgtype.VarcharArrayOID:
		return textArrayKind
	}
	if c.Type >= firstUserOID {
		return textKind
	}
	return otherKind
}

// isHstore goes by the name, since an extension's type has no fixed OID.
func (c Column) isHstore() bool {
	return c.SQLType == "hstore" || strings.HasSuffix(c.SQLType, ".hstore")
}

// indexOf returns where the column with exactly this name stands, or -1.
func indexOf(cols []Column, name string) int {
	return slices.IndexFunc(cols, func(c Column) bool { return c.Name == name })
}

// Role is what a column means to the relay.
type Role string

// The roles, as --column spells them.
const (
	ID            Role = "id"
	Key           Role = "key"
	AggregateType Role = "aggregate_type"
	EventType     Role = "event_type"
	Payload       Role = "payload"
	Headers       Role = "headers"
	HeaderNames   Role = "header_names"
	HeaderValues  Role = "header_values"
	Topic         Role = "topic"
	Version       Role = "version"
	Sequence      Role = "sequence"
	CreatedAt     Role = "created_at"
	Published     Role = "published"
	Attempts      Role = "attempts"
	LastError     Role = "last_error"
	LastAttemptAt Role = "last_attempt_at"
)

func roles() []Role {
	return []Role{
		ID, Key, AggregateType, EventType, Payload, Headers, HeaderNames, HeaderValues, Topic, Version,
		Sequence, CreatedAt, Published, Attempts, LastError, LastAttemptAt,
	}
}

// Marker is a column that says whether a row has been published.
type Marker struct {
	Column Column
	// A Timestamp marker waits as NULL and is set to the time of marking. Any
	// other is set to Done, and waits as one of Waiting or as NULL. Both are the
	// text of values of the column's type.
	Timestamp bool
	Waiting   []string
	Done      string
}
