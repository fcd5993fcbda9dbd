package wal

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

// CheckServer returns what keeps the server from feeding a relay safely.
func CheckServer(ctx context.Context, q pg.Querier) error {
	var level, standbys, application string
	var senders, version int
	err := q.QueryRow(ctx, `SELECT current_setting('wal_level'), current_setting('max_wal_senders')::int,
		current_setting('synchronous_standby_names'), current_setting('application_name'),
		current_setting('server_version_num')::int / 10000`).Scan(&level, &senders, &standbys, &application, &version)
	if err != nil {
		return fmt.Errorf("read the server's settings: %w", err)
	}
	var faults []error
	if !allowsDecoding(level, version) {
		faults = append(faults, exit.Config("wal_level is %s, and walpost needs logical: run ALTER SYSTEM SET wal_level = logical, "+
			"then restart Postgres. Until then, `walpost run --source poll` does without", level))
	}
	if senders == 0 {
		faults = append(faults, exit.Config("max_wal_senders is 0: run ALTER SYSTEM SET max_wal_senders = 10, then restart Postgres"))
	}
	if namesStandby(standbys, application) {
		faults = append(faults, exit.Config("synchronous_standby_names is %q, which would make walpost a synchronous standby: commits would wait for the broker, "+
			"and count as replicated when they are not. List the real standbys by name (never %q), then run SELECT pg_reload_conf()", standbys, application))
	}
	return errors.Join(faults...)
}

// allowsDecoding reports whether a logical slot can be made. From Postgres 19 on, making one raises
// effective_wal_level from replica, so that setting says nothing before the first run.
func allowsDecoding(walLevel string, version int) bool {
	return walLevel == "logical" || walLevel == "replica" && version >= 19
}

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()"]+`)

// namesStandby reports whether synchronous_standby_names matches application.
func namesStandby(setting, application string) bool {
	for _, name := range standbyName.FindAllString(setting, -1) {
		if name[0] == '"' {
			name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		}
		if name == "*" || strings.EqualFold(name, application) {
			return true
		}
	}
	return false
}

// CheckSame returns an error unless q is connected to this very server. With
// several hosts or a load balancer, two connections can land on two.
func (s Server) CheckSame(ctx context.Context, q pg.Querier) error {
	var same bool
	if err := q.QueryRow(ctx, `SELECT pg_postmaster_start_time()::text = $1`, s.Started).Scan(&same); err != nil {
		return fmt.Errorf("identify the server: %w", err)
	}
	if !same {
		return errors.New("the SQL and replication connections reached different servers: --database-url must lead to one primary")
	}
	return nil
}
