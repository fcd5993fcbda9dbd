//go:build kafka

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

// besideDebezium is Apache Kafka, which is started only if the suite runs on kfake.
func besideDebezium() servers {
	if shared.broker.Fake == nil {
		return servers{}
	}
	return servers{broker: &testbed.BrokerOptions{Kind: testbed.Kafka}}
}

// awkwardTables differ in the types, nullability and defaults that Connect's formats show.
var awkwardTables = map[string]struct{ columns, rows string }{
	"plain": {`id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregateid varchar(255) NOT NULL, payload jsonb`, `
		(DEFAULT, '42', '{"b":1.10,"a":[1,2.5,null],"big":123456789012345678901234567890}'), (DEFAULT, '', '{}'), (DEFAULT, ' a b ', 'null'),
		(DEFAULT, 'é中😀', '{"é":"😀\u2028</script>&"}'), (DEFAULT, E'"\\/\b\f\n\r\t\x01\x1f\x7f<>&''\u2028\u00a0', '"\u0001\n\\"'), (DEFAULT, 'null', NULL),
		(DEFAULT, 'toasted', (SELECT jsonb_agg(md5(n::text)) FROM generate_series(1, 5000) n))`},
	"numbers":  {`id bigserial PRIMARY KEY, aggregateid bigint, payload text NOT NULL`, `(DEFAULT, -9223372036854775808, ''), (DEFAULT, 7, ' not JSON '), (DEFAULT, NULL, 'x')`},
	"uuids":    {`id text PRIMARY KEY, aggregateid uuid NOT NULL DEFAULT gen_random_uuid(), payload json NOT NULL`, `('é "1"', DEFAULT, '{"a" :  1, "a": 2}'), ('2', DEFAULT, ' [] ')`},
	"defaults": {`id int PRIMARY KEY, aggregateid text NOT NULL DEFAULT 'it''s', payload jsonb NOT NULL DEFAULT '{}'`, `(1, DEFAULT, DEFAULT), (2, 'k', '1')`},
	"serials":  {`id smallint PRIMARY KEY, aggregateid serial, payload varchar(8000)`, `(1, DEFAULT, 'x'), (2, DEFAULT, NULL)`},
	"enums":    {`id int PRIMARY KEY, aggregateid colour NOT NULL, payload doc`, `(1, 'red', '{"a": 1}'), (2, 'dark blue', NULL)`},
	"domains":  {`id int PRIMARY KEY, aggregateid sku, payload xml`, `(1, 'a-1', '<a b="c"/>')`},
	"bytes":    {`id bytea PRIMARY KEY, aggregateid bytea NOT NULL, payload bytea`, `('\x00ff', '\xfbff00', '\x00ff10'), ('\x01', '', NULL)`},
	"padded":   {`id char(4) PRIMARY KEY, aggregateid char(6) NOT NULL, payload text`, `('a', 'ab', 'x')`},
}

func TestSameRecordsAsDebezium(t *testing.T) {
	r := newRig(t, besideDebezium(), `CREATE TYPE colour AS ENUM ('red', 'dark blue'); CREATE DOMAIN doc AS jsonb; CREATE DOMAIN sku AS varchar(20)`)
	var tables []string
	for name, table := range awkwardTables {
		r.sql(fmt.Sprintf(`CREATE TABLE %s (%s, aggregatetype text NOT NULL DEFAULT '%s.%[1]s-Order')`, name, table.columns, r.kind))
		tables = append(tables, "public."+name)
	}
	r.sql(`CREATE PUBLICATION dbz_publication FOR ALL TABLES`)

	// Each format has a slot and a topic prefix on either side, and one worker runs all the connectors.
	const connect = "org.apache.kafka.connect."
	formats := map[string][2]string{"raw": {"storage.StringConverter", "false"}, "json": {"json.JsonConverter", "false"}, "json-schema": {"json.JsonConverter", "true"}}
	var connectors []map[string]string
	for format, converter := range formats {
		slot := r.kind + strings.ReplaceAll(format, "-", "_")
		r.start("--slot", slot, "--table", strings.Join(tables, ","), "--keep-ids",
			"--key-format", format, "--value-format", format, "--topic", "ours."+format+".{aggregate_type}")
		connectors = append(connectors, map[string]string{
			"name": format, "topic.prefix": format, "slot.name": "dbz_" + slot, "table.include.list": strings.Join(tables, ","),
			"key.converter": connect + converter[0], "key.converter.schemas.enable": converter[1],
			"value.converter": connect + converter[0], "value.converter.schemas.enable": converter[1],
			"transforms.outbox.route.topic.replacement": "theirs." + format + ".${routedByValue}",
		})
	}
	testbed.NewDebezium(t, r.db, r.broker, testbed.DebeziumOptions{Publication: "dbz_publication", Connector: connectors[0], More: connectors[1:]})
	var rows int
	for name, table := range awkwardTables {
		tag, err := r.db.Exec(t.Context(), `INSERT INTO `+name+` VALUES `+table.rows)
		r.must(err)
		rows += int(tag.RowsAffected())
	}

	sides := map[string]map[string]string{"ours": {}, "theirs": {}}
	for _, record := range r.records(2 * len(formats) * rows) {
		side, topic, _ := strings.Cut(record.Topic, ".")
		if strings.HasPrefix(topic, "raw.") && strings.Contains(topic, ".bytes-") {
			record = &kgo.Record{Headers: record.Headers} // StringConverter gives a Java buffer's description
		}
		sides[side][topic+" id="+testbed.Header(record, "id")] = describeRecord(record)
	}
	require.Len(t, sides["theirs"], len(formats)*rows)
	require.Equal(t, sides["theirs"], sides["ours"])
}

