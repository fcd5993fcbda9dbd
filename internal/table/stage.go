package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

const (
	// wholeBytes is how much of the rows themselves a Stage copies unasked. A table
	// that does not fit is staged by its keys, so that a large backfill does not
	// double the table on disk and in the WAL.
	wholeBytes = 64 << 20
	// compressionRatio is a guess at what a compressed value takes when it is printed.
	compressionRatio = 16
	// keyChars is how much of a record key is staged. Keys that share it count as one.
	keyChars = 128
)

// Staged is the rows that a backfill, recovery or replay will send, sorted in
// temporary tables of one connection.
type Staged struct {
	conn   *pg.Conn
	tables []*staging
	counts Counts
	room   int64 // what is left of wholeBytes
}

// Stage sorts the sources' rows as of the exported snapshot, which is no longer
// needed once it returns. With no snapshot, a row that is updated meanwhile may be
// staged twice or not at all.
func Stage(ctx context.Context, conn *pg.Conn, snapshot string, sources []Source) (*Staged, error) {
	s := &Staged{conn: conn, room: wholeBytes}
	for i, source := range sources {
		t := &staging{conn: conn, name: fmt.Sprintf("pg_temp.walpost_staging_%d", i), m: source.Mapping, merged: source.Merged}
		if err := t.create(ctx); err != nil {
			return nil, err
		}
		if err := s.fill(ctx, t, snapshot, source); err != nil {
			return nil, err
		}
		if err := t.findUnordered(ctx, &s.counts.Unordered); err != nil {
			return nil, fmt.Errorf("check the order of the rows of %s: %w", t.m.Table.SQL(), err)
		}
		s.tables = append(s.tables, t)
	}
	return s, nil
}

// staging is the temporary table of one outbox. Its index sorts the rows bit by
// bit: a single sort would hold the connection for seconds.
type staging struct {
	conn *pg.Conn
	name string
	m    *decode.Mapping

	origin string   // see tieBreakers
	sorted []string // the staging table's columns for the terms of the order
	merged bool     // as in Source
	whole  bool     // the rows are staged, and not their keys
}

func (t *staging) create(ctx context.Context) error {
	return Turn(ctx, t.conn, "", func(tx pgx.Tx) error {
		var xid uint32
		if err := tx.QueryRow(ctx, "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid").Scan(&xid); err != nil {
			return err
		}
		t.origin = fmt.Sprintf("age('%d'::xid)", xid)
		_, err := tx.Exec(ctx, t.createSQL())
		return noTemporary(tx, err)
	})
}

// terms is the order, on the outbox.
func (t *staging) terms() []string {
	ties := tieBreakers(t.m, progress(t.m), t.origin)
	if ties == nil {
		ties = []string{"t.tableoid", "t.ctid"} // a unique index does not span inheritance children
	}
	return append(columnTerms(t.m), ties...)
}

func (t *staging) createSQL() string {
	terms := t.terms()
	t.sorted = nil
	for i := range terms {
		t.sorted = append(t.sorted, fmt.Sprintf("o%d", i))
	}
	// A row of NULLs gives the terms their types. The outbox itself would lock every partition.
	sorted := strings.Join(t.sorted, ", ")
	sql := fmt.Sprintf(`DROP TABLE IF EXISTS %[1]s;
		CREATE TEMPORARY TABLE %[1]s (%[2]s, record_key, guessed, row_key, cells, size, in_slot) AS
			SELECT %[3]s, NULL::text COLLATE "C", false, NULL::text[], NULL::text[], 0, false FROM %[4]s WITH NO DATA;
		CREATE INDEX ON %[1]s (%[2]s)`, t.name, sorted, strings.Join(terms, ", "), nullRow(t.m))
	if t.merged {
		sql += fmt.Sprintf(`; CREATE INDEX ON %[1]s (record_key, %[2]s); CREATE INDEX ON %[1]s (row_key);
			CREATE INDEX ON %[1]s (record_key, %[2]s) WHERE in_slot`, t.name, sorted)
	}
	return sql
}

