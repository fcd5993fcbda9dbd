package e2e

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/test/testbed"
)

// polledTable is the outbox of a hand-written poller.
const polledTable = `CREATE TABLE outbox (
	id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_type text NOT NULL, aggregate_id text NOT NULL, event_type text NOT NULL DEFAULT 'Changed',
	payload jsonb NOT NULL DEFAULT '{}', status text NOT NULL DEFAULT 'pending', retry_count int NOT NULL DEFAULT 0,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(), published_at timestamptz, last_error text)`

// polledTopic is the flag that a polledTable with published rows needs.
const polledTopic = "--topic=outbox.event.{aggregate_type}"

// keysAndValues returns each record as key=value.
func keysAndValues(records []*kgo.Record) []string {
	all := make([]string, len(records))
	for i, record := range records {
		all[i] = fmt.Sprintf("%s=%s", record.Key, record.Value)
	}
	return all
}

func TestPollersTableNeedsNoColumnFlag(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	const insert = `INSERT INTO outbox (aggregate_type, aggregate_id, payload) VALUES ($1, 'k', $2)`
	r.sql(insert, r.kind, "1")
	r.start()
	r.sql(insert, r.kind, "2")
	records := r.records(2)
	require.Equal(t, []string{"k=1", "k=2"}, keysAndValues(records))
	require.Equal(t, r.topic, records[0].Topic)
	r.await(`SELECT bool_and(status = 'published' AND published_at >= created_at AND retry_count = 0 AND last_error IS NULL) FROM outbox`)
}

