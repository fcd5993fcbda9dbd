package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func TestAConstraintThatEveryMarkViolatesIsAFault(t *testing.T) {
	r := newRig(t, servers{}, polledTable,
		`ALTER TABLE outbox ADD sent_by text, ADD CONSTRAINT has_sender CHECK (status = 'pending' OR sent_by IS NOT NULL)`)
	doctor, err := r.Exec(t.Context(), "doctor")
	r.must(err)
	require.NotZero(t, doctor.Code)
	require.Contains(t, doctor.Stdout, "has_sender")
	r.refuses(2, run(), "has_sender", "--after-publish keep")
	require.Zero(t, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))

	// Once its marks have passed, a relay restarts with no pending row to show it.
	r.sql(`ALTER TABLE outbox ALTER sent_by SET DEFAULT 'walpost'`)
	relay := r.start()
	r.sql(insertPolled, r.kind, "a")
	r.await(`SELECT bool_and(status <> 'pending') FROM outbox`)
	r.must(relay.Stop(t.Context()))
	r.sql(`ALTER TABLE outbox ALTER sent_by DROP DEFAULT`)
	r.must(r.start().Stop(t.Context()))

	r.sql(`DELETE FROM outbox`)
	r.sql(insertPolled, r.kind, "b")
	r.refuses(2, run(), "has_sender")
}
