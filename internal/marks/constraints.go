package marks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// examiner looks for constraints that marks would violate. Postgres checks those only
// as it changes a row, and trying that would lock the row and fire its triggers.
type examiner struct {
	models
	q       pg.Querier
	markers []string
	// triggers is the source and arguments of the triggers that can change a row as it is written.
	triggers string
}

// tree names the table $1 and its partitions.
const tree = `WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) `

// checkConstraints returns a configuration error for each constraint that marks would violate.
func checkConstraints(ctx context.Context, q pg.Querier, m *decode.Mapping) error {
	ms, err := newModels(ctx, q, m)
	if err != nil {
		return fmt.Errorf("check the constraints of %s: %w", m.Table.SQL(), err)
	}
	e := examiner{models: ms, q: q}
	for _, k := range m.Markers {
		e.markers = append(e.markers, k.Column.Name)
	}
	faults, err := e.examine(ctx)
	if err != nil {
		return fmt.Errorf("check the constraints of %s: %w", m.Table.SQL(), err)
	}
	return errors.Join(faults...)
}

func (e *examiner) examine(ctx context.Context) (faults []error, err error) {
	const beforeEachRow = "3"
	err = e.q.QueryRow(ctx, tree+`SELECT coalesce(lower(string_agg(DISTINCT prosrc || encode(tgargs, 'escape'), ' ')), '')
		FROM tree JOIN pg_trigger ON tgrelid = tree.oid JOIN pg_proc p ON p.oid = tgfoid
		WHERE tgtype & `+beforeEachRow+` = `+beforeEachRow+` AND tgenabled IN ('O', 'A')`, e.m.Table.OID).Scan(&e.triggers)
	if err != nil {
		return nil, err
	}
	for _, examine := range []func(context.Context) ([]error, error){e.domains, e.checks, e.foreignKeys, e.uniqueIndexes} {
		more, err := examine(ctx)
		if err != nil {
			return nil, err
		}
		faults = append(faults, more...)
	}
	return faults, nil
}

// fault says that a mark would violate what, and gives fix as the first way out.
func (e *examiner) fault(what, fix string) error {
	sets := make([]string, len(e.m.Markers))
	for i, k := range e.m.Markers {
		sets[i] = pg.Quote(k.Column.Name) + " = " + pg.Literal(k.Done)
		if k.Timestamp {
			sets[i] = pg.Quote(k.Column.Name) + " = now()"
		}
	}
	return exit.Config("marking a row of %s sets only %s, which would violate %s: %s, or choose --after-publish keep or delete",
		e.m.Table.SQL(), strings.Join(sets, " and "), what, fix)
}

const otherValue = "name another value with --published-value"

// others returns the columns that are not markers.
func (e *examiner) others(columns []string) []string {
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return slices.Contains(e.markers, name) })
}

func (e *examiner) domains(ctx context.Context) (faults []error, err error) {
	const checkViolation = "23514"
	marked := e.marked(nil)
	for _, k := range e.m.Markers {
		if k.Column.SQLType == e.types[k.Column.Name] {
			continue
		}
		err := readOnly(ctx, e.q, func() error {
			_, err := e.q.Exec(ctx, fmt.Sprintf("SELECT %s::%s", marked[k.Column.Name], k.Column.SQLType))
			return err
		})
		refusal, ok := errors.AsType[*pgconn.PgError](err)
		switch {
		case ok && refusal.Code == checkViolation:
			what := fmt.Sprintf("constraint %s of the domain %s", pg.Quote(refusal.ConstraintName), k.Column.SQLType)
			faults = append(faults, e.fault(what, "change that constraint, "+otherValue))
		case !ok && err != nil:
			return nil, err
		}
	}
	return faults, nil
}

// check is a CHECK of the table or of a partition.
type check struct {
	Name, Table, Condition string
	Columns                []string
}

