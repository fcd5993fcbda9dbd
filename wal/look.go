package wal

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/pg"
)

// This file has only plain catalog reads. pg_publication_tables and pg_partition_tree
// lock every partition, and so wait behind an ALTER TABLE. Going through JSON
// reads columns that older servers lack.

const publicationSQL = `
SELECT coalesce(p.oid, 0), coalesce(p.xmin::text, ''), coalesce(pubviaroot, false), coalesce(pubinsert, false),
       coalesce(obj_description(p.oid, 'pg_publication') = $2, false), coalesce((to_jsonb(p)->>'puballsequences')::bool, false),
       coalesce((SELECT oid FROM pg_class WHERE relname = 'relays' AND relnamespace = to_regnamespace('walpost')), 0),
       others, excepts
FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = $1,
LATERAL (SELECT array_agg(prrelid), array_agg(prrelid::regclass::text ORDER BY prrelid) FILTER (WHERE puballtables)
         FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid <> ALL ($3)) listed (others, excepts)`

// In a publication of all tables, a row of pg_publication_rel is an exception.
const coverageSQL = `
WITH RECURSIVE
pub AS (SELECT puballtables, pubviaroot FROM pg_publication WHERE oid = $1),
schemas AS (%s),
tree (oid) AS (SELECT $2::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid),
ancestor (oid) AS (
	SELECT inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE c.oid = $2 AND c.relispartition
	UNION ALL SELECT inhparent FROM pg_inherits JOIN ancestor ON inhrelid = ancestor.oid),
member AS (
	SELECT c.oid, c.relkind, c.relpersistence, j->>'prqual' IS NOT NULL OR j->>'prattrs' IS NOT NULL AS filtered,
	       coalesce((SELECT 'all' FROM pub WHERE puballtables), (SELECT 'schema ' || oid FROM schemas WHERE pnnspid = c.relnamespace),
	                'table ' || r.oid) AS via
	FROM tree JOIN pg_class c USING (oid)
	LEFT JOIN pg_publication_rel r ON r.prpubid = $1 AND r.prrelid = c.oid LEFT JOIN to_jsonb(r) j ON true)
SELECT count(*) > 0,
       coalesce(min(via) FILTER (WHERE oid = $2),
                CASE WHEN bool_and(via IS NOT NULL) FILTER (WHERE relkind <> 'p') THEN 'partitions' END, ''),
       coalesce(bool_or(filtered), false),
       coalesce(min(oid::regclass::text) FILTER (WHERE relkind = 'f' OR relkind = 'r' AND relpersistence <> 'p'), ''),
       array_agg(oid) FILTER (WHERE oid <> $2),
       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               WHERE n.nspname = $3 AND c.relname = $4 AND c.relkind IN ('r', 'p') AND c.oid <> $2),
       EXISTS (SELECT FROM pub, pg_publication_rel WHERE puballtables AND prpubid = $1 AND prrelid = $2),
       coalesce((SELECT min(c.oid::regclass::text) FROM pub, ancestor JOIN pg_class c USING (oid)
                 LEFT JOIN pg_publication_rel r ON r.prpubid = $1 AND r.prrelid = c.oid
                 WHERE puballtables AND r.oid IS NOT NULL
                    OR pubviaroot AND (puballtables OR r.oid IS NOT NULL OR c.relnamespace IN (SELECT pnnspid FROM schemas))), '')
FROM member`

// schemasSQL returns a query for the schemas in publication $1. Postgres 14 cannot publish a schema.
func schemasSQL(ctx context.Context, q pg.Querier) (string, error) {
	var possible bool
	if err := q.QueryRow(ctx, `SELECT to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL`).Scan(&possible); err != nil {
		return "", err
	}
	if !possible {
		return `SELECT 0::oid AS oid, 0::oid AS pnnspid WHERE false`, nil
	}
	return `SELECT oid, pnnspid FROM pg_publication_namespace WHERE pnpubid = $1`, nil
}

// Look returns the coverage of the same publication name and tables as it is now.
func (c Coverage) Look(ctx context.Context, q pg.Querier) (Coverage, error) {
	now, err := c.look(ctx, q)
	if err != nil {
		return Coverage{}, fmt.Errorf("read publication %s: %w", pg.Quote(c.Publication), err)
	}
	if now.Fault() == "" {
		return now, nil
	}
	// A change between the statements would give the wrong cause, and the wrong SQL.
	again, err := c.look(ctx, q)
	if err != nil {
		return Coverage{}, fmt.Errorf("read publication %s again: %w", pg.Quote(c.Publication), err)
	}
	if again.Fault() != "" {
		return again, nil
	}
	return now, nil
}

