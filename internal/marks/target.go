package marks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// target is a table, and what to do with its delivered rows.
type target struct {
	*decode.Mapping
	mode   Mode
	pinned bool        // the rows at hand were polled, and their addresses have been through table.Pin
	group  table.Group // that the rows at hand are in
}

// due is the condition that a delivered row still needs changing.
func (t target) due() string {
	if t.mode == Delete {
		return "true"
	}
	return "NOT " + table.Done(t.Mapping)
}

// change is the statement that marks or deletes the rows that meet cond.
func (t target) change(zone *table.Zone, from, cond string) string {
	if t.mode == Delete {
		return fmt.Sprintf("DELETE FROM %s t %s WHERE %s", t.Table.SQL(), clause("USING", from), cond)
	}
	sets := make([]string, len(t.Markers))
	for i, k := range t.Markers {
		value := pg.Literal(k.Done)
		if k.Timestamp {
			value = zone.Write(k.Column, "statement_timestamp()")
		}
		sets[i] = pg.Quote(k.Column.Name) + " = " + value
	}
	return fmt.Sprintf("UPDATE %s t SET %s %s WHERE %s AND %s", t.Table.SQL(), strings.Join(sets, ", "), clause("FROM", from), cond, t.due())
}

func clause(keyword, body string) string {
	if body == "" {
		return ""
	}
	return keyword + " " + body
}

// writer changes one table within a savepoint.
type writer struct {
	target
	tx   pgx.Tx
	keys table.Keys
	zone *table.Zone
}

// write runs fn in a savepoint that gives up on any lock almost at once, and
// undoes it if it fails. That failure is refused; err means that tx is unusable.
func (t target) write(ctx context.Context, tx pgx.Tx, zone *table.Zone, fn func(writer) error) (refused, err error) {
	// A deferred constraint must fail here, and not fail the caller's commit.
	if _, err := tx.Exec(ctx, "SAVEPOINT marks; SET CONSTRAINTS ALL IMMEDIATE; "+table.Careful); err != nil {
		return nil, err
	}
	end := table.Careless + "; RELEASE marks"
	if refused = t.run(ctx, tx, zone, fn); refused != nil {
		end = "ROLLBACK TO marks; RELEASE marks"
	}
	_, err = tx.Exec(ctx, end)
	return refused, err
}

func (t target) run(ctx context.Context, tx pgx.Tx, zone *table.Zone, fn func(writer) error) error {
	keys, err := table.NewKeys(ctx, tx, t.Table, t.Table.Key)
	if err != nil {
		return err
	}
	if t.pinned {
		keys = keys.Pinned()
	}
	if err := fn(writer{t, tx, keys.Within(t.group), zone}); err != nil {
		return err
	}
	return table.Same(ctx, tx, t.Table)
}

// all changes rows, or fails on a locked one, and returns how many needed it.
func (w writer) all(ctx context.Context, rows [][]byte) (int64, error) {
	if len(rows) == 0 {
		return 0, nil
	}
	for _, k := range w.Markers {
		if w.mode == Mark && k.Timestamp {
			if err := w.zone.Learn(ctx, w.tx.Conn(), k.Column); err != nil {
				return 0, err
			}
		}
	}
	args, err := w.keys.Args(rows)
	if err != nil {
		return 0, err
	}
	from, cond := w.keys.Join()
	tag, err := w.tx.Exec(ctx, w.change(w.zone, from, cond), args...)
	return tag.RowsAffected(), err
}

// fickle reports whether the table's triggers or rules could leave a polled row pending.
func (w writer) fickle(ctx context.Context) (fickle bool, err error) {
	const onUpdateOrDelete = "24"
	if w.pinned {
		// pg_partition_tree would lock every partition.
		err = w.tx.QueryRow(ctx, tree+`SELECT EXISTS (SELECT FROM pg_class c WHERE oid = ANY (ARRAY(TABLE tree))
			AND (relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgtype & `+onUpdateOrDelete+` <> 0)))`,
			w.Table.OID).Scan(&fickle)
	}
	return fickle, err
}

// confirm fails if one of these polled rows, which we have locked and changed, is
// still due. Every poll would send it again.
func (w writer) confirm(ctx context.Context, rows [][]byte) error {
	for i, row := range rows {
		rows[i] = table.Pin(table.Unpin(row), 0)
	}
	due, err := w.keys.Which(ctx, w.tx, rows, w.due())
	if err == nil && slices.Contains(due, true) {
		return errors.New("a trigger or rule on the table leaves them pending: have it let walpost's role through")
	}
	return err
}

// lock locks those of rows that meet cond and that nobody else has locked.
func (w writer) lock(ctx context.Context, rows [][]byte, cond string) ([]bool, error) {
	// No stronger than the change itself: a foreign key's check must not wait for a mark.
	strength := " FOR NO KEY UPDATE SKIP LOCKED"
	if w.mode == Delete {
		strength = " FOR UPDATE SKIP LOCKED"
	}
	return w.keys.Which(ctx, w.tx, rows, cond+strength)
}

// unlocked changes the rows that nobody else has locked, and reports which are
// still due. It writes nothing if all are locked.
func (w writer) unlocked(ctx context.Context, rows [][]byte) (changed int64, due []bool, err error) {
	ours, err := w.lock(ctx, rows, w.due())
	if err != nil {
		return 0, nil, err
	}
	if changed, err = w.all(ctx, table.Those(rows, ours, true)); err == nil && w.pinned {
		err = w.confirm(ctx, table.Those(rows, ours, true))
	}
	if err != nil {
		return 0, nil, err
	}
	rest, err := w.keys.Which(ctx, w.tx, table.Those(rows, ours, false), w.due())
	if err != nil {
		return 0, nil, err
	}
	due = make([]bool, len(rows))
	for i := range rows {
		if !ours[i] {
			due[i], rest = rest[0], rest[1:]
		}
	}
	return changed, due, nil
}
