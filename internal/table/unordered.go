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
			"the rows tie on their creation time, or were updated. A sequence column prevents this for rows written from then on")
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

// unorderedSQL selects keys from the staged rows after from. Rows of one key that tie
// on the ordering columns and on their progress are in a known order only if none
// was updated, one transaction wrote them, and no statement put its rows on two
// pages, which it takes wherever there is room. With no ordering column every row
// ties, and transactions are taken to be in the order of their ids.
func (t *staging) unorderedSQL(from pgtype.TID) string {
	columns := len(columnTerms(t.m))
	term := func(place int) string { return t.sorted[columns+place] }
	tie := strings.Join(t.sorted[:columns+byProgress+1], ", ") + ", record_key"
	doubt := fmt.Sprintf("%s <> 0 OR bool_or(scattered)", term(byProgress))
	if columns > 0 {
		doubt += fmt.Sprintf(" OR bool_or(rewritten) OR min(%s) <> max(%[1]s)", term(byTransaction))
	}
	page := fmt.Sprintf("(%s::bigint << 32) + (%s::text::point)[0]::bigint", term(byHeap), term(byTuple))
	return fmt.Sprintf(`SELECT DISTINCT record_key FROM (
			SELECT %[1]s, %[2]s, count(*) AS n, bool_or(rewritten) AS rewritten, min(page) <> max(page) AS scattered
			FROM (SELECT %[4]s, record_key, rewritten, %[5]s AS page FROM %[6]s WHERE %[7]s ORDER BY %[4]s LIMIT %[8]d) staged
			WHERE record_key IS NOT NULL GROUP BY %[1]s, %[2]s, %[3]s
		) statements GROUP BY %[1]s HAVING sum(n) > 1 AND (%[9]s) ORDER BY 1 LIMIT %[10]d`,
		tie, term(byTransaction), term(byStatement), strings.Join(t.sorted, ", "), page, t.name, t.after(from), tieRows, doubt, namedKeys+1)
}
