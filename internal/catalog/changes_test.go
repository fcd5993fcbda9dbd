package catalog_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
)

// One row is written before a change and one after, and only then is the WAL
// read: by a relay that ran throughout, and by one started after the change.
func TestBacklogAcrossSchemaChanges(t *testing.T) {
	const (
		first = `orders k1 \x01 [id=1 event_type=Made]`
		same  = `orders k2 v2 [id=2 event_type=Made]`
		row   = `INSERT INTO outbox VALUES (2, 'orders', 'k2', 'Made', 'v2')`
	)
	for name, c := range map[string]struct {
		change, second string
		flags          []string // after the change
		onlyRunning    bool
	}{
		"columns added": {
			change: `ALTER TABLE outbox ADD note text, ADD headers jsonb DEFAULT '{"h": 1}';` + row,
			second: same,
		},
		"rival key added": {change: `ALTER TABLE outbox ADD partition_key text;` + row, second: same},
		"type dropped": {
			change: `ALTER TABLE outbox DROP type; INSERT INTO outbox VALUES (2, 'orders', 'k2', 'v2')`,
			second: `orders k2 v2 [id=2]`,
		},
		"all renamed": {
			change: `ALTER TABLE outbox RENAME id TO a; ALTER TABLE outbox RENAME topic TO b; ALTER TABLE outbox RENAME aggregate_id TO c;
				ALTER TABLE outbox RENAME type TO d; ALTER TABLE outbox RENAME payload TO e;` + row,
			flags: []string{"id=a,topic=b,key=c,event_type=d,payload=e"}, second: same,
		},
		"payload made a domain over bytea": {
			change: `CREATE DOMAIN blob AS bytea; ALTER TABLE outbox ALTER payload TYPE blob USING payload::bytea;` + row, second: same,
		},
		"payload made bytea and back": {
			change: `CREATE DOMAIN blob AS bytea; ALTER TABLE outbox ALTER payload TYPE blob USING payload::bytea;` + row +
				`; ALTER TABLE outbox ALTER payload TYPE text; DROP DOMAIN blob`, second: same,
		},
		"payload swapped for a new column": {
			change: `ALTER TABLE outbox ADD fresh text; ALTER TABLE outbox DROP payload; ALTER TABLE outbox RENAME fresh TO payload;` + row,
			second: same,
		},
		"partition in another order": {
			change: `CREATE TABLE other (payload text, type text, aggregate_id text, topic text, id int NOT NULL);
				ALTER TABLE outbox ATTACH PARTITION other FOR VALUES IN (2);` + row, second: same,
		},
		"payload dropped":  {change: `ALTER TABLE outbox DROP payload, ADD note text;` + row, onlyRunning: true},
		"key dropped":      {change: `ALTER TABLE outbox DROP aggregate_id, ADD note text;` + row, onlyRunning: true},
		"topic is dropped": {change: `ALTER TABLE outbox DROP topic, ADD note text;` + row, onlyRunning: true},
	} {
		t.Run(name, func(t *testing.T) {
			db := server.NewDatabase(t, `
				CREATE TABLE outbox (id int PRIMARY KEY, topic text, aggregate_id text, type text, payload text) PARTITION BY LIST (id);
				CREATE TABLE leaf PARTITION OF outbox DEFAULT`)
			conn := connect(t, db)
			capture(t, db)
			before := mapTable(t, conn, "outbox", decode.Options{})
			db.MustExec(t, `INSERT INTO outbox VALUES (1, 'orders', 'k1', 'Made', '\x01')`)
			db.MustExec(t, c.change)

			mappings := []*decode.Mapping{before.Remap(describe(t, conn, "outbox"))}
			if !c.onlyRunning {
				mappings = append(mappings, mapTable(t, conn, "outbox", decode.Options{Columns: c.flags, Memories: []decode.Memory{before.Memory()}}))
			}
			for _, m := range mappings {
				got, err := records(m, walMessages(t, db))
				if c.second == "" {
					require.Equal(t, exit.BadConfig, exit.Code(err))
					require.Equal(t, []string{first}, got)
				} else {
					require.NoError(t, err)
					require.Equal(t, []string{first, c.second}, got)
				}
			}
		})
	}
}

func records(m *decode.Mapping, messages [][]byte) (got []string, err error) {
	d := decode.NewDecoder(event.Position{}, 1, func(decode.Relation) (*decode.Mapping, error) { return m, nil })
	var batch event.Batch
	for i := 0; i < len(messages) && err == nil; i++ {
		_, err = d.Decode(messages[i], &batch)
	}
	for _, e := range batch.Events {
		var headers []string
		for _, h := range e.Headers {
			headers = append(headers, h.Key+"="+string(h.Value))
		}
		got = append(got, fmt.Sprintf("%s %s %s %s", e.Topic, e.Key, e.Value, headers))
	}
	return got, err
}
