// Package table reads an outbox table as a source of events, and holds the SQL
// that says what state its rows are in. That SQL calls the table t.
package table

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// Rows selects by state. On a table with no marker, each means every row.
type Rows int

// The states to select by.
const (
	Pending   Rows = iota // every marker waits, and attempts are left
	All                   // whatever the markers say
	Delivered             // marked, or awaiting a mark
)

// Selection says which rows of a table are meant.
type Selection struct {
	Rows Rows
	// Since (inclusive) and Until (exclusive) bound the creation time, unless
	// zero. A row without one is within bounds, except among Delivered rows.
	Since, Until time.Time
	// FromXid, unless 0, takes the place of Since: it selects the rows written by
	// that transaction or a later one, whatever creation time they claim.
	FromXid uint64
	// Key, unless empty, is the record key.
	Key string
	// Slot, unless empty, leaves out the rows among that relay's dead letters
	// and, except for Delivered, those awaiting its mark.
	Slot string
	// Polled says that the relay polls, so that its letters have stamps.
	Polled bool
}

// bounds is the condition on a row's creation time and key.
func (s Selection) bounds(ctx context.Context, conn *pg.Conn, m *decode.Mapping) (string, error) {
	terms := []string{"true"}
	if !s.Since.IsZero() || !s.Until.IsZero() {
		col, ok := m.Column(decode.CreatedAt)
		if !ok || !IsTime(col) {
			return "", exit.Config("%s has no creation time to select rows by: name one with --column created_at=NAME", m.Table.SQL())
		}
		var zone Zone
		if err := conn.Do(ctx, func(c *pgx.Conn) error { return zone.Learn(ctx, c, col) }); err != nil {
			return "", err
		}
		bound := func(op string, at time.Time) string {
			if at.IsZero() {
				return "true"
			}
			return fmt.Sprintf("coalesce(%s %s '%s'::timestamptz, %t)",
				zone.Read(col), op, at.UTC().Format(time.RFC3339Nano), s.Rows != Delivered)
		}
		since := bound(">=", s.Since)
		if s.FromXid != 0 {
			rewriters, err := findRewriters(ctx, conn, m.Table, s.FromXid)
			if err != nil {
				return "", err
			}
			since = fmt.Sprintf("(%s AND (t.xmin <> ALL ('%s'::xid[]) OR %s))", isSince("t.xmin", s.FromXid), rewriters, since)
		}
		terms = append(terms, since, bound("<", s.Until))
	}
	if s.Key != "" {
		col, ok := m.Column(decode.Key)
		if !ok {
			return "", exit.Config("%s has no key to select rows by: name one with --column key=NAME", m.Table.SQL())
		}
		terms = append(terms, hasKey(col, s.Key))
	}
	return strings.Join(terms, " AND "), nil
}

// isSince is the condition that xmin is transaction xid or a later one.
//
// A row keeps the low 32 bits of its writer's id, even when frozen. After a
// wraparound an old row can so pass for a new one, but never the reverse.
func isSince(xmin string, xid uint64) string {
	const next = "(SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint)"
	return fmt.Sprintf("(%s::text::bigint - %d) & 4294967295 < %s - %[2]d", xmin, xid, next)
}

// findRewriters returns, as an array's literal, the transactions from xid on that may have
// rewritten t or a partition. Such a one leaves its own id on every row, so the creation
// time must decide for those.
//
// A rewrite also makes a new TOAST table, whose rows in pg_attribute no later command
// changes. Without one, it shows on the table, its indexes or its columns. A changed
// relfilenode would say too much: VACUUM FULL and CLUSTER keep each row's xmin.
func findRewriters(ctx context.Context, conn *pg.Conn, t decode.Table, xid uint64) (string, error) {
	return pg.Get(ctx, conn, func(ctx context.Context, q pg.Querier) (xids string, err error) {
		err = q.QueryRow(ctx, `
			WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
			SELECT coalesce(array_agg(DISTINCT changed.xid::text), '{}')::text
			FROM tree JOIN pg_class c USING (oid) JOIN pg_attribute created ON attrelid = c.oid AND attname = 'ctid',
			LATERAL (SELECT c.xmin
				UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid IN (c.oid, c.reltoastrelid) AND attnum > 0
				UNION ALL SELECT i.xmin FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid) changed(xid)
			WHERE changed.xid <> created.xmin AND `+isSince("changed.xid", xid), t.OID).Scan(&xids)
		return xids, err
	})
}

func hasKey(col decode.Column, key string) string {
	switch col.Type {
	case pgtype.ByteaOID:
		return fmt.Sprintf(`%s = '\x%x'::bytea`, Ref(col.Name), key)
	case pgtype.UUIDOID:
		key = strings.ToLower(key)
	}
	// As printed or as cast: they differ for char(n), boolean and inet.
	return fmt.Sprintf("%s IN (%s, %s::text)", pg.Literal(key), printed(col.Name), Ref(col.Name))
}

