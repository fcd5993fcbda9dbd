package table

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// layout is a table's partition tree. A table with no partitions is a tree of one.
//
// The planner locks every partition that it cannot prune, and each of its indexes,
// until the transaction ends. Those locks fill a table that all sessions share, and
// the application's statements fail once it is full. The layout says how many locks
// a condition leads to, so that work can be divided.
type layout struct {
	table  decode.Table
	root   *relation
	byOID  map[uint32]*relation
	leaves []*relation // oldest first
	all    lockSet
	// valueLocks[i] is the most locks that listing i+1 values of the partition key can
	// take. It ends where they become too many.
	valueLocks []int
	// lockTable is the size of the server's lock table.
	lockTable int

	// columns are those of every level's partition key. They are nil unless giving
	// each a value prunes to one partition.
	columns []keyColumn
	// never is a condition that prunes every partition at every level, and that no
	// index can serve. It is empty if none is known.
	never string

	parents []uint32
	version int64 // the sum over the tree's rows of pg_inherits
	asOf    event.LSN
	readAt  time.Time
}

// relation is a table or a partition.
type relation struct {
	oid, parentOID uint32
	schema, name   string
	bound          string // FOR VALUES ..., or DEFAULT
	locks          int    // one for itself, and one for each index
	identity       string // what decides whether its replica identity allows a change

	// A partitioned relation has these.
	strategy string // as in pg_partitioned_table
	key      string
	keyWidth int
	// expression is the key as SQL, if it has one part that comparisons prune by.
	expression string

	gaps string // kept by wideConstraint

	parent   *relation
	children []*relation
	byBound  map[string]*relation
}

// keyColumn is a column of a partition key.
type keyColumn struct {
	Name     string
	Type     string // as in Keys.types
	Declared string // the column's own type and collation
}

const (
	hashStrategy  = "h"
	rangeStrategy = "r"
	defaultBound  = "DEFAULT"

	// layoutLife is how long a new index or a new lock setting can go unnoticed.
	layoutLife = time.Minute
)

// usualLocks is how many locks one transaction may take.
func (l *layout) usualLocks() int { return l.lockTable / 8 }

// mostLocks is how many it may take for partitions that no condition tells apart.
func (l *layout) mostLocks() int { return l.lockTable / 2 }

// small reports whether one transaction may lock the whole table.
func (l *layout) small() bool { return !l.table.Partitioned || l.all.count() <= l.usualLocks() }

// layoutOf returns t's layout, which the connection keeps between calls. It leaves no lock.
func layoutOf(ctx context.Context, q pg.Querier, t decode.Table) (*layout, error) {
	kept := keptLayouts(q)
	l := kept[t.OID]
	current := l != nil && l.asOf == t.AsOf && l.table.SQL() == t.SQL() && time.Since(l.readAt) < layoutLife
	if current && !t.Partitioned {
		return l, nil
	}
	err := Briefly(ctx, q, func() (err error) {
		if current {
			current, err = l.hasSamePartitions(ctx, q)
		}
		if err != nil || current {
			return err
		}
		l, err = readLayout(ctx, q, t)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list the partitions of %s: %w", t.SQL(), err)
	}
	kept[t.OID] = l
	return l, nil
}

// keptLayouts returns the layouts that q's connection has read.
func keptLayouts(q pg.Querier) map[uint32]*layout {
	const name = "walpost.layouts"
	conn := ConnOf(q)
	if conn == nil {
		return map[uint32]*layout{}
	}
	data := conn.PgConn().CustomData()
	kept, ok := data[name].(map[uint32]*layout)
	if !ok {
		kept = map[uint32]*layout{}
		data[name] = kept
	}
	return kept
}

// ConnOf returns the connection that q is, or is a transaction of, and otherwise nil.
func ConnOf(q pg.Querier) *pgx.Conn {
	if tx, ok := q.(pgx.Tx); ok {
		return tx.Conn()
	}
	conn, _ := q.(*pgx.Conn)
	return conn
}

const inheritsVersion = "inhrelid::bigint + pg_inherits.xmin::text::bigint"

func (l *layout) hasSamePartitions(ctx context.Context, q pg.Querier) (same bool, err error) {
	err = q.QueryRow(ctx, "SELECT coalesce(sum("+inheritsVersion+"), 0) = $2 FROM pg_inherits WHERE inhparent = ANY ($1)",
		l.parents, l.version).Scan(&same)
	return same, err
}

// Unlike pg_partition_tree, this holds no lock.
const relationsSQL = `
WITH RECURSIVE tree(oid, parent, version) AS (
    SELECT $1::oid, 0::oid, 0::bigint
    UNION ALL SELECT inhrelid, inhparent, ` + inheritsVersion + ` FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT tree.oid, parent, version, c.*
FROM tree, LATERAL (
    SELECT (SELECT nspname::text FROM pg_namespace WHERE oid = relnamespace), relname::text, coalesce(pg_get_expr(relpartbound, 0), ''),
           1 + i.indexes,
           concat_ws(' ', relreplident, i.identifies, relnamespace, ARRAY(SELECT prpubid FROM pg_publication_rel WHERE prrelid = c.oid)),
           coalesce(partstrat::text, ''), coalesce(pg_get_partkeydef(partrelid), ''), coalesce(partnatts, 0)
    FROM pg_class c LEFT JOIN pg_partitioned_table ON partrelid = c.oid,
    LATERAL (SELECT count(*), bool_or(indisprimary OR indisreplident) FROM pg_index WHERE indrelid = c.oid) i(indexes, identifies)
    WHERE c.oid = tree.oid OFFSET 0) c
ORDER BY tree.oid`

func readLayout(ctx context.Context, q pg.Querier, t decode.Table) (*layout, error) {
	l := &layout{table: t, byOID: map[uint32]*relation{}, all: lockSet{}, asOf: t.AsOf, readAt: time.Now()}
	err := q.QueryRow(ctx, `SELECT current_setting('max_locks_per_transaction')::bigint
		* (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int)`).Scan(&l.lockTable)
	if err != nil {
		return nil, err
	}
	rows, _ := q.Query(ctx, relationsSQL, t.OID)
	relations, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*relation, error) {
		var r relation
		var version int64
		err := row.Scan(&r.oid, &r.parentOID, &version, &r.schema, &r.name, &r.bound, &r.locks, &r.identity, &r.strategy, &r.key, &r.keyWidth)
		l.version += version
		return &r, err
	})
	if err != nil {
		return nil, err
	}
	if len(relations) == 0 {
		// The table is gone, which the first statement on it will say.
		relations = []*relation{{oid: t.OID, locks: 1}}
	}
	l.link(relations)
	if !t.Partitioned {
		return l, nil
	}
	return l, l.readKeys(ctx, q)
}

