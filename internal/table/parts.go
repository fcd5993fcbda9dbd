package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// partLocks keeps a part small where the lock table would allow more. Each partition
// gets a copy of the part's condition, so planning time grows with the square of its size.
const partLocks = 160

// Part is as much of a table as one transaction may scan: all of it, unless it has
// many partitions. A role needs no grant on a partition that it reads through the root,
// so a part is a condition by which the planner prunes the others.
type Part struct {
	Heaps []Heap

	layout *layout
	leaves []*relation // nil for the whole table
	locks  lockSet
	// direct says that the part is one partition, which only values of its key prune
	// to. Those are read from the partition itself.
	direct bool
}

// Parts divides t, oldest partitions first. It may leave out those that are empty.
func Parts(ctx context.Context, q pg.Querier, t decode.Table) ([]Part, error) {
	heaps, err := Heaps(ctx, q, t)
	if err != nil {
		return nil, err
	}
	return PartsOf(ctx, q, t, heaps)
}

// PartsOf is Parts for some of t's heaps. It returns at least one part.
func PartsOf(ctx context.Context, q pg.Querier, t decode.Table, heaps []Heap) ([]Part, error) {
	if !t.Partitioned {
		return []Part{{Heaps: heaps}}, nil
	}
	l, err := layoutOf(ctx, q, t)
	if err != nil {
		return nil, err
	}
	if l.small() {
		return []Part{{Heaps: heaps, layout: l, locks: l.all}}, nil
	}
	var leaves []*relation
	byOID := map[uint32]Heap{}
	for _, h := range heaps {
		if leaf := l.byOID[h.OID]; leaf != nil && h.Pages > 0 {
			leaves, byOID[h.OID] = append(leaves, leaf), h
		}
	}
	parts := l.parts(leaves)
	for i, p := range parts {
		for _, leaf := range p.leaves {
			parts[i].Heaps = append(parts[i].Heaps, byOID[leaf.oid])
		}
	}
	return parts, l.checkDirect(ctx, q, parts)
}

func (l *layout) parts(leaves []*relation) []Part {
	var parts []Part
	var prunable []*cluster
	for _, c := range l.clusters(leaves) {
		if c.locks.count() <= l.mostLocks() {
			prunable = append(prunable, c)
			continue
		}
		for _, leaf := range c.leaves {
			parts = append(parts, Part{layout: l, leaves: []*relation{leaf}, locks: lockSetOf(leaf.ancestry()), direct: true})
		}
	}
	for _, c := range pack(prunable, min(partLocks, l.usualLocks())) {
		parts = append(parts, Part{layout: l, leaves: c.leaves, locks: c.locks})
	}
	if len(parts) == 0 {
		// An empty table is read too, so that a missing privilege shows.
		return []Part{{layout: l, leaves: []*relation{}}}
	}
	return parts
}

// CheckScannable returns a configuration error if the role could not scan t, were
// there rows in all its partitions.
func CheckScannable(ctx context.Context, q pg.Querier, t decode.Table) error {
	if !t.Partitioned {
		return nil
	}
	l, err := layoutOf(ctx, q, t)
	if err != nil || l.small() {
		return err
	}
	return l.checkDirect(ctx, q, l.parts(l.leaves))
}

// checkDirect fails if one of the direct parts cannot be read.
func (l *layout) checkDirect(ctx context.Context, q pg.Querier, parts []Part) error {
	var oids []uint32
	for _, p := range parts {
		if p.direct {
			oids = append(oids, p.leaves[0].oid)
		}
	}
	if len(oids) == 0 {
		return nil
	}
	var role string
	var schema *string
	var setting int
	err := q.QueryRow(ctx, `SELECT current_user, current_setting('max_locks_per_transaction')::int, (SELECT relnamespace::regnamespace::text
		FROM pg_class WHERE oid = ANY ($1) AND NOT (has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')) LIMIT 1)`,
		oids).Scan(&role, &setting, &schema)
	if err != nil || schema == nil && l.columns != nil {
		return err
	}
	fix := fmt.Sprintf("raise max_locks_per_transaction to %d", setting*(l.all.count()/l.mostLocks()+1))
	if l.columns != nil {
		fix += fmt.Sprintf(", or let walpost read them one by one: GRANT USAGE ON SCHEMA %[1]s TO %[2]s; "+
			"and GRANT SELECT to %[2]s on each partition, such as %[3]s", *schema, pg.Quote(role), l.byOID[oids[0]].sql())
	}
	return exit.Config("Postgres can scan the partitions of %s only all at once, which takes up to %d of the server's %d locks "+
		"and could make other sessions fail: %s", l.table.SQL(), l.all.count(), l.lockTable, fix)
}

// Whole reports whether the part is the whole table.
func (p Part) Whole() bool { return p.leaves == nil }

