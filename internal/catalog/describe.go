package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// Describe returns the tables with these OIDs, in that order. It locks a table
// only to read the CHECK and the values of a column that looks like a status.
func Describe(ctx context.Context, q pg.Querier, oids []uint32) ([]decode.Table, error) {
	tables := make([]decode.Table, len(oids))
	for i := 0; i < len(oids); {
		oid, t := oids[i], &tables[i]
		*t = decode.Table{OID: oid}
		err := q.QueryRow(ctx, tableSQL, oid).Scan(&t.Schema, &t.Name, &t.Partitioned, &t.Key, &t.PartitionKey, &t.AsOf)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil, exit.Config("the table with OID %d %w any more", oid, ErrNoTable)
		}
		if err == nil {
			err = describeColumns(ctx, q, t)
		}
		if err != nil {
			return nil, fmt.Errorf("describe the table with OID %d: %w", oid, err)
		}
		// A rename may have committed between the two looks, and no row could be found by such a key.
		lost := func(name string) bool {
			return !slices.ContainsFunc(t.Columns, func(c decode.Column) bool { return c.Name == name })
		}
		if !slices.ContainsFunc(t.Key, lost) {
			i++
		}
	}
	return tables, nil
}

// A key must be whole in the WAL, so it has no expression or generated column.
// The columns of a partition key, in expressions too, depend on their own table.
const tableSQL = `
WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT n.nspname::text, c.relname::text, c.relkind = 'p',
       (SELECT array_agg(a.attname::text ORDER BY k.place)
        FROM pg_index i CROSS JOIN unnest(i.indkey) WITH ORDINALITY k(attnum, place)
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND k.place <= i.indnkeyatts
        GROUP BY i.indexrelid, i.indisprimary
        HAVING bool_and(coalesce(a.attnotnull AND a.attgenerated = '', false))
        ORDER BY i.indisprimary DESC, count(*), i.indexrelid LIMIT 1),
       (SELECT array_agg(DISTINCT a.attname::text)
        FROM tree JOIN pg_partitioned_table p ON p.partrelid = tree.oid
        JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = tree.oid AND d.deptype = 'i'
                        AND d.refclassid = d.classid AND d.refobjid = d.objid AND d.refobjsubid = 0
        JOIN pg_attribute a ON a.attrelid = d.objid AND a.attnum = d.objsubid),
       (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::bigint
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $1`

// A default names no column, so pg_get_expr needs no table, and takes no lock.
const columnsSQL = `
WITH RECURSIVE typed(attnum, oid, not_null, fallback) AS (
    SELECT attnum, atttypid, attnotnull, NULL::text COLLATE "C" FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype, not_null OR typnotnull, coalesce(fallback, pg_get_expr(typdefaultbin, 0))
    FROM typed JOIN pg_type USING (oid) WHERE typtype = 'd')
SELECT a.attname::text, t.oid, format_type(a.atttypid, a.atttypmod), typed.not_null, a.attnum,
       coalesce(d.expr, typed.fallback, ''), a.attidentity <> '' OR coalesce(d.expr LIKE 'nextval(%', false), a.attgenerated <> '',
       i.indexed, i.is_unique,
       EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indpred::text LIKE '%:varattno ' || a.attnum || ' %'),
       (SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
FROM typed JOIN pg_type t ON t.oid = typed.oid AND t.typtype <> 'd'
JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = typed.attnum
LEFT JOIN LATERAL (SELECT CASE WHEN a.attgenerated = '' THEN pg_get_expr(adbin, 0) END
                   FROM pg_attrdef WHERE adrelid = $1 AND adnum = a.attnum) d(expr) ON true
CROSS JOIN LATERAL (SELECT count(*) > 0, coalesce(bool_or(indisunique AND indnkeyatts = 1), false)
                    FROM pg_index JOIN pg_class ic ON ic.oid = indexrelid JOIN pg_am ON pg_am.oid = ic.relam
                    WHERE indrelid = $1 AND indkey[0] = a.attnum AND indisvalid AND indpred IS NULL
                      AND amname IN ('btree', 'hash')) i(indexed, is_unique)
ORDER BY a.attnum`

func describeColumns(ctx context.Context, q pg.Querier, t *decode.Table) (err error) {
	rows, _ := q.Query(ctx, columnsSQL, t.OID)
	t.Columns, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (c decode.Column, err error) {
		err = row.Scan(&c.Name, &c.Type, &c.SQLType, &c.NotNull, &c.Num,
			&c.Default, &c.Serial, &c.Generated, &c.Indexed, &c.Unique, &c.InPredicate, &c.Labels)
		return c, err
	})
	for i := 0; i < len(t.Columns) && err == nil; i++ {
		if c := &t.Columns[i]; c.IsStatus() {
			err = describeStatus(ctx, q, *t, c)
		}
	}
	return err
}
