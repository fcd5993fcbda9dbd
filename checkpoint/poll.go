package checkpoint

import (
	"fmt"

	"example.com/walpost/internal/exit"
	"example.com/walpost/wal"
)

// Polls reports whether there is a row, and it is that of a polling relay.
func (r *Row) Polls() bool { return r != nil && r.State == Polling }

// DecidePoll is Decide for a relay that is to poll. It refuses to go on beside a
// slot, which would hold WAL unread, and may hold events that no table does.
func (f Found) DecidePoll() (Action, string, error) {
	row, hasSlot := f.Row, f.Slot != nil && f.Slot.Local
	switch {
	case row == nil && hasSlot, row.Polls() && hasSlot && !row.Settings.Moving:
		return 0, "", strangersSlot(f.Slot)
	case row == nil, row.State == Creating && !hasSlot:
		return SetUp, "", nil
	case row.State == Creating:
		return 0, "", exit.Config("a first run from the WAL made slot %s and did not finish: leave out --source poll, or remove it with `walpost teardown`", row.Slot)
	case !row.Polls() && (row.State != Detached || hasSlot):
		return 0, "", exit.Config("the relay of slot %s reads the WAL: leave out --source poll. To poll instead, first run `walpost detach --drain` "+
			"beside the running relay, which delivers what the slot holds and drops it (after a gap, `walpost detach`)", row.Slot)
	}
	switch b := row.TableBreak(f.Coverage); {
	case b.Cause == "":
		return Resume, "", nil
	case b.Replaced:
		return Drain, b.Cause, nil
	default:
		return Broken, b.Cause, nil
	}
}

// decideMove is Decide for the row of a polling relay.
func (f Found) decideMove() (Action, string, error) {
	if _, gap, err := f.DecidePoll(); err != nil {
		return 0, "", err
	} else if gap != "" {
		return Broken, gap, nil
	}
	return Move, "", nil
}

func strangersSlot(slot *wal.Slot) error {
	return exit.Config("slot %s exists, holds WAL, and is not walpost's: drop it with SELECT pg_drop_replication_slot('%[1]s') if nothing needs it, "+
		"or start a new relay under another --slot", slot.Name)
}

// TableBreak is Coverage.Break for polling, which needs only the tables. In a
// restored database their old OIDs may be those of any others.
func (r *Row) TableBreak(now wal.Coverage) wal.Break {
	for _, t := range now.Tables {
		switch {
		case t.Exists && !t.Usurped:
		case r.Coverage.Home != now.Home:
			return wal.Break{Cause: fmt.Sprintf("the database was restored from a dump, and table %s is not the one on record", t.SQL())}
		case t.Usurped:
			return wal.Break{Cause: fmt.Sprintf("table %s was replaced by another of the same name", t.SQL()), Replaced: true}
		default:
			return wal.Break{Cause: fmt.Sprintf("table %s was dropped", t.SQL()), Replaced: true}
		}
	}
	for _, t := range now.Tables {
		if t.Diverted != "" {
			return wal.Break{Cause: t.Diverted}
		}
	}
	return wal.Break{}
}