func TestTypeORMsTableNeedsNoColumnFlag(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox_events (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), "aggregateId" varchar NOT NULL,
		"eventType" varchar NOT NULL, payload jsonb NOT NULL, published boolean NOT NULL DEFAULT false, "attemptCount" int NOT NULL DEFAULT 0,
		"lastAttemptAt" timestamp, "lastError" text, "createdAt" timestamp NOT NULL DEFAULT now())`)
	const insert = `INSERT INTO outbox_events ("eventType", "aggregateId", payload, published) VALUES ($1, 'k', $2, $3)`
	topic := r.kind + ".Created"
	r.sql(insert, topic, "0", true)
	r.sql(insert, topic, "1", false)
	r.refuses(2, run(), "outbox_events")
	r.refuses(2, run("--table", "outbox_events"), "--topic '{event_type}'")

	relay := r.start("--table", "outbox_events", "--topic", "{eventType}")
	r.sql(insert, topic, "2", false)
	records := r.records(2)
	require.Equal(t, []string{"k=1", "k=2"}, keysAndValues(records))
	require.Equal(t, topic, records[1].Topic)
	r.await(`SELECT bool_and(published) FROM outbox_events`)
	r.must(relay.Stop(t.Context()))
	r.refuses(2, run("--table", "outbox_events"), "--topic")
}

// Whoever passes the flags of the first refusal must not meet a second.
func TestOneMessageNamesEveryMissingFlag(t *testing.T) {
	for name, c := range map[string]struct {
		schema       string
		asked, given []string
	}{
		"two payloads, an integer status and no key": {
			`CREATE TABLE outbox (id serial PRIMARY KEY, order_no text, body text, payload text, status int DEFAULT 0);
			INSERT INTO outbox VALUES (1, 'k', 'a', 'b', 2)`,
			[]string{"--column payload=body", "--column payload=payload", "--column key=", "order_no", "--published-value", "--topic"},
			[]string{"--column", "payload=body", "--column", "key=order_no", "--published-value", "2", "--topic", "t"},
		},
		"two keys, and rows with no marker": {
			`CREATE TABLE outbox (id serial PRIMARY KEY, key text, partition_key text, payload text); INSERT INTO outbox VALUES (1, 'a', 'b', 'c')`,
			[]string{"--column key=key", "--column key=partition_key", "--backfill"},
			[]string{"--column", "key=key", "--backfill", "none"},
		},
		"no key, no index, and published rows": {
			`CREATE TABLE outbox (id int, payload text, sent_at timestamptz); INSERT INTO outbox VALUES (1, 'a', now())`,
			[]string{"--column key=", "--after-publish keep", "--topic"},
			[]string{"--column", "key=none", "--after-publish", "keep", "--topic", "t"},
		},
		"two markers": {
			`CREATE TABLE outbox (id int PRIMARY KEY, key text, payload text, sent_at timestamptz, processed_at timestamptz);
			INSERT INTO outbox VALUES (1, 'k', 'a', now(), now())`,
			[]string{"--column published=sent_at,processed_at", "--topic"},
			[]string{"--column", "published=sent_at,processed_at", "--topic", "t"},
		},
		"an envelope": {
			`CREATE TABLE outbox ("Id" bigint PRIMARY KEY, "Version" varchar(20), "Name" varchar(200), "Content" text, "Retries" int,
				"Added" timestamp, "ExpiresAt" timestamp, "StatusName" varchar(50) NOT NULL);
			INSERT INTO outbox VALUES (1, 'v1', 'orders', '{}', 0, now(), now(), 'Succeeded')`,
			[]string{"CAP", "--column payload=", "--column key=", "--topic"},
			[]string{"--column", "payload=Content,key=none", "--topic", "{Name}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, c.schema)
			r.refuses(2, run(), c.asked...)
			require.False(t, testbed.Value[bool](t, r.db, `SELECT to_regnamespace('walpost') IS NOT NULL OR EXISTS (SELECT FROM pg_publication)`))
			r.start(c.given...)
		})
	}
}

// One relay serves all the tables, and each row goes once by backfill and once by the stream.
func TestTypesOfKeysIDsAndPayloads(t *testing.T) {
	r := newRig(t, servers{}, `CREATE DOMAIN sku AS varchar(20) CHECK (VALUE <> ''); CREATE DOMAIN inner_doc AS bytea; CREATE DOMAIN doc AS inner_doc;
		CREATE TYPE colour AS ENUM ('red', 'it''s "blue"'); CREATE DOMAIN shade AS colour`)
	cases := []struct{ scalar, first, second, key, payloadType, payload, value string }{
		{"bigint", "-9223372036854775808", "2", "-9223372036854775808", "jsonb", `{"b":1,"a":1.10}`, `{"a": 1.10, "b": 1}`},
		{"uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "00000000-0000-0000-0000-000000000000", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "json", `{"b":1,  "a":"\u0000"}`, `{"b":1,  "a":"\u0000"}`},
		{"text", `é,"{\}' 😀`, "NULL", `é,"{\}' 😀`, "text", `\x00 not JSON`, `\x00 not JSON`},
		{"bytea", `\x00ff2c`, `\x`, "\x00\xff,", "bytea", `\x00ff`, "\x00\xff"},
		{"sku", "a b", " ", "a b", "doc", `\x0102`, "\x01\x02"},
		{"shade", `it's "blue"`, "red", `it's "blue"`, "varchar(9)", "", ""},
		{"numeric(8,2)", "1.5", "NaN", "1.50", "text", "x", "x"},
		{"float8", "0.30000000000000004", "1e300", "0.30000000000000004", "text", "x", "x"},
		{"char(4)", "ab", "c", "ab  ", "text", "x", "x"},
		{"boolean", "true", "false", "t", "text", "x", "x"},
		{"inet", "10.0.0.1", "::1/64", "10.0.0.1", "text", "x", "x"},
		{"timestamptz", "2024-01-01 01:00:00.000001+01", "infinity", "2024-01-01 00:00:00.000001+00", "text", "x", "x"},
		{"interval", "1 day 2 hours", "-1 month", "1 day 02:00:00", "text", "x", "x"},
	}
	flags := []string{"--topic", r.kind + ".{table}"}
	insert := func(i int, id string) {
		c := cases[i]
		r.sql(fmt.Sprintf(`INSERT INTO t%d VALUES ($1::text::%s, $2::text::%[2]s, $3::text::%s)`, i, c.scalar, c.payloadType), id, c.first, c.payload)
	}
	for i, c := range cases {
		r.sql(fmt.Sprintf(`CREATE TABLE t%d (id %s PRIMARY KEY, key %[2]s, payload %s, sent_at timestamptz)`, i, c.scalar, c.payloadType))
		flags = append(flags, "--table", fmt.Sprint("t", i))
		insert(i, c.first)
	}
	r.start(flags...)
	for i, c := range cases {
		r.await(fmt.Sprintf(`SELECT sent_at IS NOT NULL FROM t%d`, i))
		r.sql(fmt.Sprintf(`DELETE FROM t%d`, i))
		insert(i, c.first)
		insert(i, c.second)
	}
	byTopic := map[string][]*kgo.Record{}
	for _, record := range r.records(3 * len(cases)) {
		byTopic[record.Topic] = append(byTopic[record.Topic], record)
	}
	for i, c := range cases {
		records, want := byTopic[fmt.Sprintf("%s.t%d", r.kind, i)], c.key+"="+c.value
		require.Equal(t, []string{want, want, want}, keysAndValues(records), c.scalar)
		require.NotNil(t, records[0].Value, "an empty payload is no tombstone")
		require.Equal(t, records[0].Headers, records[1].Headers, "the table and the stream give the same id")
		r.await(fmt.Sprintf(`SELECT count(sent_at) = 2 FROM t%d`, i))
	}
}

