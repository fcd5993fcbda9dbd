package table

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

const (
	// A poll lists pollRows, and up to mostPollRows while listing is slow beside sending.
	pollRows     = 1 << 15
	mostPollRows = 1 << 20
	// A value beyond listedBytes is left out of the list, and looked up when its turn comes.
	listedBytes = 2000
	// sweepEvery is how often a poll disregards its horizon, for rows that became
	// pending with no write to them: in a partition that was attached, say.
	sweepEvery = time.Minute
)

// Poller reads one table's pending rows, over and over. Each poll lists the first
// of them under one snapshot and sends them all, so no row passes an earlier one
// that was committed before it. The list is a held cursor, which keeps neither a
// lock nor a snapshot while it waits for the broker.
type Poller struct {
	reader
	m       *decode.Mapping
	shape   string
	binding *decode.Binding
	waits   string // the condition on a pending row that an index can serve
	state   string // the rest of that condition
	key     []int  // where the key's columns stand in a row
	arena   event.Batch

	limit  int
	behind bool // the last poll left rows, or there has been none
	// seen is the snapshot of the last poll that left no row, and swept that of
	// the last which also disregarded its horizon.
	seen, swept snapshot
	sweptAt     time.Time
}

// snapshot changes whenever a writing transaction ends.
type snapshot struct {
	text    string
	horizon uint32 // every earlier transaction had ended
}

// NewPoller returns a poller for the slot's relay. The Shape must be from before
// the table was described.
func NewPoller(ctx context.Context, conn *pg.Conn, slot string, m *decode.Mapping, shape string, feed *event.Feed) (*Poller, error) {
	waits, err := pg.Get(ctx, conn, func(ctx context.Context, q pg.Querier) (string, error) {
		if err := CheckScannable(ctx, q, m.Table); err != nil {
			return "", err
		}
		return indexable(ctx, q, m)
	})
	if err != nil {
		return nil, err
	}
	p := &Poller{reader: reader{conn: conn, feed: feed, ask: 16}, m: m, shape: shape, limit: pollRows, behind: true}
	p.waits, p.state = waits, Selection{Slot: slot, Polled: true}.state(m)
	for _, name := range m.Table.Key {
		p.key = append(p.key, slices.Index(names(m.Reads()), name))
	}
	p.binding, err = m.Bind(m.Reads())
	return p, err
}

// Polled is the outcome of a poll.
type Polled struct {
	Rows int64
	More bool          // it left rows for the next
	Cost time.Duration // of the search, unless that was a sweep
}

// Poll feeds the first pending rows, numbered from after+1, and calls listed
// between finding and feeding them. They are pending until they are marked,
// remembered or stored as dead letters, so that must be committed before the next call.
func (p *Poller) Poll(ctx context.Context, after int64, listed func() error) (polled Polled, err error) {
	now, err := pg.Get(ctx, p.conn, takeSnapshot)
	sweep := time.Since(p.sweptAt) > sweepEvery && now != p.swept
	if err != nil || now == p.seen && !sweep {
		return polled, err
	}
	cost, err := p.list(ctx, sweep)
	if err != nil {
		return polled, err
	}
	start := time.Now()
	p.done = after
	if err := p.sendList(ctx, listed); err != nil {
		return polled, err
	}
	polled.Rows = p.done - after
	polled.More = polled.Rows == int64(p.limit)
	if p.behind = polled.More; p.behind {
		if 4*cost > time.Since(start) {
			p.limit = min(4*p.limit, mostPollRows)
		}
		return polled, nil
	}
	p.seen, p.limit = now, pollRows
	if sweep {
		p.swept, p.sweptAt = now, time.Now()
	} else {
		polled.Cost = cost
	}
	return polled, nil
}

func takeSnapshot(ctx context.Context, q pg.Querier) (s snapshot, err error) {
	err = q.QueryRow(ctx, "SELECT s::text, pg_snapshot_xmin(s)::xid FROM pg_current_snapshot() s").Scan(&s.text, &s.horizon)
	return s, err
}

// list declares the cursor, and returns how long the server took to fill it.
func (p *Poller) list(ctx context.Context, sweep bool) (time.Duration, error) {
	var start time.Time
	err := reading(ctx, p.conn, "", p.m.Table, func(tx pgx.Tx) error {
		start = time.Now()
		if err := p.declare(ctx, tx, sweep); err != nil {
			return err
		}
		return p.checkShape(ctx, tx)
	})
	return time.Since(start), err
}

const (
	declarePoll = "DECLARE walpost_poll NO SCROLL CURSOR WITH HOLD FOR "
	// Only a plain index scan flags dead entries, for the next to pass over.
	pollSettings = "SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL work_mem = '32MB'; "
)

func (p *Poller) declare(ctx context.Context, tx pgx.Tx, sweep bool) error {
	whole := pollSettings + declarePoll + p.listSQL(sweep)
	if !p.m.Table.Partitioned {
		_, err := tx.Exec(ctx, whole)
		return err
	}
	// All parts are read under one snapshot.
	if _, err := tx.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return err
	}
	l, err := layoutOf(ctx, tx, p.m.Table)
	if err != nil {
		return err
	}
	if l.small() {
		_, err := tx.Exec(ctx, whole)
		return err
	}
	parts, err := Parts(ctx, tx, p.m.Table)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, pollSettings); err != nil {
		return err
	}
	return p.listByParts(ctx, tx, parts, sweep)
}

