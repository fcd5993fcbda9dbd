package table

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// Move is a change of table or key under the row keys that a relay has stored: those
// of its dead letters, discarded ones included, and of the rows that await a mark.
// Unless they follow their rows, those look pending and are sent again.
type Move struct {
	Slot   string
	From   uint32              // the table that they were stored for
	OldKey []decode.Remembered // its key at the time; empty if that is not known
	To     *decode.Mapping
	// Copied says that To is another table, which may have copies of the rows and may
	// have other rows under their keys. Otherwise it is From, or has it as a partition.
	Copied bool

	letters, unmarked newKeys
}

// newKeys maps the seq of a stored row to its new key, as an array's literal. A stored
// row that matches several rows has "", since taking the wrong one would lose its event.
type newKeys map[int64]string

// Find looks for the rows in the new table. Nothing may index their old key, so it
// reads the whole table, in short transactions, unless the relay has stored nothing.
func (v *Move) Find(ctx context.Context, conn *pg.Conn) error {
	v.letters, v.unmarked = newKeys{}, newKeys{}
	var stored bool
	err := Turn(ctx, conn, "", func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM walpost.dead_letters WHERE slot = $1 AND table_oid = $2)
			OR EXISTS (SELECT FROM walpost.unmarked WHERE slot = $1 AND table_oid = $2)`, v.Slot, v.From).Scan(&stored)
	})
	if err != nil || !stored || len(v.To.Table.Key) == 0 {
		return err
	}
	searches := v.searches()
	_, err = walk(ctx, conn, "", v.To.Table, func(tx pgx.Tx, pages string) (bool, error) {
		for _, s := range searches {
			if err := v.run(ctx, tx, s, pages); err != nil {
				return false, err
			}
		}
		return len(searches) > 0, nil
	})
	if err != nil {
		return fmt.Errorf("look for the rows of dead letters and of pending marks: %w", err)
	}
	return nil
}

// search finds, for rows w of one of the relay's own tables, the rows t that they are of.
type search struct {
	own, match string
	indexed    bool // an index of own serves match
	found      newKeys
}

// searches looks by the old key, and for a letter that has none to look by, by its event's id.
func (v *Move) searches() (searches []search) {
	addLetters := func(match string, indexed bool, by ...decode.Column) {
		if v.identifies(by) {
			searches = append(searches, search{"dead_letters", match, indexed, v.letters})
		} else if copied := isCopy(v.To); copied != "" {
			searches = append(searches, search{"dead_letters", match + " AND " + copied, indexed, v.letters})
		}
	}
	keyless := "true"
	if key := v.oldKeyColumns(); key != nil {
		match := "w.row_key = " + printedArray(names(key))
		addLetters(match, true, key...)
		if v.identifies(key) {
			searches = append(searches, search{"unmarked", match, true, v.unmarked})
		}
		keyless = "w.row_key IS NULL"
	}
	if id, ok := v.To.Column(decode.ID); ok {
		addLetters(keyless+" AND w.event_id = "+printed(id.Name), false, id)
	}
	return searches
}

// identifies reports whether a row that has the stored values in cols is the stored row.
// Another table may count from 1 again.
func (v *Move) identifies(cols []decode.Column) bool {
	return !v.Copied || slices.ContainsFunc(cols, func(col decode.Column) bool { return col.Type == pgtype.UUIDOID })
}

// isCopy is the condition that t, which has the row key of letter w, is a copy of w's row:
// it has the same record key, and is no younger than w's commit. It is empty if the
// table cannot show that.
func isCopy(m *decode.Mapping) string {
	created, dated := m.Column(decode.CreatedAt)
	key, keyed := m.Column(decode.Key)
	if !keyed || !dated || !IsTime(created) || Zoneless(created) {
		return ""
	}
	return fmt.Sprintf("%s <= w.committed_at AND w.key IN (convert_to(%s, 'UTF8'), convert_to(to_json(%[2]s)::text, 'UTF8'))",
		new(Zone).Read(created), printed(key.Name))
}

// oldKeyColumns returns the new table's columns for the old key, or nil if one is gone.
func (v *Move) oldKeyColumns() (cols []decode.Column) {
	for _, old := range v.OldKey {
		col, ok := column(v.To.Table, old.Name)
		if !ok {
			renamed := slices.IndexFunc(v.To.Table.Columns, func(c decode.Column) bool { return c.Num == old.Num })
			if renamed < 0 || v.From != v.To.Table.OID {
				return nil
			}
			col = v.To.Table.Columns[renamed]
		}
		cols = append(cols, col)
	}
	return cols
}

// run searches among the rows on some pages.
func (v *Move) run(ctx context.Context, tx pgx.Tx, s search, pages string) error {
	stored := fmt.Sprintf("walpost.%s w WHERE w.slot = $1 AND w.table_oid = %d::oid AND %s", s.own, v.From, s.match)
	if s.indexed {
		// OFFSET keeps it to one probe for each row, whatever the statistics say.
		stored = "LATERAL (SELECT w.seq FROM " + stored + " OFFSET 0) w"
	} else if _, err := tx.Exec(ctx, "SET LOCAL enable_nestloop = off"); err != nil {
		return err
	}
	// A partition's constraint does not qualify its columns, so it must not see those of w.
	rows, _ := tx.Query(ctx, fmt.Sprintf("SELECT w.seq, %s::text FROM (SELECT * FROM %s t WHERE %s) t, %s",
		printedArray(v.To.Table.Key), v.To.Table.SQL(), pages, stored), Afresh, v.Slot)
	var seq int64
	var key string
	_, err := pgx.ForEachRow(rows, []any{&seq, &key}, func() error {
		if earlier, seen := s.found[seq]; seen && earlier != key {
			key = ""
		}
		s.found[seq] = key
		return nil
	})
	return err
}

// Apply gives the stored rows the keys that Find found. Where the table is the same,
// the others lose their key, which could now be another row's. It must be committed
// with the checkpoint that remembers the new key.
func (v *Move) Apply(ctx context.Context, tx pgx.Tx) error {
	const moved = "unnest($4::bigint[], $5::text[]) moved (seq, row_key)"
	seqs, keys := v.letters.columns()
	_, err := tx.Exec(ctx, `WITH moved AS (SELECT * FROM `+moved+`), followed AS (
			UPDATE walpost.dead_letters w SET table_oid = $3, row_key = moved.row_key::text[] FROM moved
			WHERE slot = $1 AND table_oid = $2 AND w.seq = moved.seq)
		UPDATE walpost.dead_letters w SET row_key = NULL
		WHERE slot = $1 AND table_oid = $2 AND $2 = $3 AND row_key IS NOT NULL AND NOT EXISTS (SELECT FROM moved WHERE seq = w.seq)`,
		pgx.QueryExecModeDescribeExec, v.Slot, v.From, v.To.Table.OID, seqs, keys)
	if err != nil {
		return fmt.Errorf("give dead letters their new row keys: %w", err)
	}
	// A copy has another xmin than the row that a poll read.
	seqs, keys = v.unmarked.columns()
	_, err = tx.Exec(ctx, `WITH old AS (DELETE FROM walpost.unmarked WHERE slot = $1 AND table_oid = $2 RETURNING seq, xid)
		INSERT INTO walpost.unmarked (slot, table_oid, row_key, xid)
		SELECT $1, $3, moved.row_key::text[], CASE WHEN $6 THEN 0 ELSE xid END FROM old JOIN `+moved+` USING (seq) ORDER BY seq
		ON CONFLICT DO NOTHING`, pgx.QueryExecModeDescribeExec, v.Slot, v.From, v.To.Table.OID, seqs, keys, v.Copied)
	if err != nil {
		return fmt.Errorf("give the rows that await a mark their new keys: %w", err)
	}
	return nil
}

func (k newKeys) columns() (seqs []int64, keys []string) {
	for seq, key := range k {
		if key != "" {
			seqs, keys = append(seqs, seq), append(keys, key)
		}
	}
	return seqs, keys
}
