package table

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// These bound the work of finding a column's values, whatever the table's size.
const (
	valuePages = 1000
	mostValues = 20
)

// SampleValues returns the commonest values of a column in a sample of t's pages. Among
// many partitions it looks in the newest. It leaves no lock.
func SampleValues(ctx context.Context, q pg.Querier, t decode.Table, column string) (values []string, err error) {
	parts, err := Parts(ctx, q, t)
	if exit.Code(err) == exit.BadConfig {
		return nil, nil // whatever must scan the table says why it cannot
	}
	if err != nil {
		return nil, err
	}
	parts = parts[max(0, len(parts)-sampleParts):]
	var pages int64
	for _, part := range parts {
		for _, h := range part.Heaps {
			pages += h.Pages
		}
	}
	if pages == 0 {
		return nil, nil
	}
	percent := min(100, 100*valuePages/float64(pages))
	for _, part := range slices.Backward(parts) {
		err := Briefly(ctx, q, func() error {
			where, err := part.Where(ctx, q, Ref(column)+" IS NOT NULL")
			if err != nil {
				return err
			}
			rows, _ := q.Query(ctx, fmt.Sprintf(`SELECT left(%s::text, 100) FROM %s t TABLESAMPLE SYSTEM (%f) REPEATABLE (0) WHERE %s
				GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT %d`, Ref(column), t.SQL(), percent, where, mostValues), Afresh)
			found, err := pgx.CollectRows(rows, pgx.RowTo[string])
			values = append(values, slices.DeleteFunc(found, func(v string) bool { return slices.Contains(values, v) })...)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return values[:min(len(values), mostValues)], nil
}
