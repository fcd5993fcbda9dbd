package table

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// Keys writes the SQL that finds rows by their addresses, as in Event.Row. A
// statement's first parameters are the arrays from Args, one for each column.
//
// Given a composite key, the planner may take another index that has one of its
// columns. If a batch's rows share that column, as they share a tenant or a now(),
// each probe then reads them all. So each row's place is first found in the key's
// order, which only its own index gives, and the row is then fetched from there.
type Keys struct {
	table   string
	columns []string
	// Base types with no modifier: a cast to the column's own type could cut a
	// value short, or trip over a domain's constraint that is newer than the row.
	// There is one more if the addresses are pinned.
	types []string

	// The rest is set only for a partitioned table.
	layout  *layout
	grouped bool   // the keys are Within a group
	where   string // prunes partitions, unless it is empty
}

// byPlace has the planner prefer an index's order to a sort, and a ctid to any index.
const byPlace = "SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off; SET LOCAL cpu_index_tuple_cost = 100"

// byProbe keeps the planner from scanning a partition that pruning has left alone. In a
// join, Postgres 18 disregards enable_seqscan for that one.
const byProbe = "SET LOCAL seq_page_cost = 100000"

// NewKeys prepares to find rows of t by the named columns. q must be in a Careful
// transaction.
func NewKeys(ctx context.Context, q pg.Querier, t decode.Table, columns []string) (Keys, error) {
	if len(columns) == 0 {
		return Keys{}, fmt.Errorf("%s has no indexed key to find rows by", t.SQL())
	}
	oids := make([]uint32, len(columns))
	for i, name := range columns {
		col, ok := column(t, name)
		if !ok {
			return Keys{}, fmt.Errorf("%s has lost its key column %s", t.SQL(), pg.Quote(name))
		}
		oids[i] = col.Type
	}
	k := Keys{table: t.SQL(), columns: columns}
	if t.Partitioned {
		if err := k.learnLayout(ctx, q, t); err != nil {
			return k, err
		}
	}
	if k.Composite() {
		if _, err := q.Exec(ctx, byPlace); err != nil {
			return k, err
		}
	}
	var err error
	k.types, err = TypeNames(ctx, q, oids)
	return k, err
}

// TypeNames spells types with no modifier.
func TypeNames(ctx context.Context, q pg.Querier, oids []uint32) (types []string, err error) {
	err = q.QueryRow(ctx, "SELECT array_agg(format_type(o, -1) ORDER BY n) FROM unnest($1::oid[]) WITH ORDINALITY u(o, n)", oids).Scan(&types)
	return types, err
}

func (k *Keys) learnLayout(ctx context.Context, q pg.Querier, t decode.Table) (err error) {
	if k.layout, err = layoutOf(ctx, q, t); err != nil {
		return err
	}
	if k.limited() {
		k.where = k.hasAnyArgument()
	}
	_, err = q.Exec(ctx, byProbe)
	return err
}

// limited reports whether a statement may take only a few addresses, since each could lock another partition.
func (k Keys) limited() bool { return k.layout != nil && !k.grouped && !k.layout.small() }

// hasAnyArgument is the condition that the partition key is that of one of the addresses.
// A statement that is planned Afresh prunes by it.
func (k Keys) hasAnyArgument() string {
	l := k.layout
	places := l.placesIn(k.columns)
	switch len(places) {
	case 0:
		return ""
	case 1:
		return l.unindexed(fmt.Sprintf("%s = ANY ($%d::%s[])", l.columns[0].ref(), places[0]+1, l.columns[0].Type))
	}
	terms := make([]string, l.mostValues())
	for n := range terms {
		equal := make([]string, len(places))
		for i, col := range l.columns {
			equal[i] = fmt.Sprintf("%s = ($%d::%s[])[%d]", col.ref(), places[i]+1, col.Type, n+1)
		}
		terms[n] = allOf(equal)
	}
	return l.unindexed(anyOf(terms))
}

// Within returns keys for the rows of g, which lock only its partitions.
func (k Keys) Within(g Group) Keys {
	k.grouped, k.where = true, g.where
	return k
}

