package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
)

// A table does not record the order in which its rows were committed. This file
// infers it, for every reader: by sequence, then creation time, then how far a
// poller got with the row, then transaction and statement, and last by place.

// ordering returns the columns that tell the order of rows, the sequence first.
// It ends with the first that leaves no tie.
func ordering(m *decode.Mapping) (cols []decode.Column) {
	if col, ok := m.Column(decode.Sequence); ok {
		cols = append(cols, col)
	}
	if slices.ContainsFunc(cols, leavesNoTie) {
		return cols
	}
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		cols = append(cols, col)
	}
	return cols
}

func leavesNoTie(col decode.Column) bool { return col.Unique && col.NotNull }

// sortable returns the SQL that sorts by an ordering column, and some value of its type.
func sortable(col decode.Column) (value, sample string) {
	switch {
	case isInteger(col), col.Type == pgtype.NumericOID, col.Type == pgtype.XID8OID:
		return Ref(col.Name), "0"
	case IsTime(col):
		return Ref(col.Name), "epoch"
	case col.Type == pgtype.UUIDOID:
		return Ref(col.Name), strings.Repeat("0", 32)
	}
	return Ref(col.Name) + `::text COLLATE "C"`, ""
}

// orderBy is the order as an ORDER BY list that an index can serve. It picks the first
// rows, and leaves it to exactOrderBy to put those of savepoints in their place.
func orderBy(m *decode.Mapping) string { return orderWith(m, ownTransaction("0")) }

// exactOrderBy is the order as an ORDER BY list that takes a sort.
func exactOrderBy(m *decode.Mapping) string { return orderWith(m, topTransaction(m, "0")) }

// orderWith puts NULLs first: such rows predate the column.
func orderWith(m *decode.Mapping, transaction string) string {
	var terms []string
	for _, col := range ordering(m) {
		term, _ := sortable(col)
		if !col.NotNull {
			term += " NULLS FIRST"
		}
		terms = append(terms, term)
	}
	return strings.Join(append(terms, tieBreakers(m, progress(m), transaction)...), ", ")
}

// columnTerms are the ordering columns as terms that are never NULL, which a row
// comparison needs.
func columnTerms(m *decode.Mapping) (terms []string) {
	for _, col := range ordering(m) {
		value, sample := sortable(col)
		if !col.NotNull {
			terms = append(terms, fmt.Sprintf("num_nonnulls(%s)", value))
			value = fmt.Sprintf("coalesce(%s, '%s')", value, sample)
		}
		terms = append(terms, value)
	}
	return terms
}

// The places of the terms of tieBreakers.
const (
	byProgress = iota
	_
	byTransaction
	byStatement
	byHeap
	byTuple
)

const statement = "t.cmin::text::bigint"

// tieBreakers order the rows that tie on every ordering column; there are none if no rows can.
func tieBreakers(m *decode.Mapping, progress, transaction string) []string {
	if !canTie(m) {
		return nil
	}
	withinTransaction := fmt.Sprintf("CASE WHEN %s THEN %s ELSE 0 END", precise(m, progress), statement)
	return []string{progress, withinTransaction, transaction, statement, "t.tableoid", "t.ctid"}
}

// precise is the condition that a row can tie only with rows of its own transaction, since
// its time has microseconds. A coarser time says no such thing, and an updated row has the
// updater's ids, which show only the order of the updates.
func precise(m *decode.Mapping, progress string) string {
	col, ok := m.Column(decode.CreatedAt)
	if !ok || !IsTime(col) {
		return "false"
	}
	return fmt.Sprintf("(%s = 0 AND %s %% 1000 <> 0)", progress, ticks(col))
}

func canTie(m *decode.Mapping) bool { return !slices.ContainsFunc(ordering(m), leavesNoTie) }

// ownTransaction sorts as a row's xmin does. An age differs from one transaction to the
// next, so terms that are stored must count from the age of some fixed transaction, the origin.
func ownTransaction(origin string) string { return "(" + origin + " - age(t.xmin)::bigint)" }

// topTransaction is ownTransaction, but for a row that was written in a savepoint it is the
// enclosing transaction. Nothing records that. It shows in a row of the same key, with an
// older xmin, that follows in both place and statement.
func topTransaction(m *decode.Mapping, origin string) string {
	own, tie := ownTransaction(origin), append(columnTerms(m), progress(m))
	if col, ok := m.Column(decode.Key); ok {
		tie = append(tie, printed(col.Name)+` COLLATE "C"`)
	}
	written := own + ", " + statement
	if len(ordering(m)) == 0 {
		written += ", " + pageOf("t.ctid")
	}
	oldest := fmt.Sprintf("(min(ARRAY[%s]) OVER (PARTITION BY %s ORDER BY t.tableoid DESC, t.ctid DESC ROWS UNBOUNDED PRECEDING))",
		written, strings.Join(tie, ", "))
	encloses := fmt.Sprintf("%s[2] > %s", oldest, statement)
	if len(ordering(m)) == 0 {
		// All of a key's rows tie, and one that is far from the older row is likelier to be in reused space.
		encloses += fmt.Sprintf(" AND %s[3] - %s IN (0, 1)", oldest, pageOf("t.ctid"))
	}
	return fmt.Sprintf("CASE WHEN %s THEN %s[1] ELSE %s END", encloses, oldest, own)
}

func pageOf(tid string) string { return "(" + tid + "::text::point)[0]::bigint" }

// progress is 0 for a row that no poller has touched, and lower the further one
// got with it. A poller takes a key's rows in order, and its UPDATE gives a row
// a new transaction and place.
func progress(m *decode.Mapping) string {
	attempts := []string{"0"}
	if col, ok := m.Column(decode.Attempts); ok && isInteger(col) {
		attempts = append(attempts, fmt.Sprintf("%s::bigint - %d", Ref(col.Name), initialCount(col)))
	}
	if col, ok := m.Column(decode.LastError); ok {
		attempts = append(attempts, fmt.Sprintf("(%s::text <> '')::int", Ref(col.Name)))
	}
	if col, ok := m.Column(decode.LastAttemptAt); ok && col.Default == "" {
		attempts = append(attempts, fmt.Sprintf("num_nonnulls(%s)", Ref(col.Name)))
	}
	return fmt.Sprintf("CASE WHEN %s THEN -(1::bigint << 62) ELSE -greatest(%s) END", Done(m), strings.Join(attempts, ", "))
}

// initialCount is what an attempts column holds before the first attempt.
func initialCount(col decode.Column) int {
	if col.Default == "1" {
		return 1
	}
	return 0
}

// ticks is a bigint that sorts as an integer or time column does.
func ticks(col decode.Column) string {
	if isInteger(col) {
		return Ref(col.Name) + "::bigint"
	}
	return fmt.Sprintf("(date_part('epoch', %s) * 1e6)::bigint", "CASE WHEN isfinite("+Ref(col.Name)+") THEN "+Ref(col.Name)+" END")
}
