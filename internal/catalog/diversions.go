package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
)

// Diversion is whatever puts rows that are inserted into a table somewhere else.
type Diversion struct {
	// Problem names the table, the cause and the fix. It is empty if the rows stay in the table.
	Problem string
	// HadChildren is true from a table's first INHERITS child until the first ANALYZE after its last.
	HadChildren bool
}

// An extension's own catalog is read only where it exists and the role may. Its
// name is looked up in pg_class, since to_regclass fails without USAGE on the schema.
const extensionsSQL = `
SELECT coalesce(bool_or(nspname = '_timescaledb_catalog' AND relname = 'hypertable'), false),
       coalesce(bool_or(nspname = 'pg_catalog' AND relname = 'pg_dist_partition'), false)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE relname IN ('hypertable', 'pg_dist_partition') AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')`

const (
	hypertableSQL = `EXISTS (SELECT FROM _timescaledb_catalog.hypertable WHERE schema_name = n.nspname AND table_name = c.relname)`
	citusSQL      = `EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = c.oid)`
)

// A rule diverts rows if it inserts (command type 3) instead, and uses a table that is not served.
// One that only drops a row, such as a duplicate, leaves no event to send.
const diversionsSQL = `
SELECT c.oid, quote_ident(n.nspname) || '.' || quote_ident(c.relname), c.relkind = 'r' AND c.relhassubclass, %s, %s,
       EXISTS (SELECT FROM pg_am WHERE oid = c.relam AND amname = 'columnar'),
       coalesce((SELECT min(inhrelid::regclass::text) FROM pg_inherits WHERE inhparent = c.oid AND c.relkind = 'r'), ''),
       coalesce((SELECT min(quote_ident(rulename)) FROM pg_rewrite r
                 WHERE ev_class = c.oid AND ev_type = '3' AND is_instead AND ev_enabled IN ('O', 'A')
                   AND strpos(ev_action::text, ':commandType 3 ') > 0
                   AND EXISTS (SELECT FROM pg_depend d JOIN pg_class used ON used.oid = d.refobjid AND used.relkind <> 'S'
                               WHERE d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
                                 AND d.refclassid = 'pg_class'::regclass AND used.oid <> ALL ($1))), '')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ($1)`

// storage is where the rows of a table go.
type storage struct {
	OID         uint32
	Name        string
	HadChildren bool
	Hypertable  bool
	Citus       bool
	Columnar    bool
	Child       string
	Rule        string
}

// Diversions returns the Diversion of each table that exists. The OIDs are all the tables of one relay.
func Diversions(ctx context.Context, q pg.Querier, oids []uint32) (map[uint32]Diversion, error) {
	var hasTimescale, hasCitus bool
	if err := q.QueryRow(ctx, extensionsSQL).Scan(&hasTimescale, &hasCitus); err != nil {
		return nil, fmt.Errorf("look for extensions that store rows: %w", err)
	}
	hypertable, citus := "false", "false"
	if hasTimescale {
		hypertable = hypertableSQL
	}
	if hasCitus {
		citus = citusSQL
	}
	rows, _ := q.Query(ctx, fmt.Sprintf(diversionsSQL, hypertable, citus), oids)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[storage])
	if err != nil {
		return nil, fmt.Errorf("look up where the tables' rows are stored: %w", err)
	}
	diversions := make(map[uint32]Diversion, len(tables))
	for _, t := range tables {
		diversions[t.OID] = Diversion{Problem: decode.Printable(t.problem()), HadChildren: t.HadChildren}
	}
	return diversions, nil
}

func (s storage) problem() string {
	const replace = "; replace it by an ordinary or partitioned table, and copy its unsent rows there"
	switch {
	case s.Hypertable:
		return s.Name + " is a TimescaleDB hypertable, whose rows are stored in chunks and would be missed" + replace
	case s.Citus:
		return fmt.Sprintf("%s is a Citus table, whose rows are stored in shards and would be missed; run: SELECT undistribute_table(%s)",
			s.Name, pg.Literal(s.Name))
	case s.Columnar:
		return s.Name + " is a columnar table, whose inserts Postgres cannot decode" + replace
	case s.Child != "":
		return fmt.Sprintf("%s is inherited by %s, whose rows would be missed; stop sending inserts there, "+
			"run ALTER TABLE %[2]s NO INHERIT %[1]s, and copy its unsent rows to %[1]s. Declarative partitions can be served", s.Name, s.Child)
	case s.Rule != "":
		return fmt.Sprintf("%s has a rule that puts inserts in another table, where they would be missed; "+
			"run DROP RULE %s ON %[1]s and copy the unsent rows back, or serve that table too", s.Name, s.Rule)
	}
	return ""
}