// state is the condition on a row's markers and on the relay's own tables.
func (s Selection) state(m *decode.Mapping) string {
	cond := "true"
	switch {
	case s.Rows == Pending:
		cond = pending(m)
	case s.Rows == Delivered && len(m.Markers) > 0:
		cond = Done(m)
	}
	if s.Slot == "" || len(m.Table.Key) == 0 {
		return cond
	}
	unmarked := s.among("unmarked", m, isVersion)
	if s.Rows == Delivered {
		return fmt.Sprintf("(%s OR %s) AND NOT %s", cond, unmarked, s.lettered(m))
	}
	return fmt.Sprintf("%s AND NOT %s AND NOT %s", cond, unmarked, s.lettered(m))
}

// lettered is the condition that a row is among the relay's dead letters.
func (s Selection) lettered(m *decode.Mapping) string {
	if s.Polled {
		return s.among("dead_letters", m, sameRow(m))
	}
	return s.among("dead_letters", m, "true")
}

// isVersion is the condition that t is the version of a row for which w, of the
// relay's own tables, was stored.
const isVersion = "(w.xid >= 0 OR w.xid = -t.xmin::text::bigint)"

// among is the condition that one of the relay's own tables has the row's key, in
// a row w that meets cond.
func (s Selection) among(own string, m *decode.Mapping, cond string) string {
	// The first test runs once, and is nearly always false. OFFSET keeps the
	// second to one probe for each row, whatever the statistics say.
	rows := fmt.Sprintf("SELECT FROM walpost.%s w WHERE w.slot = %s AND w.table_oid = %d::oid", own, pg.Literal(s.Slot), m.Table.OID)
	return fmt.Sprintf("(EXISTS (%s) AND EXISTS (%[1]s AND w.row_key = %s AND %s OFFSET 0))", rows, printedArray(m.Table.Key), cond)
}

// Done is the condition, never NULL, that a row is marked. Where there is a
// status or a flag, that alone decides: pollers also stamp rows that failed.
//
// No partial index can be proved to cover it or its negation. Statistics taken
// on a drained outbox would make such an index look free to scan.
func Done(m *decode.Mapping) string {
	var values, stamps []string
	for _, k := range m.Markers {
		if k.Timestamp {
			stamps = append(stamps, fmt.Sprintf("num_nulls(%s) = 0", Ref(k.Column.Name)))
		} else {
			values = append(values, holds(k.Column, []string{k.Done}, false))
		}
	}
	switch {
	case len(values) > 0:
		return "(" + strings.Join(values, " AND ") + ")"
	case len(stamps) > 0:
		return "(" + strings.Join(stamps, " AND ") + ")"
	}
	return "false"
}

func pending(m *decode.Mapping) string {
	if len(m.Markers) == 0 {
		return "true"
	}
	terms := []string{"NOT " + exhausted(m)}
	for _, k := range m.Markers {
		terms = append(terms, waiting(k))
	}
	return "(" + strings.Join(terms, " AND ") + ")"
}

func waiting(k decode.Marker) string {
	if k.Timestamp || len(k.Waiting) == 0 {
		return "(" + Ref(k.Column.Name) + " IS NULL)"
	}
	return holds(k.Column, k.Waiting, true)
}

// holds compares as text, since a domain over an enum has no equality operator.
func holds(col decode.Column, values []string, ifNull bool) string {
	list := each(values, func(v string) string { return pg.Literal(v) + "::" + col.SQLType + "::text" })
	return fmt.Sprintf("coalesce(%s::text IN (%s), %t)", Ref(col.Name), list, ifNull)
}

// exhausted is the condition that a poller has given up on the row.
func exhausted(m *decode.Mapping) string {
	attempts, ok := m.Column(decode.Attempts)
	if !ok || !isInteger(attempts) {
		return "false"
	}
	limits := []string{"maxattempts", "maxattemptcount", "maxretries", "maxretry", "maxretrycount", "maxtries"}
	for _, col := range m.Table.Columns {
		if isInteger(col) && slices.Contains(limits, strings.ToLower(strings.ReplaceAll(col.Name, "_", ""))) {
			// A row that was never tried is pending, and a limit of 0 often means none.
			return fmt.Sprintf("coalesce(%[2]s > 0 AND %[1]s >= %[2]s, false)", Ref(attempts.Name), Ref(col.Name))
		}
	}
	return "false"
}

// otherState names the state of a row that is neither pending nor done, and is
// NULL for any other.
func otherState(m *decode.Mapping) string {
	var values, stamps string
	for _, k := range m.Markers {
		if k.Timestamp {
			stamps += fmt.Sprintf(" WHEN NOT %s THEN %s", waiting(k), pg.Literal(k.Column.Name+" is set"))
		} else {
			values += fmt.Sprintf(" WHEN NOT %s THEN left(%s::text, 64)", waiting(k), Ref(k.Column.Name))
		}
	}
	return fmt.Sprintf("CASE WHEN %s OR %s THEN NULL%s%s ELSE 'out of attempts' END", Done(m), pending(m), values, stamps)
}
