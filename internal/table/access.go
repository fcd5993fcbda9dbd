package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// Denied turns a refusal of access to t into a configuration error that gives
// the grants, and returns any other error as it is.
func Denied(err error, t decode.Table, role string, grants ...string) error {
	switch {
	case pg.State(err) != pg.InsufficientPrivilege:
		return err
	case raisedIn(err, "check_enable_rls"):
		return exit.Config("row-level security could hide rows of %s from walpost; a superuser can run: ALTER ROLE %s BYPASSRLS;",
			t.SQL(), pg.Quote(role))
	}
	return exit.Config("role %s lacks a privilege: %w; the owner can run: %s", pg.Quote(role), err, strings.Join(grants, " "))
}

// ReadGrants are the statements that let role read t.
func ReadGrants(t decode.Table, role string) []string {
	return []string{
		fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", pg.Quote(t.Schema), pg.Quote(role)),
		fmt.Sprintf("GRANT SELECT ON %s TO %s;", t.SQL(), pg.Quote(role)),
	}
}

// reading is a Turn that reads t.
func reading(ctx context.Context, conn *pg.Conn, snapshot string, t decode.Table, fn func(pgx.Tx) error) error {
	return Turn(ctx, conn, snapshot, func(tx pgx.Tx) error {
		if err := fn(tx); err != nil {
			role := tx.Conn().Config().User
			return Denied(fmt.Errorf("read %s: %w", t.SQL(), err), t, role, ReadGrants(t, role)...)
		}
		return Same(ctx, tx, t)
	})
}

// Rehearse has Postgres plan statements on t without running them, which checks
// privileges, row-level security, literals and the partitions' replica identity.
// Each must have where among its conditions. What the user must fix comes back as
// a configuration error. It leaves no lock.
func Rehearse(
	ctx context.Context, q pg.Querier, t decode.Table, grants func(role string) []string, statements func(where string) []string,
) error {
	var role string
	if err := q.QueryRow(ctx, "SELECT current_user").Scan(&role); err != nil {
		return err
	}
	parts, err := typicalParts(ctx, q, t)
	if err != nil {
		return err
	}
	for _, part := range parts {
		err := Briefly(ctx, q, func() error { return explain(ctx, q, part, statements) })
		switch state := pg.State(err); {
		case err == nil:
		case raisedIn(err, "CheckCmdReplicaIdentity"):
			return exit.Config("%s is in a publication of updates or deletes that its replica identity does not allow: %w; "+
				"add a primary key, or run: ALTER TABLE %[1]s REPLICA IDENTITY FULL;", t.SQL(), err)
		case state == pg.InsufficientPrivilege:
			return Denied(err, t, role, grants(role)...)
		case strings.HasPrefix(state, "22"), strings.HasPrefix(state, "42"):
			return exit.Config("%s cannot be changed as configured: %w", t.SQL(), err)
		default:
			return fmt.Errorf("check %s: %w", t.SQL(), err)
		}
	}
	return nil
}

func explain(ctx context.Context, q pg.Querier, part Part, statements func(where string) []string) error {
	where, err := part.Where(ctx, q, "true")
	if err != nil {
		return err
	}
	for _, statement := range statements(where) {
		if _, err := q.Exec(ctx, "EXPLAIN "+statement); err != nil {
			return err
		}
	}
	return nil
}

// typicalParts returns parts of t that have a partition with each kind of replica identity.
func typicalParts(ctx context.Context, q pg.Querier, t decode.Table) ([]Part, error) {
	if !t.Partitioned {
		return []Part{{}}, nil
	}
	l, err := layoutOf(ctx, q, t)
	if err != nil {
		return nil, err
	}
	var typical []*relation
	seen := map[string]bool{}
	for _, leaf := range l.leaves {
		var identity string
		for _, r := range leaf.ancestry() {
			identity += r.identity + ";"
		}
		if !seen[identity] {
			seen[identity], typical = true, append(typical, leaf)
		}
	}
	parts := slices.DeleteFunc(l.parts(typical), func(p Part) bool { return p.direct })
	return append(parts, l.parts(nil)...), nil
}

// Cause describes a failed write for the log. The server's own words are left
// out where they could quote a row.
func Cause(err error) string {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok, OfTable(err):
		return err.Error()
	case e.ConstraintName != "":
		return fmt.Sprintf("constraint %s is violated (SQLSTATE %s)", pg.Quote(e.ConstraintName), e.Code)
	}
	return fmt.Sprintf("SQLSTATE %s; the Postgres log has the details", e.Code)
}

// OfTable reports whether Postgres refused a statement whatever its rows: for a
// name, a privilege, a lock or a lack of resources.
func OfTable(err error) bool {
	state := pg.State(err)
	return state != "" && slices.Contains([]string{"25", "42", "53", "55"}, state[:2]) && !raisedIn(err, "exec_stmt_raise")
}

// raisedIn tells apart errors that share a SQLSTATE, in any language.
func raisedIn(err error, routine string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Routine == routine
}

func noTemporary(tx pgx.Tx, err error) error {
	if pg.State(err) != pg.InsufficientPrivilege {
		return err
	}
	cfg := tx.Conn().Config()
	return exit.Config("sending rows from the table needs temporary tables: %w; the database's owner can run: GRANT TEMPORARY ON DATABASE %s TO %s;",
		err, pg.Quote(cmp.Or(cfg.Database, cfg.User)), pg.Quote(cfg.User))
}