// A CHECK that is NOT VALID is enforced on every row that is updated. One on a generated
// column or on the whole row is left out, since a model cannot give those values.
const checksSQL = tree + `
SELECT DISTINCT ON (3) conname::text, conrelid::regclass::text, pg_get_expr(conbin, conrelid), columns
FROM tree JOIN pg_constraint c ON conrelid = tree.oid,
LATERAL (SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
         WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attnum > 0 AND attgenerated = '') a(columns)
WHERE contype = 'c' AND (conrelid = $1 OR coninhcount = 0 AND columns && $2) AND cardinality(columns) = cardinality(conkey)
  AND to_jsonb(c)->>'conenforced' IS DISTINCT FROM 'false'
ORDER BY 3, conrelid`

func (e *examiner) checks(ctx context.Context) (faults []error, err error) {
	rows, _ := e.q.Query(ctx, checksSQL, e.m.Table.OID, e.markers)
	checks, err := pgx.CollectRows(rows, pgx.RowToStructByPos[check])
	if err != nil {
		return nil, err
	}
	onMarkers := slices.DeleteFunc(slices.Clone(checks), func(c check) bool {
		others := e.others(c.Columns)
		return len(others) == len(c.Columns) || slices.ContainsFunc(others, e.triggered)
	})
	if len(onMarkers) == 0 {
		return nil, nil
	}
	likely, err := e.likelyRow(ctx, checks)
	if err != nil {
		return nil, err
	}
	for _, c := range onMarkers {
		violated, err := e.violates(ctx, c, likely)
		if err != nil {
			return nil, err
		}
		if !violated {
			continue
		}
		fix := "change that constraint, " + otherValue
		if others := e.others(c.Columns); len(others) > 0 {
			fix = fmt.Sprintf("change that constraint, have a default or a trigger fill %s, "+
				"name every column that says a row is published with --column published=NAME,NAME", table.QuoteAll(others))
		}
		faults = append(faults, e.fault(fmt.Sprintf("constraint %s of %s, CHECK %s", pg.Quote(c.Name), c.Table, c.Condition), fix))
	}
	return faults, nil
}

// triggered reports whether a trigger may fill the column.
func (e *examiner) triggered(column string) bool {
	return strings.Contains(e.triggers, strings.ToLower(column))
}

// likelyRow is the inserted model, less the columns that a CHECK shows the application must fill.
func (e *examiner) likelyRow(ctx context.Context, checks []check) (model, error) {
	row := e.inserted()
	for _, c := range checks {
		v, err := e.inserted().judge(ctx, e.q, e.m.Table, c.Condition)
		if err != nil {
			return nil, err
		}
		if v != fails {
			continue
		}
		for _, name := range e.others(c.Columns) {
			delete(row, name)
		}
	}
	return row, nil
}

// violates reports whether marks would violate c.
func (e *examiner) violates(ctx context.Context, c check, likely model) (bool, error) {
	always, err := e.marked(nil).judge(ctx, e.q, e.m.Table, c.Condition)
	if err != nil || always != unknown {
		return always == fails, err
	}
	var found evidence
	v, err := e.marked(likely).judge(ctx, e.q, e.m.Table, c.Condition)
	if err != nil {
		return false, err
	}
	found.likelyFails = v == fails
	if err := e.tryRows(ctx, c, &found); err != nil {
		return false, err
	}
	if !found.showsFault() {
		return false, nil
	}
	found.marking, err = e.hasMarkingRelay(ctx)
	return found.showsFault(), err
}

// evidence is what is known of a CHECK whose outcome depends on columns that are not markers.
type evidence struct {
	likelyFails bool // for the row that an application is likely to insert
	// These say whether any of the newest rows would pass or fail once it is marked.
	pendingPasses, pendingFails, donePasses, doneFails bool
	marking                                            bool // a relay marks the table already
}

