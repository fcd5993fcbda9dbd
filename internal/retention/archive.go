package retention

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// archive is the table that purged rows move to.
type archive struct{ name string } // quoted and qualified

// findArchive resolves name as SQL would, or else but for letter case.
func findArchive(ctx context.Context, q pg.Querier, outbox decode.Table, name string) (*archive, error) {
	var a archive
	var within bool
	err := q.QueryRow(ctx, `
		WITH named AS (
			SELECT c.oid, format('%I.%I', nspname, relname) AS name, c.oid = to_regclass($1) AS exact
			FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE relkind IN ('r', 'p', 'f') AND (c.oid = to_regclass($1)
				OR lower($1) = lower(nspname || '.' || relname) OR lower($1) = lower(relname) AND pg_table_is_visible(c.oid)))
		SELECT name, coalesce(pg_partition_root(oid), oid) = coalesce(pg_partition_root($2::oid), $2::oid)
		FROM named WHERE exact OR (SELECT count(*) FROM named) = 1`, strings.TrimSpace(name), outbox.OID).Scan(&a.name, &within)
	switch state := pg.State(err); {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, exit.Config("--archive-table %q does not exist; create it with: CREATE TABLE %s (LIKE %s);", name, name, outbox.SQL())
	case strings.HasPrefix(state, "42"), strings.HasPrefix(state, "0A"):
		return nil, exit.Config("--archive-table %q cannot be used: %w", name, err)
	case within:
		return nil, exit.Config("--archive-table %q is the outbox itself, so every archived row would be sent again: name another table", name)
	}
	return &a, err
}

// columns returns the outbox's columns as they are now, but for those that the
// archive computes. It fails if the archive lacks one.
func (a *archive) columns(ctx context.Context, tx pgx.Tx, outbox decode.Table) ([]string, error) {
	// The lock keeps a column from being added between this look and the move.
	if _, err := tx.Exec(ctx, "SELECT FROM ONLY "+outbox.SQL()+" LIMIT 0"); err != nil {
		role := tx.Conn().Config().User
		return nil, table.Denied(err, outbox, role, table.ReadGrants(outbox, role)...)
	}
	var columns, missing []string
	err := tx.QueryRow(ctx, `
		SELECT array_agg(o.attname::text ORDER BY o.attnum) FILTER (WHERE a.attgenerated = ''),
			array_agg(format('ADD %I %s', o.attname, format_type(o.atttypid, o.atttypmod)) ORDER BY o.attnum) FILTER (WHERE a.attname IS NULL)
		FROM pg_attribute o LEFT JOIN pg_attribute a ON a.attrelid = $2::text::regclass AND a.attname = o.attname
		WHERE o.attrelid = $1 AND o.attnum > 0 AND NOT o.attisdropped`, outbox.OID, a.name).Scan(&columns, &missing)
	if err != nil {
		return nil, fmt.Errorf("compare the archive with the outbox: %w", err)
	}
	if len(missing) > 0 {
		return nil, exit.Config("the archive %s lacks columns of %s; add them with: ALTER TABLE %[1]s %[3]s;", a.name, outbox.SQL(), strings.Join(missing, ", "))
	}
	return columns, nil
}
