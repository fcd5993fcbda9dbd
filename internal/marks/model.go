package marks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// model is an imagined row: the SQL for the value of each column that is known.
type model map[string]string

// verdict is what a condition comes to for a model.
type verdict int

const (
	unknown verdict = iota // it is NULL, or depends on a column that is not known
	holds
	fails
)

// judge has the planner work out cond for a row of t. The planner evaluates only
// immutable functions, and this reads no table.
func (row model) judge(ctx context.Context, q pg.Querier, t decode.Table, cond string) (verdict, error) {
	var columns, others []string
	for _, col := range t.Columns {
		name := pg.Quote(col.Name)
		value, known := row[col.Name]
		if !known {
			value, others = "u."+name, append(others, fmt.Sprintf("NULL::%s AS %s", col.SQLType, name))
		}
		columns = append(columns, value+" AS "+name)
	}
	var explained []struct {
		Plan struct {
			Output []string `json:"Output"`
		} `json:"Plan"`
	}
	sql := fmt.Sprintf("EXPLAIN (VERBOSE, FORMAT JSON) SELECT %s FROM (SELECT %s FROM (SELECT %s OFFSET 0) u) t",
		cond, strings.Join(columns, ", "), strings.Join(others, ", "))
	if ok, err := ask(ctx, q, sql, &explained); !ok {
		return unknown, err
	}
	switch output := explained[0].Plan.Output; {
	case slices.Equal(output, []string{"true"}):
		return holds, nil
	case slices.Equal(output, []string{"false"}):
		return fails, nil
	}
	return unknown, nil
}

// ask scans the result of a query that may write nothing. It reports false, with no
// error, if Postgres refuses for a reason that says nothing about marks, such as a privilege.
func ask(ctx context.Context, q pg.Querier, sql string, results ...any) (ok bool, err error) {
	err = readOnly(ctx, q, func() error { return q.QueryRow(ctx, sql, table.Afresh).Scan(results...) })
	return err == nil, unlessRefused(err)
}

// unlessRefused drops an error of the server's that trying again would not cure.
func unlessRefused(err error) error {
	if state := pg.State(err); state != "" && state != pg.LockNotAvailable {
		return nil
	}
	return err
}

func readOnly(ctx context.Context, q pg.Querier, fn func() error) error {
	return table.Briefly(ctx, q, func() error {
		if _, err := q.Exec(ctx, "SET LOCAL transaction_read_only = on"); err != nil {
			return err
		}
		return fn()
	})
}

// models makes imagined rows of one table.
type models struct {
	m     *decode.Mapping
	types map[string]string // each column's base type, since the planner does not see through a domain's CHECK
	zone  *table.Zone
}

func newModels(ctx context.Context, q pg.Querier, m *decode.Mapping) (models, error) {
	oids := make([]uint32, len(m.Table.Columns))
	for i, col := range m.Table.Columns {
		oids[i] = col.Type
	}
	names, err := table.TypeNames(ctx, q, oids)
	if err != nil {
		return models{}, err
	}
	ms := models{m: m, types: map[string]string{}, zone: &table.Zone{}}
	for i, name := range names {
		ms.types[m.Table.Columns[i].Name] = name
	}
	for _, k := range m.Markers {
		if err := ms.zone.Learn(ctx, table.ConnOf(q), k.Column); err != nil {
			return models{}, err
		}
	}
	return ms, nil
}

func (ms models) constant(col decode.Column, text string) string {
	return pg.Literal(text) + "::" + ms.types[col.Name]
}

func (ms models) null(col decode.Column) string { return "NULL::" + ms.types[col.Name] }

// marked returns row with its markers as a mark leaves them. Its time is a constant, which the planner can work with.
func (ms models) marked(row model) model { return ms.markedAt(row, "'now'::timestamptz") }

func (ms models) markedAt(row model, at string) model {
	marked := model{}
	maps.Copy(marked, row)
	for _, k := range ms.m.Markers {
		marked[k.Column.Name] = ms.constant(k.Column, k.Done)
		if k.Timestamp {
			marked[k.Column.Name] = ms.zone.Write(k.Column, at) + "::" + ms.types[k.Column.Name]
		}
	}
	return marked
}

// waiting returns a row of which only the markers are known, and say that it is pending.
func (ms models) waiting() model {
	row := model{}
	for _, k := range ms.m.Markers {
		row[k.Column.Name] = ms.null(k.Column)
		if !k.Timestamp && len(k.Waiting) > 0 {
			row[k.Column.Name] = ms.constant(k.Column, k.Waiting[0])
		}
	}
	return row
}

// inserted returns a pending row as an application is likely to insert it. It fills
// the event's own columns and those that it must, and leaves the rest to their defaults.
func (ms models) inserted() model {
	filled := slices.Concat(ms.m.Table.Key, ms.m.Table.PartitionKey)
	for _, col := range ms.m.Reads() {
		filled = append(filled, col.Name)
	}
	row := ms.waiting()
	for _, col := range ms.m.Table.Columns {
		initial, constant := col.DefaultValue()
		switch {
		case row[col.Name] != "", slices.Contains(filled, col.Name), col.Generated, col.Serial:
		case constant:
			row[col.Name] = ms.constant(col, initial)
		case !col.NotNull && (col.Default == "" || strings.HasPrefix(col.Default, "NULL")):
			row[col.Name] = ms.null(col)
		}
	}
	return row
}
