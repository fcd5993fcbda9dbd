package e2e

import (
	"fmt"
	"net"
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

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	first := make([]byte, 1)
	greeted := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			_, err = conn.Read(first)
			_ = conn.Close()
		}
		_ = listener.Close()
		greeted <- err
	}()
	r.MustExec(t, 1, "doctor", "--brokers", "kafka+ssl://"+listener.Addr().String())
	_ = listener.Close()
	r.must(<-greeted)
	require.EqualValues(t, 22, first[0], "a TLS handshake begins with 22")

	for _, command := range [][]string{run(), {"doctor"}, {"replay", "--yes"}} {
		r.refusesDiscreetly("add --kafka-sasl", append(command, "--brokers", "SASL_SSL://"+addr)...)
		r.refusesDiscreetly("holds credentials", append(command, "--brokers", "SSL://u:"+hush+","+hush+"@"+addr)...)
	}
}
