package table

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// groupValues is the most values of the partition key that one statement lists.
const groupValues = 64

// Group is some addressed rows that one statement can reach with a bounded number of locks.
type Group struct {
	places []int  // among the rows that were split; nil for all
	where  string // empty if it prunes nothing

	locks     lockSet
	moreLocks int // on partitions that are not known
	limit     int
}

// Pick returns those of items, which stand for the rows that were split, that are in g.
func Pick[T any](g Group, items []T) []T {
	if g.places == nil {
		return items
	}
	picked := make([]T, len(g.places))
	for i, place := range g.places {
		picked[i] = items[place]
	}
	return picked
}

// place returns where the group's i-th row stands among those that were split.
func (g Group) place(i int) int {
	if g.places == nil {
		return i
	}
	return g.places[i]
}

// Split divides addresses of t's rows into groups, and leaves no lock. Every row
// is in a group, and only an id that repeats can be in two.
func Split(ctx context.Context, tx pgx.Tx, t decode.Table, rows [][]byte, pinned bool) (groups []Group, err error) {
	if !t.Partitioned {
		l, err := layoutOf(ctx, tx, t)
		if err != nil {
			return nil, err
		}
		return []Group{l.group(nil, "", l.all)}, nil
	}
	err = Briefly(ctx, tx, func() error {
		if _, err := tx.Exec(ctx, Careful); err != nil {
			return err
		}
		keys, err := NewKeys(ctx, tx, t, t.Key)
		if err != nil {
			return err
		}
		if pinned {
			keys = keys.Pinned()
		}
		groups, err = keys.split(ctx, tx, rows)
		return err
	})
	if err != nil {
		return nil, err
	}
	return groups, nil
}

// CheckFindable returns a configuration error if the role could not find rows of t by their addresses.
func CheckFindable(ctx context.Context, q pg.Querier, t decode.Table) error {
	if !t.Partitioned {
		return nil
	}
	l, err := layoutOf(ctx, q, t)
	if err != nil || l.placesIn(t.Key) != nil {
		return err
	}
	return CheckScannable(ctx, q, t)
}

func (l *layout) group(places []int, where string, locks lockSet) Group {
	return Group{places: places, where: where, locks: locks, limit: l.usualLocks()}
}

// placesIn returns where each column of the partition key stands in key, or nil
// if a row's address does not tell its partition.
func (l *layout) placesIn(key []string) []int {
	var places []int
	for _, col := range l.columns {
		place := slices.Index(key, col.Name)
		if place < 0 {
			return nil
		}
		places = append(places, place)
	}
	return places
}

// mostValues is how many values of the partition key one statement may list.
func (l *layout) mostValues() int { return len(l.valueLocks) }

// keyValue is a value of the partition key, and the places of the rows that have it.
type keyValue struct {
	cells  [][]byte
	places []int
}

func (k Keys) split(ctx context.Context, q pg.Querier, rows [][]byte) ([]Group, error) {
	if err := k.check(rows); err != nil {
		return nil, err
	}
	l := k.layout
	places := l.placesIn(k.columns)
	switch {
	case len(rows) == 0:
		return nil, nil
	case places == nil && l.small():
		return []Group{l.group(nil, "", l.all)}, nil
	case places == nil:
		return k.search(ctx, q, rows)
	}
	// A few values are simply listed. Many, such as times, usually share a few partitions.
	var groups []Group
	values := distinctValues(rows, places)
	for len(values) > l.mostValues() {
		g, rest, err := l.byPartition(ctx, q, values)
		if err != nil {
			return nil, err
		}
		if len(rest) < len(values) {
			groups = append(groups, g)
		}
		scattered := len(values)-len(rest) < 4*l.mostValues()
		values = rest
		if scattered {
			break
		}
	}
	slices.SortFunc(values, func(a, b *keyValue) int { return slices.CompareFunc(a.cells, b.cells, bytes.Compare) })
	for some := range slices.Chunk(values, l.mostValues()) {
		groups = append(groups, l.byValue(some))
	}
	return groups, nil
}

// distinctValues returns the values that rows have in these places of their addresses.
func distinctValues(rows [][]byte, places []int) []*keyValue {
	var values []*keyValue
	separator := []byte{event.RowSeparator}
	byText := map[string]*keyValue{}
	for i, row := range rows {
		address := bytes.Split(row, separator)
		cells := make([][]byte, len(places))
		for n, place := range places {
			cells[n] = append([]byte{}, address[place]...) // never nil, which is NULL
		}
		text := string(bytes.Join(cells, separator))
		value := byText[text]
		if value == nil {
			value = &keyValue{cells: cells}
			byText[text], values = value, append(values, value)
		}
		value.places = append(value.places, i)
	}
	return values
}

func cellsOf(values []*keyValue) [][][]byte {
	cells := make([][][]byte, len(values))
	for i, value := range values {
		cells[i] = value.cells
	}
	return cells
}

func placesOf(values []*keyValue) []int {
	places := []int{}
	for _, value := range values {
		places = append(places, value.places...)
	}
	slices.Sort(places)
	return places
}

// byValue groups rows by listing their values, each of which may have a partition of its own.
func (l *layout) byValue(values []*keyValue) Group {
	g := l.group(placesOf(values), l.unindexed(l.hasValue(cellsOf(values))), l.all)
	if most := l.valueLocks[len(values)-1]; most < l.all.count() {
		g.locks, g.moreLocks = nil, most
	}
	return g
}

