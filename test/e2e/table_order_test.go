package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// tiedTable is a polledTable whose rows have the time at which their transaction began.
const tiedTable = polledTable + `; ALTER TABLE outbox ALTER created_at SET DEFAULT now()`

// payloadsByKey waits for n records, and returns each key's values in order of arrival.
func (r *rig) payloadsByKey(n int) map[string]string {
	r.Helper()
	byKey := map[string]string{}
	for _, record := range r.records(n) {
		byKey[string(record.Key)] = strings.TrimSpace(byKey[string(record.Key)] + " " + string(record.Value))
	}
	return byKey
}

func TestBackfillKeepsATransactionInOrderInReusedSpace(t *testing.T) {
	r := newRig(t, servers{}, tiedTable,
		`INSERT INTO outbox (aggregate_type, aggregate_id, status) SELECT 'old', i, 'published' FROM generate_series(1, 6000) i`,
		`DELETE FROM outbox WHERE aggregate_id::int % 4 <> 0`, `VACUUM outbox`)
	// A second session's rows go to other pages, and a large row does not fit where a small one does.
	r.sql(`DO $$ BEGIN FOR key IN 1..300 LOOP
		FOR n IN 1..5 LOOP
			INSERT INTO outbox (aggregate_type, aggregate_id, payload, event_type)
			VALUES ('` + r.kind + `', key, to_jsonb(n), repeat('x', (key * n * 37) % 900));
		END LOOP; COMMIT; END LOOP; END $$`)
	r.await(`SELECT bool_or(places <> '{1,2,3,4,5}') FROM
		(SELECT array_agg(payload::int ORDER BY ctid) AS places FROM outbox WHERE status = 'pending' GROUP BY aggregate_id) k`)
	relay := r.start(polledTopic)
	for key, got := range r.payloadsByKey(1500) {
		require.Equal(t, "1 2 3 4 5", got, key)
	}
	require.NotContains(t, relay.Log(), "cannot be known")
}

func TestBackfillSendsAnAttemptedRowFirstAndNamesUnorderedKeys(t *testing.T) {
	r := newRig(t, servers{}, tiedTable)
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, payload)
		VALUES ($1, 'tried', '1'), ($1, 'tried', '2'), ($1, 'edited', '1'), ($1, 'edited', '2')`, r.kind)
	r.sql(`UPDATE outbox SET retry_count = 1 WHERE aggregate_id = 'tried' AND payload = '1'`)
	r.sql(`UPDATE outbox SET event_type = 'Edited' WHERE aggregate_id = 'edited' AND payload = '1'`)
	relay := r.start(polledTopic)
	require.Equal(t, "1 2", r.payloadsByKey(4)["tried"])
	require.Contains(t, relay.Log(), `"keys":["edited"]`)
}

// pauseBackfill starts a relay whose backfill stops after its first batches, at a dead letter.
func (r *rig) pauseBackfill() *testbed.Relay {
	r.Helper()
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, created_at) VALUES ('il legal', 'first', '2000-01-01')`)
	relay := r.start(polledTopic, "--max-parked=1")
	r.must(relay.WaitLog(r.Context(), "reading is paused"))
	return relay
}

func TestRowsDeletedDuringASmallBackfillAreSent(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	r.leavePending(4000, 3000)
	r.pauseBackfill()
	r.sql(`DELETE FROM outbox`)
	r.MustExec(t, 0, "dlq", "discard", "--all", "--yes")
	require.Zero(t, r.verify().Duplicates)
}

// addLargeRows adds 100 rows of the key "deleted", which make a polledTable too large to be copied whole.
func (r *rig) addLargeRows() {
	r.Helper()
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, payload) SELECT $1, 'deleted', payload FROM generate_series(1, 100),
		(SELECT to_jsonb(string_agg(repeat(md5(i::text), 2), '')) FROM generate_series(1, 2000) i) p (payload)`, r.kind)
}

func TestRowsDeletedDuringAReplayAreCounted(t *testing.T) {
	r := newRig(t, servers{faulty: true}, polledTable)
	r.leavePending(4000, 3000)
	r.addLargeRows()
	r.sql(`UPDATE outbox SET status = 'published', published_at = now()`)
	r.must(r.start(polledTopic).Stop(t.Context()))
	r.broker.Freeze()
	replay := r.background("replay", "--since=2h", "--yes")
	r.await(`SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'walpost_work')`)
	r.sql(`DELETE FROM outbox WHERE aggregate_id = 'deleted'`)
	r.broker.Thaw()
	r.exits(replay, 0, "Did not send 100 rows")
}

func TestRowsDeletedDuringALargeBackfillAreCounted(t *testing.T) {
	r := newRig(t, servers{}, polledTable)
	r.leavePending(4000, 3000)
	r.addLargeRows()
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, status) VALUES ($1, 'k', 'failed'), ($1, 'k', 'processing')`, r.kind)
	relay := r.pauseBackfill()
	r.sql(`DELETE FROM outbox WHERE aggregate_id = 'deleted'`)
	r.must(relay.Stop(t.Context()))
	r.MustExec(t, 0, "dlq", "discard", "--all", "--yes")
	relay = r.start(polledTopic, "--max-parked=1")
	r.verify()
	for reason, want := range map[string]float64{"deleted": 100, "state": 2} {
		r.must(relay.WaitMetric(t.Context(), "walpost_rows_not_sent", func(n float64) bool { return n == want }, `reason="`+reason+`"`))
	}
	r.must(relay.WaitLog(t.Context(), `"level":"error","rows":100`))
}