// first is the rest of a query, after its select list, for the first pending rows that meet where.
func (p *Poller) first(where string, sweep bool) string {
	by := orderBy(p.m)
	if !sweep {
		// An older row was there for a poll that left none, so it is a dead letter or
		// awaits its mark. This is far cheaper than looking it up among those.
		where += fmt.Sprintf(" AND age(t.xmin) <= age('%d'::xid)", p.seen.horizon)
	}
	if !p.behind && len(p.m.Markers) > 0 {
		// A constant that the planner cannot see through. Few rows are pending, and
		// old statistics could have it walk an index of all rows for the sake of its order.
		by = "num_nulls(t.ctid), " + by
	}
	return fmt.Sprintf("FROM %s t WHERE %s AND %s ORDER BY %s LIMIT %d", p.m.Table.SQL(), where, p.state, by, p.limit)
}

// listSQL gives the mapping's columns of each row, its xmin, and whether the
// columns are whole.
func (p *Poller) listSQL(sweep bool) string {
	var values, small []string
	for _, name := range names(p.m.Reads()) {
		value := Ref(name)
		if !slices.Contains(p.m.Table.Key, name) {
			fits := fmt.Sprintf("(pg_column_size(%s) > %d OR pg_column_compression(%[1]s) IS NOT NULL) IS NOT TRUE", value, listedBytes)
			value, small = fmt.Sprintf("CASE WHEN %s THEN %s END", fits, value), append(small, fits)
		}
		values = append(values, value)
	}
	return fmt.Sprintf("SELECT %s, t.xmin, %s FROM (SELECT t.*, t.xmin %s) t",
		strings.Join(values, ", "), strings.Join(append(small, "true"), " AND "), p.first(p.waits, sweep))
}

// checkShape fails if the rows just read may not be as the mapping expects.
func (p *Poller) checkShape(ctx context.Context, q pg.Querier) error {
	shapes, err := Shape(ctx, q, p.m.Table.OID)
	if err == nil && shapes[p.m.Table.OID] != p.shape {
		return fmt.Errorf("table %s was altered, and is mapped again", p.m.Table.SQL())
	}
	return err
}

func (p *Poller) sendList(ctx context.Context, listed func() error) error {
	for first := true; ; first = false {
		rows, err := p.fetch(ctx)
		if err == nil && first && len(rows) > 0 {
			err = listed()
		}
		if err == nil {
			err = p.sendRows(ctx, rows)
		}
		if err != nil || len(rows) < chunkRows {
			return err
		}
	}
}

// fetch returns the list's next rows, which last until the next call, and closes
// the cursor after the last.
func (p *Poller) fetch(ctx context.Context) (rows [][][]byte, err error) {
	p.arena.Reset()
	err = p.conn.Do(ctx, func(c *pgx.Conn) error {
		result := c.PgConn().ExecParams(ctx, fmt.Sprintf("FETCH %d FROM walpost_poll", chunkRows), nil, nil, nil, nil)
		var values [][]byte
		for result.NextRow() {
			for _, value := range result.Values() {
				values = append(values, p.arena.Copy(value))
			}
		}
		rows = slices.Collect(slices.Chunk(values, max(1, len(result.FieldDescriptions()))))
		if _, err = result.Close(); err == nil && len(rows) < chunkRows {
			_, err = c.Exec(ctx, "CLOSE walpost_poll")
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the pending rows of %s: %w", p.m.Table.SQL(), err)
	}
	return rows, nil
}

// sendRows feeds rows of the list, looking up those that are not whole a page at a time.
func (p *Poller) sendRows(ctx context.Context, rows [][][]byte) error {
	var large []int
	var keys [][][]byte
	xmins := make([]uint32, len(rows))
	for i, row := range rows {
		version, err := strconv.ParseUint(string(row[len(row)-2]), 10, 32)
		if err != nil {
			return err
		}
		if xmins[i] = uint32(version); row[len(row)-1][0] == 'f' {
			key := make([][]byte, len(p.key))
			for n, place := range p.key {
				key[n] = row[place]
			}
			large, keys = append(large, i), append(keys, key)
		}
	}
	sent := 0
	for wanted := addresses(keys); len(large) > 0; {
		found, err := p.lookUp(ctx, p.m, p.m.Table.Key, wanted[:min(p.ask, len(wanted))])
		if err == nil {
			err = p.conn.Do(ctx, func(c *pgx.Conn) error { return p.checkShape(ctx, c) })
		}
		if err != nil {
			return err
		}
		for i, row := range found {
			rows[large[i]] = row
		}
		end := large[len(found)-1] + 1
		if err := p.emit(ctx, p.binding, rows[sent:end], xmins[sent:end]); err != nil {
			return err
		}
		sent, large, wanted, p.ask = end, large[len(found):], wanted[len(found):], max(16, 2*len(found))
	}
	return p.emit(ctx, p.binding, rows[sent:], xmins[sent:])
}