func TestEachTableHasItsOwnMappingAndAnyName(t *testing.T) {
	const odd = `"My ""Shop"", Ltd"."Out.box; --%s"`
	r := newRig(t, servers{}, polledTable, `CREATE SCHEMA "My ""Shop"", Ltd"`,
		`CREATE TABLE `+odd+` ("select" int, "a'b" text, "Order No" text, "the ""body""" text, "Topic" text, "was $1 sent?" boolean, PRIMARY KEY ("select", "a'b"))`,
		`CREATE TABLE "OutboxMessages" ("Id" int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "PartitionKey" text, "Destination" text, "Data" json, "ProcessedOnUtc" timestamp)`)
	insert := func(n int) {
		r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, payload) VALUES ($1, 'plain', to_jsonb($2::int))`, r.kind, n)
		r.sql(`INSERT INTO `+odd+` VALUES ($2::int, '\', 'odd', $2::int::text, $1)`, r.kind, n)
		r.sql(`INSERT INTO "OutboxMessages" VALUES (DEFAULT, 'cased', $1, to_json($2::int))`, r.kind, n)
	}
	insert(1)
	r.start("--table", "outbox", "--table", odd, "--table", "outboxmessages",
		"--column", odd+`.key=Order No`, "--column", odd+`.payload="the ""body"""`, "--column", odd+`.published=was $1 sent?`)
	insert(2)
	require.ElementsMatch(t, []string{"plain=1", "plain=2", "odd=1", "odd=2", "cased=1", "cased=2"}, keysAndValues(r.records(6)))
	r.await(`SELECT bool_and("was $1 sent?" IS TRUE) FROM ` + odd)
	r.await(`SELECT count("ProcessedOnUtc") = 2 FROM "OutboxMessages"`)
}

