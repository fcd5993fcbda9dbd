// Package retention purges or archives marked rows once they are old enough.
package retention

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"example.com/walpost/decode"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/wait"
)

const (
	batchRows = 4000
	faultRest = 5 * time.Second
)

// Purger purges one table.
type Purger struct {
	conn    *pg.Conn
	m       *decode.Mapping
	keep    time.Duration
	archive *archive // nil: rows are only deleted
	log     zerolog.Logger

	age   string // SQL for the time from which a row's age counts
	limit int64  // rows in the next batch
	plan  schedule
	visit visit
}

// visit is how far the purging of one span has got.
type visit struct {
	span  int
	parts []table.Part // those that are left
	wait  time.Duration
}

// New checks that m's table can be purged, into the table named archive unless
// that is empty.
func New(ctx context.Context, conn *pg.Conn, m *decode.Mapping, keep time.Duration, archive string, log zerolog.Logger) (*Purger, error) {
	if len(m.Markers) == 0 {
		return nil, exit.Config("--retention purges only marked rows, and %s has no marker: name one with --column published=NAME, "+
			"or use --after-publish delete", m.Table.SQL())
	}
	times := timeColumns(m)
	if len(times) == 0 {
		return nil, exit.Config("--retention needs a time to judge the age of rows in %s by: name one with --column created_at=NAME", m.Table.SQL())
	}
	p := &Purger{conn: conn, m: m, keep: keep, limit: 64, log: log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})}
	err := table.Turn(ctx, conn, "", func(tx pgx.Tx) (err error) {
		var zone table.Zone
		if err := zone.Learn(ctx, tx.Conn(), times...); err != nil {
			return err
		}
		reads := make([]string, len(times))
		for i, col := range times {
			reads[i] = zone.Read(col)
		}
		p.age = "coalesce(" + strings.Join(reads, ", ") + ")"
		if archive != "" {
			if p.archive, err = findArchive(ctx, tx, m.Table, archive); err != nil {
				return err
			}
		}
		if err := table.CheckScannable(ctx, tx, m.Table); err != nil {
			return err
		}
		columns, err := p.archived(ctx, tx)
		if err != nil {
			return err
		}
		return table.Rehearse(ctx, tx, m.Table, p.grants, func(where string) []string {
			return []string{p.statement(where, where, columns)}
		})
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// timeColumns are the columns that age counts from: the first that is not NULL.
func timeColumns(m *decode.Mapping) []decode.Column {
	var cols []decode.Column
	for _, k := range m.Markers {
		if k.Timestamp {
			cols = append(cols, k.Column)
		}
	}
	if col, ok := m.Column(decode.CreatedAt); ok && table.IsTime(col) {
		cols = append(cols, col)
	}
	return cols
}

// Grants returns the statements that let role purge m's table.
func Grants(m *decode.Mapping, role string) []string {
	grants := table.ReadGrants(m.Table, role)
	// Skipping locked rows takes the right to update some column.
	for _, k := range m.Markers[:min(1, len(m.Markers))] {
		grants = append(grants, fmt.Sprintf("GRANT DELETE, UPDATE (%s) ON %s TO %s;", pg.Quote(k.Column.Name), m.Table.SQL(), pg.Quote(role)))
	}
	return grants
}

func (p *Purger) grants(role string) []string {
	grants := Grants(p.m, role)
	if p.archive != nil {
		grants = append(grants, fmt.Sprintf("GRANT INSERT ON %s TO %s;", p.archive.name, pg.Quote(role)))
	}
	return grants
}

// Run purges until ctx ends, and then returns nil. A statement that fails is
// logged and tried again later; only a lost connection is returned.
func (p *Purger) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		rest, err := p.step(ctx)
		if err != nil && ctx.Err() == nil {
			if lost := p.conn.Do(ctx, func(c *pgx.Conn) error { return c.Ping(ctx) }); lost != nil && ctx.Err() == nil {
				return fmt.Errorf("purge %s: %w", p.m.Table.SQL(), err)
			}
			p.log.Error().Str("table", p.m.Table.SQL()).Str("cause", table.Cause(err)).Msg("cannot purge old rows; trying again")
			rest = faultRest
		}
		_ = wait.Sleep(ctx, rest) // the loop ends with ctx
	}
	return nil
}

