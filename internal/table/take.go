package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// A recovery has events from two places: the old slot, and the staged rows. These
// methods take out the staged rows that must be sent before an event of the slot.

// Place is where an event that was read from the WAL stands among the rows of its key.
type Place struct {
	Key    []byte   // the value of the key column, before any format is applied
	Values [][]byte // of the columns of PlaceColumns that follow the key; nil for NULL
	Xid    uint32
}

// PlaceColumns returns the columns that a Place is made of, or none if the table has no key.
func PlaceColumns(m *decode.Mapping) []decode.Column {
	key, ok := m.Column(decode.Key)
	if !ok {
		return nil
	}
	return append([]decode.Column{key}, ordering(m)...)
}

// Holds reports, for each Event.Row of the table, whether that row is staged whole.
func (s *Staged) Holds(ctx context.Context, table uint32, rows [][]byte) ([]bool, error) {
	t := s.of(table)
	if t == nil || !t.whole {
		return make([]bool, len(rows)), nil
	}
	return t.exist(ctx, "row_key = k.value::text[]", arrays(rows))
}

// HasKeys reports, for each Place.Key, whether the table has a staged row of that key.
func (s *Staged) HasKeys(ctx context.Context, table uint32, keys [][]byte) ([]bool, error) {
	t := s.of(table)
	if t == nil {
		return make([]bool, len(keys)), nil
	}
	printed := make([]string, len(keys))
	for i, key := range keys {
		printed[i] = t.printKey(key)
	}
	return t.exist(ctx, fmt.Sprintf(`record_key = left(k.value, %d) COLLATE "C"`, keyChars), printed)
}

func (t *staging) exist(ctx context.Context, cond string, values []string) (found []bool, err error) {
	err = t.inOrder(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, fmt.Sprintf(`SELECT EXISTS (SELECT FROM %s WHERE %s OFFSET 0)
			FROM unnest($1::text[]) WITH ORDINALITY k (value, n) ORDER BY n`, t.name, cond), pgx.QueryExecModeDescribeExec, values)
		found, err = pgx.CollectRows(rows, pgx.RowTo[bool])
		return err
	})
	return found, err
}

func (t *staging) printKey(key []byte) string {
	if col, _ := t.m.Column(decode.Key); col.Type == pgtype.ByteaOID {
		return fmt.Sprintf(`\x%x`, key)
	}
	return string(key)
}

// Pass records that the slot has shown these rows, each an Event.Row of the table. They
// committed before any event that it has yet to show, whatever creation time they have.
func (s *Staged) Pass(ctx context.Context, table uint32, rows [][]byte) error {
	t := s.of(table)
	if t == nil {
		return nil
	}
	return t.inOrder(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf(`UPDATE %s SET in_slot = true WHERE ctid = ANY (ARRAY(
				SELECT (SELECT ctid FROM %[1]s WHERE row_key = k.value::text[] LIMIT 1) FROM unnest($1::text[]) k (value)))`, t.name),
			pgx.QueryExecModeDescribeExec, arrays(rows))
		return err
	})
}

func arrays(rows [][]byte) []string {
	literals := make([]string, len(rows))
	for i, row := range rows {
		literals[i] = Array(row)
	}
	return literals
}

// TakeBefore takes out the table's staged rows that have p's key and go before it, by
// their own order or by the slot's, and hands their events to each, in order.
func (s *Staged) TakeBefore(ctx context.Context, table uint32, p Place, each func(*event.Event) error) error {
	t := s.of(table)
	values := []string{fmt.Sprintf("'%d'::xid AS xmin, '0'::cid AS cmin", p.Xid)}
	args := []any{t.printKey(p.Key)}
	for i, col := range ordering(t.m) {
		args = append(args, pgtype.Text{String: string(p.Values[i]), Valid: p.Values[i] != nil})
		values = append(values, fmt.Sprintf("$%d::text::%s AS %s", len(args), col.SQLType, pg.Quote(col.Name)))
	}
	terms := columnTerms(t.m)
	if ties := tieBreakers(t.m, "0", t.origin); ties != nil {
		terms = append(terms, ties[:byTransaction+1]...)
	}
	before := fmt.Sprintf("(%s) < (SELECT %s FROM (SELECT %s) t)",
		strings.Join(t.sorted[:len(terms)], ", "), strings.Join(terms, ", "), strings.Join(values, ", "))
	if err := t.take(ctx, before, args, each); err != nil {
		return err
	}
	passed := fmt.Sprintf(`(%s) <= (SELECT %[1]s FROM %s WHERE record_key = left($1, %d) COLLATE "C" AND in_slot ORDER BY %s DESC LIMIT 1)`,
		strings.Join(t.sorted, ", "), t.name, keyChars, strings.Join(t.sorted, " DESC, "))
	return t.take(ctx, passed, args[:1], each)
}

// take takes out the rows that meet where, and have the record key that is the first of args.
func (t *staging) take(ctx context.Context, where string, args []any, each func(*event.Event) error) error {
	where = fmt.Sprintf(`record_key = left($1, %d) COLLATE "C" AND %s`, keyChars, where)
	sql := fmt.Sprintf(`WITH chunk AS (%s), taken AS (DELETE FROM %s WHERE ctid = ANY (ARRAY(SELECT staged FROM chunk)))
		SELECT coalesce(array_agg(cells ORDER BY before), '{}') FROM chunk`, t.chunkSQL(where), t.name)
	args = append([]any{pgx.QueryExecModeDescribeExec}, args...)
	c := chunk{whole: t.whole, columns: t.columnNumbers()}
	for {
		err := t.inOrder(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, sql, args...).Scan(&c.cells) })
		if err != nil {
			return fmt.Errorf("take staged rows of %s: %w", t.m.Table.SQL(), err)
		}
		c.split()
		if len(c.rows) == 0 {
			return nil
		}
		if err := t.emit(ctx, &c, each); err != nil {
			return err
		}
	}
}

func (t *staging) emit(ctx context.Context, c *chunk, each func(*event.Event) error) error {
	fill := func(ctx context.Context, feed *event.Feed) error {
		r := reader{conn: t.conn, feed: feed, ask: 16}
		return r.send(ctx, t.m, c, c.rows)
	}
	return event.Drain(ctx, event.Position{}, fill, func(batch *event.Batch) error {
		for i := range batch.Events {
			if err := each(&batch.Events[i]); err != nil {
				return err
			}
		}
		return nil
	})
}