func describeRecord(record *kgo.Record) string {
	if record.Key == nil { // then any partition will do
		return fmt.Sprintf("no key, value %q, tombstone %t", record.Value, record.Value == nil)
	}
	return fmt.Sprintf("partition %d, key %q, value %q, tombstone %t", record.Partition, record.Key, record.Value, record.Value == nil)
}

func TestHandOverFromDebeziumAndBack(t *testing.T) {
	r := newRig(t, besideDebezium(), `CREATE TABLE outbox (id uuid, aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL, payload jsonb,
			PRIMARY KEY (id, aggregateid)) PARTITION BY LIST (aggregateid);
		CREATE TABLE outbox_rest PARTITION OF outbox DEFAULT;
		CREATE TABLE orders (LIKE outbox INCLUDING ALL);
		CREATE PUBLICATION dbz_publication FOR ALL TABLES`)
	slot := "debezium_" + r.kind
	debezium := testbed.NewDebezium(t, r.db, r.broker, testbed.DebeziumOptions{
		Slot: slot, Publication: "dbz_publication",
		Connector: map[string]string{"table.include.list": `public.outbox.*`, "offset.mismatch.strategy": "trust_greater_lsn"},
	})
	consumer := r.consume(r.audit.Observe)
	writers := r.write(audit.Workload{MaxRows: 5, Rollbacks: 0.1, Hot: 0.2, Pause: 20 * time.Millisecond})
	flowing := func() {
		r.Helper()
		from := writers.Committed()
		r.must(testbed.Until(t.Context(), "more events", func(context.Context) (bool, error) { return r.audit.Received() > from+300, nil }))
	}
	flowing()

	// The relay may start first: it waits for the slot.
	relay := r.NewRelay(t, "--adopt", "--slot", slot, "--publication", "dbz_publication")
	r.must(relay.WaitLog(t.Context(), "waiting for another program"))
	_, err := debezium.Terminate(t.Context())
	r.must(err)
	r.must(relay.WaitReady(t.Context()))
	flowing()
	r.sql(`CREATE TABLE outbox_new (payload jsonb, type text NOT NULL, aggregateid text NOT NULL, aggregatetype text NOT NULL, id uuid NOT NULL);
		ALTER TABLE outbox ATTACH PARTITION outbox_new FOR VALUES IN ('new')`)
	r.emit(10, "new")
	r.sql(`INSERT INTO orders VALUES (gen_random_uuid(), $1, 'k', 'NoEvent', '{}')`, r.kind)
	r.sql(`UPDATE outbox SET type = 'Updated' WHERE aggregateid = 'new'; DELETE FROM outbox WHERE aggregateid = 'new'`)
	r.sql(`TRUNCATE outbox, orders`)
	flowing()
	r.must(relay.Stop(t.Context()))

	r.MustExec(t, 0, "teardown", "--slot", slot, "--keep-slot", "--yes")
	r.must(debezium.Restart(t.Context()))
	flowing()
	r.must(writers.Stop())
	report, err := r.audit.Finish(t.Context(), consumer)
	r.must(err)
	t.Log(report)
}