func TestPartitionsComeAndGo(t *testing.T) {
	r := newRig(t, servers{}, `CREATE TABLE outbox (id int, day int, key text DEFAULT 'k', payload text, sent_at timestamptz, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
		CREATE TABLE day2 PARTITION OF outbox FOR VALUES IN (2);
		CREATE TABLE day1 PARTITION OF outbox FOR VALUES IN (1) PARTITION BY HASH (id);
		CREATE TABLE day1a PARTITION OF day1 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		INSERT INTO outbox (id, day, payload) VALUES (1, 1, 'a'), (1, 2, 'b')`)
	flags := []string{"--topic", r.kind, "--column", "sequence=day"}
	r.refuses(2, run("--table", "day2"), "partition", "outbox")
	relay := r.start(flags...)
	r.sql(`CREATE TABLE day3 (sent_at timestamptz, payload text, gone int, key text, day int NOT NULL, id int NOT NULL); ALTER TABLE day3 DROP gone;
		ALTER TABLE outbox ATTACH PARTITION day3 FOR VALUES IN (3)`)
	r.sql(`INSERT INTO day3 (id, day, key, payload) VALUES (1, 3, 'k', 'c'); INSERT INTO outbox (id, day, payload) VALUES (2, 1, 'd')`)
	r.await(`SELECT count(sent_at) = 4 FROM outbox`)
	r.must(relay.Stop(t.Context()))

	r.sql(`INSERT INTO outbox (id, day, payload) VALUES (2, 2, 'e'), (2, 3, 'f')`)
	r.sql(`DROP TABLE day2`)
	r.start(flags...)
	require.Equal(t, []string{"k=a", "k=b", "k=c", "k=d", "k=e", "k=f"}, keysAndValues(r.records(6)))
	r.await(`SELECT count(sent_at) = count(*) FROM outbox`)
}

func TestSchemaChanges(t *testing.T) {
	steps := []string{
		`INSERT INTO outbox (id, aggregate_id, payload) VALUES (1, 'k', '1')`,
		`ALTER TABLE outbox DROP note, ADD event_type text DEFAULT 'Placed'; INSERT INTO outbox (id, aggregate_id, payload) VALUES (2, 'k', '2')`,
		`INSERT INTO outbox (id, aggregate_id, payload) VALUES (3, 'k', '3'); ALTER TABLE outbox RENAME payload TO body;
			INSERT INTO outbox (id, aggregate_id, body) VALUES (4, 'k', '4')`,
		`ALTER TABLE outbox ALTER body TYPE bytea USING body::bytea, ALTER id TYPE bigint; INSERT INTO outbox (id, aggregate_id, body) VALUES (5000000000, 'k', '5')`,
		`ALTER TABLE outbox RENAME sent_at TO published_at; ALTER TABLE outbox RENAME id TO event_id; INSERT INTO outbox (event_id, aggregate_id, body) VALUES (6, 'k', '6')`,
		`ALTER TABLE outbox RENAME TO events; INSERT INTO events (event_id, aggregate_id, body) VALUES (7, 'k', '7')`,
	}
	for _, backlog := range []bool{false, true} {
		t.Run(fmt.Sprint("backlog=", backlog), func(t *testing.T) {
			r := newRig(t, servers{}, `CREATE TABLE outbox (id int PRIMARY KEY, note text, aggregate_id text, payload text, sent_at timestamptz)`)
			relay := r.start("--topic", r.kind)
			if backlog {
				r.must(relay.Stop(t.Context()))
			}
			for i, step := range steps {
				r.sql(step)
				if !backlog {
					r.awaitPublished(relay, i+1)
				}
			}
			if backlog {
				relay = r.start("--topic", r.kind, "--table", "events")
			}
			records := r.records(7)
			require.Equal(t, []string{"k=1", "k=2", "k=3", "k=4", "k=5", "k=6", "k=7"}, keysAndValues(records))
			require.Equal(t, "1", testbed.Header(records[0], "id"))
			require.Empty(t, testbed.Header(records[1], "event_type"))
			r.await(`SELECT count(published_at) = 7 FROM events`)

			// Without its payload a row would go out as a tombstone.
			r.sql(`INSERT INTO events (event_id, aggregate_id, body) VALUES (8, 'k', '8')`)
			r.sql(`ALTER TABLE events DROP body, ADD doc text; INSERT INTO events (event_id, aggregate_id, doc) VALUES (9, 'k', '9')`)
			r.exits(relay, 2, "--column payload=")
			r.start("--topic", r.kind, "--table", "events", "--column", "payload=doc")
			require.Equal(t, []string{"k=8", "k=9"}, keysAndValues(r.records(9)[7:]))
		})
	}
}

