package marks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// statementRows is how many rows one statement changes. Each has a savepoint,
// and more than 64 of those in a transaction slow the whole server down.
const statementRows = 8000

// Marker marks or deletes one relay's delivered rows. Set may be called at any
// time; the other methods must all use the same shared connection.
type Marker struct {
	slot                      string
	faults, failures, rivalry zerolog.Logger

	mu      sync.Mutex
	targets map[uint32]target

	// Guarded by the connection's turn.
	zone   table.Zone
	rounds map[uint32]*round
	groups map[kind][]entry // Apply's, kept for their memory
	rows   [][]byte         // likewise
	locks  table.Budget
	locker pgx.Tx // the transaction that holds them
}

// kind is what the rows of one statement share.
type kind struct {
	table            uint32
	streamed, polled bool
}

// New returns a Marker with no tables.
func New(slot string, log zerolog.Logger) *Marker {
	rarely := func() zerolog.Logger { return log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}) }
	return &Marker{
		slot: slot, faults: rarely(), failures: rarely(), rivalry: rarely(),
		targets: map[uint32]target{}, rounds: map[uint32]*round{}, groups: map[kind][]entry{},
	}
}

// Set says what to do with the rows of m's table from now on.
func (k *Marker) Set(m *decode.Mapping, mode Mode) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.targets[m.Table.OID] = target{Mapping: m, mode: mode}
}

func (k *Marker) tables() map[uint32]target {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.targets)
}

// Apply marks or deletes l's rows in tx, and there remembers for Retry those
// that it cannot change now, or that would take too many locks. An error means that tx is unusable.
func (k *Marker) Apply(ctx context.Context, tx pgx.Tx, l *List) error {
	if l.Len() == 0 {
		return nil
	}
	seen, err := takeSnapshot(ctx, tx)
	if err != nil {
		return fmt.Errorf("mark rows: %w", err)
	}
	targets, groups := k.tables(), k.groups
	for g := range groups {
		groups[g] = groups[g][:0]
	}
	var later []entry
	for _, e := range l.entries {
		switch t, known := targets[e.table]; {
		case t.mode == Keep:
		case !known || !seen.sees(e.xid):
			later = append(later, e)
		default:
			g := kind{e.table, e.xid > 0, e.polled()}
			groups[g] = append(groups[g], e)
		}
	}
	for g, entries := range groups {
		t := targets[g.table]
		t.pinned = g.polled
		for part := range slices.Chunk(entries, statementRows) {
			left, err := k.changeWhatFits(ctx, tx, t, l, part, g.streamed)
			if err != nil {
				return fmt.Errorf("mark rows: %w", err)
			}
			later = append(later, left...)
		}
	}
	return k.remember(ctx, tx, l, later)
}

// budget returns the locks that tx has taken for marks and failures.
func (k *Marker) budget(tx pgx.Tx) *table.Budget {
	if k.locker != tx {
		k.locker, k.locks = tx, table.Budget{}
	}
	return &k.locks
}

// changeWhatFits changes as many of l's entries as tx may take locks for, and returns those that are left.
func (k *Marker) changeWhatFits(ctx context.Context, tx pgx.Tx, t target, l *List, entries []entry, streamed bool) ([]entry, error) {
	k.rows = l.addresses(k.rows[:0], entries)
	groups, refused := table.Split(ctx, tx, t.Table, k.rows, t.pinned)
	if refused != nil {
		k.report(t, refused)
		return entries, nil
	}
	var left []entry
	for _, t.group = range groups {
		some := table.Pick(t.group, entries)
		if !k.budget(tx).Take(t.group) {
			left = append(left, some...)
			continue
		}
		due, err := k.change(ctx, tx, t, table.Pick(t.group, k.rows), streamed)
		if err != nil {
			return nil, err
		}
		if due != nil {
			left = append(left, table.Those(some, due, true)...)
		}
	}
	return left, nil
}

// change reports which of rows, all of them visible or deleted, are still due;
// nil if none is. Locking first would double the work, so it does that only
// when it must.
func (k *Marker) change(ctx context.Context, tx pgx.Tx, t target, rows [][]byte, streamed bool) (due []bool, err error) {
	var changed int64
	var sure bool
	refused, err := t.write(ctx, tx, &k.zone, func(w writer) error {
		if fickle, err := w.fickle(ctx); fickle || err != nil {
			return err
		}
		n, err := w.all(ctx, rows)
		changed, sure = n, n == int64(len(rows)) || !w.keys.Composite()
		return err
	})
	if err == nil && (refused == nil && !sure || pg.State(refused) == pg.LockNotAvailable) {
		refused, err = t.write(ctx, tx, &k.zone, func(w writer) (err error) {
			var more int64
			more, due, err = w.unlocked(ctx, rows)
			changed += more
			return err
		})
	}
	switch {
	case err != nil:
		return nil, err
	case refused != nil:
		k.report(t, refused)
		return slices.Repeat([]bool{true}, len(rows)), nil
	case streamed && t.mode == Mark && changed < int64(len(rows)):
		err = k.lookForRival(ctx, tx, t, rows, changed)
	}
	return due, err
}

func (k *Marker) lookForRival(ctx context.Context, tx pgx.Tx, t target, rows [][]byte, ours int64) error {
	_, err := t.write(ctx, tx, &k.zone, func(w writer) error {
		done, err := w.keys.Which(ctx, tx, rows, table.Done(t.Mapping))
		if theirs := int64(len(table.Those(done, done, true))) - ours; err == nil && theirs > 0 {
			k.rivalry.Warn().Str("table", t.Table.SQL()).Int64("rows", theirs).
				Msg("something else is marking new rows as published; if the old poller is still running, stop it, or events are sent twice")
		}
		return err
	})
	return err
}

func (k *Marker) report(t target, refused error) {
	if pg.State(refused) != pg.LockNotAvailable {
		k.faults.Error().Str("table", t.Table.SQL()).Str("cause", table.Cause(refused)).
			Msgf("cannot %s delivered rows; they are listed in walpost.unmarked and will be tried again", t.mode)
	}
}

func (k *Marker) remember(ctx context.Context, tx pgx.Tx, l *List, entries []entry) error {
	for part := range slices.Chunk(entries, statementRows) {
		tables, keys, xids := l.columns(part)
		_, err := tx.Exec(ctx, `INSERT INTO walpost.unmarked (slot, table_oid, row_key, xid)
			SELECT $1, table_oid, row_key::text[], xid FROM unnest($2::oid[], $3::text[], $4::bigint[]) k(table_oid, row_key, xid)
			ON CONFLICT DO NOTHING`, k.slot, tables, keys, xids)
		if err != nil {
			return fmt.Errorf("remember unmarked rows: %w", err)
		}
	}
	return nil
}