// Where returns the condition that a row is in the part and meets filter, which
// is a condition on t alone. q must be in a Careful transaction, which then holds the part's locks.
func (p Part) Where(ctx context.Context, q pg.Querier, filter string) (string, error) {
	if p.Whole() {
		return filter, nil
	}
	within, err := p.Within(ctx, q, filter)
	return filter + " AND " + within, err
}

// eachPart calls read with the result of Where for each part, and keeps none of its locks.
func eachPart(ctx context.Context, tx pgx.Tx, parts []Part, filter string, read func(where string) error) error {
	for _, part := range parts {
		err := Briefly(ctx, tx, func() error {
			where, err := part.Where(ctx, tx, filter)
			if err != nil {
				return err
			}
			return read(where)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Within returns a condition that holds for the part's rows that meet filter, and for none outside the part.
func (p Part) Within(ctx context.Context, q pg.Querier, filter string, args ...any) (string, error) {
	if p.Whole() {
		return "true", nil
	}
	if !p.direct {
		constraints, err := p.layout.constraintsOf(ctx, q, p.leaves)
		return p.layout.unindexed(constraints), err
	}
	columns := make([]string, len(p.layout.columns))
	for i, col := range p.layout.columns {
		columns[i] = col.Name
	}
	rows, _ := q.Query(ctx, fmt.Sprintf("SELECT DISTINCT %s FROM %s t WHERE %s", each(columns, Ref), p.leaves[0].sql(), filter),
		append([]any{Afresh}, args...)...)
	values, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) ([][]byte, error) {
		value := slices.Clone(row.RawValues())
		for i := range value {
			value[i] = slices.Clone(value[i])
		}
		return value, nil
	})
	return p.layout.unindexed(p.layout.hasValue(values)), err
}

// constraintsOf returns the condition that a row belongs in one of the partitions, and
// may lock them. It leaves out any that has been dropped or detached.
func (l *layout) constraintsOf(ctx context.Context, q pg.Querier, leaves []*relation) (string, error) {
	if slices.ContainsFunc(leaves, (*relation).unconstrained) {
		return "true", nil
	}
	var oids []uint32
	var wide []string
	described := map[*relation]bool{}
	for _, leaf := range leaves {
		d := leaf.wideDefault()
		if d == nil {
			oids = append(oids, leaf.oid)
			continue
		}
		if described[d] {
			continue
		}
		constraint, err := l.wideConstraint(ctx, q, d)
		if err != nil {
			return "", err
		}
		described[d], wide = true, append(wide, constraint)
	}
	// Unlike the catalog's tables, these functions see past the transaction's snapshot.
	rows, _ := q.Query(ctx, `SELECT coalesce(pg_get_partition_constraintdef(o), 'false') FROM unnest($1::oid[]) o
		WHERE pg_partition_root(o) = $2::oid`, oids, l.root.oid)
	constraints, err := pgx.CollectRows(rows, pgx.RowTo[string])
	return anyOf(append(constraints, wide...)), err
}

// unconstrained reports whether every row belongs in r: it is the root, or a default partition with no sibling.
func (r *relation) unconstrained() bool {
	return r.parent == nil || r.bound == defaultBound && len(r.parent.children) == 1 && r.parent.unconstrained()
}

// hasValue is the condition that the partition key has one of the values. Each
// holds the text of l.columns, with nil for NULL.
func (l *layout) hasValue(values [][][]byte) string {
	var terms, listed []string
	for _, value := range values {
		if len(value) == 1 && value[0] != nil {
			listed = append(listed, pg.Literal(string(value[0])))
			continue
		}
		equal := make([]string, len(value))
		for i, col := range l.columns {
			equal[i] = fmt.Sprintf("%s = %s::%s", col.ref(), pg.Literal(string(value[i])), col.Type)
			if value[i] == nil {
				equal[i] = Ref(col.Name) + " IS NULL"
			}
		}
		terms = append(terms, allOf(equal))
	}
	if listed != nil {
		terms = append(terms, fmt.Sprintf("%s = ANY (ARRAY[%s]::%s[])", l.columns[0].ref(), strings.Join(listed, ", "), l.columns[0].Type))
	}
	return anyOf(terms)
}

func (c keyColumn) ref() string { return Ref(c.Name) + "::" + c.Type }

// unindexed returns cond in a form that prunes as well, but that no index can serve.
// With old statistics the planner would otherwise take an index on the partition
// key, and read a whole partition for each page or row that is wanted.
func (l *layout) unindexed(cond string) string {
	if l.never == "" || cond == "false" {
		return cond
	}
	return anyOf([]string{l.never, cond})
}

func anyOf(terms []string) string {
	if len(terms) == 0 {
		return "false"
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func allOf(terms []string) string { return "(" + strings.Join(terms, " AND ") + ")" }
