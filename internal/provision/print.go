package provision

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/retention"
	"example.com/walpost/migrations"
	"example.com/walpost/wal"
)

// Print prints what Run would do, and the least grants that a relay with this
// role needs, as a script for a DBA. It changes nothing.
func (s Setup) Print(ctx context.Context, role string, purges bool) error {
	return s.Conn.Do(ctx, func(conn *pgx.Conn) error {
		settings, err := s.merged(ctx, conn)
		if err != nil && exit.Code(err) != exit.BadConfig { // the role may be the one that needs these grants
			return err
		}
		s.Settings = settings
		created, existing, err := s.missing(ctx, conn)
		if err != nil {
			return err
		}
		c, err := outbox.Find(ctx, conn, cmp.Or(s.Publication, s.Slot), existing)
		if err != nil {
			return err
		}
		tables, err := outbox.Open(ctx, conn, c, s.Settings)
		if err != nil {
			return err
		}
		parts := migrations.Scripts()
		for _, name := range created {
			m, err := recommended(ctx, conn, name)
			if err != nil {
				return err
			}
			parts = append(parts, s.tableSQL(pgx.Identifier{m.Table.Schema, m.Table.Name}))
			tables.Mappings = append(tables.Mappings, m)
			c.Tables = append(c.Tables, wal.Covered{Schema: m.Table.Schema, Name: m.Table.Name})
		}
		if !s.Poll && (c.Fault() != "" || len(created) > 0) {
			if len(c.PublishSQL()) == 0 {
				return exit.Config("publication %q is not walpost's to change: %s", c.Publication, cmp.Or(c.Fault(), "choose another with --publication"))
			}
			parts = append(parts, "-- Inserts only, so that the tables need no replica identity.\n"+statements(c.PublishSQL()))
		}
		granted := grants(tables, cmp.Or(s.Database.Database, s.Database.User), role, purges)
		if !s.Poll {
			granted = "-- The relay's role also needs LOGIN and REPLICATION (on RDS, membership of rds_replication).\n" + granted +
				"\n-- From Postgres 15, a superuser can let the relay read a backlog faster: GRANT SET ON PARAMETER temp_file_limit TO that role.\n" +
				"-- Nothing is captured until the first `walpost run`, which makes the slot.\n"
		}
		_, err = fmt.Fprint(s.Console.Out, strings.Join(append(parts, granted), "\n"))
		return err
	})
}

// recommended stands in for the mapping of a table that is yet to be created.
func recommended(ctx context.Context, conn *pgx.Conn, name pgx.Identifier) (*decode.Mapping, error) {
	t := decode.Table{Schema: name[0], Name: name[len(name)-1], Key: []string{"sequence"}}
	if len(name) == 1 {
		if err := conn.QueryRow(ctx, `SELECT coalesce((array_remove(current_schemas(false), 'walpost'))[1], 'public')`).Scan(&t.Schema); err != nil {
			return nil, fmt.Errorf("read the search path: %w", err)
		}
	}
	return &decode.Mapping{Table: t, Markers: []decode.Marker{{Column: decode.Column{Name: "published_at"}, Timestamp: true}}}, nil
}

func grants(tables *outbox.Set, database, role string, purges bool) string {
	quoted := pgx.Identifier{role}.Sanitize()
	list := []string{
		"GRANT TEMPORARY ON DATABASE " + pgx.Identifier{database}.Sanitize() + " TO " + quoted, // a backfill sorts in a temporary table
		"GRANT USAGE ON SCHEMA walpost TO " + quoted,
		"GRANT SELECT ON walpost.migrations TO " + quoted,
		"GRANT SELECT, INSERT, UPDATE, DELETE ON walpost.relays, walpost.backfill, walpost.unmarked, walpost.dead_letters TO " + quoted,
	}
	for _, m := range tables.Mappings {
		list = append(list, marks.Grants(m, tables.Mode(m), role)...)
		if purges {
			list = append(list, retention.Grants(m, role)...)
		}
	}
	return statements(list)
}

func statements(list []string) string {
	var b strings.Builder
	for _, statement := range list {
		b.WriteString(strings.TrimSuffix(statement, ";") + ";\n")
	}
	return b.String()
}