func (e evidence) showsFault() bool {
	switch {
	case e.pendingPasses:
		return false
	case e.marking:
		// Its own marks have passed, unless the rows show otherwise.
		return e.likelyFails && !e.donePasses && (e.pendingFails || e.doneFails)
	}
	// A row that is done proves nothing, since another poller may have set more columns.
	return e.likelyFails || e.pendingFails
}

// tryRows evaluates c on copies of the newest rows, as a mark would leave them.
func (e *examiner) tryRows(ctx context.Context, c check, found *evidence) error {
	marked := e.markedAt(nil, "statement_timestamp()")
	columns := make([]string, len(c.Columns))
	for i, name := range c.Columns {
		columns[i] = table.Ref(name)
		if value, ok := marked[name]; ok {
			columns[i] = value + " AS " + pg.Quote(name)
		}
	}
	err := readOnly(ctx, e.q, func() error {
		newest, err := table.Newest(ctx, e.q, e.m.Table)
		if err != nil {
			return err
		}
		return e.q.QueryRow(ctx, fmt.Sprintf(`SELECT count(*) FILTER (WHERE passes AND NOT done) > 0,
				count(*) FILTER (WHERE NOT passes AND NOT done) > 0,
				count(*) FILTER (WHERE passes AND done) > 0, count(*) FILTER (WHERE NOT passes AND done) > 0
			FROM (SELECT %s AS done, (SELECT (%s) IS NOT FALSE FROM (SELECT %s) marked) AS passes FROM %s t WHERE %s) r`,
			table.Done(e.m), c.Condition, strings.Join(columns, ", "), e.m.Table.SQL(), newest), table.Afresh,
		).Scan(&found.pendingPasses, &found.pendingFails, &found.donePasses, &found.doneFails)
	})
	if exit.Code(err) == exit.BadConfig {
		return nil // the role cannot scan the table, which marks do not need
	}
	return unlessRefused(err)
}

// hasMarkingRelay reports whether a relay that marks the table has been running.
func (e *examiner) hasMarkingRelay(ctx context.Context) (bool, error) {
	t := e.m.Table
	slots, err := checkpoint.Serving(ctx, e.q, wal.Covered{OID: t.OID, Schema: t.Schema, Name: t.Name})
	if err != nil {
		return false, unlessRefused(err)
	}
	for _, slot := range slots {
		row, err := checkpoint.Load(ctx, e.q, slot)
		if err != nil {
			return false, err
		}
		if row != nil && slices.Contains([]Mode{"", Mark}, Mode(row.Settings.AfterPublish)) && row.Batch > 0 {
			return true, nil
		}
	}
	return false, nil
}

// foreignKey is one that has a marker among its columns, and no other that can be NULL.
type foreignKey struct {
	Name, Table, Target    string
	Columns, TargetColumns []string
}

const foreignKeysSQL = tree + `
SELECT DISTINCT ON (3, 4, 5) conname::text, conrelid::regclass::text, confrelid::regclass::text, columns, targets
FROM tree JOIN pg_constraint c ON conrelid = tree.oid,
LATERAL (SELECT array_agg(a.attname::text ORDER BY n), array_agg(f.attname::text ORDER BY n), bool_and(a.attnotnull OR a.attname = ANY ($2))
         FROM unnest(conkey, confkey) WITH ORDINALITY k(own, target, n)
         JOIN pg_attribute a ON a.attrelid = conrelid AND a.attnum = own
         JOIN pg_attribute f ON f.attrelid = confrelid AND f.attnum = target) k(columns, targets, filled)
WHERE contype = 'f' AND conparentid = 0 AND columns && $2::text[] AND filled AND to_jsonb(c)->>'conenforced' IS DISTINCT FROM 'false'
  AND (SELECT relkind FROM pg_class WHERE oid = confrelid) = 'r'
ORDER BY 3, 4, 5, conrelid`

