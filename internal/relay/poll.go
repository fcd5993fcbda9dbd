package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/wait"
	"example.com/walpost/wal"
)

const (
	// Unless a backlog is left, polls start at least firstPause apart, and searching
	// takes at most one part in searchShare of the time, up to slowestPause.
	firstPause   = 10 * time.Millisecond
	searchShare  = 10
	slowestPause = 5 * time.Second
)

// poller is the source of a session that polls. A poll's rows are all in a
// checkpoint before the next poll takes its snapshot, so none is ever found while
// it is in flight or its mark is uncommitted.
type poller struct {
	*session
	shapes map[uint32]string // of the tables, from before they were mapped
	read   int64             // the number of the last row
}

func (p *poller) fill(ctx context.Context, row *checkpoint.Row) error {
	tables := make([]*table.Poller, len(p.tables.Mappings))
	for i, m := range p.tables.Mappings {
		var err error
		if tables[i], err = table.NewPoller(ctx, p.conn, row.Slot, m, p.shapes[m.Table.OID], p.feed); err != nil {
			return err
		}
	}
	p.read = row.Position.Copied
	p.announce(row, "polling", func() { p.adviseOnTables(ctx) })
	for pause := time.Duration(0); ; {
		began := time.Now()
		polled, err := p.poll(ctx, tables)
		switch {
		case err != nil:
			return err
		case polled.More:
			continue
		case p.drain != nil:
			return exit.Gap("%s", p.drain.cause)
		case polled.Rows > 0:
			pause = 0
		}
		p.cfg.Monitor.Update(func(s *monitor.State) { s.Reach(began) })
		pause = min(max(2*pause, firstPause), p.cfg.PollInterval)
		if err := wait.Sleep(ctx, max(pause, min(searchShare*polled.Cost, slowestPause))-time.Since(began)); err != nil {
			return err
		}
	}
}

// poll delivers the first pending rows of each table.
func (p *poller) poll(ctx context.Context, tables []*table.Poller) (all table.Polled, err error) {
	// A write after the snapshot vouches for its rows: a server that has the write
	// has them. On one that lost them, their keys may be those of new rows, which
	// the next session must not mark from memory.
	vouch := func() error { return p.books.write(ctx, func(pgx.Tx, *checkpoint.Row) error { return nil }) }
	for _, t := range tables {
		polled, err := t.Poll(ctx, p.read, vouch)
		if err == nil && polled.Rows > 0 {
			p.read += polled.Rows
			err = p.settle(ctx)
		}
		if err != nil {
			return all, err
		}
		all = table.Polled{Rows: all.Rows + polled.Rows, More: all.More || polled.More, Cost: all.Cost + polled.Cost}
	}
	return all, nil
}

// settle returns once every row that was read is in a checkpoint.
func (p *poller) settle(ctx context.Context) error {
	for {
		if reached, _ := p.books.unsaved(); reached.Copied >= p.read {
			break
		}
		select {
		case <-p.books.noted:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := p.checkpoint(ctx); err != nil {
		return err
	}
	p.delivered.Store(true)
	return nil
}

func (p *poller) adviseOnTables(ctx context.Context) {
	onVersion, _ := pg.Get(ctx, p.conn, wal.AdviseOnVersion) // only a hint
	for _, a := range onVersion {
		p.cfg.Log.Warn().Str("fix", a.Fix).Msg(a.Text)
	}
	for _, m := range p.tables.Mappings {
		advice, _ := table.AdvisePolling(ctx, p.conn, m) // only a hint
		for _, a := range advice {
			p.cfg.Log.Warn().Str("fix", a.Fix).Msg(a.Text)
		}
	}
}

// watchTables is what the keeper of a polling session watches.
func (k *keeper) watchTables(ctx context.Context, conn *pgx.Conn, row *checkpoint.Row, _ event.Position) error {
	// A poll has no walsender that could be taken for a standby, so any names will do.
	server, err := wal.ReadStartup(ctx, conn)
	if err != nil {
		return err
	}
	k.setStandbyNames(server.Standbys)
	now, err := row.Coverage.Look(ctx, conn)
	if err != nil {
		return err
	}
	return k.uncovered(row.TableBreak(now))
}