// eachGroup calls read for each group of rows, and keeps none of its locks.
func (k Keys) eachGroup(ctx context.Context, q pg.Querier, rows [][]byte, read func(Group) error) error {
	if k.layout == nil {
		return Briefly(ctx, q, func() error { return read(Group{}) })
	}
	groups, err := k.split(ctx, q, rows)
	if err != nil {
		return err
	}
	for _, g := range groups {
		if err := Briefly(ctx, q, func() error { return read(g) }); err != nil {
			return err
		}
	}
	return nil
}

// Composite reports whether rows are fetched by their place. A statement then misses
// a row that is updated as it runs.
func (k Keys) Composite() bool { return len(k.columns) > 1 }

// Pinned returns keys for addresses that have been through Pin.
func (k Keys) Pinned() Keys {
	k.types = append(k.types[:len(k.columns):len(k.columns)], "xid")
	return k
}

// check fails if one of rows is not an address by these keys.
func (k Keys) check(rows [][]byte) error {
	for _, row := range rows {
		if bytes.Count(row, []byte{event.RowSeparator}) != len(k.types)-1 {
			return fmt.Errorf("a row's address predates the key (%s)", QuoteAll(k.columns))
		}
	}
	return nil
}

// Args returns a query's arguments for rows, Afresh first. If the table has many
// partitions and the keys are not Within a group, they are for only the first few rows.
func (k Keys) Args(rows [][]byte) ([]any, error) {
	if k.limited() {
		if k.where == "" {
			return nil, fmt.Errorf("%s has too many partitions to look in all of them for the key (%s)", k.table, QuoteAll(k.columns))
		}
		rows = rows[:min(len(rows), k.layout.mostValues())]
	}
	if err := k.check(rows); err != nil {
		return nil, err
	}
	var size int
	for _, row := range rows {
		size += len(row)
	}
	arrays := make([]array, len(k.types))
	for i := range arrays {
		arrays[i].Grow(size/len(arrays) + len(`"",`)*len(rows) + 1)
	}
	for _, row := range rows {
		for i := range arrays {
			var cell []byte
			cell, row, _ = bytes.Cut(row, []byte{event.RowSeparator})
			arrays[i].add(cell)
		}
	}
	args := []any{Afresh}
	for i := range arrays {
		args = append(args, arrays[i].end())
	}
	return args, nil
}

// List is a FROM item named k, with a row for each address. k.n counts from 1.
func (k Keys) List() string {
	arrays, aliases := k.arrays(nil)
	return k.placed(fmt.Sprintf("unnest(%s) WITH ORDINALITY k(%s, n)", arrays, aliases))
}

// Joined is List for a join by Probe, with k.walpost_x0 onwards from any further arrays.
// A partition's constraint does not qualify its columns, so k has none with a likely name.
func (k Keys) Joined(further ...string) string {
	arrays, aliases := k.arrays(further)
	return k.placed(fmt.Sprintf("unnest(%s) k(%s)", arrays, aliases))
}

func (k Keys) arrays(further []string) (parameters, columns string) {
	var arrays, aliases []string
	for i, typ := range k.types {
		arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, typ))
		aliases = append(aliases, fmt.Sprintf("walpost_c%d", i))
	}
	for i, array := range further {
		arrays, aliases = append(arrays, array), append(aliases, fmt.Sprintf("walpost_x%d", i))
	}
	return strings.Join(arrays, ", "), strings.Join(aliases, ", ")
}

// placed adds each row's place to a FROM item named k, if the key is composite.
func (k Keys) placed(list string) string {
	if !k.Composite() {
		return list
	}
	// A plain = would let the planner drop the ORDER BY. Before 17, an ordered scan
	// uses ANY only on the first column, so the others need BETWEEN as well.
	terms := k.compare(anyOfOne)
	for i := 1; i < len(terms); i++ {
		terms[i] += fmt.Sprintf(" AND %s BETWEEN k.walpost_c%d AND k.walpost_c%[2]d", k.ref(i), i)
	}
	return fmt.Sprintf("(SELECT k.*, (SELECT t.ctid FROM %s t WHERE %s ORDER BY %s LIMIT 1) AS walpost_c_tid FROM %s OFFSET 0) k",
		k.table, k.pruned(terms...), each(k.columns, Ref), list)
}

