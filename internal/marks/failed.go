package marks

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/decode"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

// Failure is the latest failed attempt to deliver a row.
type Failure struct {
	Table    uint32
	Row      []byte
	Attempts int
	Error    string
	At       time.Time
}

// Failed writes failures to the tables' own columns for them, where that can be
// done at once. An error means that tx is unusable.
func (k *Marker) Failed(ctx context.Context, tx pgx.Tx, fs []Failure) error {
	for oid, t := range k.tables() {
		own := slices.DeleteFunc(slices.Clone(fs), func(f Failure) bool { return f.Table != oid || f.Row == nil })
		if t.mode == Keep || len(own) == 0 || t.failureSets(&k.zone) == "" {
			continue
		}
		refused, err := k.failWhatFits(ctx, tx, t, own)
		if err != nil {
			return fmt.Errorf("record failures: %w", err)
		}
		if refused != nil && pg.State(refused) != pg.LockNotAvailable {
			k.failures.Warn().Str("table", t.Table.SQL()).Str("cause", table.Cause(refused)).
				Msg("cannot record failed attempts in the outbox table; walpost dlq list shows them")
		}
	}
	return nil
}

// failWhatFits writes as many of t's failures as tx may take locks for.
func (k *Marker) failWhatFits(ctx context.Context, tx pgx.Tx, t target, fs []Failure) (refused, err error) {
	groups, refused := table.Split(ctx, tx, t.Table, failedRows(fs), false)
	for _, t.group = range groups {
		if !k.budget(tx).Take(t.group) {
			continue
		}
		cause, err := t.write(ctx, tx, &k.zone, func(w writer) error { return w.fail(ctx, table.Pick(t.group, fs)) })
		if err != nil {
			return nil, err
		}
		if cause != nil {
			refused = cause
		}
	}
	return refused, nil
}

func failedRows(fs []Failure) [][]byte {
	rows := make([][]byte, len(fs))
	for i, f := range fs {
		rows[i] = f.Row
	}
	return rows
}

func (w writer) fail(ctx context.Context, fs []Failure) error {
	at, _ := w.FailureColumn(decode.LastAttemptAt)
	if err := w.zone.Learn(ctx, w.tx.Conn(), at); err != nil {
		return err
	}
	rows := failedRows(fs)
	ours, err := w.lock(ctx, rows, "NOT "+table.Done(w.Mapping))
	if err != nil {
		return err
	}
	args, err := w.keys.Args(table.Those(rows, ours, true))
	if err != nil {
		return err
	}
	var (
		attempts []int
		messages []string
		times    []time.Time
	)
	for _, f := range table.Those(fs, ours, true) {
		attempts, times = append(attempts, min(f.Attempts, math.MaxInt16)), append(times, f.At)
		messages = append(messages, strings.ToValidUTF8(strings.ReplaceAll(f.Error, "\x00", ""), "?"))
	}
	n := len(w.Table.Key)
	_, err = w.tx.Exec(ctx, fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s",
		w.Table.SQL(), w.failureSets(w.zone), w.keys.Joined(
			fmt.Sprintf("$%d::int[]", n+1), fmt.Sprintf("$%d::text[]", n+2), fmt.Sprintf("$%d::timestamptz[]", n+3)), w.keys.Probe()),
		append(args, attempts, messages, times)...)
	return err
}

// failureSets assigns k.walpost_x0 to k.walpost_x2: the attempts, the error and its time.
func (t target) failureSets(zone *table.Zone) string {
	var sets []string
	set := func(col decode.Column, value string) { sets = append(sets, pg.Quote(col.Name)+" = "+value) }
	if col, ok := t.FailureColumn(decode.Attempts); ok {
		set(col, "k.walpost_x0")
	}
	if col, ok := t.FailureColumn(decode.LastError); ok {
		value := "k.walpost_x1"
		if col.Type == pgtype.JSONOID || col.Type == pgtype.JSONBOID {
			value = "to_json(k.walpost_x1)"
		}
		set(col, value+"::"+col.SQLType) // an explicit cast cuts text to length
	}
	if col, ok := t.FailureColumn(decode.LastAttemptAt); ok {
		set(col, zone.Write(col, "k.walpost_x2"))
	}
	return strings.Join(sets, ", ")
}
