package marks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
)

const (
	retryRows     = 5000
	retryTime     = 500 * time.Millisecond // for one table in one call
	retryRefusals = 32                     // likewise; each is a line in the server's log
	retryRest     = 10 * time.Second       // before rows that gave errors are tried again
)

// round is how far Retry has got through one table's unmarked rows. It is kept
// in memory, so that getting nowhere writes nothing.
type round struct {
	after int64 // the last seq dealt with
	// limit halves on an error and doubles on success. That corners a row which
	// fails its statement, and lets its neighbours through.
	limit   int
	restart time.Time // until then, only rows newer than after are tried

	// The page that is under way ends with last, and has a transaction for each piece that is left.
	last   int64
	pieces []unmarked
}

// Retry changes the rows that Apply had to leave. An error means that the
// connection or the relay's own table failed.
func (k *Marker) Retry(ctx context.Context, conn *pg.Conn) error {
	waiting, err := pg.Get(ctx, conn, k.waiting)
	if err != nil {
		return fmt.Errorf("look for unmarked rows: %w", err)
	}
	for _, t := range waiting {
		start, refusals := time.Now(), 0
		for more := true; more && refusals < retryRefusals && time.Since(start) < retryTime; {
			err := conn.Tx(ctx, func(tx pgx.Tx) (err error) {
				var refused error
				if more, refused, err = k.retry(ctx, tx, t); refused != nil {
					refusals++
					k.report(t, refused)
				}
				return err
			})
			if err != nil {
				return fmt.Errorf("retry unmarked rows: %w", err)
			}
		}
	}
	return nil
}

// waiting returns the tables that have unmarked rows, and ends the rounds of the others.
func (k *Marker) waiting(ctx context.Context, q pg.Querier) ([]target, error) {
	targets := k.tables()
	rows, _ := q.Query(ctx, `SELECT o FROM unnest($2::oid[]) o,
		LATERAL (SELECT FROM walpost.unmarked WHERE slot = $1 AND table_oid = o ORDER BY seq LIMIT 1) first`,
		pgx.QueryExecModeCacheDescribe, k.slot, slices.Collect(maps.Keys(targets)))
	oids, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	maps.DeleteFunc(k.rounds, func(oid uint32, _ *round) bool { return !slices.Contains(oids, oid) })
	var waiting []target
	for _, oid := range oids {
		if t := targets[oid]; t.mode != Keep {
			waiting = append(waiting, t)
		}
	}
	return waiting, err
}

// retry takes one step of t's round, and reports whether another should follow.
func (k *Marker) retry(ctx context.Context, tx pgx.Tx, t target) (more bool, refused, err error) {
	r := k.rounds[t.Table.OID]
	if r == nil {
		r = &round{limit: retryRows}
		k.rounds[t.Table.OID] = r
	}
	if len(r.pieces) == 0 {
		page, err := k.load(ctx, tx, t, r)
		if err != nil {
			return false, nil, err
		}
		if len(page.rows) == 0 {
			if time.Now().After(r.restart) {
				*r = round{limit: retryRows}
			}
			return false, nil, nil
		}
		r.last = page.seqs[len(page.seqs)-1]
		if r.pieces, refused = page.split(ctx, tx, t); refused != nil {
			return r.record(len(page.rows), refused), refused, nil
		}
	}
	piece := r.pieces[0]
	r.pieces = r.pieces[1:]
	refused, err = k.settle(ctx, tx, t, piece)
	if err != nil {
		return false, refused, err
	}
	return r.record(len(piece.rows), refused), refused, nil
}

// record takes in the outcome for so many rows, and reports whether another step should follow.
func (r *round) record(rows int, refused error) (more bool) {
	switch {
	case table.OfTable(refused):
		return len(r.pieces) > 0 // those are in other partitions
	case refused != nil && rows > 1:
		r.limit, r.pieces = rows/2, nil
		return true
	case refused == nil:
		r.limit = min(2*r.limit, retryRows)
	case r.restart.IsZero():
		r.restart = time.Now().Add(retryRest)
	}
	if len(r.pieces) == 0 {
		r.after = r.last
	}
	return true
}

// unmarked is some rows of walpost.unmarked.
type unmarked struct {
	seqs []int64
	xids []int64
	rows [][]byte

	pinned bool
	seen   snapshot // from before any of the rows was looked for
	group  table.Group
}

func (k *Marker) load(ctx context.Context, tx pgx.Tx, t target, r *round) (unmarked, error) {
	rows, _ := tx.Query(ctx, `SELECT seq, xid, row_key FROM walpost.unmarked WHERE slot = $1 AND table_oid = $2 AND seq > $3 ORDER BY seq LIMIT $4`,
		pgx.QueryExecModeCacheDescribe, k.slot, t.Table.OID, r.after, r.limit)
	var (
		page unmarked
		seq  int64
		xid  int64
		key  []string
	)
	_, err := pgx.ForEachRow(rows, []any{&seq, &xid, &key}, func() error {
		page.seqs, page.xids = append(page.seqs, seq), append(page.xids, xid)
		page.rows = append(page.rows, event.JoinRow(key))
		return nil
	})
	if err != nil || len(page.rows) == 0 {
		return page, err
	}
	page.pinned = slices.Min(page.xids) < 0
	if page.pinned {
		for i, xid := range page.xids {
			page.rows[i] = table.Pin(page.rows[i], max(0, -xid))
		}
	}
	page.seen, err = takeSnapshot(ctx, tx)
	return page, err
}

// split divides the rows into pieces that one transaction may take the locks for.
func (u unmarked) split(ctx context.Context, tx pgx.Tx, t target) (pieces []unmarked, refused error) {
	groups, refused := table.Split(ctx, tx, t.Table, u.rows, u.pinned)
	for _, g := range groups {
		piece := u
		piece.group, piece.seqs, piece.xids, piece.rows = g, table.Pick(g, u.seqs), table.Pick(g, u.xids), table.Pick(g, u.rows)
		pieces = append(pieces, piece)
	}
	return pieces, refused
}

// settle changes what it can of piece, and forgets the rows that need no more.
func (k *Marker) settle(ctx context.Context, tx pgx.Tx, t target, piece unmarked) (refused, err error) {
	t.pinned, t.group = piece.pinned, piece.group
	return t.write(ctx, tx, &k.zone, func(w writer) error {
		// A restored dump holds ids that mean nothing here, so a row that is
		// present counts as visible whatever its xid.
		present, err := w.keys.Which(ctx, tx, piece.rows, "true")
		if err != nil {
			return err
		}
		_, due, err := w.unlocked(ctx, piece.rows)
		if err != nil {
			return err
		}
		for i, xid := range piece.xids {
			due[i] = due[i] || !present[i] && !piece.seen.sees(xid)
		}
		_, err = tx.Exec(ctx, "DELETE FROM walpost.unmarked WHERE slot = $1 AND table_oid = $2 AND seq = ANY($3)",
			pgx.QueryExecModeCacheDescribe, k.slot, t.Table.OID, table.Those(piece.seqs, due, false))
		return err
	})
}
