package e2e

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/test/testbed"
)

// diagnosis is what doctor --json prints.
type diagnosis struct {
	Findings []struct{ Check, Level, Message, Fix string }
	Records  []struct{ ID, Topic, Key, Value string }
}

func (r *rig) doctor(code int, flags ...string) (d diagnosis) {
	r.Helper()
	result, err := r.Exec(r.Context(), append([]string{"doctor", "--json"}, flags...)...)
	r.must(err)
	require.Equal(r, code, result.Code, result.Stdout+result.Stderr)
	r.must(json.Unmarshal([]byte(result.Stdout), &d))
	return d
}

// at returns a line for each finding of a level.
func (d diagnosis) at(level string) (lines string) {
	for _, f := range d.Findings {
		if f.Level == level {
			lines += fmt.Sprintf("%s: %s => %s\n", f.Check, f.Message, f.Fix)
		}
	}
	return lines
}

func (d diagnosis) says(t *testing.T, level string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		require.Contains(t, d.at(level), phrase)
	}
}

// asDoctorRole makes a role with these options, and returns the flag that connects as it.
func (r *rig) asDoctorRole(options string) string {
	r.sql(`CREATE ROLE ` + r.kind + ` LOGIN ` + options)
	r.sql(`REVOKE TEMPORARY ON DATABASE ` + r.db.Name + ` FROM PUBLIC`)
	return "--database-url=" + r.db.URL + "&user=" + r.kind
}

const doctorPollerTable = `CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, customer text, payload jsonb, published_at timestamptz)`

func TestDoctorChangesNothing(t *testing.T) {
	r := newRig(t, servers{}, doctorPollerTable)
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, payload) VALUES ($1, 'k', '{}')`, r.kind)
	d := r.doctor(0, "--create-topics", "--delivery", "exactly-once")
	d.says(t, "warning", "ALTER SYSTEM SET max_slot_wal_keep_size", "--retention 7d")
	d.says(t, "ok", "key=aggregate_id", "the first run makes schema", r.topic)
	r.doctor(0).says(t, "warning", r.topic, "does not exist", "--create-topics")

	require.False(t, testbed.Value[bool](t, r.db, `SELECT to_regnamespace('walpost') IS NOT NULL OR EXISTS (SELECT FROM pg_publication)
		OR EXISTS (SELECT`+ourSlot+`) OR EXISTS (SELECT FROM outbox WHERE published_at IS NOT NULL)`))
	topics, err := r.broker.Admin.ListTopics(t.Context())
	r.must(err)
	require.False(t, topics.Has(r.topic))
}

func TestDoctorReportsEveryFaultInOnePass(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{"wal_level": "replica", "max_replication_slots": "1"}}, doctorPollerTable,
		`SELECT pg_create_physical_replication_slot('standby')`, `CREATE TABLE noise (n int)`)
	role := r.asDoctorRole("")
	down := testbed.NewProxy(t, r.broker.Addrs[0])
	down.Refuse()
	open, err := r.db.Begin(t.Context())
	r.must(err)
	defer open.Rollback(t.Context())
	_, err = open.Exec(t.Context(), `DO $$ BEGIN FOR i IN 1..50001 LOOP BEGIN INSERT INTO noise VALUES (1); RAISE 'no'; EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$;
		INSERT INTO outbox DEFAULT VALUES`)
	r.must(err)

	d := r.doctor(1, role, "--brokers", down.Addr())
	if r.db.Server.Version() < 19 { // where a slot cannot raise the level
		d.says(t, "fault", "wal_level = logical")
	}
	d.says(t, "fault", "ALTER ROLE", "max_replication_slots", "GRANT SELECT", "GRANT UPDATE", "GRANT TEMPORARY",
		"schema: ", "CREATE PUBLICATION", "setup --print-sql", "kafka at "+down.Addr())
	d.says(t, "warning", "transactions: pid ", "failover: ")

	// A lock that an open writer does not hold up is one that holds up no writer.
	r.doctor(1).says(t, "ok", "publication: ", "marks: ")

	// Neither a missing database nor a locked table hides the broker.
	r.doctor(1, "--database-url", r.db.URL+"&dbname=absent").says(t, "ok", "1 broker")
	_, err = open.Exec(t.Context(), `LOCK outbox`)
	r.must(err)
	d = r.doctor(1)
	d.says(t, "warning", "locked")
	d.says(t, "ok", "1 broker")
}

func TestDoctorChecksTopics(t *testing.T) {
	r := newRig(t, servers{}, doctorPollerTable)
	r.must(r.broker.CreateTopic(t.Context(), r.topic+"small", 1, map[string]string{"max.message.bytes": "2000"}))
	r.must(r.broker.CreateTopic(t.Context(), r.topic+"strict", 1, map[string]string{"min.insync.replicas": "2"}))
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, payload) SELECT $1 || unnest('{small,strict, not legal}'::text[]), 'k', to_jsonb(repeat('x', 3000))`, r.kind)
	r.doctor(1).says(t, "fault", "raise the topic's max.message.bytes", "min.insync.replicas=1", "not a legal topic name")
}

