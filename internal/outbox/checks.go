package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// CheckFlags returns an error if the flags are those of another relay than the row's.
func CheckFlags(ctx context.Context, q pg.Querier, row *checkpoint.Row, publication string, tables []string) error {
	if own := row.Coverage.Publication; publication != "" && publication != own && !row.Polls() {
		return exit.Config("slot %s is read through publication %q, and --publication names %q: leave the flag out", row.Slot, own, publication)
	}
	return Same(ctx, q, row, tables)
}

// CheckRecoverable returns what keeps a relay from recovering from a gap unasked.
func (s *Set) CheckRecoverable(ctx context.Context, q pg.Querier, slot string) error {
	var faults []error
	for _, m := range s.Mappings {
		if s.Mode(m) == marks.Keep {
			faults = append(faults, exit.Config("--on-gap recover needs marks or deletion to show what is undelivered, and the rows of %s are kept as they are: "+
				"pass --after-publish mark or delete, or leave it to `walpost recover`", m.Table.SQL()))
		} else if rival, err := Rival(ctx, q, slot, m); err != nil {
			return err
		} else if rival != "" {
			faults = append(faults, exit.Config("--on-gap recover needs the rows of %s to show what is undelivered, and the relay of slot %s marks or deletes them too: "+
				"give that one --after-publish keep, or leave it to `walpost recover`", m.Table.SQL(), rival))
		}
	}
	return errors.Join(faults...)
}

// Rival returns the slot of another relay that marks or deletes the rows of m's
// table, or "" if there is none.
func Rival(ctx context.Context, q pg.Querier, slot string, m *decode.Mapping) (string, error) {
	others, err := otherRelays(ctx, q, slot, m)
	for _, row := range others {
		if (&Set{afterPublish: marks.Mode(row.Settings.AfterPublish)}).Mode(m) != marks.Keep {
			return row.Slot, nil
		}
	}
	return "", err
}

// otherRelays returns the rows of the other relays that serve m's table.
func otherRelays(ctx context.Context, q pg.Querier, slot string, m *decode.Mapping) ([]*checkpoint.Row, error) {
	return relaysOf(ctx, q, slot, wal.Covered{OID: m.Table.OID, Schema: m.Table.Schema, Name: m.Table.Name})
}

func relaysOf(ctx context.Context, q pg.Querier, slot string, t wal.Covered) (rows []*checkpoint.Row, err error) {
	slots, err := checkpoint.Serving(ctx, q, t)
	if err != nil {
		return nil, err
	}
	for _, other := range slots {
		row, err := checkpoint.Load(ctx, q, other)
		if err != nil {
			return nil, err
		}
		if other != slot && row != nil {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// ErrRenamed is a gap that `walpost recover` alone would not mend.
var ErrRenamed = errors.New("the database was renamed, restored or cloned")

// CheckFirstRun fails if a run with no --slot would start a second relay on a table.
// The first relay's slot would hold WAL and events that nobody sends. That happens when
// the flag is forgotten, and when the database gets a new name, which the default follows.
func CheckFirstRun(ctx context.Context, q pg.Querier, slot string, given checkpoint.Settings, c wal.Coverage) error {
	if given.NamedSlot {
		return nil
	}
	for _, t := range c.Tables {
		others, err := relaysOf(ctx, q, slot, t)
		if err != nil {
			return err
		}
		if len(others) == 0 {
			continue
		}
		const advice = "%s has a relay on slot %s. To carry that on, pass --slot %[2]s to every command; " +
			"to start afresh, run `walpost teardown --slot %[2]s`; for a second relay, name its slot with --slot"
		if i := slices.IndexFunc(others, hasDefaultSlot); i >= 0 {
			return exit.Gap("%w: %s", ErrRenamed, fmt.Sprintf(advice, t.SQL(), others[i].Slot))
		}
		return exit.Config(advice, t.SQL(), others[0].Slot)
	}
	return nil
}

func hasDefaultSlot(row *checkpoint.Row) bool {
	return !row.Settings.NamedSlot && strings.HasPrefix(row.Slot, wal.SlotPrefix)
}
