package pg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/walpost/internal/exit"
)

// Parse reads a connection string of libpq or of a framework, with the PG* variables as defaults,
// and pins the settings that shape values or could make walpost wait.
func Parse(url string) (*pgx.ConnConfig, error) {
	cfg, err := parseAny(url)
	if err != nil {
		return nil, exit.Config("%w", err)
	}
	forbidClearPassword(cfg)
	pinned := map[string]string{
		"client_encoding":     "UTF8",
		"DateStyle":           "ISO",
		"TimeZone":            "UTC",
		"IntervalStyle":       "postgres",
		"bytea_output":        "hex",
		"extra_float_digits":  "3",
		"client_min_messages": "warning",

		"default_transaction_isolation": "read committed",
		"standard_conforming_strings":   "on",
		"statement_timeout":             "0",
		"lock_timeout":                  "200ms",
		"row_security":                  "off", // an error, where it would otherwise hide rows
		"jit":                           "off",
	}
	for name := range pinned {
		// PGTZ arrives as "timezone", and of two spellings either may win.
		maps.DeleteFunc(cfg.RuntimeParams, func(given, _ string) bool { return strings.EqualFold(given, name) })
	}
	maps.Copy(cfg.RuntimeParams, pinned)
	if cfg.RuntimeParams["application_name"] == "" {
		cfg.RuntimeParams["application_name"] = "walpost"
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = 5 * time.Second
	}
	if cfg.ValidateConnect == nil {
		cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	return cfg, nil
}

// ErrRefused is wrapped by an error from a server that is up and will not have us.
var ErrRefused = errors.New("check the user, password and database in --database-url, and pg_hba.conf")

const oldestVersion = 14

// Connect opens a SQL connection to the primary.
func Connect(ctx context.Context, cfg *pgx.ConnConfig) (*Conn, error) {
	cfg, err := Reread(cfg)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return nil, connectError(cfg, err)
	}
	shared := Share(conn)
	ctx, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
	defer cancel()
	var version int
	var rowSecurity string
	// Not prepared: a pooler would keep the statement, and fail the next client on it.
	err = conn.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000, current_setting('row_security')`,
		pgx.QueryExecModeSimpleProtocol).Scan(&version, &rowSecurity)
	switch {
	case err != nil:
		err = fmt.Errorf("connect to Postgres: %w", err)
	case version < oldestVersion:
		err = exit.Config("the server is Postgres %d, and walpost needs %d or later", version, oldestVersion)
	case rowSecurity != "off":
		err = Pooler(errors.New("our session settings did not reach the server"))
	default:
		return shared, nil
	}
	shared.Close()
	return nil, err
}

// connectError tells a failure that time may cure from one that the user must fix.
func connectError(cfg *pgx.ConnConfig, err error) error {
	state, fix := State(err), securityFix(cfg, err)
	pooler := state == "08P01" && strings.Contains(err.Error(), "startup parameter")
	if (pooler || refusesSetting(state)) && passwordMayOverrun(cfg.ConnString()) {
		// The server's words would quote the setting.
		err = &pgconn.PgError{Severity: "FATAL", Code: state, Message: afterPassword + " may be the one that is refused; " + escapePassword}
	}
	switch {
	case errors.Is(err, pgconn.ErrPrimaryConnection), errors.Is(err, pgconn.ErrReadWriteConnection):
		return exit.Config("%w: %w", err, refused("walpost needs the primary: remove target_session_attrs from --database-url"))
	case passing(err) && fix != "":
		return fmt.Errorf("connect to Postgres: %w: %s", err, fix)
	case passing(err):
		return fmt.Errorf("connect to Postgres: %w", err)
	case fix != "":
		return exit.Config("%w: %w", err, refused(fix))
	case pooler:
		return Pooler(err)
	case strings.HasPrefix(state, "28"), state == "3D000", state == InsufficientPrivilege:
		return exit.Config("%w: %w", err, ErrRefused)
	case refusesSetting(state):
		return exit.Config("%w: %w", err, refused("correct or remove that setting in --database-url or PGOPTIONS; "+
			"the form is postgres://user:password@host:5432/database?sslmode=verify-full"))
	case cfg.ConnString() == "":
		return fmt.Errorf("connect to Postgres by the PG* variables, since there is no --database-url: %w", err)
	}
	return fmt.Errorf("connect to Postgres: %w", err)
}

// refusesSetting reports whether a server that fails a new connection with state is refusing one of its settings:
// the value, the name or syntax, a change at this time, or a library to load.
func refusesSetting(state string) bool {
	return strings.HasPrefix(state, "22") || strings.HasPrefix(state, "42") || state == "55P02" || state == "0A000" || state == "58P01"
}

// Pooler explains a symptom of being connected through a pooler.
func Pooler(symptom error) error {
	return exit.Config("--database-url leads to a connection pooler, which cannot carry a replication stream or a session lock: "+
		"use the server's direct address (%w)", symptom)
}
