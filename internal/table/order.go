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

// orderBy is the order as an ORDER BY list that an index can serve. NULLs go
// first: such rows predate the column.
func orderBy(m *decode.Mapping) string {
	var terms []string
	for _, col := range ordering(m) {
		term, _ := sortable(col)
		if !col.NotNull {
			term += " NULLS FIRST"
		}
		terms = append(terms, term)
	}
	return strings.Join(append(terms, tieBreakers(m, progress(m), "0")...), ", ")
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

// tieBreakers order the rows that tie on every ordering column; there are none if
// no rows can. An age differs from one transaction to the next, so terms that are
// stored must count from the age of some fixed transaction, the origin.
//
// Place comes last. A savepoint's row can be ahead of an older transaction id's in
// both place and statement, but so can any later row that went into reused space.
func tieBreakers(m *decode.Mapping, progress, origin string) []string {
	if !canTie(m) {
		return nil
	}
	const statement = "t.cmin::text::bigint"
	// Rows that tie to the microsecond are of one transaction, whose savepoints have
	// later ids than what follows them. A coarser time says no such thing, and an
	// updated row has the updater's ids, which show only the order of the updates.
	withinTransaction := "0::bigint"
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		withinTransaction = fmt.Sprintf("CASE WHEN %s = 0 AND %s %% 1000 <> 0 THEN %s ELSE 0 END", progress, ticks(col), statement)
	}
	return []string{progress, withinTransaction, origin + " - age(t.xmin)::bigint", statement, "t.tableoid", "t.ctid"}
}

func canTie(m *decode.Mapping) bool { return !slices.ContainsFunc(ordering(m), leavesNoTie) }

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
