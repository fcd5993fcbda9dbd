package table

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// Briefly runs fn, which must only read, and then gives up the locks that it took.
// q may be in a transaction, which stays usable if fn fails.
func Briefly(ctx context.Context, q pg.Querier, fn func() error) error {
	begin, end := "BEGIN", "ROLLBACK"
	if _, ok := q.(pgx.Tx); ok {
		begin, end = "SAVEPOINT briefly", "ROLLBACK TO briefly; RELEASE briefly"
	}
	if _, err := q.Exec(ctx, begin+"; "+prune); err != nil {
		return err
	}
	failure := fn()
	if _, err := q.Exec(ctx, end); failure == nil {
		return err
	}
	return failure
}

// lockSet holds, for each relation, the locks on it and its indexes.
type lockSet map[uint32]int

func lockSetOf(relations []*relation) lockSet {
	s := lockSet{}
	for _, r := range relations {
		s[r.oid] = r.locks
	}
	return s
}

func (s lockSet) count() int { return s.beyond(nil) }

// beyond counts the locks that are not in held.
func (s lockSet) beyond(held lockSet) (n int) {
	for oid, locks := range s {
		if held[oid] == 0 {
			n += locks
		}
	}
	return n
}

func (s lockSet) addTree(r *relation) {
	s[r.oid] = r.locks
	for _, child := range r.children {
		s.addTree(child)
	}
}

// addReach adds what the planner locks at and below r when it is given the constraint
// of a leaf. path leads down to that leaf from a relation as deep as r.
func (s lockSet) addReach(r *relation, path []*relation) {
	if len(path) == 1 || r.key != path[0].key {
		s.addTree(r)
		return
	}
	s[r.oid] = r.locks
	if r.strategy == hashStrategy {
		// Only a value prunes a hash partition.
		for _, child := range r.children {
			s.addReach(child, path[1:])
		}
		return
	}
	child, fallback := r.byBound[path[1].bound], r.byBound[defaultBound]
	// The constraint of a default partition beside ranges of several columns has a <>, which prunes nothing.
	if child == nil || child == fallback && (r.expression == "" || len(r.children) != len(path[0].children)) {
		s.addTree(r)
		return
	}
	s.addReach(child, path[1:])
	if fallback != nil && child != fallback && r.strategy == rangeStrategy {
		s.addTree(fallback)
	}
}

// cluster is some leaves whose constraints lead to the same locks.
type cluster struct {
	leaves []*relation
	locks  lockSet

	keys   string   // the partition keys on the way down
	bounds []string // at each level; empty for a hash
}

// clusters groups leaves that differ only in their hash bounds, in the order of their first.
func (l *layout) clusters(leaves []*relation) []*cluster {
	var all []*cluster
	byBounds := map[string]*cluster{}
	for _, leaf := range leaves {
		path := leaf.ancestry()
		var keys string
		if d := leaf.wideDefault(); d != nil {
			// It is read whole, and apart from others, which would each get a copy of its gaps.
			path, keys = d.ancestry(), defaultBound
		}
		bounds := make([]string, len(path)-1)
		for i, r := range path[1:] {
			keys += path[i].key + "\x00"
			if path[i].strategy != hashStrategy {
				bounds[i] = r.bound
			}
		}
		name := keys + strings.Join(bounds, "\x00")
		c := byBounds[name]
		if c == nil {
			c = &cluster{locks: lockSet{}, keys: keys, bounds: bounds}
			c.locks.addReach(l.root, path)
			byBounds[name], all = c, append(all, c)
		}
		c.leaves = append(c.leaves, leaf)
	}
	return all
}

// differsAt returns the one level at which the clusters' bounds differ, or -1.
func (c *cluster) differsAt(other *cluster) int {
	if c.keys != other.keys {
		return -1
	}
	level := -1
	for i, bound := range c.bounds {
		switch {
		case bound == other.bounds[i]:
		case level >= 0:
			return -1
		default:
			level = i
		}
	}
	return level
}

// pack joins neighbouring clusters for as long as their locks together stay within limit.
// Those that it joins differ at one level only. Each level is pruned on its own, so
// others would also lock every mixture of their bounds.
func pack(clusters []*cluster, limit int) (packed []*cluster) {
	for len(clusters) > 0 {
		first := clusters[0]
		joined := &cluster{leaves: slices.Clone(first.leaves), locks: maps.Clone(first.locks)}
		used, n := first.locks.count(), 1
		for ; n < len(clusters); n++ {
			next := clusters[n]
			used += next.locks.beyond(joined.locks)
			level := first.differsAt(next)
			if used > limit || level < 0 || level != first.differsAt(clusters[1]) {
				break
			}
			joined.leaves = append(joined.leaves, next.leaves...)
			maps.Copy(joined.locks, next.locks)
		}
		packed, clusters = append(packed, joined), clusters[n:]
	}
	return packed
}

// Budget counts the locks that one transaction holds on outbox tables. The zero value has none.
type Budget struct {
	held lockSet
	used int
}

// Take reports whether the transaction may go on to lock g, and if so counts it.
// The first group always fits.
func (b *Budget) Take(g Group) bool {
	more := g.locks.beyond(b.held) + g.moreLocks
	if b.used > 0 && more > 0 && b.used+more > g.limit {
		return false
	}
	if b.held == nil {
		b.held = lockSet{}
	}
	maps.Copy(b.held, g.locks)
	b.used += more
	return true
}
