package e2e

import "testing"

func TestPollingRelayNoticesSynchronousStandbys(t *testing.T) {
	r := newSynchronousRig(t, "on", poll)
	relay := r.start(r.flags...)
	r.nameStandby("second")
	r.must(relay.WaitLog(t.Context(), `"synchronous_standby_names":"second"`))
	r.nameStandby("")
	r.must(relay.WaitLog(t.Context(), "no synchronous standbys now"))
}

func TestRoleThatMayNotUsePlpgsqlIsToldTheGrant(t *testing.T) {
	r := newSynchronousRig(t, "on", poll)
	r.sql(`REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC`)
	r.nameStandby("second")
	relay := r.NewRelay(t, r.flags...)
	r.emit(1, "a")
	r.must(relay.WaitLog(t.Context(), "GRANT USAGE ON LANGUAGE plpgsql TO"))
	r.sql(`GRANT USAGE ON LANGUAGE plpgsql TO relay`)
	r.awaitMarked()
	r.verify()
}