func TestHeadersAndTraceContext(t *testing.T) {
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	r := newRig(t, servers{}, `CREATE TABLE outbox (id serial, key text DEFAULT 'k', payload text, headers jsonb, tracingspancontext varchar(256),
		"Tenant" int, created_at timestamptz DEFAULT '2024-01-01 01:00+01')`)
	r.refuses(2, run("--header", "x=absent"), "absent", "Tenant")
	r.start("--topic", r.kind, "--header", "X-Tenant=tenant", "--header", "at=created_at")
	r.sql(`INSERT INTO outbox ("Tenant", headers, tracingspancontext) VALUES (7, $1, NULL), (NULL, NULL, $2)`,
		`{"traceparent": "`+parent+`", "tracestate": "a=1,b=2"}`, "#Mon Jan 01 00:00:00 UTC 2024\ntraceparent="+parent+"\ntracestate=a\\=1,b\\=2\n")
	records := r.records(2)
	for _, record := range records {
		require.Equal(t, parent, testbed.Header(record, "traceparent"))
		require.Equal(t, "a=1,b=2", testbed.Header(record, "tracestate"))
		require.Equal(t, "2024-01-01 00:00:00+00", testbed.Header(record, "at"))
	}
	require.Equal(t, "7", testbed.Header(records[0], "X-Tenant"))
	require.Contains(t, records[1].Headers, kgo.RecordHeader{Key: "X-Tenant"})
}

func TestCloudEventsAreReadByTheSDK(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	const insert = `INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, created_at) VALUES ($1, 'é 42', 'shop.Placed', '{"n": 1}', '2024-01-01 01:00:00.5+01')`
	r.sql(insert, r.kind)
	r.start("--cloudevents")
	r.sql(insert, r.kind)
	for _, record := range r.records(2) {
		message := &sarama.ConsumerMessage{Key: record.Key, Value: record.Value}
		for _, h := range record.Headers {
			message.Headers = append(message.Headers, &sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		read := kafka_sarama.NewMessageFromConsumerMessage(message)
		require.Equal(t, binding.EncodingBinary, read.ReadEncoding())
		e, err := binding.ToEvent(t.Context(), read)
		r.must(err)
		r.must(e.Validate())
		require.Equal(t, []string{testbed.Header(record, "id"), "/" + r.db.Name + "/public/outbox", "shop.Placed", "é 42", "2024-01-01 00:00:00.5 +0000 UTC"},
			[]string{e.ID(), e.Source(), e.Type(), e.Subject(), e.Time().UTC().String()})
		var data struct{ N int }
		r.must(e.DataAs(&data))
		require.Equal(t, 1, data.N)
	}
}

// Java's is compared with Debezium itself.
func TestPartitionersOfOtherClients(t *testing.T) {
	const partitions = 7
	for name, partition := range map[string]func(key []byte) int32{
		"sarama": func(key []byte) int32 {
			n, _ := sarama.NewHashPartitioner("").Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key)}, partitions) // bytes always encode
			return n
		},
		"librdkafka": func(key []byte) int32 { return int32(crc32.ChecksumIEEE(key) % partitions) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, testbed.DebeziumTable)
			r.must(r.broker.CreateTopic(t.Context(), r.topic, partitions, nil))
			relay := r.start("--partitioner", name)
			keys := strings.Fields("a b c d e f g h order-1 order-2 order-3 é 😀 0 1 2 3 4 5 6")
			r.emit(len(keys), keys...)
			r.awaitPublished(relay, len(keys))
			r.must(relay.Stop(t.Context()))
			r.MustExec(t, 0, "replay", "--yes") // which has no such flag, and must follow the relay
			for _, record := range r.records(2 * len(keys)) {
				require.Equal(t, partition(record.Key), record.Partition, "%s", record.Key)
			}
		})
	}
}