// byPartition finds the partitions of a sample of values, and groups all the rows
// that belong in those. It returns the other values too.
func (l *layout) byPartition(ctx context.Context, q pg.Querier, values []*keyValue) (g Group, rest []*keyValue, err error) {
	sample := make([]*keyValue, l.mostValues())
	for i := range sample {
		sample[i] = values[i*len(values)/len(sample)]
	}
	rest = values
	err = Briefly(ctx, q, func() error {
		leaves, err := l.planned(ctx, q, l.hasValue(cellsOf(sample)))
		// With no expression there is no condition on values that describes a wide default.
		leaves = slices.DeleteFunc(leaves, func(r *relation) bool { return r.wideDefault() != nil && r.wideDefault().parent.expression == "" })
		if err != nil || len(leaves) == 0 {
			return err
		}
		packed := pack(l.clusters(leaves), l.usualLocks())
		c := slices.MaxFunc(packed, func(a, b *cluster) int { return len(a.leaves) - len(b.leaves) })
		switch {
		case c.locks.count() > l.mostLocks():
			return nil
		case len(c.locks) == len(l.all):
			g, rest = l.group(placesOf(values), "", l.all), nil
			return nil
		}
		constraints, err := l.constraintsOf(ctx, q, l.reached(c))
		if err != nil {
			return err
		}
		inside, err := l.meet(ctx, q, values, constraints)
		g = l.group(placesOf(Those(values, inside, true)), l.unindexed(constraints), c.locks)
		rest = Those(values, inside, false)
		return err
	})
	return g, rest, err
}

// reached returns c's leaves, but the parent for a hash partition, whose siblings are locked anyway.
func (l *layout) reached(c *cluster) []*relation {
	var leaves []*relation
	for _, leaf := range c.leaves {
		if leaf.parent.strategy != hashStrategy {
			leaves = append(leaves, leaf)
		} else if !slices.Contains(leaves, leaf.parent) {
			leaves = append(leaves, leaf.parent)
		}
	}
	return leaves
}

// plan is a node of what EXPLAIN prints.
type plan struct {
	Schema string `json:"Schema"`
	Name   string `json:"Relation Name"`
	Plans  []plan `json:"Plans"`
}

// planned returns the leaves that are left after pruning by cond.
func (l *layout) planned(ctx context.Context, q pg.Querier, cond string) ([]*relation, error) {
	var explained []struct {
		Plan plan `json:"Plan"`
	}
	sql := fmt.Sprintf("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) SELECT FROM %s t WHERE %s", l.table.SQL(), l.unindexed(cond))
	if err := q.QueryRow(ctx, sql, Afresh).Scan(&explained); err != nil {
		return nil, err
	}
	scanned := map[[2]string]bool{}
	for nodes := []plan{explained[0].Plan}; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Plans...) {
		scanned[[2]string{nodes[0].Schema, nodes[0].Name}] = true
	}
	return slices.DeleteFunc(slices.Clone(l.leaves), func(r *relation) bool { return !scanned[[2]string{r.schema, r.name}] }), nil
}

// meet reports which values of the partition key meet cond. It reads no table.
func (l *layout) meet(ctx context.Context, q pg.Querier, values []*keyValue, cond string) ([]bool, error) {
	args := []any{Afresh}
	var arrays, aliases, columns []string
	for i, col := range l.columns {
		var a array
		for _, value := range values {
			a.add(value.cells[i])
		}
		args = append(args, a.end())
		arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, col.Type))
		aliases = append(aliases, fmt.Sprintf("c%d", i))
		columns = append(columns, fmt.Sprintf("k.c%d::%s AS %s", i, col.Declared, pg.Quote(col.Name)))
	}
	rows, _ := q.Query(ctx, fmt.Sprintf(`SELECT (SELECT (%s) IS TRUE FROM (SELECT %s) t)
		FROM unnest(%s) WITH ORDINALITY k(%s, n) ORDER BY k.n`,
		cond, strings.Join(columns, ", "), strings.Join(arrays, ", "), strings.Join(aliases, ", ")), args...)
	inside, err := pgx.CollectRows(rows, pgx.RowTo[bool])
	if err != nil {
		return make([]bool, len(values)), err
	}
	return inside, nil
}

// search groups rows whose addresses do not tell their partitions, by looking in every part.
func (k Keys) search(ctx context.Context, q pg.Querier, rows [][]byte) ([]Group, error) {
	parts, err := Parts(ctx, q, k.layout.table)
	if err != nil {
		return nil, err
	}
	var ids array
	for _, row := range rows {
		id, _, _ := bytes.Cut(row, []byte{event.RowSeparator})
		ids.add(id)
	}
	filter, arg := k.inFirstArray(), ids.end()
	var groups []Group
	absent := map[int]bool{}
	for i := range rows {
		absent[i] = true
	}
	for _, part := range parts {
		g := k.layout.group(nil, "", part.locks)
		err := Briefly(ctx, q, func() (err error) {
			if g.where, err = part.Within(ctx, q, filter, arg); err != nil {
				return err
			}
			found, err := k.Within(g).Which(ctx, q, rows, "true")
			for i, there := range found {
				if there {
					g.places = append(g.places, i)
					delete(absent, i)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if g.places != nil {
			groups = append(groups, g)
		}
	}
	if len(absent) > 0 {
		groups = append(groups, k.layout.group(slices.Sorted(maps.Keys(absent)), "false", lockSetOf(k.layout.root.ancestry())))
	}
	return groups, nil
}

// Those returns the items whose flag is want.
func Those[T any](items []T, flags []bool, want bool) []T {
	var out []T
	for i, item := range items {
		if flags[i] == want {
			out = append(out, item)
		}
	}
	return out
}
