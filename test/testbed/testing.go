package testbed

import (
	"context"
	"log"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Main is a TestMain that runs a package's tests with one cluster.
func Main(m *testing.M, server **Postgres, opts PostgresOptions) {
	var err error
	if *server, err = StartPostgres(context.Background(), opts); err != nil {
		log.Fatal(err)
	}
	defer (*server).Close()
	m.Run()
}

// NewPostgres starts a cluster for one test. Tests that leave the server alone
// are quicker sharing one from Main, with a database each.
func NewPostgres(t testing.TB, opts PostgresOptions) *Postgres {
	t.Helper()
	p, err := StartPostgres(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// NewDatabase creates a database for one test, and runs the statements in it.
func (p *Postgres) NewDatabase(t testing.TB, statements ...string) *Database {
	t.Helper()
	d, err := p.CreateDatabase(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Drop(context.Background())) })
	for _, sql := range statements {
		d.MustExec(t, sql)
	}
	return d
}

// MustExec runs sql, which may be several statements if it has no arguments.
func (d *Database) MustExec(t testing.TB, sql string, args ...any) {
	t.Helper()
	_, err := d.Exec(t.Context(), sql, args...)
	require.NoError(t, err, sql)
}

// Value returns the one value that a query selects.
func Value[T any](t testing.TB, d *Database, query string, args ...any) T {
	t.Helper()
	var value T
	require.NoError(t, d.QueryRow(t.Context(), query, args...).Scan(&value), query)
	return value
}

// NewBroker starts a broker for one test.
func NewBroker(t testing.TB, opts BrokerOptions) *Broker {
	t.Helper()
	b, err := StartBroker(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

// NewConsumer is Consume for one test.
func (b *Broker) NewConsumer(t testing.TB, pattern string, each func(*kgo.Record)) *Consumer {
	t.Helper()
	c, err := b.Consume(pattern, each)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// NewProxy starts a proxy for one test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := StartProxy(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// MustExec is Exec for a subcommand that must exit with this code.
func (w Walpost) MustExec(t testing.TB, code int, args ...string) Result {
	t.Helper()
	result, err := w.Exec(t.Context(), args...)
	require.NoError(t, err)
	require.Equal(t, code, result.Code, "exit code of walpost %q\n%s%s", args, result.Stdout, result.Stderr)
	return result
}

// NewRelay is Start for one test. It does not wait for the relay to be ready.
func (w Walpost) NewRelay(t testing.TB, flags ...string) *Relay {
	t.Helper()
	r, err := w.Start(flags...)
	require.NoError(t, err)
	closeAfter(t, r.Process, func() { assert.NoError(t, r.close()) })
	return r
}

// NewReadyRelay is NewRelay and WaitReady.
func (w Walpost) NewReadyRelay(t testing.TB, flags ...string) *Relay {
	t.Helper()
	r := w.NewRelay(t, flags...)
	require.NoError(t, r.WaitReady(t.Context()))
	return r
}

// NewDebezium starts Debezium for one test, and waits until it streams.
func NewDebezium(t testing.TB, db *Database, broker *Broker, opts DebeziumOptions) *Debezium {
	t.Helper()
	d, err := StartDebezium(t.Context(), db, broker, opts)
	require.NoError(t, err)
	closeAfter(t, d.Process, d.Close)
	require.NoError(t, d.WaitReady(t.Context()))
	return d
}

// closeAfter ends a process with its test, and shows its last words if the test failed.
func closeAfter(t testing.TB, p *Process, end func()) {
	t.Cleanup(func() {
		end()
		if t.Failed() {
			t.Logf("log of %s (%s):\n%s", p.name(), p.cmd.ProcessState, p.tail())
		}
	})
}
