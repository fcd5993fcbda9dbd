//go:build versions

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// One cluster has a relay in each delivery mode. The versions are not the one under test, which may have no pg_upgrade.
func TestMajorUpgrade(t *testing.T) {
	from, to := os.Getenv("WALPOST_TEST_PG_UPGRADE_FROM"), os.Getenv("WALPOST_TEST_PG_UPGRADE_TO")
	require.True(t, from != "" && to != "", "WALPOST_TEST_PG_UPGRADE_FROM and WALPOST_TEST_PG_UPGRADE_TO must each name a folder of programs")
	first := newRig(t, servers{})
	second := *first
	old := testbed.NewPostgres(t, testbed.PostgresOptions{Bin: from})
	rigs := []*rig{first, &second} // with one audit, and keys of their own

	for i, r := range rigs {
		r.db = old.NewDatabase(t, orderedTable)
		r.Walpost = testbed.WalpostFor(r.db, r.broker)
		relay := r.start("--delivery", bothDeliveries[i])
		r.emit(100, bothDeliveries[i])
		r.MustExec(t, 0, "detach", "--drain", "--yes")
		r.awaitGap(relay, "detached")
		r.emit(10, bothDeliveries[i])
	}
	first.must(old.Stop(t.Context(), testbed.Fast))
	upgraded, err := old.Upgrade(t.Context(), to)
	for i, r := range rigs {
		r.moveTo(upgraded, err)
		r.emit(10, bothDeliveries[i])
		r.refuses(3, run("--delivery", bothDeliveries[i]), "walpost recover")
		require.Contains(t, r.MustExec(t, 0, "recover", "--yes").Stdout, "first sends 20 rows")
		r.start("--delivery", bothDeliveries[i])
		r.emit(10, bothDeliveries[i])
		r.awaitMarked()
	}
	require.Zero(t, first.verify().Duplicates)
}

func TestPgBouncerIsRefused(t *testing.T) {
	t.Parallel()
	const ours = "replication,IntervalStyle,bytea_output,extra_float_digits,client_min_messages,default_transaction_isolation," +
		"statement_timeout,lock_timeout,row_security,jit,wal_sender_timeout,idle_in_transaction_session_timeout,idle_session_timeout"
	for name, settings := range map[string]string{
		"as installed":        "",
		"ignoring parameters": "pool_mode = transaction\nignore_startup_parameters = " + ours,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers{}, orderedTable)
			url := strings.Replace(r.db.URL, r.db.Server.Addr(), r.db.Server.NewPgBouncer(t, settings), 1)
			r.refuses(2, run("--database-url", url), "pooler", "direct address")
			r.refuses(2, []string{"setup", "--database-url", url}, "direct address")
		})
	}
}
