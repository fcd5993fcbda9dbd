package table

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// A dead letter outlives its row, whose key may then pass to a new one. The WAL
// brings that row regardless, but a poll would take it for the letter's. So a polling
// relay stamps each letter with a hash of its row. xmin would not do: recording an
// attempt changes it, as does any migration that rewrites the table.

// stamp returns the SQL for a row's stamp, and for the prefix that says which columns
// went into it. Stamps with another prefix cannot be compared with it.
func stamp(m *decode.Mapping) (whole, prefix string) {
	var values []string
	for _, role := range []decode.Role{
		decode.ID, decode.Key, decode.Topic, decode.AggregateType, decode.EventType, decode.Payload, decode.Headers, decode.Sequence, decode.CreatedAt,
	} {
		if col, ok := m.Column(role); ok {
			values, prefix = append(values, Ref(col.Name)), prefix+fmt.Sprintf("%d:%d ", col.Num, col.Type)
		}
	}
	prefix = pg.Literal(prefix + "#")
	return fmt.Sprintf(`%s || hashtextextended(ROW(%s)::text COLLATE "C", 0)`, prefix, strings.Join(values, ", ")), prefix
}

// sameRow is the condition that nothing shows letter w to be of another row than t.
func sameRow(m *decode.Mapping) string {
	whole, prefix := stamp(m)
	return fmt.Sprintf("(starts_with(w.row_stamp, %s) IS NOT TRUE OR w.row_stamp = %s)", prefix, whole)
}

// Stamp stamps those of the slot's letters from m's table that have no stamp that
// can be compared. One whose row is gone, or has been written since it was read, gets
// a stamp that no row has. So it must run before an attempt is recorded in the row.
// It leaves no lock on the table.
func Stamp(ctx context.Context, q pg.Querier, m *decode.Mapping, keys Keys, slot string) error {
	keys = keys.Pinned()
	for {
		letters, err := unstampedLetters(ctx, q, m, slot)
		if err != nil || len(letters.rows) == 0 {
			return err
		}
		stamps, err := readStamps(ctx, q, m, keys, letters.rows)
		if err != nil {
			return err
		}
		_, prefix := stamp(m)
		_, err = q.Exec(ctx, fmt.Sprintf(`UPDATE walpost.dead_letters w SET row_stamp = coalesce(k.stamp, %s)
			FROM unnest($1::tid[], $2::text[]) k(place, stamp) WHERE w.ctid = ANY (ARRAY[k.place])`, prefix), Afresh, letters.places, stamps)
		if err != nil || len(letters.rows) < stampRows {
			return err
		}
	}
}

// stampRows is how many letters one statement stamps.
const stampRows = 10_000

// unstamped is some letters: where each lies, and the pinned address of its row.
type unstamped struct {
	places []string
	rows   [][]byte
}

func unstampedLetters(ctx context.Context, q pg.Querier, m *decode.Mapping, slot string) (letters unstamped, err error) {
	_, prefix := stamp(m)
	rows, _ := q.Query(ctx, fmt.Sprintf(`SELECT ctid::text, row_key, CASE WHEN row_stamp IS NULL THEN greatest(-xid, 0) ELSE 0 END
		FROM walpost.dead_letters WHERE slot = $1 AND table_oid = %d::oid AND cardinality(row_key) = %d
		AND starts_with(row_stamp, %s) IS NOT TRUE LIMIT %d FOR NO KEY UPDATE`, m.Table.OID, len(m.Table.Key), prefix, stampRows), Afresh, slot)
	var place string
	var key []string
	var xmin int64
	_, err = pgx.ForEachRow(rows, []any{&place, &key, &xmin}, func() error {
		letters.places = append(letters.places, place)
		letters.rows = append(letters.rows, Pin(event.JoinRow(key), xmin))
		return nil
	})
	return letters, err
}

// readStamps returns the stamp of each row, or nil if it is not there.
func readStamps(ctx context.Context, q pg.Querier, m *decode.Mapping, keys Keys, rows [][]byte) ([]*string, error) {
	whole, _ := stamp(m)
	stamps := make([]*string, len(rows))
	err := keys.eachGroup(ctx, q, rows, func(g Group) error {
		keys := keys.Within(g)
		args, err := keys.Args(Pick(g, rows))
		if err != nil {
			return err
		}
		found, _ := q.Query(ctx, fmt.Sprintf("SELECT k.n, r.stamp FROM %s, LATERAL (SELECT %s AS stamp FROM %s t WHERE %s LIMIT 1) r",
			keys.List(), whole, m.Table.SQL(), keys.Match()), args...)
		var n int
		var text string
		_, err = pgx.ForEachRow(found, []any{&n, &text}, func() error {
			stamps[g.place(n-1)] = new(text)
			return nil
		})
		if err != nil {
			return err
		}
		return Same(ctx, q, m.Table)
	})
	return stamps, err
}

// Lettered returns, for each address, the xmin of the row that is there now, or 0
// unless that is among the dead letters of the slot's polling relay.
func Lettered(ctx context.Context, conn *pg.Conn, m *decode.Mapping, slot string, rows [][]byte) (versions []uint32, err error) {
	err = Turn(ctx, conn, "", func(tx pgx.Tx) error {
		keys, err := NewKeys(ctx, tx, m.Table, m.Table.Key)
		if err == nil {
			versions, err = keys.Versions(ctx, tx, rows, Selection{Slot: slot, Polled: true}.lettered(m))
		}
		return err
	})
	return versions, err
}
