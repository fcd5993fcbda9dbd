package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

func (e *exam) checkServer(ctx context.Context) {
	if e.Poll {
		e.ok("settings", "polling needs no replication; doctor --source wal checks what reading the WAL would")
		e.addServerAdvice(ctx, wal.AdviseOnVersion)
		return
	}
	if e.try(ctx, "settings", func(c *pgx.Conn) error { return wal.CheckServer(ctx, c) }) {
		e.ok("settings", "wal_level allows logical decoding")
	}
	var slots, maxSlots, senders, maxSenders int
	e.try(ctx, "replication", func(c *pgx.Conn) error {
		return c.QueryRow(ctx, `SELECT (SELECT count(*) FROM pg_replication_slots), current_setting('max_replication_slots')::int,
			(SELECT count(*) FROM pg_stat_replication), current_setting('max_wal_senders')::int`).Scan(&slots, &maxSlots, &senders, &maxSenders)
	})
	// A relay that has its own is not stopped by a lack of more.
	lack := map[bool]Level{false: Fault, true: Warning}
	if senders >= maxSenders {
		e.add(lack[e.found.Slot != nil && e.found.Slot.PID != 0], "replication", fmt.Sprintf("all %d WAL senders are in use", maxSenders),
			fmt.Sprintf("ALTER SYSTEM SET max_wal_senders = %d; -- then restart Postgres", maxSenders+10))
	} else {
		e.tryReplication(ctx)
	}
	if slots >= maxSlots {
		e.add(lack[e.found.Slot != nil], "slots", fmt.Sprintf("all %d replication slots are in use; drop one that is not needed, or allow more", maxSlots),
			fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d; -- then restart Postgres", maxSlots+10))
	} else {
		e.ok("slots", "%d of %d are free", maxSlots-slots, maxSlots)
	}
	e.addServerAdvice(ctx, wal.Advise)
}

// tryReplication opens a replication connection, if the server can spare one.
func (e *exam) tryReplication(ctx context.Context) {
	err := e.conn.Do(ctx, func(c *pgx.Conn) error { return pg.CanBorrow(ctx, c, pg.WALSender) })
	if errors.Is(err, pg.ErrReserve) {
		e.add(Warning, "replication", "no replication connection was tried: "+err.Error(), "raise that limit")
		return
	}
	if !e.passed("replication", err) {
		return
	}
	conn, err := wal.Connect(ctx, e.Database)
	if !e.passed("replication", err) {
		return
	}
	conn.Close()
	e.found.SystemID = conn.Server.SystemID
	if e.try(ctx, "replication", func(c *pgx.Conn) error { return conn.Server.CheckSame(ctx, c) }) {
		e.ok("replication", "a replication connection opens")
	}
}

func (e *exam) addServerAdvice(ctx context.Context, advise func(context.Context, pg.Querier) ([]wal.Advice, error)) {
	advice, err := pg.Get(ctx, e.conn, advise)
	e.passed("settings", err)
	for _, a := range advice {
		e.add(map[bool]Level{true: OK, false: Warning}[a.Fix == ""], a.Subject, a.Text, a.Fix)
	}
}
