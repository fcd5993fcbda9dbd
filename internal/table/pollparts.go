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

// listByParts declares the cursor for a table that one statement may not lock. Only
// a rollback gives up a part's locks, and it would undo anything kept on the server. So
// the keys of each part's first rows are gathered here, and sent back to be sorted.
// The cursor has no whole rows, which are looked up when their turn comes.
func (p *Poller) listByParts(ctx context.Context, tx pgx.Tx, parts []Part, sweep bool) error {
	p.limit = pollRows // the rows are held in memory
	c, err := newCandidates(ctx, tx, p.m, p.limit)
	if err != nil {
		return err
	}
	err = eachPart(ctx, tx, parts, p.waits, func(where string) error {
		if err := c.add(ctx, tx, fmt.Sprintf("SELECT %s %s", each(c.names, Ref), p.first(where, sweep)), Afresh); err != nil {
			return err
		}
		return c.trim(ctx, tx)
	})
	if err != nil {
		return err
	}
	values := each(names(p.m.Reads()), func(name string) string {
		if slices.Contains(p.m.Table.Key, name) {
			return Ref(name)
		}
		return "NULL"
	})
	_, err = tx.Exec(ctx, fmt.Sprintf("%s SELECT %s, t.xmin, false %s", declarePoll, values, c.first()), c.args()...)
	return err
}

// candidates are pending rows, with only the columns that find and sort them.
type candidates struct {
	by    string
	limit int

	names, types []string
	columns      [][]*string
}

func newCandidates(ctx context.Context, q pg.Querier, m *decode.Mapping, limit int) (*candidates, error) {
	c := &candidates{by: orderBy(m), limit: limit, names: []string{"xmin", "cmin", "tableoid", "ctid"}}
	oids := []uint32{pgtype.XIDOID, pgtype.CIDOID, pgtype.OIDOID, pgtype.TIDOID}
	for _, col := range m.Table.Columns {
		if slices.Contains(m.Table.Key, col.Name) || strings.Contains(c.by, Ref(col.Name)) {
			c.names, oids = append(c.names, col.Name), append(oids, col.Type)
		}
	}
	c.columns = make([][]*string, len(c.names))
	var err error
	c.types, err = TypeNames(ctx, q, oids)
	return c, err
}

// add appends the rows of a query that is run Afresh.
func (c *candidates) add(ctx context.Context, q pg.Querier, sql string, args ...any) error {
	rows, _ := q.Query(ctx, sql, args...)
	for rows.Next() {
		for i, value := range rows.RawValues() {
			var text *string
			if value != nil {
				text = new(string(value))
			}
			c.columns[i] = append(c.columns[i], text)
		}
	}
	return rows.Err()
}

// trim keeps only the first rows, once there are twice as many as wanted.
func (c *candidates) trim(ctx context.Context, q pg.Querier) error {
	if len(c.columns[0]) < 2*c.limit {
		return nil
	}
	args := c.args()
	clear(c.columns)
	return c.add(ctx, q, "SELECT t.* "+c.first(), args...)
}

// first is the rest of a query, after its select list, for the first of the rows in args.
func (c *candidates) first() string {
	var arrays, columns []string
	for i, name := range c.names {
		arrays = append(arrays, fmt.Sprintf("$%d::text[]", i+1))
		columns = append(columns, fmt.Sprintf("%s::%s AS %s", Ref(name), c.types[i], pg.Quote(name)))
	}
	return fmt.Sprintf("FROM (SELECT %s FROM unnest(%s) t(%s)) t ORDER BY %s LIMIT %d",
		strings.Join(columns, ", "), strings.Join(arrays, ", "), QuoteAll(c.names), c.by, c.limit)
}

func (c *candidates) args() []any {
	args := []any{Afresh}
	for _, column := range c.columns {
		args = append(args, column)
	}
	return args
}
