package recovery

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// FollowKeys gives the relay's stored row keys the keys that their rows have now, in
// each table whose key is not the one that the row remembers. It saves the row.
func FollowKeys(ctx context.Context, conn *pg.Conn, row *checkpoint.Row, mappings []*decode.Mapping) error {
	for _, m := range mappings {
		if !m.Rekeyed(row.Settings.Memories) {
			continue
		}
		old, _ := memoryOf(row, m.Table.OID)
		if err := follow(ctx, conn, row, table.Move{Slot: row.Slot, From: m.Table.OID, OldKey: old.Key, To: m}); err != nil {
			return err
		}
	}
	return nil
}

// followTables is FollowKeys for a recovery onto the tables of c, which may have replaced the row's.
func (r Recovery) followTables(ctx context.Context, c wal.Coverage, mappings []*decode.Mapping) error {
	if err := FollowKeys(ctx, r.Conn, r.Row, mappings); err != nil {
		return err
	}
	for i, from := range r.Row.Coverage.OIDs() {
		to := c.Tables[i].OID
		m := slices.IndexFunc(mappings, func(m *decode.Mapping) bool { return m.Table.OID == to })
		if from == to || m < 0 {
			continue
		}
		attached, err := r.isPartition(ctx, from, to)
		if err != nil {
			return err
		}
		old, _ := memoryOf(r.Row, from)
		move := table.Move{Slot: r.Row.Slot, From: from, OldKey: old.Key, To: mappings[m], Copied: !attached}
		if err := follow(ctx, r.Conn, r.Row, move); err != nil {
			return err
		}
	}
	return nil
}

// follow makes the move, and remembers the new key in the same transaction.
func follow(ctx context.Context, conn *pg.Conn, row *checkpoint.Row, move table.Move) error {
	if err := move.Find(ctx, conn); err != nil {
		return err
	}
	if memory, known := memoryOf(row, move.To.Table.OID); known {
		memory.Key = move.To.Memory().Key
		remember(row, memory)
	}
	return conn.Tx(ctx, func(tx pgx.Tx) error {
		if err := move.Apply(ctx, tx); err != nil {
			return err
		}
		return row.Save(ctx, tx)
	})
}

// inheritMemories has each table of c that holds the very rows of the one before it
// keep that one's mapping. Detecting it again could move a key to another topic.
func (r Recovery) inheritMemories(ctx context.Context, c wal.Coverage) error {
	var inherited []decode.Memory
	for i, from := range r.Row.Coverage.OIDs() {
		memory, known := memoryOf(r.Row, from)
		memory.Table = c.Tables[i].OID
		if !known || from == memory.Table {
			continue
		}
		if r.restored(c) {
			inherited = append(inherited, memory)
			continue
		}
		attached, err := r.isPartition(ctx, from, memory.Table)
		if err != nil {
			return err
		}
		if attached {
			memory.Key = nil // no row key is stored for the parent yet
			inherited = append(inherited, memory)
		}
	}
	for _, memory := range inherited {
		remember(r.Row, memory)
	}
	return nil
}

// isPartition reports whether a table is a partition of root, at any level. It takes no lock.
func (r Recovery) isPartition(ctx context.Context, table, root uint32) (found bool, err error) {
	err = r.Conn.Do(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `WITH RECURSIVE ancestors (oid) AS (
				SELECT inhparent FROM pg_inherits WHERE inhrelid = $1
				UNION SELECT inhparent FROM pg_inherits JOIN ancestors ON inhrelid = ancestors.oid)
			SELECT EXISTS (SELECT FROM ancestors WHERE oid = $2)`, table, root).Scan(&found)
	})
	if err != nil {
		return false, fmt.Errorf("look for the parents of the table with OID %d: %w", table, err)
	}
	return found, nil
}

func memoryOf(row *checkpoint.Row, table uint32) (decode.Memory, bool) {
	i := slices.IndexFunc(row.Settings.Memories, func(m decode.Memory) bool { return m.Table == table })
	if i < 0 {
		return decode.Memory{}, false
	}
	return row.Settings.Memories[i], true
}

// remember replaces the row's memory of a table. Copies of the row keep theirs.
func remember(row *checkpoint.Row, memory decode.Memory) {
	others := slices.DeleteFunc(slices.Clone(row.Settings.Memories), func(m decode.Memory) bool { return m.Table == memory.Table })
	row.Settings.Memories = slices.Concat(others, []decode.Memory{memory})
}