func (c Coverage) look(ctx context.Context, q pg.Querier) (Coverage, error) {
	now := Coverage{Publication: c.Publication, Tables: slices.Clone(c.Tables)}
	var others []uint32
	err := q.QueryRow(ctx, publicationSQL, c.Publication, ownComment, c.OIDs()).
		Scan(&now.OID, &now.Xmin, &now.ViaRoot, &now.Inserts, &now.Ours, &now.allSequences, &now.Home, &others, &now.excepts)
	if err != nil {
		return now, err
	}
	schemas, err := schemasSQL(ctx, q)
	if err != nil {
		return now, err
	}
	diversions, err := catalog.Diversions(ctx, q, c.OIDs())
	if err != nil {
		return now, err
	}
	sql := fmt.Sprintf(coverageSQL, schemas)
	for i := range now.Tables {
		t := &now.Tables[i]
		var partitions []uint32
		err := q.QueryRow(ctx, sql, now.OID, t.OID, t.Schema, t.Name).
			Scan(&t.Exists, &t.Via, &t.Filtered, &t.Unlogged, &partitions, &t.Usurped, &t.excepted, &t.parent)
		if err != nil {
			return now, err
		}
		t.Diverted = diversions[t.OID].Problem
		t.HadChildren = new(diversions[t.OID].HadChildren)
		if !now.ViaRoot || t.Via == "partitions" {
			t.Partitions = union(partitions, t.Partitions)
		}
	}
	if now.NamesPartitions() {
		now.Others = union(others, c.Others)
	}
	return now, nil
}

func union(a, b []uint32) []uint32 {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// NamesPartitions reports whether a partition of an outbox would send under its own name.
func (c Coverage) NamesPartitions() bool {
	return !c.ViaRoot || slices.ContainsFunc(c.Tables, func(t Covered) bool { return t.Partitions != nil })
}

// Membership is why a publication has a table, by today's catalog.
type Membership struct {
	Root       uint32 // of its partition tree; 0 if it is in none, or is gone
	RootName   string // without its schema
	InOwnRight bool   // the publication covers it, or names it, whether or not it is a partition
	// Detached means that all its columns have changed since the transaction, as they do in a DETACH or ATTACH PARTITION.
	Detached bool
	Unlisted bool // the publication covers tables that it does not list: all of them, or a schema's
}

// Membership looks up a table that transaction xid wrote to.
func (c Coverage) Membership(ctx context.Context, q pg.Querier, table, xid uint32) (m Membership, err error) {
	var publication uint32 // after a gap it may be another than c's
	err = q.QueryRow(ctx, `SELECT coalesce(min(oid), 0) FROM pg_publication WHERE pubname = $1`, c.Publication).Scan(&publication)
	if err != nil {
		return m, fmt.Errorf("read publication %s: %w", pg.Quote(c.Publication), err)
	}
	schemas, err := schemasSQL(ctx, q)
	if err != nil {
		return m, fmt.Errorf("read publication %s: %w", pg.Quote(c.Publication), err)
	}
	err = q.QueryRow(ctx, `
		WITH schemas AS (`+schemas+`), pub AS (SELECT EXISTS (SELECT FROM pg_publication WHERE oid = $1 AND puballtables) AS all_tables)
		SELECT coalesce(pg_partition_root($2::oid)::oid, 0),
		       coalesce((SELECT relname::text FROM pg_class WHERE oid = pg_partition_root($2::oid)), ''),
		       EXISTS (SELECT FROM pg_class WHERE oid = $2 AND (all_tables OR relnamespace IN (SELECT pnnspid FROM schemas)))
		       OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = $1 AND prrelid = $2),
		       coalesce((SELECT bool_and(age(a.xmin) <= age($3::text::xid) AND a.xmin <> created.xmin)
		                 FROM pg_attribute a JOIN pg_attribute created ON created.attrelid = a.attrelid AND created.attnum = -1
		                 WHERE a.attrelid = $2 AND a.attnum > 0 AND NOT a.attisdropped), false),
		       all_tables OR EXISTS (SELECT FROM schemas)
		FROM pub`, publication, table, fmt.Sprint(xid)).Scan(&m.Root, &m.RootName, &m.InOwnRight, &m.Detached, &m.Unlisted)
	if err != nil {
		return m, fmt.Errorf("look up the table with OID %d in publication %s: %w", table, pg.Quote(c.Publication), err)
	}
	return m, nil
}

// Partition is one of an outbox, at any depth.
type Partition struct {
	OID          uint32
	Schema, Name string
}

// ReadPartitions returns those that t has now.
func (t Covered) ReadPartitions(ctx context.Context, q pg.Querier) ([]Partition, error) {
	rows, _ := q.Query(ctx, `
		WITH RECURSIVE tree (oid) AS (SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
		SELECT c.oid, nspname::text, relname::text FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid <> $1`, t.OID)
	partitions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Partition])
	if err != nil {
		return nil, fmt.Errorf("list the partitions of %s: %w", t.SQL(), err)
	}
	return partitions, nil
}
