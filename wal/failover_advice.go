package wal

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// follower is a physical slot, a reader of physical WAL, or a reader with its slot.
type follower struct {
	Slot        string // empty if it has none
	Active      bool
	Application string
	Feedback    bool // it reports an xmin, as only a standby with hot_standby_feedback does
	Replays     bool // it reports a replay position, as only a standby does
	Hidden      bool // this role may not see its positions
}

// A temporary slot is a backup's, and a WAL sender with a database decodes.
const followersSQL = `
SELECT coalesce(s.slot_name::text, ''), r.pid IS NOT NULL, coalesce(r.application_name, ''),
       coalesce(s.xmin, s.catalog_xmin, r.backend_xmin) IS NOT NULL, r.replay_lsn IS NOT NULL, r.state IS NULL
FROM pg_replication_slots s FULL JOIN pg_stat_replication r ON r.pid = s.active_pid
WHERE coalesce(s.slot_type = 'physical' AND NOT s.temporary,
               NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = r.pid AND datid IS NOT NULL))
ORDER BY 1`

var backupTool = regexp.MustCompile(`^(pg_receivewal|pg_basebackup|barman|wal-g)`)

// isStandby needs evidence: a wrong slot in synchronized_standby_slots stops all events.
func (f follower) isStandby() bool {
	return f.Active && !backupTool.MatchString(f.Application) && (f.Feedback || f.Replays || f.Application == "walreceiver")
}

// isBackup reports whether the reader is known not to be a standby.
func (f follower) isBackup() bool {
	return f.Active && !f.isStandby() && (!f.Hidden || backupTool.MatchString(f.Application))
}

// followers is what a primary knows of those who follow its WAL.
type followers struct {
	version int
	listed  []string // the slots in synchronized_standby_slots
	all     []follower
}

func adviseOnFailover(ctx context.Context, q pg.Querier) (Advice, error) {
	var s followers
	err := q.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int / 10000,
		       array_remove(regexp_split_to_array(lower(coalesce(current_setting('synchronized_standby_slots', true), '')), '[\s,"]+'), '')`,
	).Scan(&s.version, &s.listed)
	if err != nil {
		return Advice{}, fmt.Errorf("read synchronized_standby_slots: %w", err)
	}
	rows, _ := q.Query(ctx, followersSQL)
	if s.all, err = pgx.CollectRows(rows, pgx.RowToStructByPos[follower]); err != nil {
		return Advice{}, fmt.Errorf("list the standbys: %w", err)
	}
	return s.advice(), nil
}

// slots lists the slots of the followers that match.
func (s followers) slots(match func(follower) bool) (names []string) {
	for _, f := range s.all {
		if f.Slot != "" && match(f) {
			names = append(names, f.Slot)
		}
	}
	return names
}

func (s followers) advice() Advice {
	if len(s.listed) > 0 {
		return s.adviceOnListed()
	}
	standbys := strings.Join(s.slots(follower.isStandby), ", ")
	unknown := strings.Join(s.slots(func(f follower) bool { return !f.isStandby() && !f.isBackup() }), ", ")
	hasStandby := slices.ContainsFunc(s.all, follower.isStandby)
	text, fix := "there is no standby to fail over to", ""
	switch {
	case !hasStandby && unknown == "":
	case !hasStandby:
		text = "nothing shows whether a standby uses physical slot " + unknown + ", so readiness for a failover is unknown"
		fix = "if one does, start it with hot_standby_feedback on, and run `walpost doctor` again"
	case s.version < failoverSince:
		text = fmt.Sprintf("Postgres %d does not copy slots to standbys, so a failover is a gap", s.version)
		fix = "pass --on-gap recover, or use Postgres 17 or the pg_failover_slots extension"
	case standbys == "":
		text, fix = "the standbys have no physical slots, so ours cannot be copied to them", "give each a slot, and set its primary_slot_name"
	default:
		text = "synchronized_standby_slots is empty, so consumers can get events that a failover then loses"
		fix = "ALTER SYSTEM SET synchronized_standby_slots = " + pg.Literal(standbys) + "; SELECT pg_reload_conf();"
	}
	return Advice{"failover", text, fix}
}

func (s followers) adviceOnListed() Advice {
	listed := func(match func(follower) bool) string {
		return strings.Join(s.slots(func(f follower) bool { return slices.Contains(s.listed, f.Slot) && match(f) }), ", ")
	}
	active := s.slots(func(f follower) bool { return f.Active })
	absent := slices.DeleteFunc(slices.Clone(s.listed), func(name string) bool { return slices.Contains(active, name) })
	backups := listed(follower.isBackup)
	noFeedback := listed(func(f follower) bool { return !f.Feedback })
	text := "events wait for standby slot " + strings.Join(s.listed, ", ") +
		"; on the standby, check that pg_replication_slots shows ours as synced"
	fix := ""
	switch {
	case len(absent) > 0:
		text = "Postgres holds events back until standby slot " + strings.Join(absent, ", ") + " has them, and nothing reads it"
		fix = "start that standby, or take it out of synchronized_standby_slots"
	case backups != "":
		text = "Postgres holds events back until slot " + backups + " has them, and its reader is not a standby"
		fix = "take it out of synchronized_standby_slots"
	case noFeedback != "":
		text = "the reader of slot " + noFeedback + " cannot keep a copy of ours"
		fix = "on a standby, set hot_standby_feedback and sync_replication_slots to on; take any other slot out of synchronized_standby_slots"
	}
	return Advice{"failover", text, fix}
}
