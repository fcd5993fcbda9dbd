package table

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/pg"
)

// Read sends the work table's rows after from.Copied to feed, in order, and
// returns when the feed's position has reached the last. A row goes as it is at its
// turn. One that has been deleted goes as Copy found it, or, if that took only its
// key, moves the position and makes no event.
func Read(ctx context.Context, conn *pg.Conn, work Work, ms []*decode.Mapping, from event.Position, feed *event.Feed) error {
	r := reader{conn: conn, feed: feed, done: from.Copied, ask: 16}
	if work != Temporary() {
		// On a second connection, rows are read while those before them are marked.
		// Whatever goes wrong there, the first goes on from the same row.
		err := conn.Aside(ctx, asidePatience, func(aside *pg.Conn) error {
			r.conn = aside
			return r.read(ctx, work, ms)
		})
		if err == nil {
			return nil
		}
		r.conn = conn
	}
	return r.read(ctx, work, ms)
}

// asidePatience is as long as the leader's own connection may be silent.
const asidePatience = 10 * time.Second

func (r *reader) read(ctx context.Context, work Work, ms []*decode.Mapping) error {
	for c := new(chunk); ; {
		rows, err := work.after(ctx, r.conn, r.done, c)
		if len(rows) == 0 {
			return err
		}
		i := slices.IndexFunc(ms, func(m *decode.Mapping) bool { return m.Table.OID == c.table })
		if i < 0 {
			return fmt.Errorf("the work table holds rows of a table (OID %d) that is not an outbox of this relay", c.table)
		}
		if err := r.send(ctx, ms[i], c, rows); err != nil {
			return err
		}
	}
}

type reader struct {
	conn *pg.Conn
	feed *event.Feed
	done int64
	ask  int // how many rows to look up at once
	page Page
}

func (r *reader) send(ctx context.Context, m *decode.Mapping, c *chunk, cells [][][]byte) error {
	copied := make([]decode.Column, len(c.columns))
	for i, num := range c.columns {
		copied[i].Name = fmt.Sprintf("(dropped column %d)", num)
		if at := slices.IndexFunc(m.Table.Columns, func(col decode.Column) bool { return col.Num == num }); at >= 0 {
			copied[i] = m.Table.Columns[at]
		}
	}
	key := names(copied)
	var copies [][][]byte // stand in for the rows that are gone
	if c.whole {
		var err error
		key, err = r.uniqueKey(ctx, m, copied)
		if err != nil {
			return err
		}
		if key == nil {
			binding, err := m.Bind(copied)
			if err != nil {
				return err
			}
			return r.emit(ctx, binding, cells, nil)
		}
		// A flag or a migration may since have asked for a column that was not copied.
		if hasAll(copied, names(m.Reads())) {
			copies = project(cells, names(copied), names(m.Reads()))
		}
		cells = project(cells, names(copied), key)
	}
	binding, err := m.Bind(m.Reads())
	if err != nil {
		return err
	}
	for rows := addresses(cells); len(rows) > 0; {
		found, err := r.lookUp(ctx, m, key, rows[:min(r.ask, len(rows))])
		if err != nil {
			return err
		}
		for i := range found {
			if found[i] == nil && copies != nil {
				found[i] = copies[len(copies)-len(rows)+i]
			}
		}
		if err := r.emit(ctx, binding, found, nil); err != nil {
			return err
		}
		if len(found) < len(rows) {
			r.ask = min(2*len(found), chunkRows)
		}
		rows = rows[len(found):]
	}
	return nil
}

// uniqueKey returns the copied columns by which to read rows as they are now, or nil
// if the copy is all that there is.
func (r *reader) uniqueKey(ctx context.Context, m *decode.Mapping, copied []decode.Column) ([]string, error) {
	if len(m.Table.Key) > 1 && hasAll(copied, m.Table.Key) {
		unique, err := hasUniqueKey(ctx, r.conn, m.Table)
		if err != nil || unique {
			return m.Table.Key, err
		}
	}
	if i := slices.IndexFunc(copied, leavesNoTie); i >= 0 {
		return []string{copied[i].Name}, nil
	}
	return nil, nil
}

