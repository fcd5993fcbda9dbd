package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
)

// order is a row's seq, word and at, the first two for its sequence. NULLs go
// first: such rows predate the column.
func order(m *decode.Mapping) string {
	seq, word, at := "0", "''", "0"
	if col, ok := m.Column(decode.Sequence); ok {
		switch ref := Ref(col.Name); {
		case IsTime(col):
			seq = ticks(col)
		case col.Type == pgtype.NumericOID || col.Type == pgtype.XID8OID:
			seq, word = "length(split_part("+ref+"::text, '.', 1))", ref+"::text"
		default:
			word = ref + "::text"
		}
	}
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		at = ticks(col)
	}
	return fmt.Sprintf("coalesce(%s, 0), coalesce(%s, ''), coalesce(%s, 0)", seq, word, at)
}

// ticks is a bigint that sorts as an integer or time column does.
func ticks(col decode.Column) string {
	if isInteger(col) {
		return Ref(col.Name) + "::bigint"
	}
	return fmt.Sprintf("(date_part('epoch', %s) * 1e6)::bigint", "CASE WHEN isfinite("+Ref(col.Name)+") THEN "+Ref(col.Name)+" END")
}

// ordering returns the columns that tell the order of rows, the sequence first.
func ordering(m *decode.Mapping) (cols []decode.Column) {
	if col, ok := m.Column(decode.Sequence); ok {
		cols = append(cols, col)
	}
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		cols = append(cols, col)
	}
	return cols
}

// orderBy sorts as order does, in terms that an index can serve. Ties go by
// transaction and statement before place, since a polled table reuses its pages.
func orderBy(m *decode.Mapping) string {
	var terms []string
	for _, col := range ordering(m) {
		term := Ref(col.Name)
		if !IsTime(col) && !slices.Contains([]uint32{pgtype.NumericOID, pgtype.XID8OID, pgtype.UUIDOID}, col.Type) {
			term += `::text COLLATE "C"`
		}
		if !col.NotNull {
			term += " NULLS FIRST"
		}
		if terms = append(terms, term); col.Unique && col.NotNull {
			return strings.Join(terms, ", ")
		}
	}
	if col, ok := m.Column(decode.CreatedAt); ok && IsTime(col) {
		// Rows that tie to the microsecond are of one transaction, whose savepoints have
		// later ids than what follows them. A coarser time says no such thing.
		terms = append(terms, fmt.Sprintf("CASE WHEN %s %% 1000 <> 0 THEN t.cmin::text::bigint END", ticks(col)))
	}
	return strings.Join(append(terms, "age(t.xmin) DESC, t.cmin::text::bigint, t.tableoid, t.ctid"), ", ")
}
