// Package catalog finds outbox tables and describes them. It needs no privilege
// on them, and reads the catalogs directly so that it need not wait for their locks.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// ErrNoTable is in the error for a table that does not exist.
var ErrNoTable = errors.New("does not exist")

// maxNameBytes is where Postgres cuts a name off.
const maxNameBytes = 63

// ParseName reads TABLE or SCHEMA.TABLE as SQL does: unquoted parts are folded
// to lower case.
func ParseName(name string) (pgx.Identifier, error) {
	parts, err := decode.SplitName(name)
	if err == nil && len(parts) > 2 {
		err = errors.New("it has too many dots")
	}
	var id pgx.Identifier
	for _, p := range parts {
		if id = append(id, p.Folded()); len(p.Text) > maxNameBytes {
			err = fmt.Errorf("a name has at most %d bytes", maxNameBytes)
		}
	}
	if err != nil {
		return nil, exit.Config(`--table %q: %v; expected TABLE or SCHEMA.TABLE, with "double quotes" as in SQL`, name, err)
	}
	return id, nil
}

// Find returns the OIDs of the named tables, each once. Its error covers every
// name that is not a table whose inserts can be read from the WAL.
func Find(ctx context.Context, q pg.Querier, names []string) ([]uint32, error) {
	var oids []uint32
	var problems []error
	for _, name := range names {
		oid, err := find(ctx, q, name)
		switch {
		case exit.Code(err) == exit.BadConfig:
			problems = append(problems, err)
		case err != nil:
			return nil, fmt.Errorf("look up table %q: %w", name, err)
		case !slices.Contains(oids, oid):
			oids = append(oids, oid)
		}
	}
	diversions, err := Diversions(ctx, q, oids)
	if err != nil {
		return nil, err
	}
	for _, oid := range oids {
		if problem := diversions[oid].Problem; problem != "" {
			problems = append(problems, exit.Config("%s", problem))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return oids, nil
}

// match is a relation whose name fits, but perhaps for letter case.
type match struct {
	OID         uint32
	Name        string
	Exact       bool
	Kind        string
	Persistence string
	Root        string // of a partition
	Unlogged    string // a partition whose rows are not in this server's WAL
}

const findSQL = `
SELECT c.oid, format('%I.%I', n.nspname, c.relname),
       c.relname = $2::text AND (n.nspname = $1::text OR $1 = '') AS exact,
       c.relkind::text, c.relpersistence::text,
       CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::text ELSE '' END,
       coalesce((WITH RECURSIVE tree(oid) AS (SELECT c.oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
                 SELECT min(p.oid::regclass::text) FROM tree JOIN pg_class p USING (oid)
                 WHERE p.relkind = 'f' OR p.relkind = 'r' AND p.relpersistence <> 'p'), '')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname::text COLLATE "default") = lower($2) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND CASE WHEN $1 = '' THEN pg_table_is_visible(c.oid) ELSE lower(n.nspname::text COLLATE "default") = lower($1) END
ORDER BY exact DESC, 2`

func find(ctx context.Context, q pg.Querier, name string) (uint32, error) {
	id, err := ParseName(name)
	if err != nil {
		return 0, err
	}
	schema, table := "", id[len(id)-1]
	if len(id) == 2 {
		schema = id[0]
	}
	rows, _ := q.Query(ctx, findSQL, schema, table)
	matches, err := pgx.CollectRows(rows, pgx.RowToStructByPos[match])
	switch {
	case err != nil:
		return 0, err
	case len(matches) == 0:
		return 0, missing(ctx, q, name, table)
	case len(matches) > 1 && !matches[0].Exact:
		return 0, exit.Config("--table %q could be %s or %s; spell it in double quotes, inside single ones for the shell",
			name, decode.Printable(matches[0].Name), decode.Printable(matches[1].Name))
	}
	if problem := matches[0].problem(); problem != "" {
		return 0, exit.Config("%s", decode.Printable(matches[0].Name+" "+problem))
	}
	return matches[0].OID, nil
}

// problem says why the relation's inserts would not all arrive, if they would not.
func (m match) problem() string {
	switch {
	case m.Kind == "v" || m.Kind == "m":
		return "is a view, which has no inserts in the WAL; pass --table with the table behind it"
	case m.Kind == "f":
		return "is a foreign table, whose rows are not in this server's WAL; point --database-url at the server that holds them"
	case m.Persistence == "t":
		return "is a temporary table, whose rows are not in the WAL; pass --table with an ordinary one"
	case m.Persistence == "u":
		return "is unlogged, so its rows are not in the WAL; run: ALTER TABLE " + m.Name + " SET LOGGED"
	case m.Root != "":
		return "is a partition, and rows in its siblings would be missed; pass --table " + m.Root
	case m.Unlogged != "":
		return "has the unlogged or foreign partition " + m.Unlogged + ", whose rows are not in the WAL; detach it, or run: ALTER TABLE " + m.Unlogged + " SET LOGGED"
	}
	return ""
}

const tablesSQL = `
SELECT format('%I.%I', n.nspname, c.relname), c.relname::text,
       array_agg(a.attname::text ORDER BY a.attnum), array_agg(a.atttypid ORDER BY a.attnum)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'walpost')
GROUP BY n.nspname, c.relname
ORDER BY lower(c.relname::text) <> lower($1), c.relname NOT ILIKE '%outbox%', 1`

// missing returns the error for a table that does not exist, with what may have been meant.
func missing(ctx context.Context, q pg.Querier, name, table string) error {
	const maxListed = 10
	var (
		likely             []string
		qualified, relname string
		names              []string
		types              []uint32
	)
	rows, _ := q.Query(ctx, tablesSQL, table)
	_, err := pgx.ForEachRow(rows, []any{&qualified, &relname, &names, &types}, func() error {
		cols := make([]decode.Column, len(names))
		for i := range cols {
			cols[i] = decode.Column{Name: names[i], Type: types[i]}
		}
		if len(likely) < maxListed &&
			(strings.EqualFold(relname, table) || strings.Contains(strings.ToLower(relname), "outbox") || decode.LooksLikeOutbox(cols)) {
			likely = append(likely, qualified)
		}
		return nil
	})
	if err != nil {
		return err
	}
	fix := "check --table and --database-url"
	if len(likely) > 0 {
		fix = "pass --table with one that looks like an outbox (" + decode.Printable(strings.Join(likely, ", ")) + ")"
	}
	return exit.Config("table %q %w; %s, or make it with `walpost setup --create-table`", name, ErrNoTable, fix)
}
