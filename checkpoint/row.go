// Package checkpoint is the relay's durable state: the leader's lock, the row
// in walpost.relays, and the rules for what may be trusted and confirmed.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/migrations"
	"example.com/walpost/wal"
)

// State is where a relay is in its life.
type State string

// The states of a relay.
const (
	Creating    State = "creating"    // the slot may not exist yet
	Backfilling State = "backfilling" // the work table goes before the stream
	Streaming   State = "streaming"
	Polling     State = "polling"  // it has no slot
	Detached    State = "detached" // the slot was dropped on purpose
)

// Row is a relay's checkpoint. It travels in the same WAL as the events, so it
// stays true through crashes, failover and restore, which a slot does not.
type Row struct {
	Slot  string
	ID    string
	State State
	Gap   string // why the stream is broken; empty if it is not

	SystemID string
	Timeline int32
	Coverage wal.Coverage
	Settings Settings

	// Epoch names the run of sessions whose Claims may be honoured. A session that
	// honours none starts a new one.
	Epoch  int64
	Writes int64 // how often the row has been saved
	// Batch numbers the last batch that Position covers.
	Batch    int64
	ToCopy   int64
	Position event.Position
	Horizon  Horizon // of Position, or older
	NotSent  NotSent
}

// NotSent counts the rows that the latest backfill or recovery did not send.
type NotSent struct {
	Deleted int64 `json:"deleted,omitempty"` // before their turn came
	State   int64 `json:"state,omitempty"`   // neither pending nor published
}

// storedSettings is the settings column. It also holds what has no column of its
// own, since a relay may run under a role that cannot add one.
type storedSettings struct {
	*Settings
	Horizon *Horizon `json:"horizon"`
	NotSent *NotSent `json:"not_sent"`
}

func (r *Row) storedSettings() *storedSettings {
	return &storedSettings{&r.Settings, &r.Horizon, &r.NotSent}
}

// New returns the row of a relay that has none yet.
func New(slot string) Row {
	return Row{Slot: slot, ID: fmt.Sprintf("%016x", rand.Uint64()), State: Creating}
}

// NewEpoch voids every Claim made so far, once the row is saved.
func (r *Row) NewEpoch() { r.Epoch = rand.Int64() }

// Advance moves the row to a position that batches up to batch have reached.
func (r *Row) Advance(to event.Position, batch int64) {
	r.Position, r.Batch = to, batch
	if r.State == Backfilling && to.Copied >= r.ToCopy {
		r.State = Streaming
	}
}

// OwesAll lists the tables of an unfinished backfill of every row. Their marks do
// not show what is still to be sent.
func (r *Row) OwesAll() []string {
	if r.Position.Copied >= r.ToCopy {
		return nil
	}
	return r.Settings.CopyingAll
}

// Cover brings the row's coverage up to date, or else returns the break in it. A
// polling relay misses no row for want of a publication.
func (r *Row) Cover(ctx context.Context, q pg.Querier) (broken wal.Break, err error) {
	if r.Polls() {
		return broken, nil
	}
	now, err := r.Coverage.Look(ctx, q)
	if err != nil {
		return broken, err
	}
	if broken = r.Coverage.Break(now); broken.Cause == "" {
		r.Coverage = now
	}
	return broken, nil
}

// Load returns the slot's row, or nil if it has none.
func Load(ctx context.Context, q pg.Querier, slot string) (*Row, error) {
	if version, err := migrations.Version(ctx, q); err != nil || version == 0 {
		return nil, err
	}
	r := Row{Slot: slot}
	p := &r.Position
	var settings []byte
	err := q.QueryRow(ctx, `
		SELECT id, state, gap, system_id, timeline, coverage, settings, epoch, writes, batch, to_copy,
		       copied, end_lsn - '0/0', commit_lsn - '0/0', rows_done, commit_time
		FROM walpost.relays WHERE slot = $1`, slot,
	).Scan(&r.ID, &r.State, &r.Gap, &r.SystemID, &r.Timeline, &r.Coverage, &settings, &r.Epoch, &r.Writes, &r.Batch, &r.ToCopy,
		&p.Copied, &p.End, &p.Commit, &p.Rows, &p.Time)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case pg.State(err) == pg.InsufficientPrivilege:
		return nil, exit.Config("%w: have its owner run the grants that `walpost setup --print-sql` prints", err)
	case err != nil:
		return nil, fmt.Errorf("read the checkpoint of slot %s: %w", slot, err)
	}
	if err := json.Unmarshal(settings, r.storedSettings()); err != nil {
		return nil, fmt.Errorf("read the settings in the checkpoint of slot %s: %w", slot, err)
	}
	return &r, nil
}