// foreignKeys can tell only if the role may read the table that a key refers to.
func (e *examiner) foreignKeys(ctx context.Context) (faults []error, err error) {
	rows, _ := e.q.Query(ctx, foreignKeysSQL, e.m.Table.OID, e.markers)
	keys, err := pgx.CollectRows(rows, pgx.RowToStructByPos[foreignKey])
	if err != nil {
		return nil, err
	}
	marked := e.marked(nil)
	for _, key := range keys {
		var terms []string
		for i, name := range key.Columns {
			if value, ok := marked[name]; ok {
				terms = append(terms, pg.Quote(key.TargetColumns[i])+" = "+value)
			}
		}
		var there bool
		ok, err := ask(ctx, e.q, fmt.Sprintf("SELECT EXISTS (SELECT FROM %s WHERE %s)", key.Target, strings.Join(terms, " AND ")), &there)
		if err != nil {
			return nil, err
		}
		if ok && !there {
			what := fmt.Sprintf("the foreign key %s of %s", pg.Quote(key.Name), key.Table)
			faults = append(faults, e.fault(what, fmt.Sprintf("insert that value into %s, %s", key.Target, otherValue)))
		}
	}
	return faults, nil
}

// uniqueIndex is one on plain columns.
type uniqueIndex struct {
	Name, Predicate string
	Columns         []string
}

const uniqueIndexesSQL = tree + `
SELECT DISTINCT ON (2, 3) indexrelid::regclass::text, coalesce(pg_get_expr(indpred, indrelid), 'true'), columns
FROM tree JOIN pg_index ON indrelid = tree.oid,
LATERAL (SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute
         WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])) a(columns)
WHERE indisunique AND indisready AND indexprs IS NULL AND (indpred IS NOT NULL OR columns && $2)
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid)
ORDER BY 2, 3, indexrelid`

func (e *examiner) uniqueIndexes(ctx context.Context) (faults []error, err error) {
	rows, _ := e.q.Query(ctx, uniqueIndexesSQL, e.m.Table.OID, e.markers)
	indexes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[uniqueIndex])
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		collide, err := e.collide(ctx, index)
		if err != nil {
			return nil, err
		}
		if !collide {
			continue
		}
		what := fmt.Sprintf("the unique index %s, which allows one marked row", index.Name)
		if others := e.others(index.Columns); len(others) > 0 {
			what += " for each " + table.QuoteAll(others)
		}
		faults = append(faults, e.fault(what, "replace it with one whose WHERE leaves marked rows out"))
	}
	return faults, nil
}

// collide reports whether rows that the index accepts as they are inserted would clash in it once marked.
func (e *examiner) collide(ctx context.Context, index uniqueIndex) (bool, error) {
	others := e.others(index.Columns)
	// Rows that are marked at different times differ in a timestamp.
	stamped := slices.ContainsFunc(e.m.Markers, func(k decode.Marker) bool {
		return k.Timestamp && slices.Contains(index.Columns, k.Column.Name)
	})
	if stamped || slices.ContainsFunc(others, e.mayDiffer) {
		return false, nil
	}
	marked, err := e.marked(nil).judge(ctx, e.q, e.m.Table, index.Predicate)
	if err != nil || marked != holds {
		return false, err
	}
	if len(others) == 0 {
		return true, nil
	}
	if len(others) == len(index.Columns) {
		waiting, err := e.waiting().judge(ctx, e.q, e.m.Table, index.Predicate)
		if err != nil || waiting == holds {
			return false, err
		}
	}
	// A key could have only one event. A relay that has been marking is left to show that.
	marking, err := e.hasMarkingRelay(ctx)
	return !marking, err
}

// mayDiffer is false for a column that the events of one aggregate share.
func (e *examiner) mayDiffer(name string) bool {
	return !slices.ContainsFunc([]decode.Role{decode.Key, decode.AggregateType, decode.EventType, decode.Topic}, func(role decode.Role) bool {
		col, ok := e.m.Column(role)
		return ok && col.Name == name && !col.Unique
	})
}