// Each step is a transaction. An event is a key and a number, with "-" if its row is then deleted.
func TestRecoverKeepsAKeyInOrderAroundDeletedRows(t *testing.T) {
	t.Parallel()
	const (
		columns = `aggregatetype text, aggregateid text, payload text, published_at timestamptz`
		uuid    = `id uuid PRIMARY KEY DEFAULT gen_random_uuid(), `
	)
	for name, table := range map[string]string{
		"sequence": `id bigserial PRIMARY KEY, ` + columns,
		"time":     uuid + `created_at timestamptz DEFAULT now(), ` + columns,
		"neither":  uuid + columns,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, `CREATE TABLE outbox (`+table+`)`)
			r.must(r.start().Stop(t.Context()))
			commit := func(steps ...string) {
				for _, step := range steps {
					var sql string
					for event := range strings.FieldsSeq(step) {
						const insert = `INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ('%s', '%c', '%c');`
						sql += fmt.Sprintf(insert, r.kind, event[0], event[1])
						if strings.HasSuffix(event, "-") {
							sql += fmt.Sprintf(`DELETE FROM outbox WHERE aggregateid = '%c' AND payload = '%c';`, event[0], event[1])
						}
					}
					r.sql(sql)
				}
			}
			commit("a1 b1-", "a2-", "b2", "c1 c2- c3 c4- c5", "d1-", "e1")
			r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = '')`)
			commit("a3", "d2", "e2")
			r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = 'insert')`)
			commit("d3-", "d4", "a4", "a5-")

			r.MustExec(t, 0, "recover", "--yes")
			parked := testbed.Value[string](t, r.db, `SELECT string_agg(DISTINCT convert_from(key, 'UTF8'), '') FROM walpost.dead_letters`)
			r.start()
			want := map[string]string{"a": "1 2 3 4 5", "b": "1 2", "c": "1 2 3 4 5", "d": "1 2 3 4", "e": "1 2"}
			require.Equal(t, want, r.payloadsByKey(18))
			require.Equal(t, "abcd", parked)
			for _, record := range r.records(18) {
				for _, header := range record.Headers {
					require.True(t, strconv.IsPrint(rune(header.Key[0])), header.Key)
				}
			}
			r.awaitMarked()
		})
	}
}

func TestRecoverKeepsCommitOrderWhereCreationTimesDisagree(t *testing.T) {
	r := newRig(t, servers{}, tiedTable)
	r.must(r.start(polledTopic).Stop(t.Context()))
	const insert = `INSERT INTO outbox (aggregate_type, aggregate_id, payload) VALUES ($1, 'a', $2)`
	earlier, err := r.db.Begin(t.Context())
	r.must(err)
	r.sql(insert, r.kind, "1")
	_, err = earlier.Exec(t.Context(), insert, r.kind, "2")
	r.must(err)
	r.must(earlier.Commit(t.Context()))
	r.sql(`DELETE FROM outbox WHERE payload = '2'`)
	r.sql(`ALTER PUBLICATION ` + r.ownName() + ` SET (publish = 'insert')`)
	r.MustExec(t, 0, "recover", "--yes")
	r.start(polledTopic)
	require.Equal(t, "1 2", r.payloadsByKey(2)["a"])
}

// An exactly-once relay stores a batch's dead letters before the broker's commit, and may die between.
func TestRecoverLetsNoStagedDeadLetterOvertake(t *testing.T) {
	r := newLettersRig(t, servers{})
	r.loseSlot(r.start("--delivery=exactly-once"))
	ids := r.commit("a", "a", "a")
	r.sql(`INSERT INTO walpost.dead_letters (slot, lane, seq, state, event_id, topic, key, header_keys, header_values, size,
			table_oid, row_key, xid, committed_at, reason, error, attempts, stored_in)
		SELECT slot, 1, 1, 'retrying', $1::text, $2, 'a', '{id}', ARRAY[$1::text::bytea], 1, 'outbox'::regclass, ARRAY[$1::text], 0, now(),
			'too_large', '', 1, batch + 1 FROM walpost.relays`, ids[1], r.topic)
	r.MustExec(t, 0, "recover", "--yes")
	r.start("--delivery=exactly-once")
	require.Equal(t, ids, r.arrived(3))
}
