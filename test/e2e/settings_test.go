package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

const twoPayloadsTable = `CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, customer text,
	payload text, public_payload text, created_at timestamptz DEFAULT now(), published_at timestamptz)`

func (r *rig) insertTwoPayloads() {
	r.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, customer, payload, public_payload) VALUES ($1, 'a', 'c', 'private', 'public')`, r.kind)
}

// runOnce starts a relay, stops it once it is ready, and returns its log.
func (r *rig) runOnce(flags ...string) string {
	r.Helper()
	relay := r.start(flags...)
	r.must(relay.Stop(r.Context()))
	return strings.ReplaceAll(relay.Log(), `\"`, `"`)
}

func TestForgottenFlagStopsTheRelay(t *testing.T) {
	r := newRig(t, servers{}, twoPayloadsTable)
	flags := []string{
		"--topic=" + r.kind, "--key-format=json", "--partitioner=sarama", "--delivery=exactly-once", "--after-publish=keep",
		"--column=payload=public_payload", "--column=key=customer", "--header=type=aggregate_type", "--cloudevents",
	}
	r.runOnce(flags...)
	r.insertTwoPayloads()
	for i, flag := range flags {
		name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		r.refuses(2, run(slices.Delete(slices.Clone(flags), i, i+1)...), "with "+strings.Replace(flag, "=", " ", 1)+",", "--reset "+name)
	}

	log := r.runOnce(append(flags[:len(flags)-1:len(flags)-1], "--reset", "CloudEvents", "--key-format=raw")...)
	require.Contains(t, log, `"flag":"--key-format","from":"json","to":"raw"`)
	require.Contains(t, log, `"flag":"--cloudevents","from":"true","to":"false"`)
	r.start(slices.Concat(flags[:1], flags[2:len(flags)-1])...)
	require.Equal(t, []string{"c=public"}, keysAndValues(r.records(1)))
}

func TestFlagThatChangedNothingMayBeLeftOut(t *testing.T) {
	r := newRig(t, servers{}, twoPayloadsTable)
	r.runOnce("--topic=outbox.event.{aggregate_type}", "--column=key=aggregate_id,payload=payload", "--after-publish=mark", "--key-format=raw")
	r.insertTwoPayloads()
	r.start()
	require.Equal(t, []string{"a=private"}, keysAndValues(r.records(1)))
}

func TestStandbyWithAForgottenFlagDoesNotTakeOver(t *testing.T) {
	r := newRig(t, servers{}, twoPayloadsTable)
	leader := r.start("--column=payload=public_payload")
	standby := r.start()
	r.must(standby.WaitLog(t.Context(), "would exit instead of taking over"))
	leader.Kill()
	r.exits(standby, 2, "--column payload=public_payload")
}

func TestPollingRelayChecksItsFlagsToo(t *testing.T) {
	r := newRig(t, servers{}, twoPayloadsTable)
	r.runOnce("--source=poll", "--column=payload=public_payload")
	r.refuses(2, run("--source=poll"), "--column payload=public_payload")
	r.refuses(2, run(), "--column payload=public_payload")
}

func TestOtherCommandsInheritWhatTheyLeaveOut(t *testing.T) {
	r := newRig(t, servers{}, twoPayloadsTable, `CREATE TABLE second (id uuid PRIMARY KEY, key text, payload text)`)
	flags := []string{"--topic=" + r.kind, "--column=outbox.payload=public_payload"}
	r.runOnce(flags...)
	r.sql(`ALTER TABLE outbox ADD key text DEFAULT 'later'`)

	tail := r.startTail("--json", "--header=who=customer")
	r.insertTwoPayloads()
	r.must(tail.WaitLog(t.Context(), `"who"`))
	sample := r.MustExec(t, 0, "doctor", "--json", "--sample=1", "--table=public.outbox", "--header=who=customer").Stdout
	for _, shown := range []string{tail.Log(), sample} {
		require.Contains(t, shown, `"topic":"`+r.kind+`","key":"a"`)
		require.Contains(t, shown, `"value":"public"`)
	}

	tables := []string{"--table=outbox", "--table=second"}
	r.MustExec(t, 0, append([]string{"setup"}, tables...)...)
	r.refuses(2, run(append(tables, flags[0])...), "--column outbox.payload=public_payload")
	require.Contains(t, r.MustExec(t, 0, "doctor", "--json", "--sample=1", "--table=outbox").Stdout, `"value":"public"`)
	r.MustExec(t, 0, "setup", "--table=second", "--yes")
	r.runOnce("--table=second", flags[0])
}

func TestForgottenSlotMakesNoSecondRelay(t *testing.T) {
	for _, prefix := range []string{"debezium_", "walpost_own_"} {
		t.Run(prefix, func(t *testing.T) {
			r := newRig(t, servers{}, twoPayloadsTable, `CREATE PUBLICATION theirs FOR TABLE outbox`)
			slot := prefix + r.db.Name
			r.sql(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, slot)
			r.runOnce("--adopt", "--slot", slot, "--publication=theirs")

			r.refuses(2, run(), "--slot "+slot)
			r.refuses(2, run("--source=poll"), "--slot "+slot)
			r.refuses(2, []string{"setup"}, "--slot "+slot)
			r.doctor(1).says(t, "fault", "--slot "+slot)
			require.Equal(t, 1, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))

			r.runOnce("--slot", r.ownName(), "--after-publish=keep")
			require.Equal(t, 2, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))
		})
	}
}
