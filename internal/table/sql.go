package table

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
)

// QuoteAll is a comma-separated list of quoted names.
func QuoteAll(names []string) string { return each(names, pg.Quote) }

// Ref refers to a column of the outbox table.
func Ref(name string) string { return "t." + pg.Quote(name) }

// printed is a column's text as the stream carries it. A cast would give other
// text for some types.
func printed(name string) string {
	return fmt.Sprintf(`CASE WHEN num_nulls(%[1]s) = 0 THEN concat(%[1]s) COLLATE "default" END`, Ref(name))
}

func printedArray(names []string) string { return "ARRAY[" + each(names, printed) + "]" }

func each(items []string, fn func(string) string) string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = fn(item)
	}
	return strings.Join(out, ", ")
}

func names(cols []decode.Column) []string {
	out := make([]string, len(cols))
	for i, col := range cols {
		out[i] = col.Name
	}
	return out
}

func column(t decode.Table, name string) (decode.Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c decode.Column) bool { return c.Name == name })
	if i < 0 {
		return decode.Column{Name: name}, false
	}
	return t.Columns[i], true
}

// Careful makes the rest of a transaction give up on a lock almost at once, and
// plan by index or by page. An outbox swings between empty and huge, so its
// statistics cannot be trusted. Careless undoes it, byPlace and byProbe.
const (
	Careful = "SET LOCAL lock_timeout = '5ms'; SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0; " + prune

	Careless = "SET LOCAL lock_timeout TO DEFAULT; SET LOCAL enable_seqscan TO DEFAULT; " +
		"SET LOCAL max_parallel_workers_per_gather TO DEFAULT; " +
		"SET LOCAL enable_sort TO DEFAULT; SET LOCAL enable_incremental_sort TO DEFAULT; SET LOCAL cpu_index_tuple_cost TO DEFAULT; " +
		"SET LOCAL seq_page_cost TO DEFAULT"

	// Constraint exclusion comes after the locks are taken, and is slow on a long condition.
	prune = "SET LOCAL enable_partition_pruning = on; SET LOCAL constraint_exclusion = off"
)

// Afresh is a query's first argument, to have it planned for the values at hand. It
// leaves nothing on the server that a schema change could outdate. Results are text.
const Afresh = pgx.QueryExecModeExec

// Turn runs fn in a Careful transaction, under the exported snapshot if there is
// one. While a lock is in the way it gives up the connection, waits and repeats.
func Turn(ctx context.Context, conn *pg.Conn, snapshot string, fn func(pgx.Tx) error) error {
	begin := "BEGIN; " + Careful
	if snapshot != "" {
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT " + pg.Literal(snapshot) + "; " + Careful
	}
	for {
		err := conn.Do(ctx, func(c *pgx.Conn) error {
			return pgx.BeginTxFunc(ctx, c, pgx.TxOptions{BeginQuery: begin}, fn)
		})
		if pg.State(err) != pg.LockNotAvailable {
			return err
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// Pace returns how much work the next turn may do, given that n took so long.
func Pace(n int64, took time.Duration, most int64) int64 {
	switch {
	case took < 40*time.Millisecond:
		n *= 2
	case took > 120*time.Millisecond:
		n /= 2
	}
	return max(1, min(n, most))
}

// Same fails if t's name has passed to another table. Call it after a statement
// on that name, whose lock keeps the answer true until the transaction ends.
func Same(ctx context.Context, q pg.Querier, t decode.Table) error {
	var same bool
	err := q.QueryRow(ctx, "SELECT coalesce(to_regclass($1)::oid = $2, false)", t.SQL(), t.OID).Scan(&same)
	if err == nil && !same {
		return fmt.Errorf("%s was replaced by another table of that name", t.SQL())
	}
	return err
}