func hasAll(cols []decode.Column, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names(cols), name) })
}

// project cuts rows, which have the columns named by from, down to those named by to.
func project(rows [][][]byte, from, to []string) [][][]byte {
	projected := make([][][]byte, len(rows))
	for i := range projected {
		projected[i] = make([][]byte, 0, len(to))
	}
	for _, name := range to {
		place := slices.Index(from, name)
		for i, row := range rows {
			projected[i] = append(projected[i], row[place])
		}
	}
	return projected
}

func addresses(keys [][][]byte) [][]byte {
	rows := make([][]byte, len(keys))
	var all []byte
	for i, key := range keys {
		start := len(all)
		for _, cell := range key {
			all = append(append(all, cell...), event.RowSeparator)
		}
		rows[i] = all[start : len(all)-1]
	}
	return rows
}

// lookUp returns the values of a prefix of rows, at least one, with nil for a
// row that is gone.
func (r *reader) lookUp(ctx context.Context, m *decode.Mapping, key []string, rows [][]byte) ([][][]byte, error) {
	err := reading(ctx, r.conn, "", m.Table, func(tx pgx.Tx) error {
		keys, err := NewKeys(ctx, tx, m.Table, key)
		if err != nil {
			return err
		}
		args, err := keys.Args(rows)
		if err != nil {
			return err
		}
		return r.page.Fetch(ctx, tx, lookUpSQL(m, keys), args...)
	})
	found := r.page.Rows
	for i, row := range found {
		if found[i] = row[1:]; row[0] == nil {
			found[i] = nil
		}
	}
	return found, err
}

// lookUpSQL gives a row for each address, in order, whose first column is NULL if
// it is gone. It stops after about a page's worth, judged by stored sizes, so that
// large values are not fetched only to be dropped.
func lookUpSQL(m *decode.Mapping, keys Keys) string {
	var inner, outer, sizes []string
	for i, col := range m.Reads() {
		inner = append(inner, fmt.Sprintf("%s AS v%d", Ref(col.Name), i))
		outer = append(outer, fmt.Sprintf("v%d", i))
		sizes = append(sizes, fmt.Sprintf("coalesce(pg_column_size(%s), 0)", Ref(col.Name)))
	}
	return fmt.Sprintf(`SELECT size, %s FROM (
			SELECT k.n, r.*, sum(size) OVER (ORDER BY k.n ROWS UNBOUNDED PRECEDING) AS total
			FROM %s LEFT JOIN LATERAL (SELECT %s AS size, %s FROM %s t WHERE %s LIMIT 1) r ON true
		) s WHERE coalesce(total, 0) - coalesce(size, 0) < %d ORDER BY n`,
		strings.Join(outer, ", "), keys.List(), strings.Join(sizes, " + "), strings.Join(inner, ", "), m.Table.SQL(), keys.Match(), chunkBytes)
}

// emit numbers rows and feeds them, as far as there is room each time. Only a poll
// has their xmins.
func (r *reader) emit(ctx context.Context, binding *decode.Binding, rows [][][]byte, xmins []uint32) error {
	for len(rows) > 0 {
		batch, err := r.feed.Lock(ctx)
		if err != nil {
			return err
		}
		origin := event.Origin{Time: time.Now()}
		for ; len(rows) > 0 && !batch.Full(); rows = rows[1:] {
			r.done++
			if origin.Index = r.done; xmins != nil {
				origin.Xmin, xmins = xmins[0], xmins[1:]
			}
			if rows[0] != nil {
				binding.Append(batch, rows[0], origin)
			}
		}
		batch.Position.Copied = r.done
		r.feed.Unlock(true)
	}
	return nil
}
