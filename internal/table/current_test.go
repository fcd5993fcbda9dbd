package table_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/checkpoint"
	"example.com/walpost/decode"
	"example.com/walpost/internal/table"
	"example.com/walpost/internal/table/tabletest"
	"example.com/walpost/test/testbed"
)

func TestARowGoesAsItIsAtItsTurnOrElseAsItWasCopied(t *testing.T) {
	b := tabletest.New(t, server, tabletest.Outbox, tabletest.Fill(40), tabletest.Awkward, tabletest.FillAwkward(40))
	for _, name := range []string{"outbox", tabletest.AwkwardName} {
		m := b.Map(name)
		mustCopy(t, b, relay, m)
		b.Do("UPDATE " + name + " SET payload = '99' WHERE payload = '40'; DELETE FROM " + name + " WHERE payload IN ('2', '30')")
		got, _ := payloads(t, b, stored, 0, m)
		require.Equal(t, append(series(1, 39), "99"), got, name)
	}
}

func TestARewriteDoesNotMakeOldRowsNew(t *testing.T) {
	const columns = "CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id int, created_at timestamptz, payload "
	for _, create := range [][2]string{
		{"outbox", columns + "text)"},
		{"outbox", columns + "varchar(9))"},
		{"part", columns + "text) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF outbox DEFAULT"},
	} {
		for _, migration := range [][]string{
			{"ALTER TABLE outbox ALTER aggregate_id TYPE bigint"},
			{"ALTER TABLE " + create[0] + " SET UNLOGGED", "ALTER TABLE " + create[0] + " SET LOGGED"},
			{"ALTER TABLE outbox ADD uid uuid DEFAULT gen_random_uuid()", "ALTER TABLE outbox ALTER uid SET NOT NULL"},
			{"VACUUM FULL outbox"},
		} {
			const insert = "INSERT INTO outbox (created_at) SELECT now() - interval '300 days' FROM generate_series(1, %d)"
			b := tabletest.New(t, server, create[1], fmt.Sprintf(insert, 100))
			sample, err := checkpoint.TakeSample(t.Context(), b)
			require.NoError(t, err)
			b.Do("INSERT INTO outbox (created_at) VALUES (now())")
			for _, sql := range migration {
				b.Do(sql)
			}
			b.Do(fmt.Sprintf(insert, 1))
			missed := table.Selection{Rows: table.All, Since: time.Now().Add(-5 * time.Minute), FromXid: sample.Xid}
			counts, err := table.Census(t.Context(), b.Conn, b.Map("outbox"), missed)
			require.NoError(t, err)
			require.EqualValues(t, 2, counts.Selected, "%s: %s", create[1], migration)
		}
	}
}

func TestKeysFollowWhenThePartitionKeyIsNamedLikeALettersColumn(t *testing.T) {
	b := tabletest.New(t, testbed.NewPostgres(t, testbed.PostgresOptions{Settings: testbed.SmallLockTable()}),
		"CREATE TABLE outbox (id bigint, topic text, aggregate_id text, payload text, PRIMARY KEY (id, topic)) PARTITION BY LIST (topic)",
		`DO $$ BEGIN FOR i IN 1..60 LOOP EXECUTE format('CREATE TABLE p%s PARTITION OF outbox FOR VALUES IN (%L)', i, i); END LOOP; END $$`,
		"INSERT INTO outbox VALUES (1, '7', 'k', 'x')")
	m := b.Map("outbox")
	parts, err := table.Parts(t.Context(), b, m.Table)
	require.NoError(t, err)
	require.False(t, parts[0].Whole())
	b.Bury(m, "ARRAY[id::text]", "true")
	move := table.Move{Slot: tabletest.Slot, From: m.Table.OID, OldKey: []decode.Remembered{{Name: "id", Num: 1}}, To: m}
	require.NoError(t, move.Find(t.Context(), b.Conn))
	tx := b.Hold("SELECT")
	require.NoError(t, move.Apply(t.Context(), tx))
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, 1, b.Count("walpost.dead_letters WHERE row_key = '{1,7}'"))
}
