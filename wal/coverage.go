package wal

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// Coverage is the identity of a publication and of the outbox tables in it.
// Postgres skips rows in silence while a table is out of the publication, and
// putting it back leaves new OIDs: so comparing two of these shows such a time
// even after it has passed. It is stored in the checkpoint.
type Coverage struct {
	Publication string    `json:"publication"`
	OID         uint32    `json:"oid"`  // 0 if it does not exist
	Xmin        string    `json:"xmin"` // changes with any option
	ViaRoot     bool      `json:"via_root"`
	Tables      []Covered `json:"tables"`
	// Home is the OID of the checkpoint's own table, which only a restore changes.
	Home uint32 `json:"home"`
	// Others are all the other tables that the publication has been seen to list. They are
	// kept if partitions send under their own names, so that none is taken for a former partition.
	Others []uint32 `json:"others,omitempty"`

	Inserts bool `json:"-"`
	Ours    bool `json:"-"` // walpost created it

	allSequences bool
	excepts      []string // the other tables in its EXCEPT clause, quoted
}

// Covered is one outbox table of a Coverage.
type Covered struct {
	OID uint32 `json:"oid"`
	// The name under which the table was set up. A rename does not change it, so
	// that another table taking the name is noticed.
	Schema string `json:"schema"`
	Name   string `json:"name"`
	// Via identifies the catalog row that publishes the table; empty if none does.
	Via string `json:"via"`
	// Partitions are all that have been seen, if they send under their own names.
	Partitions []uint32 `json:"partitions,omitempty"`
	// HadChildren outlasts an INHERITS child, and so shows one that came and went. Formats 3 and 4 lack it.
	HadChildren *bool `json:"had_children,omitempty"`

	Exists   bool   `json:"-"`
	Usurped  bool   `json:"-"` // another table has its name
	Filtered bool   `json:"-"` // by a row filter or a column list
	Unlogged string `json:"-"` // it, or a partition, that writes no WAL
	Diverted string `json:"-"` // why rows that are inserted into it are stored elsewhere, and the fix

	excepted bool   // the publication's EXCEPT clause names it
	parent   string // a table of which it has become a partition, if that hides its rows
}

// SQL is the table's quoted name.
func (t Covered) SQL() string { return pgx.Identifier{t.Schema, t.Name}.Sanitize() }

// OIDs lists the tables.
func (c Coverage) OIDs() []uint32 {
	oids := make([]uint32, len(c.Tables))
	for i, t := range c.Tables {
		oids[i] = t.OID
	}
	return oids
}

// Fault says why inserts are not reaching the slot, and the SQL that would
// mend it. It is empty if they all are. c must come from Look.
func (c Coverage) Fault() string {
	name := pg.Quote(c.Publication)
	switch {
	case c.OID == 0:
		return fmt.Sprintf("publication %s does not exist (as the table's owner: %s)", name, c.createSQL())
	case !c.Inserts:
		return fmt.Sprintf("publication %s does not publish inserts (as its owner: ALTER PUBLICATION %[1]s SET (publish = 'insert'))", name)
	}
	for _, t := range c.Tables {
		if fault := c.tableFault(t); fault != "" {
			return fault
		}
	}
	return ""
}

func (c Coverage) tableFault(t Covered) string {
	name := pg.Quote(c.Publication)
	switch {
	case t.Usurped:
		return fmt.Sprintf("table %s was replaced by another of the same name (as its owner: ALTER PUBLICATION %s ADD TABLE %[1]s)",
			t.SQL(), name)
	case !t.Exists:
		return fmt.Sprintf("table %s was dropped", t.SQL())
	case t.Diverted != "":
		return t.Diverted
	case t.Unlogged != "":
		return fmt.Sprintf("%s writes no WAL, so its rows never arrive (as its owner: ALTER TABLE %[1]s SET LOGGED)", t.Unlogged)
	case t.parent != "":
		return fmt.Sprintf("table %s has become a partition of %s, so publication %s no longer sends its rows under its name "+
			"(detach it, or serve the parent with `walpost setup --table`)", t.SQL(), t.parent, name)
	case t.excepted:
		return fmt.Sprintf("publication %s names %s in its EXCEPT clause (as a superuser: %s)", name, t.SQL(), c.allTablesSQL())
	case t.Via == "" && c.allSequences:
		return fmt.Sprintf("publication %s covers only sequences (as a superuser: %s)", name, c.allTablesSQL())
	case t.Via == "":
		return fmt.Sprintf("publication %s does not cover all of %s (as their owner: ALTER PUBLICATION %[1]s ADD TABLE %[2]s)", name, t.SQL())
	case t.Filtered:
		return fmt.Sprintf("publication %s has a row filter or a column list on %s "+
			"(as their owner: ALTER PUBLICATION %[1]s DROP TABLE %[2]s; ALTER PUBLICATION %[1]s ADD TABLE %[2]s)", name, t.SQL())
	}
	return ""
}

// Break is a time in which rows may have been skipped. The zero value is none.
type Break struct {
	Cause string
	// Replaced means that a table was dropped or replaced under an unchanged
	// publication. The slot may then hold events that no table does.
	Replaced bool
}

// Break compares c with now, a Look of it.
func (c Coverage) Break(now Coverage) Break {
	gone := slices.ContainsFunc(now.Tables, func(t Covered) bool { return t.Usurped || !t.Exists })
	return Break{c.breakCause(now), gone && now.OID == c.OID && now.Xmin == c.Xmin}
}

func (c Coverage) breakCause(now Coverage) string {
	if fault := now.Fault(); fault != "" {
		return fault
	}
	name := pg.Quote(c.Publication)
	switch {
	case now.OID != c.OID:
		return fmt.Sprintf("publication %s was dropped and created again", name)
	case now.Xmin != c.Xmin:
		return fmt.Sprintf("publication %s was altered, and may have stopped publishing inserts for a time "+
			"(if it only changed owner or the like, `walpost recover --accept` carries on)", name)
	}
	for i, t := range c.Tables {
		if now.Tables[i].Via != t.Via {
			return fmt.Sprintf("table %s was taken out of publication %s and put back "+
				"(if no row was written between, `walpost recover --accept` carries on)", t.SQL(), name)
		}
		if t.HadChildren != nil && !*t.HadChildren && *now.Tables[i].HadChildren {
			return fmt.Sprintf("table %s had an INHERITS child for a time, whose rows were not sent "+
				"(if it held none, `walpost recover --accept` carries on)", t.SQL())
		}
	}
	return ""
}

// With returns c for the tables of next. Those that c already has keep their
// identity, so that changing the set hides no break.
func (c Coverage) With(next Coverage) Coverage {
	tables := slices.Clone(next.Tables)
	for i, t := range tables {
		if known := slices.Index(c.OIDs(), t.OID); known >= 0 {
			tables[i] = c.Tables[known]
		}
	}
	c.Tables = tables
	return c
}
