package table_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/table/tabletest"
)

// polledPayloads returns what one poll of the outbox sends.
func polledPayloads(t *testing.T, b *tabletest.Bed) (values []string) {
	t.Helper()
	m, feed := b.Map("outbox"), event.NewFeed(event.Position{})
	shapes, err := table.Shape(t.Context(), b, m.Table.OID)
	require.NoError(t, err)
	poller, err := table.NewPoller(t.Context(), b.Conn, tabletest.Slot, m, shapes[m.Table.OID], feed)
	require.NoError(t, err)
	_, err = poller.Poll(t.Context(), 0, func() error { return nil })
	require.NoError(t, err)
	for _, e := range feed.Take(new(event.Batch)).Events {
		values = append(values, string(e.Value))
	}
	return values
}

func TestEveryReaderHasOneOrderAmongTies(t *testing.T) {
	insert := func(n int) string { return fmt.Sprintf("INSERT INTO outbox (payload) VALUES ('%d');", n) }
	three := insert(1) + insert(2) + insert(3)
	savepoint := "BEGIN;" + insert(1) + "SAVEPOINT s;" + insert(2) + "RELEASE s;" + insert(3) + "COMMIT"
	// The later transaction's row is ahead in both place and statement, as a savepoint's would be.
	reused := []string{insert(0) + insert(1) + insert(2), "DELETE FROM outbox WHERE payload = '0'", "VACUUM outbox", insert(3)}
	update := func(set, payloads string) string {
		return fmt.Sprintf("UPDATE outbox SET %s WHERE payload IN (%s)", set, payloads)
	}
	const (
		precise = "ALTER TABLE outbox ALTER created_at SET DEFAULT '2024-01-01 00:00:00.000001Z'"
		coarse  = "ALTER TABLE outbox ALTER created_at SET DEFAULT '2024-01-01Z'"
		undated = "ALTER TABLE outbox DROP created_at"
	)
	for name, c := range map[string]struct {
		statements []string
		unknown    bool
	}{
		"one transaction":                    {statements: []string{precise, three}},
		"one statement":                      {statements: []string{precise, tabletest.Fill(3)}},
		"no time":                            {statements: []string{undated, insert(1), insert(2), insert(3)}},
		"a savepoint":                        {unknown: true, statements: []string{precise, savepoint}},
		"no time, ahead in reused space":     {unknown: true, statements: append([]string{undated}, reused...)},
		"coarse time, ahead in reused space": {unknown: true, statements: append([]string{coarse}, reused...)},
		"no time, reused space": {unknown: true, statements: []string{
			undated, insert(0), insert(1), "DELETE FROM outbox WHERE payload = '0'", "VACUUM outbox", insert(2) + insert(3),
		}},
		"an attempt":              {statements: []string{precise, three, update("retry_count = 1", "'1'")}},
		"an attempt, coarse time": {statements: []string{coarse, three, update("retry_count = 1", "'1'")}},
		"an attempt, no time":     {statements: []string{undated, three, update("retry_count = 1", "'1'")}},
		"only an error":           {statements: []string{coarse, three, update("last_error = 'down'", "'1'")}},
		"more attempts": {statements: []string{
			precise, three, update("retry_count = 1", "'2'"), update("retry_count = 5", "'1'"),
		}},
		"as many attempts": {unknown: true, statements: []string{
			precise, three, "SELECT; " + insert(0) + "DELETE FROM outbox WHERE payload = '0';" + update("retry_count = 1", "'1'"),
			update("retry_count = 1", "'2'"),
		}},
		"another update": {unknown: true, statements: []string{coarse, three, update("event_type = 'Other'", "'3'")}},
	} {
		t.Run(name, func(t *testing.T) {
			b := tabletest.New(t, server, append([]string{tabletest.Outbox}, c.statements...)...)
			m := b.Map("outbox")
			counts := mustCopy(t, b, relay, m)
			copied, _ := payloads(t, b, stored, 0, m)
			require.Equal(t, "1 2 3", strings.Join(copied, " "))
			require.Equal(t, copied, polledPayloads(t, b))
			if c.unknown {
				require.Equal(t, []string{"k"}, counts.Unordered.Keys)
			} else {
				require.Zero(t, counts.Unordered)
			}
		})
	}
}

func TestUnorderedKeysAreFoundAnywhereInALargeTable(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox,
		`INSERT INTO outbox (aggregate_id, payload, created_at) SELECT i / 2, to_jsonb(i), '2024-01-01Z'::timestamptz + i * interval '1 s'
		FROM generate_series(0, 24999) i`,
		`UPDATE outbox SET created_at = created_at - interval '1 s' WHERE payload IN ('1', '18001', '24999')`)
	require.Equal(t, []string{"0", "9000", "12499"}, mustCopy(t, b, relay, b.Map("outbox")).Unordered.Keys)
}

func TestAKeyIsReportedWhenTransactionsAndPlacesDisagree(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, "ALTER TABLE outbox DROP created_at")
	older := b.Hold("SELECT pg_current_xact_id()")
	b.Do("INSERT INTO outbox (payload) VALUES ('1')")
	_, err := older.Exec(t.Context(), "INSERT INTO outbox (payload) VALUES ('2')")
	require.NoError(t, err)
	require.NoError(t, older.Commit(t.Context()))
	require.Equal(t, []string{"k"}, mustCopy(t, b, relay, b.Map("outbox")).Unordered.Keys)
}

func TestAKeyIsReportedWhenNoTimeShowsItsSavepointsPlace(t *testing.T) {
	for _, change := range []string{"DROP created_at", "ALTER created_at SET DEFAULT '2024-01-01Z'"} {
		b := tabletest.New(t, server, tabletest.Outbox, "ALTER TABLE outbox "+change,
			"BEGIN; SAVEPOINT s; INSERT INTO outbox (payload) VALUES ('1'); RELEASE s; INSERT INTO outbox (payload) VALUES ('2'); COMMIT")
		require.Equal(t, []string{"k"}, mustCopy(t, b, relay, b.Map("outbox")).Unordered.Keys, change)
	}
}
