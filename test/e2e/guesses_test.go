package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/test/testbed"
)

// serialOutbox creates a table of this name with a serial id and any further columns.
func serialOutbox(name string, more ...string) string {
	columns := append([]string{"id bigserial PRIMARY KEY, topic text, aggregate_id text, payload text"}, more...)
	return fmt.Sprintf("CREATE TABLE %s (%s)", name, strings.Join(columns, ", "))
}

const ordersOwnColumns = `status text CHECK (status IN ('pending', 'completed', 'cancelled')), completed_at timestamptz`

func (r *rig) insertInto(table, payload string) {
	r.sql(`INSERT INTO `+table+` (topic, aggregate_id, payload) VALUES ($1, 'a', $2)`, r.topic, payload)
}

func headerOfEach(records []*kgo.Record, name string) (values []string) {
	for _, record := range records {
		values = append(values, testbed.Header(record, name))
	}
	return values
}

func TestAnOrdersOwnStatusIsNoMarker(t *testing.T) {
	r := newRig(t, servers{}, serialOutbox("outbox", ordersOwnColumns),
		`CREATE INDEX ON outbox (status); CREATE INDEX ON outbox (id) WHERE status <> 'cancelled'`)
	r.sql(`INSERT INTO outbox (topic, aggregate_id, status) VALUES ($1, 'a', 'cancelled')`, r.topic)
	r.refuses(2, run(), "--column published=status,completed_at", "--column published=none")
	r.doctor(1).says(t, "fault", "--column published=none")

	r.start("--column=published=none", "--backfill=all")
	r.records(1)
	require.True(t, testbed.Value[bool](t, r.db, `SELECT status = 'cancelled' AND completed_at IS NULL FROM outbox`))
}

func TestAPollersIndexShowsItsMarker(t *testing.T) {
	for columns, waits := range map[string]string{"completed_at timestamptz": "completed_at IS NULL", ordersOwnColumns: "status = 'pending'"} {
		t.Run(waits, func(t *testing.T) {
			r := newRig(t, servers{}, serialOutbox("outbox", columns), `CREATE INDEX ON outbox (id) WHERE `+waits)
			r.insertInto("outbox", "1")
			r.start()
			r.await(`SELECT completed_at IS NOT NULL FROM outbox`)
		})
	}
}

func TestAddedColumnIsNotPublished(t *testing.T) {
	for _, source := range []string{"--source=wal", "--source=poll"} {
		t.Run(source, func(t *testing.T) {
			r := newRig(t, servers{}, serialOutbox("outbox", "published_at timestamptz"))
			insert := func() {
				r.sql(`INSERT INTO outbox (topic, aggregate_id, metadata) VALUES ($1, 'a', '{"email": "a@example.com"}')`, r.topic)
				r.await(`SELECT bool_and(published_at IS NOT NULL) FROM outbox`)
			}
			relay := r.start(source)
			r.sql(`ALTER TABLE outbox ADD metadata jsonb`)
			insert()
			r.sql(`ALTER TABLE outbox ADD notes text`)
			insert()
			r.must(relay.Stop(t.Context()))
			require.Equal(t, 1, strings.Count(relay.Log(), "--column headers=metadata"), relay.Log())

			relay = r.start(source)
			insert()
			r.must(relay.Stop(t.Context()))
			r.start(source, "--column=headers=metadata")
			insert()
			require.Equal(t, []string{"", "", "", "a@example.com"}, headerOfEach(r.records(4), "email"))
		})
	}
}

func TestTablesShareNoID(t *testing.T) {
	r := newRig(t, servers{}, `CREATE SCHEMA one; CREATE SCHEMA two`, serialOutbox("one.outbox"), serialOutbox("two.outbox"))
	r.start("--table=one.outbox", "--table=two.outbox")
	r.insertInto("one.outbox", "1")
	r.insertInto("two.outbox", "2")
	require.Equal(t, []string{"one.outbox:1", "two.outbox:1"}, headerOfEach(r.records(2), "id"))
}

func TestATableKeepsItsIDsWhenASecondComes(t *testing.T) {
	r := newRig(t, servers{}, serialOutbox("outbox"), serialOutbox("second"))
	r.runOnce()
	r.MustExec(t, 0, "setup", "--table=outbox,second")
	r.start("--table=outbox,second")
	r.insertInto("outbox", "1")
	r.insertInto("second", "2")
	require.Equal(t, []string{"1", "public.second:1"}, headerOfEach(r.records(2), "id"))
}

func TestCloudEventsOfTwoServersDiffer(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, serialOutbox("outbox"))
	other := *r
	other.db = testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t, serialOutbox("outbox"))
	other.Walpost = testbed.WalpostFor(other.db, r.broker)
	require.Equal(t, r.db.Name, other.db.Name)
	for _, shard := range []*rig{r, &other} {
		shard.start("--cloudevents")
		shard.insertInto("outbox", "1")
	}
	sources := headerOfEach(r.records(2), "ce_source")
	require.NotEqual(t, sources[0], sources[1])
}

func TestListOfHeaders(t *testing.T) {
	r := newRig(t, servers{}, serialOutbox("outbox", "headers jsonb"))
	r.start()
	r.sql(`INSERT INTO outbox (topic, aggregate_id, headers) VALUES ($1, 'a', '[{"key":"tenant","value":"a"}]')`, r.topic)
	require.Equal(t, []kgo.RecordHeader{{Key: "id", Value: []byte("1")}, {Key: "tenant", Value: []byte("a")}}, r.records(1)[0].Headers)
}

func TestLargeObjectIsNotSentAsItsNumber(t *testing.T) {
	r := newRig(t, servers{}, serialOutbox("outbox", "published_at timestamptz"))
	const insertLob = `INSERT INTO outbox (topic, aggregate_id, payload) VALUES ($1, 'a', lo_from_bytea(0, $2)::text)`
	relay := r.start()
	r.insertInto("outbox", "4000000000")
	r.await(`SELECT published_at IS NOT NULL FROM outbox`)
	r.sql(insertLob, r.topic, []byte("first"))
	r.exits(relay, 2, "large object", "column payload of public.outbox")
	r.doctor(1).says(t, "fault", "large object")

	manual, err := os.ReadFile("../../docs/tables.md")
	r.must(err)
	r.sql(string(regexp.MustCompile("(?s)## Large objects.*?```sql\n(.*?)```").FindSubmatch(manual)[1]))
	r.MustExec(t, 0, "detach", "--yes")
	r.MustExec(t, 0, "recover", "--yes")
	r.start()
	r.sql(insertLob, r.topic, []byte("second"))
	require.Equal(t, []string{"a=4000000000", "a=first", "a=second"}, keysAndValues(r.records(3)))
}

func TestLargeObjectsStopAFirstRunBeforeItsSlot(t *testing.T) {
	r := newRig(t, servers{}, serialOutbox("outbox", "published_at timestamptz"))
	r.sql(`INSERT INTO outbox (topic, aggregate_id, payload) VALUES ($1, 'a', lo_from_bytea(77777, 'x')::text)`, r.topic)
	r.refuses(2, run(), "large object", "--allow-large-object-ids")
	require.Zero(t, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))

	r.doctor(1, "--sample=1").says(t, "fault", "large object")

	r.start("--allow-large-object-ids")
	r.await(`SELECT published_at IS NOT NULL FROM outbox`)
	r.refuses(2, []string{"replay", "--yes"}, "large object")
	require.Equal(t, []string{"a=77777"}, keysAndValues(r.records(1)))
}