func TestDoctorKnowsARelayThatHasRun(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE events (id serial PRIMARY KEY, owner text, payload text)`)
	relay := r.start("--table", "events", "--column", "key=owner", "--topic", r.topic, "--key-format", "json")
	r.must(relay.WaitLog(t.Context(), "max_slot_wal_keep_size"))
	r.sql(`INSERT INTO events (owner, payload) VALUES ('k', 'v')`)
	r.records(1)
	d := r.doctor(0)
	d.says(t, "ok", "key=owner", "is unbroken")
	d.says(t, "warning", r.topic+" has 3 partitions and 1 replica")
	require.Equal(t, `"k"`, r.doctor(0, "--sample", "1").Records[0].Key)
	r.doctor(0, "--compare")
	require.Equal(t, "k", r.doctor(0, "--sample", "1", "--key-format", "raw").Records[0].Key, "a flag counts even at its default")
	r.doctor(1, "--on-gap", "recover").says(t, "fault", "--after-publish")

	r.must(relay.Stop(t.Context()))
	r.await(`SELECT NOT active` + ourSlot)
	r.doctor(0).says(t, "warning", "nothing reads")
	r.sql(`SELECT pg_drop_replication_slot(slot_name)` + ourSlot)
	r.doctor(1).says(t, "fault", "is gone", "walpost recover")
}

func TestSampleNeedsOnlySelect(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	role := r.asDoctorRole("")
	r.sql(`INSERT INTO outbox SELECT gen_random_uuid(), 'order', 'k' || n, 'Placed', to_jsonb(n) FROM generate_series(1, 5000) n`)
	r.doctor(1, role, "--sample", "2").says(t, "fault", "GRANT SELECT")
	r.sql(`GRANT SELECT ON outbox TO ` + r.kind)
	for range 2 {
		records := r.doctor(0, role, "--sample", "1000").Records
		require.Len(t, records, 1000)
		last := records[999]
		require.Equal(t, []string{"4001", "outbox.event.order", "k5000", "5000"}, []string{records[0].Value, last.Topic, last.Key, last.Value})
		r.MustExec(t, 0, "setup") // a schema that the role may not read
	}
	r.refuses(2, []string{"doctor", "--sample", "1001"}, "1 to 1000")
}

func TestCompareFindsTheFlagsThatRemoveEachDifference(t *testing.T) {
	crc := kgo.StickyKeyPartitioner(func(key []byte, n int) int { return int(crc32.ChecksumIEEE(key) % uint32(n)) })
	for name, poller := range map[string]struct {
		topic       string // after the aggregate type
		key, value  string // formats of the row's number
		id          bool
		partitioner kgo.Partitioner
		fixes       []string
	}{
		"no id header": {topic: "-events", key: "c%d", value: `{"n":%d}`, partitioner: crc, fixes: []string{
			"--topic '{aggregate_type}-events'", "--column key=customer", "--partitioner librdkafka",
		}},
		"Connect's JSON": {key: `"a%d"`, value: `"{\"n\": %d}"`, id: true, partitioner: kgo.StickyKeyPartitioner(nil), fixes: []string{
			"--key-format json", "--value-format json",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{broker: &testbed.BrokerOptions{}}, doctorPollerTable)
			flags := []string{r.asDoctorRole(""), "--compare"}
			r.sql(`GRANT SELECT ON outbox TO ` + r.kind)
			r.sql(`INSERT INTO outbox SELECT n, (ARRAY['order', 'user'])[n % 2 + 1], 'a' || n, 'c' || n, jsonb_build_object('n', n), CASE WHEN n <= 80 THEN now() END
				FROM generate_series(1, 200) n`)
			r.doctor(1, flags...).says(t, "fault", "found 0 of 50")

			client, err := r.broker.Client(kgo.RecordPartitioner(poller.partitioner), kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(-1))
			r.must(err)
			defer client.Close()
			for n := 1; n <= 80; n++ {
				record := kgo.KeyStringRecord(fmt.Sprintf(poller.key, n), fmt.Sprintf(poller.value, n))
				if record.Topic = []string{"order", "user"}[n%2] + poller.topic; poller.id {
					record.Topic, record.Headers = "outbox.event."+record.Topic, []kgo.RecordHeader{{Key: "id", Value: fmt.Append(nil, n)}}
				}
				r.must(client.ProduceSync(t.Context(), record).FirstErr())
			}
			d := r.doctor(1, flags...)
			d.says(t, "ok", "found 50 of 50")
			require.Equal(t, len(poller.fixes), strings.Count(d.at("fault"), "=> "), d.at("fault"))
			for _, fix := range poller.fixes {
				d.says(t, "fault", "=> "+fix+"\n")
				flags = append(flags, strings.Fields(strings.ReplaceAll(fix, "'", ""))...)
			}
			require.Equal(t, !poller.id, strings.Contains(r.doctor(0, flags...).at("warning"), "the same JSON"))
		})
	}
}
