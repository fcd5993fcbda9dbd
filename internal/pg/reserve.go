package pg

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Resource is something of which a server has a fixed number, shared by all its clients.
type Resource int

// The resources that walpost borrows for work that it can do without.
const (
	Connection Resource = iota
	ReplicationSlot
	WALSender
)

// ErrReserve is wrapped by the error for a resource that the server cannot spare.
var ErrReserve = errors.New("walpost leaves a reserve for other clients")

// CanBorrow returns an error unless a reserve would remain after taking one more of each resource.
func CanBorrow(ctx context.Context, q Querier, resources ...Resource) error {
	return checkReserve(ctx, q, 1, resources)
}

// CanKeep returns an error unless a reserve of each resource remains. A borrower asks once it
// has them, since others may have borrowed at the same moment, and again from time to time.
func CanKeep(ctx context.Context, q Querier, resources ...Resource) error {
	return checkReserve(ctx, q, 0, resources)
}

// reserve is how many of a limit stay free. pg_basebackup needs two WAL senders.
func reserve(limit int) int { return min(max(limit/10, 2), 10) }

// An ordinary role cannot see the type of another role's process, so it counts all that have a
// database and a user. Older servers count WAL senders against the limits of roles and databases.
// Both errors are on the safe side.
const usageSQL = `
WITH process AS (
	SELECT datname, usename, pid IN (SELECT pid FROM pg_stat_replication) AS wal_sender FROM pg_stat_activity
	WHERE usesysid IS NOT NULL AND datid IS NOT NULL AND coalesce(backend_type IN ('client backend', 'walsender'), true))
SELECT current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
       - coalesce(current_setting('reserved_connections', true)::int, 0),
       (SELECT count(*) FROM process WHERE NOT wal_sender),
       (SELECT CASE WHEN rolsuper THEN -1 ELSE rolconnlimit END FROM pg_roles WHERE rolname = session_user),
       (SELECT count(*) FROM process WHERE usename = session_user),
       (SELECT datconnlimit FROM pg_database WHERE datname = current_database()),
       (SELECT count(*) FROM process WHERE datname = current_database()),
       current_setting('max_replication_slots')::int, (SELECT count(*) FROM pg_replication_slots),
       current_setting('max_wal_senders')::int, (SELECT count(*) FROM pg_stat_replication)`

// usage is how much of one limit is used.
type usage struct {
	name        string
	resources   []Resource // that count against it
	limit, used int        // a negative limit is none
}

func checkReserve(ctx context.Context, q Querier, wanted int, resources []Resource) error {
	server := usage{name: "max_connections", resources: []Resource{Connection}}
	role := usage{name: "the role's connection limit", resources: []Resource{Connection, WALSender}}
	database := usage{name: "the database's connection limit", resources: []Resource{Connection, WALSender}}
	slots := usage{name: "max_replication_slots", resources: []Resource{ReplicationSlot}}
	senders := usage{name: "max_wal_senders", resources: []Resource{WALSender}}
	err := q.QueryRow(ctx, usageSQL).Scan(&server.limit, &server.used, &role.limit, &role.used, &database.limit, &database.used,
		&slots.limit, &slots.used, &senders.limit, &senders.used)
	if err != nil {
		return fmt.Errorf("count the server's free connections and slots: %w", err)
	}
	for _, u := range []usage{server, role, database, slots, senders} {
		applies := u.limit >= 0 && slices.ContainsFunc(resources, func(r Resource) bool { return slices.Contains(u.resources, r) })
		if free := max(0, u.limit-u.used); applies && free-wanted < reserve(u.limit) {
			return fmt.Errorf("%w (%d), and %s has %d of %d free", ErrReserve, reserve(u.limit), u.name, free, u.limit)
		}
	}
	return nil
}