func (l *layout) link(relations []*relation) {
	for _, r := range relations {
		l.byOID[r.oid], l.all[r.oid] = r, r.locks
		if r.strategy == "" {
			l.leaves = append(l.leaves, r)
			continue
		}
		r.byBound = map[string]*relation{}
		l.parents = append(l.parents, r.oid)
	}
	l.root = l.byOID[l.table.OID]
	for _, r := range relations {
		r.parent = l.byOID[r.parentOID]
		if r.parent != nil && r.parent.strategy != "" {
			r.parent.children = append(r.parent.children, r)
			r.parent.byBound[r.bound] = r
		}
	}
	l.valueLocks = []int{l.root.mostLocks(1)}
	for n := 2; n <= groupValues; n++ {
		locks := l.root.mostLocks(n)
		if locks > l.usualLocks() {
			break
		}
		l.valueLocks = append(l.valueLocks, locks)
	}
}

// mostLocks is the most that listing n values can take at and below r. Each level is
// pruned on its own, so every partition that is left keeps a child for every value.
func (r *relation) mostLocks(n int) int {
	below := make([]int, len(r.children))
	for i, child := range r.children {
		below[i] = child.mostLocks(n)
	}
	slices.Sort(below)
	total := r.locks
	for _, locks := range below[max(0, len(below)-n):] {
		total += locks
	}
	return total
}

// keysSQL has a row for each part of each partition key. Postgres prunes by a
// comparison only under the key's own collation and operator class.
const keysSQL = `
SELECT partrelid, coalesce(attname::text, ''), coalesce(format_type(k.base, -1), ''),
       concat(format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation::text),
       coalesce(attcollation = partcollation[i] AND opcdefault, false),
       CASE WHEN NOT opcdefault THEN NULL
            WHEN attname IS NOT NULL THEN format('%I::%s', attname, format_type(k.base, -1))
            WHEN partnatts = 1 THEN '(' || pg_get_expr(partexprs, partrelid) || ')'
       END || coalesce(' COLLATE ' || nullif(partcollation[i], 0)::regcollation::text, '')
FROM pg_partitioned_table CROSS JOIN generate_series(0, partnatts - 1) i
JOIN pg_opclass c ON c.oid = partclass[i]
LEFT JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[i]
LEFT JOIN unnest($2::name[], $3::oid[]) k(name, base) ON k.name = attname
WHERE partrelid = ANY ($1) ORDER BY partrelid, i`

// readKeys fills in columns and never.
func (l *layout) readKeys(ctx context.Context, q pg.Querier) error {
	types := make([]uint32, len(l.table.Columns))
	for i, col := range l.table.Columns {
		types[i] = col.Type
	}
	var (
		parent     uint32
		col        keyColumn
		prunes     bool
		expression *string
		terms      []string
	)
	byValue, covered := true, map[uint32]bool{}
	rows, _ := q.Query(ctx, keysSQL, l.parents, names(l.table.Columns), types)
	_, err := pgx.ForEachRow(rows, []any{&parent, &col.Name, &col.Type, &col.Declared, &prunes, &expression}, func() error {
		byValue = byValue && prunes && col.Type != ""
		if !slices.Contains(l.columns, col) {
			l.columns = append(l.columns, col)
		}
		if expression == nil || col.Name != "" && col.Type == "" {
			return nil
		}
		covered[parent] = true
		if r := l.byOID[parent]; r.keyWidth == 1 {
			r.expression = *expression
		}
		if term := *expression + " = ALL (NULL)"; !slices.Contains(terms, term) {
			terms = append(terms, term)
		}
		return nil
	})
	if !byValue {
		l.columns = nil
	}
	if len(covered) == len(l.parents) {
		l.never = allOf(terms)
	}
	return err
}

// ancestry returns the relations from the root down to r.
func (r *relation) ancestry() []*relation {
	if r.parent == nil {
		return []*relation{r}
	}
	return append(r.parent.ancestry(), r)
}

func (r *relation) sql() string { return pgx.Identifier{r.schema, r.name}.Sanitize() }
