//go:build brokers

package rabbitmq

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/secret"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/ordered/orderedtest"
	"example.com/walpost/test/brokers"
	"example.com/walpost/test/testbed"
)

func TestARotatedPassword(t *testing.T) {
	t.Parallel() // RabbitMQ takes three seconds to turn a user away
	cfg := account(server)
	cfg.Password, cfg.PasswordFile = "", testbed.NewSecretFile(t, "hush")
	b := driver.Broker(t, cfg)
	_, err := orderedtest.TryDial(t, b, sink.Session{})
	require.ErrorContains(t, err, "check --broker-user and the password")
	assert.NotContains(t, err.Error(), "hush")

	testbed.RotateFile(t, cfg.PasswordFile, brokers.RabbitMQPassword+"\n")
	c, err := orderedtest.TryDial(t, b, sink.Session{})
	require.NoError(t, err)
	assert.NoError(t, c.Ping(patient(t)))
}

func TestASilentNodeEndsWithTheContext(t *testing.T) {
	proxy := testbed.NewProxy(t, server.Proxy().Addr())
	cfg := account(server)
	cfg.Addresses = []string{proxy.Addr()}
	c := dial(t, cfg)
	proxy.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := driver.Broker(t, cfg).Dial(ctx, sink.Session{})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, c.Ping(ctx), context.DeadlineExceeded)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	node := ca.Issue(t, "node")
	started, err := brokers.StartRabbitMQ(t.Context(), brokers.Options{CAFile: ca.CertFile, CertFile: node.CertFile, KeyFile: node.KeyFile})
	require.NoError(t, err)
	t.Cleanup(started.Close)
	require.NoError(t, started.Create(patient(t), "t"))

	url := "amqps://" + started.Proxy().Addr()
	byPassword := func(address, caFile string) ordered.Config {
		cfg := account(server)
		cfg.Addresses, cfg.Files.CA = []string{address}, caFile
		return cfg
	}
	byCertificate := func(id *testbed.Identity) ordered.Config {
		return ordered.Config{Addresses: []string{url}, Files: secret.TLSFiles{CA: ca.CertFile, Cert: id.CertFile, Key: id.KeyFile}}
	}
	for name, c := range map[string]struct {
		cfg     ordered.Config
		failure string
	}{
		"password":      {byPassword(url, ca.CertFile), ""},
		"certificate":   {byCertificate(ca.Issue(t, brokers.RabbitMQUser)), ""},
		"unknown user":  {byCertificate(ca.Issue(t, "nobody")), "certificate's name"},
		"foreign user":  {byCertificate(testbed.NewCA(t).Issue(t, brokers.RabbitMQUser)), "certificate"},
		"unknown CA":    {byPassword(url, ""), "unknown authority"},
		"another name":  {byPassword(url+"?server_name_indication=other", ca.CertFile), "match other"},
		"no TLS":        {byPassword(started.Proxy().Addr(), ""), "--broker-tls"},
		"no TLS served": {byPassword(server.Proxy().Addr(), ca.CertFile), "port with TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, err := orderedtest.TryDial(t, driver.Broker(t, c.cfg), sink.Session{})
			if c.failure != "" {
				require.ErrorContains(t, err, c.failure)
				assert.NotContains(t, err.Error(), brokers.RabbitMQPassword)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tally{acked: 1}, count(publish(t, client, newEvents("t", 1)...)))
		})
	}
}

func TestTheExchangeFlag(t *testing.T) {
	dead := orderedtest.FreeAddress(t)
	flags := []string{"--database-url", "postgres://" + dead + "/none", "--rabbitmq-exchange", "absent"}

	report := testbed.Walpost{Env: server.Env()}.MustExec(t, 1, slices.Concat([]string{"doctor"}, flags, server.Flags())...)
	assert.Contains(t, report.Stdout, `exchange "absent" does not exist`)
	for _, other := range []string{"kafka", "nats"} {
		result := testbed.Walpost{}.MustExec(t, 2, slices.Concat([]string{"run", "--sink", other, "--brokers", dead}, flags)...)
		assert.Contains(t, result.Stderr, "--rabbitmq-exchange is only for --sink rabbitmq")
	}
}
