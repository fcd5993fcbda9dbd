package recovery

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/table"
	"example.com/walpost/wal"
)

// Where transaction ids cannot tell which rows were missed, creation times must. The
// margin allows for the application's clock, and for transactions that the relay's role
// could not see. A creation time with no zone may be in any, and a date is up to a day earlier.
const (
	openMargin = 5 * time.Minute
	zoneMargin = 26 * time.Hour
)

// kept selects rows of a table that does not show which were delivered, and describes them.
func (c Command) kept(ctx context.Context, r Recovery, now wal.Coverage, m *decode.Mapping) (table.Selection, string, error) {
	row := r.Row
	rows := table.Selection{Rows: table.All, Slot: row.Slot, Since: c.Since}
	created, dated := m.Column(decode.CreatedAt)
	switch {
	case c.Backfill == outbox.BackfillAll:
		rows.Since = time.Time{}
		return rows, "(all of them, so those already delivered arrive again)", nil
	case !dated:
		return rows, "", exit.Config("%s has neither marks of this relay's own nor a creation time to show which rows were missed: "+
			"pass --backfill all to send every row, or --backfill none to give the missed ones up", m.Table)
	case !c.Since.IsZero():
		return rows, "created since " + c.Since.Format(time.RFC3339), nil
	case row.Position.Time.IsZero() || row.Position.Copied < row.ToCopy:
		return rows, "", exit.Config("the relay of slot %s had not finished sending what it started with, "+
			"so no time bounds the missed rows of %s: pass --since, --backfill all or --backfill none", row.Slot, m.Table)
	}
	rows.Since = earliestMissed(row, created)
	byXid, err := r.keepsXids(ctx, now, m)
	if err != nil {
		return rows, "", err
	}
	if !byXid {
		c.Console.Say("The checkpoint has no transaction id that holds for %s, so a row that was created before %s and committed after "+
			"the checkpoint is missed. If a transaction can have been open that long, pass an earlier --since.",
			m.Table, rows.Since.Format(time.RFC3339))
		return rows, "created since then (some arrive again)", nil
	}
	rows.FromXid = row.Horizon.Xid
	err = c.sayOlder(ctx, m, rows)
	return rows, "written by the oldest transaction that was open at the checkpoint, or a later one (some arrive again)", err
}

// earliestMissed returns the earliest creation time that an undelivered row is taken to have.
func earliestMissed(row *checkpoint.Row, created decode.Column) time.Time {
	since := row.Position.Time
	if began := row.Horizon.Began; !began.IsZero() && began.Before(since) {
		since = began
	}
	since = since.Add(-openMargin)
	if table.Zoneless(created) {
		since = since.Add(-zoneMargin)
	}
	if created.Type == pgtype.DateOID {
		since = since.Add(-24 * time.Hour)
	}
	return since
}

// keepsXids reports whether the rows of m's table, which is one of c, have the
// transaction ids that they were inserted with. Copies of the rows do not.
func (r Recovery) keepsXids(ctx context.Context, c wal.Coverage, m *decode.Mapping) (bool, error) {
	now, err := pg.Get(ctx, r.Conn, checkpoint.TakeSample)
	if err != nil || !r.Row.Horizon.XidValid(now) {
		return false, err
	}
	old := r.Row.Coverage.Tables[slices.Index(c.OIDs(), m.Table.OID)].OID
	if old == m.Table.OID {
		return true, nil
	}
	return r.isPartition(ctx, old, m.Table.OID)
}

// sayOlder counts the selected rows that are older than their transaction, since an
// UPDATE of delivered rows looks the same as an insert that was open for long.
func (c Command) sayOlder(ctx context.Context, m *decode.Mapping, rows table.Selection) error {
	rows.Until = rows.Since
	counts, err := table.Census(ctx, c.Conn, m, rows)
	if err != nil || counts.Selected == 0 {
		return err
	}
	c.Console.Say("Includes %s of %s created before %s, and inserted or updated since the checkpoint. "+
		"If they were only updated, --since %[3]s leaves them out.",
		console.Count(counts.Selected, "row"), m.Table, rows.Since.Format(time.RFC3339))
	return nil
}
