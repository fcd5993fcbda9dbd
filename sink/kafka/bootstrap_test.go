package kafka

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/internal/exit"
)

var bootstrapForms = []struct {
	given, seeds string
	protocol
}{
	{"PLAINTEXT://a:1", "a:1", protocol{}},
	{" plaintext://a:1/ , b ,", "a:1,b:9092", protocol{}},
	{"PLAINTEXT://kafka_1:29092,PLAINTEXT_HOST://localhost:9092", "kafka_1:29092,localhost:9092", protocol{}},
	{"INSECURE://:1", ":1", protocol{}},
	{"kafka://10.0.0.1", "10.0.0.1:9092", protocol{}},
	{"a:1 b:2;c:3\n", "a:1,b:2,c:3", protocol{}},
	{`"a:1,b:2"`, "a:1,b:2", protocol{}},
	{`[ "a:1", 'b:2' ]`, "a:1,b:2", protocol{}},
	{"[a:1]", "a:1", protocol{}},
	{"[[::1]:1,[::1],::1,INTERNAL://[::1]]", "[::1]:1,[::1]:9092,[::1]:9092,[::1]:9092", protocol{}},
	{"a:1,SSL://b:2", "a:1,b:2", protocol{tls: true}},
	{"kafka+ssl://a:1,kafka+ssl://b:2", "a:1,b:2", protocol{tls: true}},
	{"CLIENT_SECURE://a:1,mTLS://b:2", "a:1,b:2", protocol{tls: true}},
	{"SASL_PLAINTEXT://a:1", "a:1", protocol{sasl: true}},
	{"['Sasl_Ssl://a.example.:1']", "a.example.:1", protocol{tls: true, sasl: true}},
}

func TestBootstrapServersInOtherClientsForms(t *testing.T) {
	for _, form := range bootstrapForms {
		for _, brokers := range [][]string{{form.given}, strings.Split(form.given, ",")} {
			seeds, demands, err := bootstrap(brokers)
			require.NoError(t, err, form.given)
			require.Equal(t, form.seeds, strings.Join(seeds, ","), form.given)
			require.Equal(t, form.protocol, demands, form.given)
		}
	}
}

func TestBootstrapServersThatCannotWork(t *testing.T) {
	for given, want := range map[string]string{
		"[]":                         "is empty",
		"SSL://me:1,secret@a:1":      "holds credentials",
		"a:1?sasl.password=secret":   "holds credentials",
		"Endpoint=sb://a;Key=secret": "holds credentials",
		"a:1 secret":                 "address 2 of --brokers is not host:port",
		"me:secret":                  "port",
		"a:65536":                    "port",
		"a:2181/secret":              "path",
		"9092":                       "host name",
		"PLAINTEXT://":               "host name",
		"${secret}:1":                "host name",
		"://a:1":                     "listener name",
		"https://a:443":              "REST endpoint",
		"amqps://a":                  "--sink",
		"PLAINTEXT://a:1,SSL://a:2":  "mixes listeners",
		"SASL_SSL://a:1":             "add --kafka-sasl",
		"SSL://a:1":                  "contradicts",
	} {
		cfg := Config{Brokers: strings.Split(given, ",")}
		if want == "contradicts" {
			cfg.Security.TLS = new(false)
		}
		_, err := New(cfg, prometheus.NewRegistry())
		require.ErrorContains(t, err, want, given)
		require.NotContains(t, err.Error(), "secret")
		require.Equal(t, exit.BadConfig, exit.Code(err))
	}
}

func FuzzBootstrap(f *testing.F) {
	for _, form := range bootstrapForms {
		f.Add(form.given)
	}
	f.Fuzz(func(t *testing.T, given string) {
		seeds, demands, err := bootstrap([]string{given})
		if err != nil {
			return
		}
		require.NoError(t, kgo.ValidateOpts(kgo.SeedBrokers(seeds...)))
		again, _, err := bootstrap(seeds)
		require.NoError(t, err)
		require.Equal(t, seeds, again)
		if strings.Contains(strings.ToLower(given), "ssl://") {
			require.True(t, demands.tls)
		}
	})
}