// Require is Load for a command that is about a relay which has run.
func Require(ctx context.Context, q pg.Querier, slot string) (*Row, error) {
	row, err := Load(ctx, q, slot)
	if row != nil || err != nil {
		return row, err
	}
	rows, _ := q.Query(ctx, `SELECT slot FROM walpost.relays ORDER BY 1`)
	if others, _ := pgx.CollectRows(rows, pgx.RowTo[string]); len(others) > 0 { // there may be no schema
		return nil, exit.Config("no relay has run on slot %s: choose one of %s with --slot", slot, strings.Join(others, ", "))
	}
	return nil, exit.Config("no relay has run in this database: check --database-url, or start `walpost run`")
}

// SharesPublication reports whether another slot's relay reads the publication.
func SharesPublication(ctx context.Context, q pg.Querier, slot, publication string) (shared bool, err error) {
	if version, err := migrations.Version(ctx, q); err != nil || version == 0 {
		return false, err
	}
	err = q.QueryRow(ctx, `SELECT EXISTS (SELECT FROM walpost.relays WHERE slot <> $1 AND coverage->>'publication' = $2)`, slot, publication).Scan(&shared)
	if err != nil {
		return false, fmt.Errorf("read the other relays: %w", err)
	}
	return shared, nil
}

// Serving lists the slots whose relays were set up for this table, or one of its name.
func Serving(ctx context.Context, q pg.Querier, t wal.Covered) ([]string, error) {
	if version, err := migrations.Version(ctx, q); err != nil || version == 0 {
		return nil, err
	}
	rows, _ := q.Query(ctx, `SELECT slot FROM walpost.relays WHERE coverage->'tables' @> $1 OR coverage->'tables' @> $2 ORDER BY 1`,
		[]map[string]string{{"schema": t.Schema, "name": t.Name}}, []map[string]uint32{{"oid": t.OID}})
	slots, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("read the other relays: %w", err)
	}
	return slots, nil
}

// Save writes the row and counts the write. Only the leader may call it.
func (r *Row) Save(ctx context.Context, q pg.Querier) error {
	sql := `
		UPDATE walpost.relays SET (id, state, gap, system_id, timeline, coverage, settings, epoch, writes, batch, to_copy,
		                           copied, end_lsn, commit_lsn, rows_done, commit_time, updated_at)
		= ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14::text::pg_lsn, $15::text::pg_lsn, $16, $17, now())
		WHERE slot = $1 AND writes = $10::bigint - 1`
	if r.Writes == 0 {
		sql = `
		INSERT INTO walpost.relays (slot, id, state, gap, system_id, timeline, coverage, settings, epoch, writes, batch, to_copy,
		                            copied, end_lsn, commit_lsn, rows_done, commit_time)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14::text::pg_lsn, $15::text::pg_lsn, $16, $17)`
	}
	p := r.Position
	tag, err := q.Exec(ctx, sql, r.Slot, r.ID, r.State, r.Gap, r.SystemID, r.Timeline, r.Coverage, r.storedSettings(), r.Epoch,
		r.Writes+1, r.Batch, r.ToCopy, p.Copied, p.End.String(), p.Commit.String(), p.Rows, p.Time)
	if err == nil && tag.RowsAffected() == 0 {
		err = errors.New("something else changed or removed its row in walpost.relays")
	}
	if err != nil {
		return fmt.Errorf("save the checkpoint of slot %s: %w", r.Slot, err)
	}
	r.Writes++
	return nil
}

// Delete removes the slot's row, and the state that refers to it.
func Delete(ctx context.Context, q pg.Querier, slot string) error {
	if _, err := q.Exec(ctx, `DELETE FROM walpost.relays WHERE slot = $1`, slot); err != nil {
		return fmt.Errorf("remove the checkpoint of slot %s: %w", slot, err)
	}
	return nil
}