const anyOfOne = "ANY(ARRAY[k.walpost_c%d])"

// Match is the condition, in a subquery run for each row of List, that finds it.
func (k Keys) Match() string { return k.finds("k.walpost_c%d") }

// Probe is Match for a join with Joined. Its key can be neither hashed nor merged,
// which, with no sequential scan, leaves the planner a probe for each address.
func (k Keys) Probe() string { return k.finds(anyOfOne) }

// Join returns what a statement on all the addressed rows needs beside the
// table: a FROM item, which may be empty, and a condition.
func (k Keys) Join() (from, cond string) {
	if len(k.types) == 1 {
		return "", k.pruned(k.inFirstArray())
	}
	return k.Joined(), k.Probe()
}

// inFirstArray is the condition that the key's first column has one of the first parameter's values.
func (k Keys) inFirstArray() string {
	// The subquery spares the planner an estimate for every element.
	return fmt.Sprintf("%s = ANY((SELECT $1::%[2]s[])::%[2]s[])", k.ref(0), k.types[0])
}

// pruned is the condition that a row meets all terms, and is in a partition that may be locked.
func (k Keys) pruned(terms ...string) string {
	if k.where != "" {
		terms = append(terms, k.where)
	}
	return strings.Join(terms, " AND ")
}

func (k Keys) finds(to string) string {
	terms := k.compare(to) // beside a place, these pick the partition
	if k.Composite() {
		terms = append(terms, "t.ctid = k.walpost_c_tid")
	}
	if pin := len(k.columns); pin < len(k.types) {
		terms = append(terms, fmt.Sprintf("k.walpost_c%d IN ('0', t.xmin)", pin))
	}
	return k.pruned(terms...)
}

func (k Keys) compare(to string) []string {
	terms := make([]string, len(k.columns))
	for i := range terms {
		terms[i] = k.ref(i) + " = " + fmt.Sprintf(to, i)
	}
	return terms
}

func (k Keys) ref(i int) string { return Ref(k.columns[i]) + "::" + k.types[i] }

// Versions returns, for each address, the xmin of the row that is there and meets
// cond, or 0. Within a group, the condition may end in a locking clause.
func (k Keys) Versions(ctx context.Context, q pg.Querier, rows [][]byte, cond string) ([]uint32, error) {
	if k.layout == nil || k.grouped {
		return k.versions(ctx, q, rows, cond)
	}
	versions := make([]uint32, len(rows))
	err := k.eachGroup(ctx, q, rows, func(g Group) error {
		found, err := k.Within(g).versions(ctx, q, Pick(g, rows), cond)
		for i, xmin := range found {
			if xmin != 0 {
				versions[g.place(i)] = xmin
			}
		}
		return err
	})
	return versions, err
}

func (k Keys) versions(ctx context.Context, q pg.Querier, rows [][]byte, cond string) ([]uint32, error) {
	args, err := k.Args(rows)
	if err != nil {
		return nil, err
	}
	found, _ := q.Query(ctx, fmt.Sprintf("SELECT k.n, r.xmin FROM %s, LATERAL (SELECT t.xmin FROM %s t WHERE %s AND %s OFFSET 0) r",
		k.List(), k.table, k.Match(), cond), args...)
	versions := make([]uint32, len(rows))
	var n int
	var xmin uint32
	_, err = pgx.ForEachRow(found, []any{&n, &xmin}, func() error {
		versions[n-1] = xmin
		return nil
	})
	return versions, err
}

// Which reports, for each address, whether Versions finds a row.
func (k Keys) Which(ctx context.Context, q pg.Querier, rows [][]byte, cond string) ([]bool, error) {
	versions, err := k.Versions(ctx, q, rows, cond)
	which := make([]bool, len(versions))
	for i, xmin := range versions {
		which[i] = xmin != 0
	}
	return which, err
}
