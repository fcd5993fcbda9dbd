package catalog

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

var (
	// The parts of a CHECK as Postgres prints it: casts, quoted names, constants and words.
	checkToken = regexp.MustCompile(`::(?:"(?:[^"]|"")*"|[a-z0-9_.]| [a-z])+(?:\(\d+\))?|"(?:[^"]|"")*"|'(?:[^']|'')*'|[\pL\pN_$]+|[^\s()\[\],]`)
	number     = regexp.MustCompile(`^\d+$`)
)

const checksSQL = `
SELECT pg_get_constraintdef(oid) FROM pg_constraint
WHERE contype = 'c' AND (conrelid = $1 AND conkey = ARRAY[$2::int2]
   OR contypid = (SELECT atttypid FROM pg_attribute WHERE attrelid = $1 AND attnum = $2))
ORDER BY oid`

// selectedSQL lists the text constants in the predicates that name a column.
const selectedSQL = `
SELECT array_agg(constant[1]) FROM pg_index, regexp_matches(pg_get_expr(indpred, indrelid), '''([^'']*)''', 'g') constant
WHERE indrelid = $1 AND indpred::text LIKE '%:varattno ' || $2::int2 || ' %'`

// With row-level security the sample would be an error, or a part of the truth.
const readableSQL = `
SELECT has_column_privilege($1::oid, $2::int2, 'SELECT') AND has_schema_privilege($3::text, 'USAGE') AND NOT row_security_active($1::oid)`

// describeStatus gathers what tells the values of a status: its CHECK, or else
// (unless it is an enum, or may not be read) a sample of its rows.
func describeStatus(ctx context.Context, q pg.Querier, t decode.Table, c *decode.Column) error {
	rows, _ := q.Query(ctx, checksSQL, t.OID, c.Num)
	checks, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for _, check := range checks {
		if values := listedValues(check, c.Name); c.Checked == nil {
			c.Checked = values
		} else if values != nil {
			c.Checked = slices.DeleteFunc(c.Checked, func(v string) bool { return !slices.Contains(values, v) })
		}
	}
	if c.InPredicate {
		if err := q.QueryRow(ctx, selectedSQL, t.OID, c.Num).Scan(&c.Selected); err != nil {
			return err
		}
	}
	if c.Checked != nil || c.Labels != nil {
		return nil
	}
	var readable bool
	if err := q.QueryRow(ctx, readableSQL, t.OID, c.Num, t.Schema).Scan(&readable); err != nil || !readable {
		return err
	}
	c.Present, err = table.SampleValues(ctx, q, t, c.Name)
	return err
}

// listedValues returns the values of a CHECK that is no more than a list of
// them, by IN or by = and OR. For any other it returns nil.
func listedValues(check, column string) []string {
	var values []string
	check = strings.TrimSuffix(check, " NOT VALID")
	for _, token := range checkToken.FindAllString(check, -1) {
		switch {
		case strings.HasPrefix(token, "'{"): // an array constant
			return nil
		case token[0] == '\'':
			values = append(values, strings.ReplaceAll(token[1:len(token)-1], "''", "'"))
		case number.MatchString(token):
			values = append(values, token)
		case strings.HasPrefix(token, "::"), token == column, token == pg.Quote(column):
		case !slices.Contains([]string{"CHECK", "VALUE", "=", "ANY", "ARRAY", "OR", "IS", "NULL"}, token):
			return nil
		}
	}
	return values
}
