package recovery

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/event"
	"example.com/walpost/internal/deadletter"
	"example.com/walpost/internal/gate"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// merger parks among the dead letters the events that only the old slot holds. Those
// go first once the relay runs, so ahead of each it parks the staged rows of its key
// that came before it. The key's later rows stay staged, and wait behind the letters.
type merger struct {
	Recovery
	staged *table.Staged
	until  event.LSN // the stream brings what committed from here on

	gate    *gate.Gate
	parking event.Batch
	done    event.Position // of the slot, once parking is stored

	// passed has, by table, the rows that the slot has shown since staged was last told.
	passed map[uint32][][]byte
}

func (r Recovery) newMerger(ctx context.Context, staged *table.Staged, until event.LSN) (*merger, error) {
	seq, err := pg.Get(ctx, r.Conn, func(ctx context.Context, q pg.Querier) (int64, error) {
		return deadletter.LastSeq(ctx, q, r.Row.Slot)
	})
	if err != nil {
		return nil, err
	}
	return &merger{
		Recovery: r, staged: staged, until: until,
		gate: gate.New(1, seq), done: r.Row.Position, passed: map[uint32][][]byte{},
	}, nil
}

// merge takes the slot's next events.
func (m *merger) merge(ctx context.Context, events []*slotEvent) error {
	events = slices.DeleteFunc(events, func(e *slotEvent) bool { return e.Commit >= m.until })
	shared, err := m.consultStaged(ctx, events)
	if err != nil {
		return err
	}
	for _, e := range events {
		if e.inTable {
			m.passed[e.Table] = append(m.passed[e.Table], e.Row)
			continue
		}
		if shared[e] {
			if err := m.parkEarlierRows(ctx, e); err != nil {
				return err
			}
		}
		m.done.End, m.done.Commit, m.done.Rows = max(m.done.End, e.Commit), e.Commit, e.Index
		if err := m.park(ctx, e.Event); err != nil {
			return err
		}
	}
	if err := m.tellPassed(ctx); err != nil {
		return err
	}
	return m.store(ctx)
}

// consultStaged sets inTable for the events whose rows were deleted only after they were
// staged. Of the rest, it returns those that share their key with a staged row.
func (m *merger) consultStaged(ctx context.Context, events []*slotEvent) (map[*slotEvent]bool, error) {
	tables := make(map[uint32]bool)
	for _, e := range events {
		if !e.inTable {
			tables[e.Table] = true
		}
	}
	shared := make(map[*slotEvent]bool)
	for oid := range tables {
		own, rows := notInTable(events, oid, rowOf)
		held, err := m.staged.Holds(ctx, oid, rows)
		if err != nil {
			return nil, err
		}
		for i, e := range own {
			e.inTable = held[i]
		}
		own, keys := notInTable(events, oid, keyOf)
		found, err := m.staged.HasKeys(ctx, oid, keys)
		if err != nil {
			return nil, err
		}
		for i, e := range own {
			shared[e] = found[i]
		}
	}
	return shared, nil
}

func (m *merger) parkEarlierRows(ctx context.Context, e *slotEvent) error {
	if err := m.tellPassed(ctx); err != nil {
		return err
	}
	return m.staged.TakeBefore(ctx, e.Table, e.place, func(row *event.Event) error { return m.park(ctx, row) })
}

func (m *merger) tellPassed(ctx context.Context) error {
	for oid, rows := range m.passed {
		if err := m.staged.Pass(ctx, oid, rows); err != nil {
			return err
		}
	}
	clear(m.passed)
	return nil
}

func (m *merger) park(ctx context.Context, e *event.Event) error {
	m.parking.AddCopy(*e)
	if !m.parking.Full() {
		return nil
	}
	return m.store(ctx)
}

// store saves the letters with the slot's position past them, so that a recovery which
// is run again stores none twice. It does not stage a row that is a dead letter either.
func (m *merger) store(ctx context.Context) error {
	if len(m.parking.Events) == 0 {
		return nil
	}
	defer m.parking.Reset()
	refusal := &event.Refusal{Reason: event.Parked, Detail: "saved by a recovery, to be sent ahead of the table's rows"}
	events := make([]*event.Event, len(m.parking.Events))
	for i := range events {
		events[i] = &m.parking.Events[i]
		events[i].Refusal = refusal
	}
	var changes deadletter.Changes
	changes.Store(m.Row.Batch, m.gate.Settle(events, time.Now()), time.Now())
	m.Row.Position = m.done
	return m.Conn.Tx(ctx, func(tx pgx.Tx) error {
		if err := changes.Write(ctx, tx, m.Row.Slot); err != nil {
			return err
		}
		return m.Row.Save(ctx, tx)
	})
}
