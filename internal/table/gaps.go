package table

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// A default partition's own constraint rules out each sibling in turn. Among ranges,
// the time to plan that grows faster than the square of their number: minutes, for
// thousands. So beside more than fewRanges it is described by the gaps between them.
const fewRanges = 16

// wideDefault returns the default partition among many ranges that r is or lies under, if any.
func (r *relation) wideDefault() *relation {
	for _, a := range r.ancestry()[1:] {
		if a.bound == defaultBound && a.parent.strategy == rangeStrategy && len(a.parent.children) > fewRanges {
			return a
		}
	}
	return nil
}

// wideConstraint is the condition that a row belongs in d, which is a wideDefault.
func (l *layout) wideConstraint(ctx context.Context, q pg.Querier, d *relation) (string, error) {
	above, err := l.constraintsOf(ctx, q, []*relation{d.parent})
	if err != nil {
		return "", err
	}
	if d.parent.expression == "" {
		// This prunes nothing, as addReach expects.
		below := lockSet{}
		below.addTree(d)
		var oids []string
		for oid := range below {
			oids = append(oids, strconv.FormatUint(uint64(oid), 10))
		}
		return fmt.Sprintf("(%s AND t.tableoid = ANY ('{%s}'))", above, strings.Join(oids, ",")), nil
	}
	if d.gaps == "" {
		spans, err := l.sortedSpans(ctx, q, d.parent)
		if err != nil {
			return "", err
		}
		d.gaps = gaps(d.parent.expression, spans)
	}
	return allOf([]string{above, d.gaps}), nil
}

// span is the bounds of a range partition with one key, as SQL.
type span struct{ from, to string }

var rangeBound = regexp.MustCompile(`(?s)^FOR VALUES FROM \(('(?:[^']|'')*'|[^')]+)\) TO \((.+)\)$`)

func parseSpan(bound string) (s span, ok bool) {
	match := rangeBound.FindStringSubmatch(bound)
	if match == nil {
		return s, false
	}
	return span{match[1], match[2]}, true
}

// sortedSpans returns the bounds of r's partitions in the order of its key.
func (l *layout) sortedSpans(ctx context.Context, q pg.Querier, r *relation) ([]span, error) {
	var spans []span
	// The first row gives the others the key's type and collation.
	values := []string{fmt.Sprintf("((SELECT %s FROM ONLY %s t LIMIT 0), NULL::int)", r.expression, l.table.SQL())}
	for _, child := range r.children {
		if child.bound == defaultBound {
			continue
		}
		s, ok := parseSpan(child.bound)
		if !ok {
			return nil, fmt.Errorf("cannot read the bounds of %s: %s", child.sql(), child.bound)
		}
		from := s.from
		if from == "MINVALUE" {
			from = "NULL"
		}
		values = append(values, fmt.Sprintf("(%s, %d)", from, len(spans)))
		spans = append(spans, s)
	}
	rows, _ := q.Query(ctx, fmt.Sprintf("SELECT i FROM (VALUES %s) v(bound, i) WHERE i IS NOT NULL ORDER BY bound NULLS FIRST",
		strings.Join(values, ", ")), Afresh)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (span, error) {
		var i int
		err := row.Scan(&i)
		return spans[i], err
	})
}

// gaps is the condition that key lies in none of the spans, which are in order.
func gaps(key string, spans []span) string {
	terms := []string{key + " IS NULL"}
	end := "MINVALUE"
	for _, s := range slices.Concat(spans, []span{{from: "MAXVALUE"}}) {
		var sides []string
		if end != "MINVALUE" {
			sides = append(sides, key+" >= "+end)
		}
		if s.from != "MAXVALUE" {
			sides = append(sides, key+" < "+s.from)
		}
		if end != s.from {
			terms = append(terms, allOf(sides))
		}
		end = s.to
	}
	return anyOf(terms)
}
