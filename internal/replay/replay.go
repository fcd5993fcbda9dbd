// Package replay sends delivered rows again. It touches neither the slot nor the
// marks, so it runs beside a relay.
package replay

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/progress"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/recovery"
	"example.com/walpost/internal/table"
	"example.com/walpost/sink"
)

// Replay is the replay command.
type Replay struct {
	provision.Leader
	Row  *checkpoint.Row // its settings shape the records
	Sink sink.Opener

	AllowLargeObjectIDs bool

	Since, Until time.Time
	Key          string

	Console  console.Console
	Terminal io.Writer
}

// Run says how many rows it would send, and then sends them in order.
func (r Replay) Run(ctx context.Context) error {
	tables, err := pg.Get(ctx, r.Conn, func(ctx context.Context, q pg.Querier) (*outbox.Set, error) { return outbox.OfRow(ctx, q, r.Row) })
	if err != nil {
		return err
	}
	var sources []table.Source
	var total int64
	for _, m := range tables.Mappings {
		rows, err := r.selection(m, tables.Mode(m))
		if err != nil {
			return err
		}
		counts, err := table.Census(ctx, r.Conn, m, rows)
		if err != nil {
			return err
		}
		r.Console.Say("Sends %s of %s again, to %s, with a replay header.", console.Count(counts.Selected, "delivered row"), m.Table, m.TopicRule)
		sources, total = append(sources, table.Source{Mapping: m, Selection: rows}), total+counts.Selected
	}
	if total == 0 {
		return nil
	}
	if ok, err := r.Console.Confirm(ctx); !ok {
		return err
	}
	// Once, so that the copy leaves out what became dead letters; and again for rows that came meanwhile.
	if err := r.awaitKept(ctx, sources); err != nil {
		return err
	}
	if total, err = r.copy(ctx, sources); err != nil {
		return err
	}
	if err := r.awaitKept(ctx, sources); err != nil {
		return err
	}
	return r.send(ctx, tables, total)
}

// selection must leave out rows that the relay has yet to send: arriving by
// replay first, they could overtake an earlier event of their key.
func (r Replay) selection(m *decode.Mapping, mode marks.Mode) (table.Selection, error) {
	rows := table.Selection{Rows: table.Delivered, Since: r.Since, Until: r.Until, Key: r.Key, Slot: r.Row.Slot}
	switch {
	case mode == marks.Delete:
		return rows, exit.Config("the relay deletes the rows of %s once they are delivered, so there are none to replay", m.Table)
	case mode == marks.Mark:
		return rows, nil
	case r.Row.Gap != "" || r.Row.State == checkpoint.Detached:
		return rows, exit.Gap("the stream has a gap, and %s does not show which rows are delivered: run `walpost recover` first", m.Table)
	}
	rows.Rows = table.All
	return rows, nil
}

// awaitKept waits, if some table has no marks to show what is delivered, until
// everything committed so far is.
func (r Replay) awaitKept(ctx context.Context, sources []table.Source) error {
	if !slices.ContainsFunc(sources, func(s table.Source) bool { return s.Selection.Rows == table.All }) {
		return nil
	}
	slow := time.AfterFunc(5*time.Second, func() { r.Log.Info().Msg("waiting for the relay to deliver what is committed") })
	defer slow.Stop()
	return recovery.AwaitDelivery(ctx, r.Leader, r.Row.Slot)
}

// copy fills a temporary work table under one snapshot, and returns its size.
func (r Replay) copy(ctx context.Context, sources []table.Source) (total int64, err error) {
	holder, err := pg.Connect(ctx, r.Database)
	if err != nil {
		return 0, err
	}
	defer holder.Close()
	err = holder.Tx(ctx, func(tx pgx.Tx) error {
		var snapshot string
		_, err := tx.Exec(ctx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0`)
		if err == nil {
			err = tx.QueryRow(ctx, `SELECT pg_export_snapshot()`).Scan(&snapshot)
		}
		if err != nil {
			return fmt.Errorf("take a snapshot: %w", err)
		}
		counts, err := table.Copy(ctx, r.Conn, table.Temporary(), snapshot, sources)
		total = counts.Selected
		counts.Unordered.Report(r.Log)
		return err
	})
	return total, err
}

func (r Replay) send(ctx context.Context, tables *outbox.Set, total int64) error {
	rare := r.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second})
	out, err := r.Sink(sink.Session{
		RelayID: r.Row.ID, Replay: rand.Text(),
		Retrying: func(cause error) { rare.Warn().Err(cause).Msg("waiting for the broker") },
		Warn:     func(risk error) { r.Log.Warn().Msg(risk.Error()) },
	})
	if err != nil {
		return err
	}
	defer out.Close()
	if !r.AllowLargeObjectIDs {
		out = tables.LargeObjects(r.Conn).Guard(out)
	}
	if _, err := out.Resume(ctx); err != nil {
		return err
	}
	meter := progress.New("replay", 0, total, r.Terminal, r.Log)
	defer meter.Close()
	header := event.Header{Key: "replay", Value: []byte(time.Now().UTC().Format(time.RFC3339))}
	var sent int64
	var events []*event.Event
	err = event.Drain(ctx, event.Position{}, func(ctx context.Context, feed *event.Feed) error {
		return table.Read(ctx, r.Conn, table.Temporary(), tables.Mappings, event.Position{}, feed)
	}, func(batch *event.Batch) error {
		events = events[:0]
		for i := range batch.Events {
			e := &batch.Events[i]
			e.Headers = append(e.Headers, header)
			events = append(events, e)
		}
		if err := out.Send(ctx, events); err != nil {
			return err
		}
		for _, e := range events {
			if e.Refusal != nil {
				return fmt.Errorf("event %s was refused: %s", e.ID, e.Refusal.Detail)
			}
			sent++
		}
		meter.Show(batch.Position.Copied)
		return out.Commit(ctx, nil)
	})
	if err != nil {
		return fmt.Errorf("the replay stopped after %d of %d rows: %w", sent, total, err)
	}
	r.Console.Say("Sent %s.", console.Count(sent, "row"))
	if deleted := total - sent; deleted > 0 {
		r.Console.Say("Did not send %s, deleted during the replay.", console.Count(deleted, "row"))
	}
	return nil
}
