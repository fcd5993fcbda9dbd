package table

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// indexable is the condition that every marker waits, spelled as the predicate of
// an index would be, so that the planner can prove that one covers it.
func indexable(ctx context.Context, q pg.Querier, m *decode.Mapping) (string, error) {
	if len(m.Markers) == 0 {
		return "true", nil
	}
	var terms []string
	for _, k := range m.Markers {
		name := pg.Quote(k.Column.Name)
		if k.Timestamp || len(k.Waiting) == 0 {
			terms = append(terms, name+" IS NULL")
			continue
		}
		value := name
		if k.Column.Labels != nil { // a domain over an enum has no equality operator
			var enum string
			if err := q.QueryRow(ctx, "SELECT format_type($1, -1)", k.Column.Type).Scan(&enum); err != nil {
				return "", err
			}
			value += "::" + enum
		}
		term := fmt.Sprintf("%s IN (%s)", value, each(k.Waiting, pg.Literal))
		if !k.Column.NotNull {
			term = fmt.Sprintf("(%s OR %s IS NULL)", term, name)
		}
		terms = append(terms, term)
	}
	return strings.Join(terms, " AND "), nil
}

// Advice is something about a polled table that makes polling slow or disorderly.
type Advice struct{ Text, Fix string }

// AdvisePolling reads no row.
func AdvisePolling(ctx context.Context, conn *pg.Conn, m *decode.Mapping) (advice []Advice, err error) {
	if _, ok := m.Column(decode.Sequence); !ok {
		typ := "bigint GENERATED ALWAYS AS IDENTITY"
		if m.Table.Partitioned {
			typ = "bigserial" // before 17, it cannot gain an identity
		}
		advice = append(advice, Advice{
			fmt.Sprintf("%s has no sequence, so polling infers a key's order from creation times and transaction ids, which can differ from commit order", m.Table),
			fmt.Sprintf("ALTER TABLE %s ADD sequence %s;", m.Table, typ),
		})
	}
	if len(m.Markers) == 0 {
		return advice, nil // every row is pending
	}
	var waits, plan string
	err = reading(ctx, conn, "", m.Table, func(tx pgx.Tx) (err error) {
		if err := CheckScannable(ctx, tx, m.Table); err != nil {
			return err
		}
		if waits, err = indexable(ctx, tx, m); err != nil {
			return err
		}
		parts, err := Parts(ctx, tx, m.Table)
		if err != nil {
			return err
		}
		where, err := parts[len(parts)-1].Where(ctx, tx, waits)
		if err != nil {
			return err
		}
		return tx.QueryRow(ctx, fmt.Sprintf("EXPLAIN (FORMAT JSON) SELECT t.ctid FROM %s t WHERE %s", m.Table.SQL(), where), Afresh).Scan(&plan)
	})
	if !strings.Contains(plan, `"Node Type": "Seq Scan"`) {
		return advice, err
	}
	col, how := append(ordering(m), m.Markers[0].Column)[0], "CONCURRENTLY "
	by := pg.Quote(col.Name)
	if !col.NotNull {
		by += " NULLS FIRST"
	}
	if m.Table.Partitioned {
		how = "" // Postgres does not offer it
	}
	return append(advice, Advice{
		fmt.Sprintf("no index finds the pending rows of %s, so every poll reads the whole table", m.Table),
		fmt.Sprintf("CREATE INDEX %sON %s (%s) WHERE %s;", how, m.Table, by, waits),
	}), err
}

// FirstPending reports whether the table has a pending row for the slot's relay,
// and when the first was created; the zero time if it does not say.
func FirstPending(ctx context.Context, tx pgx.Tx, m *decode.Mapping, slot string) (found bool, created time.Time, err error) {
	waits, err := indexable(ctx, tx, m)
	if err != nil {
		return false, created, err
	}
	at := "NULL::timestamptz"
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		var zone Zone
		if err := zone.Learn(ctx, tx.Conn(), col); err != nil {
			return false, created, err
		}
		at = zone.Read(col)
	}
	parts, err := Parts(ctx, tx, m.Table)
	if err != nil {
		return false, created, err
	}
	err = eachPart(ctx, tx, parts, waits, func(where string) error {
		var some bool
		var first pgtype.Timestamptz
		err := tx.QueryRow(ctx, fmt.Sprintf("SELECT count(*) > 0, min(at) FROM (SELECT %s FROM %s t WHERE %s AND %s ORDER BY %s LIMIT 1) first (at)",
			at, m.Table.SQL(), where, Selection{Slot: slot, Polled: true}.state(m), orderBy(m)), Afresh).Scan(&some, &first)
		if some && (!found || first.Time.Before(created)) {
			found, created = true, first.Time
		}
		return err
	})
	return found, created, err
}

// Shape returns a text that changes with the tables' names, columns and keys. It
// takes no lock.
func Shape(ctx context.Context, q pg.Querier, oids ...uint32) (map[uint32]string, error) {
	rows, _ := q.Query(ctx, `SELECT c.oid, concat(c.oid::regclass,
			ARRAY(SELECT (attname, atttypid, attnotnull) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
			ARRAY(SELECT DISTINCT (indisprimary, indkey)::text FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid ORDER BY 1))
		FROM pg_class c WHERE c.oid = ANY ($1)`, oids)
	shapes := make(map[uint32]string)
	var oid uint32
	var shape string
	_, err := pgx.ForEachRow(rows, []any{&oid, &shape}, func() error {
		shapes[oid] = shape
		return nil
	})
	return shapes, err
}