// step purges one batch, if any is due, and returns how long to rest.
func (p *Purger) step(ctx context.Context) (time.Duration, error) {
	if len(p.visit.parts) == 0 {
		if err := p.beginVisit(ctx); err != nil || len(p.visit.parts) == 0 {
			return measureEvery, err
		}
	}
	v := &p.visit
	var took time.Duration
	wait := time.Minute // a span that fails must not hold up the others
	err := table.Turn(ctx, p.conn, "", func(tx pgx.Tx) error {
		start := time.Now()
		next, err := p.purge(ctx, tx, v.parts[0], table.Pages(p.plan.pages(v.span)))
		if took = time.Since(start); err == nil {
			wait = next
		}
		return err
	})
	if wait > 0 || v.parts[0].Whole() {
		v.parts, v.wait = v.parts[1:], min(v.wait, wait)
	}
	if len(v.parts) == 0 {
		p.plan.visited(v.span, time.Now(), v.wait)
	}
	// Resting as long as it worked leaves the connection free half the time.
	return took, err
}

// beginVisit chooses a span that is due, if there is one.
func (p *Purger) beginVisit(ctx context.Context) error {
	if p.plan.stale(time.Now()) {
		err := table.Turn(ctx, p.conn, "", func(tx pgx.Tx) error {
			heaps, err := table.Heaps(ctx, tx, p.m.Table)
			if err == nil {
				p.plan.resize(heaps, time.Now())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	span, ok := p.plan.next(time.Now())
	if !ok {
		return nil
	}
	p.visit = visit{span: span, wait: math.MaxInt64}
	return table.Turn(ctx, p.conn, "", func(tx pgx.Tx) error {
		parts, err := table.PartsOf(ctx, tx, p.m.Table, p.plan.reaching(span))
		if err != nil {
			return err
		}
		p.visit.parts = parts
		return nil
	})
}

// purge removes a batch from some pages of a part, and returns how soon more can be due there.
func (p *Purger) purge(ctx context.Context, tx pgx.Tx, part table.Part, pages string) (time.Duration, error) {
	columns, err := p.archived(ctx, tx)
	if err != nil {
		return 0, err
	}
	within, err := part.Within(ctx, tx, pages)
	if err != nil {
		return 0, err
	}
	pages += " AND " + within
	start := time.Now()
	tag, err := tx.Exec(ctx, p.statement(pages, within, columns))
	if err != nil {
		return 0, err
	}
	if err := table.Same(ctx, tx, p.m.Table); err != nil {
		return 0, err
	}
	if tag.RowsAffected() >= p.limit {
		p.limit = table.Pace(p.limit, time.Since(start), batchRows)
		return 0, nil
	}
	var oldest float64
	err = tx.QueryRow(ctx, fmt.Sprintf("SELECT least(greatest(date_part('epoch', now()) - date_part('epoch', min(%s)), 0), %f) FROM %s t WHERE %s AND %s",
		p.age, p.keep.Seconds(), p.m.Table.SQL(), pages, table.Done(p.m)), table.Afresh).Scan(&oldest)
	return max(p.keep-time.Duration(oldest*float64(time.Second)), p.plan.leastWait()), err
}

// archived returns the columns that go to the archive, if there is one.
func (p *Purger) archived(ctx context.Context, tx pgx.Tx) ([]string, error) {
	if p.archive == nil {
		return nil, nil
	}
	return p.archive.columns(ctx, tx, p.m.Table)
}

// statement removes a batch of the rows on pages that are due. within prunes the partitions, as pages does.
func (p *Purger) statement(pages, within string, archived []string) string {
	// IS TRUE keeps the second condition a hashed lookup, which no statistics can
	// turn into a loop. It is there because partitions reuse each other's ctids.
	due := fmt.Sprintf(`WITH due AS (SELECT t.tableoid AS heap, t.ctid AS place FROM %s t
		WHERE %s AND %s AND %s < now() - make_interval(secs => %f) LIMIT %d FOR UPDATE SKIP LOCKED)`,
		p.m.Table.SQL(), pages, table.Done(p.m), p.age, p.keep.Seconds(), p.limit)
	remove := fmt.Sprintf(`DELETE FROM %s t WHERE t.ctid = ANY(ARRAY(SELECT DISTINCT place FROM due))
		AND ((t.tableoid, t.ctid) IN (SELECT heap, place FROM due)) IS TRUE AND %s`, p.m.Table.SQL(), within)
	if p.archive == nil {
		return due + " " + remove
	}
	return fmt.Sprintf("%s, gone AS (%s RETURNING t.*) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[4]s FROM gone",
		due, remove, p.archive.name, table.QuoteAll(archived))
}
