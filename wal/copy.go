package wal

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
)

// Borrow is Connect for a reader that is optional and makes a temporary slot. It
// fails, with pg.ErrReserve, if the server cannot spare a WAL sender and a slot.
func Borrow(ctx context.Context, base *pgx.ConnConfig, conn *pg.Conn) (*Conn, error) {
	if err := conn.Do(ctx, func(c *pgx.Conn) error { return pg.CanBorrow(ctx, c, pg.WALSender, pg.ReplicationSlot) }); err != nil {
		return nil, fmt.Errorf("read the WAL through a temporary slot: %w", err)
	}
	return Connect(ctx, base)
}

// TemporaryName is a name for a slot that lasts as long as the connection.
func (c *Conn) TemporaryName(purpose string) string { return temporaryName(purpose, c.Server.PID) }

func temporaryName(purpose string, pid int32) string {
	return fmt.Sprintf("walpost_%s_%d", purpose, pid)
}

// CopySlot makes a temporary copy of a slot, through which its changes can be
// read while it is in use. Unlike making a slot, that waits for nothing.
func (c *Conn) CopySlot(ctx context.Context, slot, name string) error {
	if _, err := c.row(ctx, fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)", pg.Literal(slot), pg.Literal(name))); err != nil {
		return fmt.Errorf("copy slot %s: %w", slot, err)
	}
	return nil
}
