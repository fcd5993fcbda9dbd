//go:build versions

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// afterEachRelease runs a test whose relay first runs, and then stops, as a released binary.
func afterEachRelease(t *testing.T, statements, flags []string, test func(*rig)) {
	for _, commit := range []string{testbed.Format3Commit, testbed.Format4Commit} {
		t.Run(commit[:7], func(t *testing.T) {
			r := newRig(t, servers{}, statements...)
			var err error
			r.Binary, err = testbed.ReleasedBinary(commit)
			r.must(err)
			r.runOnce(flags...)
			r.Binary = ""
			test(r)
		})
	}
}

func TestUpgradeAsksAboutAMarkerWithNoEvidence(t *testing.T) {
	afterEachRelease(t, []string{serialOutbox("outbox", ordersOwnColumns)}, nil, func(r *rig) {
		r.sql(`INSERT INTO outbox (topic, aggregate_id, status) VALUES ($1, 'a', 'cancelled')`, r.topic)
		r.refuses(2, run(), "--column published=none")
		relay := r.start("--column=published=none")
		r.records(1)
		r.must(relay.Stop(r.Context()))
		require.Equal(r, "cancelled", testbed.Value[string](r, r.db, `SELECT status FROM outbox`))
	})
}

func TestUpgradeKeepsWhatWasDetected(t *testing.T) {
	table := serialOutbox("outbox", "status text DEFAULT 'pending', metadata jsonb")
	afterEachRelease(t, []string{table}, []string{"--cloudevents"}, func(r *rig) {
		r.sql(`INSERT INTO outbox (topic, aggregate_id, metadata) VALUES ($1, 'a', '{"tenant": "a"}')`, r.topic)
		r.refuses(2, run(), "--cloudevents")
		require.NotContains(r, r.runOnce("--cloudevents"), "a setting has changed")
		r.start("--cloudevents")
		r.await(`SELECT status = 'published' FROM outbox`)
		record := r.records(1)[0]
		for name, want := range map[string]string{"id": "1", "tenant": "a", "ce_source": "/" + r.db.Name + "/public/outbox"} {
			require.Equal(r, want, testbed.Header(record, name))
		}
	})
}

func TestUpgradeQualifiesIDsThatCanCollide(t *testing.T) {
	const tables = "--table=outbox,second"
	afterEachRelease(t, []string{serialOutbox("outbox"), serialOutbox("second")}, []string{tables}, func(r *rig) {
		r.insertInto("outbox", "1")
		r.insertInto("second", "2")
		r.start(tables)
		require.Equal(r, []string{"public.outbox:1", "public.second:1"}, headerOfEach(r.records(2), "id"))
	})
}

func TestUpgradeKeepsTheIDsOfAnAdoptedSlot(t *testing.T) {
	statements := []string{
		serialOutbox("outbox"), serialOutbox("second"), `CREATE PUBLICATION theirs FOR ALL TABLES`,
		`SELECT pg_create_logical_replication_slot('walpost_' || current_database(), 'pgoutput')`,
	}
	const tables = "--table=outbox,second"
	afterEachRelease(t, statements, []string{tables, "--adopt", "--publication=theirs"}, func(r *rig) {
		r.insertInto("outbox", "1")
		r.insertInto("second", "2")
		relay := r.start(tables)
		require.Equal(r, []string{"1", "1"}, headerOfEach(r.records(2), "id"))
		r.must(relay.WaitLog(r.Context(), "can equal those of another table"))
	})
}
