package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

func TestBootstrapServersAsOtherClientsWriteThem(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	addr := r.broker.Addrs[0]
	forms := fmt.Sprintf(`["PLAINTEXT://%s", 'kafka://%s/' plaintext_host://%s]`, addr, addr, addr)
	relay := r.start("--brokers", forms)
	r.emit(1, "a")
	r.awaitPublished(relay, 1)
	require.Contains(t, r.MustExec(t, 0, "doctor", "--brokers", forms).Stdout, " at "+addr)
	r.must(relay.Stop(t.Context()))
	r.MustExec(t, 0, "replay", "--yes", "--brokers", forms)
	r.records(2)

	// This listener has no TLS, so reaching it would mean that the scheme was ignored.
	result, err := r.Exec(t.Context(), "doctor", "--brokers", "kafka+ssl://"+addr)
	r.must(err)
	require.NotZero(t, result.Code)
	require.Contains(t, result.Stdout, "TLS")

	for _, command := range [][]string{run(), {"doctor"}, {"replay", "--yes"}} {
		r.refusesDiscreetly("add --kafka-sasl", append(command, "--brokers", "SASL_SSL://"+addr)...)
		r.refusesDiscreetly("holds credentials", append(command, "--brokers", "SSL://u:"+hush+","+hush+"@"+addr)...)
	}
}