// hasUniqueKey reports whether t's key can be neither NULL nor repeated.
func hasUniqueKey(ctx context.Context, conn *pg.Conn, t decode.Table) (bool, error) {
	return pg.Get(ctx, conn, func(ctx context.Context, q pg.Querier) (unique bool, err error) {
		err = q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_index i
			WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
			AND (SELECT count(*) FROM pg_attribute WHERE attrelid = indrelid AND attnotnull AND attname = ANY($2::name[])
				AND attnum = ANY(indkey[:indnkeyatts - 1])) = indnkeyatts)`, t.OID, t.Key).Scan(&unique)
		return unique, err
	})
}

// nullRow is a FROM item named t with the table's columns, and the system columns that order it.
func nullRow(m *decode.Mapping) string {
	const system = "NULL::xid AS xmin, NULL::cid AS cmin, NULL::oid AS tableoid, NULL::tid AS ctid"
	return fmt.Sprintf("(SELECT (NULL::%s).*, %s) t", m.Table.SQL(), system)
}

func (s *Staged) fill(ctx context.Context, t *staging, snapshot string, source Source) error {
	rows := source.Selection
	bounds, err := rows.bounds(ctx, s.conn, t.m)
	if err != nil {
		return err
	}
	from := func(pages string) string {
		return fmt.Sprintf("FROM %s t WHERE %s AND %s AND %s", t.m.Table.SQL(), pages, bounds, rows.state(t.m))
	}
	unique, err := hasUniqueKey(ctx, s.conn, t.m.Table)
	if err != nil {
		return err
	}
	t.whole = source.Whole || !unique // any other key would lose or repeat rows
	if !t.whole {
		t.whole, err = s.reserve(ctx, t.m, snapshot, from)
		if err != nil {
			return err
		}
	}
	heaps, err := walk(ctx, s.conn, snapshot, t.m.Table, func(tx pgx.Tx, pages string) (bool, error) {
		_, err := tx.Exec(ctx, t.insertSQL(from(pages)))
		if err != nil || len(t.m.Markers) == 0 {
			return true, err
		}
		return true, s.counts.count(ctx, tx, t.m, rows, pages+" AND "+bounds, "false")
	})
	if err != nil {
		return err
	}
	return unchanged(ctx, s.conn, heaps)
}

// reserve takes room for the whole rows that from finds, and reports false if there is not enough.
func (s *Staged) reserve(ctx context.Context, m *decode.Mapping, snapshot string, from func(pages string) string) (bool, error) {
	room := s.room
	_, err := walk(ctx, s.conn, snapshot, m.Table, func(tx pgx.Tx, pages string) (bool, error) {
		var size int64
		err := tx.QueryRow(ctx, fmt.Sprintf("SELECT coalesce(sum(%s), 0) %s", printedSize(m), from(pages)), Afresh).Scan(&size)
		room -= size
		return room >= 0, err
	})
	if err != nil || room < 0 {
		return false, err
	}
	s.room = room
	return true, nil
}

// insertSQL stages the rows that from finds.
func (t *staging) insertSQL(from string) string {
	recordKey, rowKey := "NULL", "NULL::text[]"
	if col, ok := t.m.Column(decode.Key); ok {
		recordKey = fmt.Sprintf("left(%s, %d)", printed(col.Name), keyChars)
	}
	if t.merged && len(t.m.Table.Key) > 0 {
		rowKey = printedArray(t.m.Table.Key)
	}
	rows := fmt.Sprintf("SELECT %s, %s, %s, %s, %s AS cells %s",
		strings.Join(t.terms(), ", "), recordKey, t.guessed(), rowKey, printedArray(t.columns()), from)
	return fmt.Sprintf("INSERT INTO %s SELECT r.*, pg_column_size(cells) FROM (%s OFFSET 0) r", t.name, rows)
}

// columns names the cells of a staged row.
func (t *staging) columns() []string {
	if t.whole {
		return names(t.m.Reads())
	}
	return t.m.Table.Key
}

// printedSize is the SQL for about how large a row's values are as text. It reads none of them.
func printedSize(m *decode.Mapping) string {
	sizes := []string{"0"}
	for _, col := range m.Reads() {
		ratio := fmt.Sprintf("CASE WHEN pg_column_compression(%s) IS NULL THEN 1 ELSE %d END", Ref(col.Name), compressionRatio)
		sizes = append(sizes, fmt.Sprintf("coalesce(pg_column_size(%s)::bigint, 0) * %s", Ref(col.Name), ratio))
	}
	return strings.Join(sizes, " + ")
}

// inOrder is a Turn that reads the staging table through its indexes. The table has
// no statistics, and a sort would read all of it.
func (t *staging) inOrder(ctx context.Context, fn func(pgx.Tx) error) error {
	return Turn(ctx, t.conn, "", func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL enable_bitmapscan = off"); err != nil {
			return err
		}
		return fn(tx)
	})
}

// after is the condition that a staged row follows the one whose ctid is $1, which is row.
func (t *staging) after(row pgtype.TID) string {
	if !row.Valid {
		return "$1::tid IS NULL"
	}
	return fmt.Sprintf("(%s) > (SELECT %[1]s FROM %s WHERE ctid = $1)", strings.Join(t.sorted, ", "), t.name)
}

// chunkSQL selects a chunk of the first staged rows that meet where: the ctid of
// each as staged, its cells, and the bytes before it.
func (t *staging) chunkSQL(where string) string {
	return fmt.Sprintf(`SELECT * FROM (
			SELECT staged, cells, sum(size) OVER (ORDER BY %[1]s ROWS UNBOUNDED PRECEDING) - size AS before
			FROM (SELECT ctid AS staged, cells, size, %[1]s FROM %[2]s WHERE %[3]s ORDER BY %[1]s LIMIT %[4]d) s
		) s WHERE before < %[5]d`, strings.Join(t.sorted, ", "), t.name, where, chunkRows, chunkBytes)
}

// columnNumbers says which columns the cells of chunkSQL are.
func (t *staging) columnNumbers() []int16 {
	columns := t.columns()
	numbers := make([]int16, len(columns))
	for i, name := range columns {
		col, _ := column(t.m.Table, name)
		numbers[i] = col.Num
	}
	return numbers
}

// of returns the staging table of the outbox with this OID, or nil.
func (s *Staged) of(table uint32) *staging {
	i := slices.IndexFunc(s.tables, func(t *staging) bool { return t.m.Table.OID == table })
	if i < 0 {
		return nil
	}
	return s.tables[i]
}
