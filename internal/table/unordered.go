package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/rs/zerolog"

	"example.com/walpost/decode"
)

const (
	// The search for unordered keys reads tieRows rows at a time. Each read takes in
	// the last tieOverlap rows of the one before, so that it splits no small tie.
	tieRows    = 20_000
	tieOverlap = 2_000
	// namedKeys is how many unordered keys are reported.
	namedKeys = 100
)

// Unordered is the record keys that have rows whose order the table does not show.
type Unordered struct {
	Keys []string
	More bool // there are others
}

// Report logs the keys, if there are any.
func (u Unordered) Report(log zerolog.Logger) {
	if len(u.Keys) == 0 {
		return
	}
	log.Warn().Strs("keys", u.Keys).Bool("more_keys", u.More).
		Msg("the order of these keys' rows cannot be known, so their events may arrive out of order: " +
			"the rows have the same creation time or none, or were updated. A sequence column prevents this for rows written from then on")
}

// findUnordered adds to u the keys of staged rows that only a guess puts in order.
func (t *staging) findUnordered(ctx context.Context, u *Unordered) error {
	_, keyed := t.m.Column(decode.Key)
	serial := func(col decode.Column) bool { return leavesNoTie(col) || col.Serial && col.NotNull }
	if !keyed || slices.ContainsFunc(ordering(t.m), serial) {
		return nil
	}
	var from pgtype.TID
	for more := true; more && !u.More; {
		var keys []string
		var next pgtype.TID
		err := t.inOrder(ctx, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, t.unorderedSQL(from), pgx.QueryExecModeDescribeExec, from)
			var err error
			keys, err = pgx.CollectRows(rows, pgx.RowTo[string])
			if err != nil {
				return err
			}
			err = tx.QueryRow(ctx, fmt.Sprintf("SELECT ctid FROM %s WHERE %s ORDER BY %s OFFSET %d LIMIT 1",
				t.name, t.after(from), strings.Join(t.sorted, ", "), tieRows-tieOverlap), pgx.QueryExecModeDescribeExec, from).Scan(&next)
			if errors.Is(err, pgx.ErrNoRows) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		u.add(keys)
		from, more = next, next.Valid
	}
	return nil
}

func (u *Unordered) add(keys []string) {
	for _, key := range keys {
		switch {
		case slices.Contains(u.Keys, key):
		case len(u.Keys) == namedKeys:
			u.More = true
		default:
			u.Keys = append(u.Keys, key)
		}
	}
}

// guessed is the condition that a row's statement may not place it among those that tie.
// An UPDATE or DELETE overwrites cmin, even if it is rolled back or the snapshot does not see it.
func (t *staging) guessed() string {
	if !canTie(t.m) || len(ordering(t.m)) == 0 {
		return "false"
	}
	return "t.xmax <> '0'"
}

func pageOf(tid string) string { return "(" + tid + "::text::point)[0]::bigint" }

// unorderedSQL selects keys from the staged rows after from. Rows of one key that tie
// on the ordering columns and on their progress are in a known order only if none
// was updated, one transaction wrote them, and no statement put its rows on two
// pages, which it takes wherever there is room. With no ordering column every row
// ties, and transactions are taken to be in the order of their ids if their places agree.
func (t *staging) unorderedSQL(from pgtype.TID) string {
	columns := len(columnTerms(t.m))
	term := func(place int) string { return t.sorted[columns+place] }
	transaction, statement, heap, tuple := term(byTransaction), term(byStatement), term(byHeap), term(byTuple)
	previous := func(column string) string { return "lag(" + column + ") OVER tie" }
	outOfTurn := "true"
	if columns == 0 {
		outOfTurn = fmt.Sprintf("(%s, %s) < (%s, %s)", heap, tuple, previous(heap), previous(tuple))
	}
	scattered := fmt.Sprintf("%s = %s AND (%s <> %s OR %s <> %s)",
		statement, previous(statement), heap, previous(heap), pageOf(tuple), pageOf(previous(tuple)))
	doubt := fmt.Sprintf(`CASE WHEN %s IS NULL THEN false WHEN %s <> 0 OR guessed OR %s THEN true WHEN %s <> %[1]s THEN %[5]s ELSE %s END`,
		previous(transaction), term(byProgress), previous("guessed"), transaction, outOfTurn, scattered)
	tie, within := t.sorted[:columns+byProgress+1], t.sorted[columns+byProgress+1:]
	next := fmt.Sprintf("FROM %s WHERE %s ORDER BY %s LIMIT %d", t.name, t.after(from), strings.Join(t.sorted, ", "), tieRows)
	// The EXISTS runs first, and is far cheaper than the window.
	return fmt.Sprintf(`SELECT DISTINCT record_key FROM (
			SELECT record_key, %[1]s AS doubt FROM (SELECT %[2]s, %[3]s, record_key, guessed %[4]s) staged
			WINDOW tie AS (PARTITION BY %[2]s, record_key ORDER BY %[3]s ROWS UNBOUNDED PRECEDING)
		) pairs WHERE doubt AND record_key IS NOT NULL
		AND EXISTS (SELECT FROM (SELECT %[2]s %[4]s) staged GROUP BY %[2]s HAVING count(*) > 1) ORDER BY 1 LIMIT %[5]d`,
		doubt, strings.Join(tie, ", "), strings.Join(within, ", "), next, namedKeys+1)
}
