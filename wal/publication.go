package wal

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// ownComment marks a publication as one that walpost may change and drop. As a
// comment it also holds when a DBA ran the printed SQL.
const ownComment = "Created by walpost."

// TableList returns the quoted names of the tables.
func (c Coverage) TableList() string {
	names := make([]string, len(c.Tables))
	for i, t := range c.Tables {
		names[i] = t.SQL()
	}
	return strings.Join(names, ", ")
}

// Publishing only inserts needs no replica identity, so it cannot make the
// application's updates and deletes fail.
func (c Coverage) createSQL() string {
	return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (publish = 'insert', publish_via_partition_root = true)", pg.Quote(c.Publication), c.TableList())
}

// PublishSQL returns the statements that make the publication cover exactly
// the tables. There are none for a publication that walpost did not create.
func (c Coverage) PublishSQL() []string {
	name := pg.Quote(c.Publication)
	switch {
	case c.OID == 0:
		return []string{c.createSQL(), fmt.Sprintf("COMMENT ON PUBLICATION %s IS %s", name, pg.Literal(ownComment))}
	case !c.Ours:
		return nil
	}
	statements := []string{fmt.Sprintf("ALTER PUBLICATION %s SET TABLE %s", name, c.TableList())}
	if !c.Inserts {
		statements = append(statements, fmt.Sprintf("ALTER PUBLICATION %s SET (publish = 'insert')", name))
	}
	return statements
}

// allTablesSQL makes a publication cover all tables. It keeps the other tables' exceptions,
// since updates of a published table fail if it has no replica identity.
func (c Coverage) allTablesSQL() string {
	sql := "ALTER PUBLICATION " + pg.Quote(c.Publication) + " SET ALL TABLES"
	if len(c.excepts) > 0 {
		sql += " EXCEPT (TABLE ONLY " + strings.Join(c.excepts, ", ONLY ") + ")"
	}
	if c.allSequences {
		sql += ", ALL SEQUENCES"
	}
	return sql
}

// DropSQL drops the publication.
func (c Coverage) DropSQL() string { return "DROP PUBLICATION IF EXISTS " + pg.Quote(c.Publication) }

// Publications lists the database's publications, for an error message.
func Publications(ctx context.Context, q pg.Querier) ([]string, error) {
	rows, _ := q.Query(ctx, `SELECT pubname::text FROM pg_publication ORDER BY 1`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
