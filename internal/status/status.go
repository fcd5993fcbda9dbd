// Package status works out how a relay is doing from Postgres alone. It reads no
// row of the outbox, unless the relay polls.
package status

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// Status is a relay at one moment. What is unknown is nil.
type Status struct {
	Slot   string   `json:"slot"`
	Tables []string `json:"tables"`
	State  string   `json:"state"` // the checkpoint's, or gap, or stopped
	Polls  bool     `json:"polls,omitempty"`
	Gap    string   `json:"gap,omitempty"`
	Leader *string  `json:"leader"` // nil if there is none

	// The age of the oldest undelivered event: 0 if there is none. Where it is
	// unknown, Why says so, and AtMost may still bound it.
	Oldest *float64 `json:"oldest_pending_age_seconds"`
	AtMost *float64 `json:"oldest_pending_age_at_most_seconds"`
	Why    string   `json:"oldest_pending_unknown,omitempty"`

	// Held is set while the relay holds events until a synchronous standby has their commits.
	Held bool `json:"held_for_synchronous_standby"`

	Lag             *int64 `json:"lag_bytes"`
	WaitsForStandby bool   `json:"waits_for_standby"`
	Retained        *int64 `json:"retained_bytes"`
	Cap             int64  `json:"cap_bytes"` // -1 if there is none
	Safe            *int64 `json:"safe_bytes"`

	Letters  *Letters  `json:"dead_letters"`
	Backfill *Backfill `json:"backfill,omitempty"`
}

// Letters counts the undelivered dead letters.
type Letters struct {
	Retrying  int64 `json:"retrying"`
	Exhausted int64 `json:"exhausted"`
	Parked    int64 `json:"parked"`

	oldest *time.Time
}

// Backfill is the progress through the work table.
type Backfill struct {
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// Read returns the status of a relay that has run.
func Read(ctx context.Context, database *pgx.ConnConfig, conn *pg.Conn, slot string) (*Status, error) {
	s := &Status{Slot: slot}
	var found checkpoint.Found
	var now time.Time
	err := conn.Do(ctx, func(c *pgx.Conn) (err error) {
		// The slot goes first: read later, it could have passed the row and look like a gap.
		if found.Slot, err = wal.ReadSlot(ctx, c, slot); err != nil {
			return err
		}
		if found.Row, err = checkpoint.Require(ctx, c, slot); err != nil {
			return err
		}
		if found.Coverage, err = found.Row.Coverage.Look(ctx, c); err != nil {
			return err
		}
		leader, err := checkpoint.Leader(ctx, c, slot)
		if err != nil {
			return err
		} else if leader != "" {
			s.Leader = &leader
		}
		if s.Held, err = checkpoint.Held(ctx, c, slot); err != nil {
			return err
		}
		found.SystemID = found.Row.SystemID
		_ = c.QueryRow(ctx, `SELECT system_identifier::text FROM pg_control_system()`).Scan(&found.SystemID) // some services deny it
		if s.Letters, err = CountLetters(ctx, c, slot); err != nil {
			return err
		}
		return c.QueryRow(ctx, `SELECT now(), greatest(-1, pg_size_bytes(current_setting('max_slot_wal_keep_size')))`).Scan(&now, &s.Cap)
	})
	if s.Polls = found.Row.Polls(); s.Polls {
		s.Gap = found.Row.TableBreak(found.Coverage).Cause
	} else if err == nil {
		_, s.Gap, err = found.Decide(false)
	}
	if err != nil {
		return nil, err
	}
	s.describe(found)
	s.findOldest(ctx, database, conn, found, now)
	return s, nil
}

func (s *Status) describe(found checkpoint.Found) {
	row := found.Row
	for _, t := range row.Coverage.Tables {
		s.Tables = append(s.Tables, t.Schema+"."+t.Name)
	}
	switch s.State = string(row.State); {
	case row.State == checkpoint.Detached:
	case s.Gap != "":
		s.State = "gap"
	case s.Leader == nil:
		s.State = "stopped"
	}
	if row.State == checkpoint.Backfilling {
		s.Backfill = &Backfill{row.Position.Copied, row.ToCopy}
	}
	if slot := found.Slot; slot != nil && slot.Invalid == "" && slot.Confirmed != 0 {
		s.Lag, s.Retained, s.Safe, s.WaitsForStandby = new(slot.Lag()), new(slot.Retained()), slot.SafeBytes, slot.WaitsForStandby()
	}
}

// CountLetters returns nil if there are too many to count in a moment.
func CountLetters(ctx context.Context, conn *pgx.Conn, slot string) (*Letters, error) {
	var l Letters
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL statement_timeout = '2s'"}, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			SELECT count(*) FILTER (WHERE state = 'retrying'), count(*) FILTER (WHERE state = 'exhausted'),
			       count(*) FILTER (WHERE state = 'parked'), min(committed_at)
			FROM walpost.dead_letters WHERE slot = $1 AND state <> 'discarded'`, slot).Scan(&l.Retrying, &l.Exhausted, &l.Parked, &l.oldest)
	})
	const queryCanceled = "57014"
	if pg.State(err) == queryCanceled {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("count the dead letters: %w", err)
	}
	return &l, nil
}

// Total is how many there are.
func (l *Letters) Total() int64 { return l.Retrying + l.Exhausted + l.Parked }

func (s *Status) findOldest(ctx context.Context, database *pgx.ConnConfig, conn *pg.Conn, found checkpoint.Found, now time.Time) {
	age := func(t time.Time) *float64 {
		return new(max(time.Millisecond, now.Sub(t).Round(time.Millisecond)).Seconds())
	}
	row := found.Row
	switch {
	case s.Gap != "":
		s.Why = "the stream has a gap"
	case row.State != checkpoint.Streaming && !s.Polls:
		s.Why = "rows from the table have no commit time"
	case s.Letters == nil:
		s.Why = "there are too many dead letters to read"
	case s.Polls:
		s.findOldestRow(ctx, conn, found, age)
	case s.Letters.oldest != nil: // whatever the slot still holds came after it
		s.Oldest = age(*s.Letters.oldest)
	case s.Leader != nil && now.Sub(row.Position.Time) < fresh:
		s.AtMost, s.Why = age(row.Position.Time), "the relay is keeping up"
	default:
		switch first, err := firstUnsent(ctx, database, conn, found); {
		case err == nil && first.IsZero():
			s.Oldest = new(0.0)
		case err == nil:
			s.Oldest = age(first)
		case row.Position.Time.IsZero():
			s.Why = err.Error()
		default: // it was committed after the last that was delivered
			s.AtMost, s.Why = age(row.Position.Time), err.Error()
		}
	}
}
