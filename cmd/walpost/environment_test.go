package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNearMissesOfVariables(t *testing.T) {
	known := variables(newParser(t.Context()).Model)
	for meant, names := range map[string]string{
		"TOPIC":                  "TOPICS TOPCI TPOIC KAFKA_TOPIC TOPIC_NAME topic",
		"BROKERS":                "BROKER BORKERS KAFKA_BROKERS BROKER_URL BOOTSTRAP_SERVERS KAFKA_BOOTSTRAP_SERVERS",
		"DATABASE_URL":           "DATABASE_URI DB_URL DB_DSN POSTGRES_URL DATABASEURL DATABASE-URL _DATABASE__URL DATABASE DATABASE_URL_FILE",
		"DATABASE_PASSWORD_FILE": "DATABASE_PASSWORD DB_PASSWORD_PATH",
		"KAFKA_PASSWORD":         "KAFKA_PASS KAFKA_PASWORD KAFKA_SASL_PASSWORD",
		"KAFKA_SASL":             "KAFKA_SASL_MECHANISM",
		"KAFKA_TLS":              "KAFKA_SSL",
		"TABLE":                  "TABLES OUTBOX_TABLE TABLE_NAME",
		"SLOT":                   "SLOTS SLOT_NAME REPLICATION_SLOT",
		"DELIVERY":               "DELIVERY_MODE",
		"DLQ_TOPIC":              "DLQ_TOPICS",
	} {
		for name := range strings.FieldsSeq(names) {
			err := checkNearMisses(known, []string{"WALPOST_" + name + "=hush"})
			require.ErrorContains(t, err, "use WALPOST_"+meant+",", name)
			require.NotContains(t, err.Error(), "hush")
		}
	}
	for _, v := range known {
		require.NoError(t, checkNearMisses(known, []string{v.name + "=hush"}))
		for _, name := range []string{
			strings.ToLower(v.name), strings.ReplaceAll(v.name, "_", "-"), v.name + " ", " " + v.name, "\uFEFF" + v.name, "export " + v.name,
			v.name + ": postgres://u:hush@h/db?sslmode", strings.Replace(v.name, "WAL", "WALL", 1),
		} {
			err := checkNearMisses(known, []string{name + "=hush"})
			require.ErrorContains(t, err, v.name, name)
			require.NotContains(t, err.Error(), "hush")
		}
	}
}

func TestOtherProgramsVariablesDoNoHarm(t *testing.T) {
	known := variables(newParser(t.Context()).Model)
	environ := []string{"WALPOST_TOPICS=", "WALPOST=x", "TOPIC=x", "DATABASE_URL=x", "=x"}
	for name := range strings.FieldsSeq(`VERSION IMAGE TAG IMAGE_TAG HOME DIR BIN USER UID GID PID IP HOST NAME NAMESPACE REPLICAS ENV CONFIG
		LINK STABLE ROOT DEBUG URL FILE MODE LOG_FILE LOG_DIR DB_NAME DB_HOST DB_USER POD_NAME RELEASE SHA256 TEST_BROKER TEST_PG_BIN`) {
		environ = append(environ, "WALPOST_"+name+"=x")
	}
	// A service may be named after any variable, as walpost-database or walpost-broker is.
	services := []string{"WALPOST", "WALPOST_METRICS", "WALPOST_DATABASE", "WALPOST_DB", "WALPOST_KAFKA", "WALPOST_BROKER", "WALPOST_HTTP"}
	for _, v := range known {
		services = append(services, v.name)
	}
	for _, service := range services {
		for entry := range strings.FieldsSeq(`PORT=tcp://10.0.0.1:9464 SERVICE_HOST=10.0.0.1 SERVICE_PORT=9464 SERVICE_PORT_METRICS=9464
			PORT_9464_TCP=tcp://10.0.0.1:9464 PORT_9464_TCP_ADDR=10.0.0.1 PORT_9464_TCP_PROTO=tcp NAME=/app/walpost ENV_WALPOST_TOPIC=x`) {
			environ = append(environ, service+"_"+entry)
		}
	}
	require.NoError(t, checkNearMisses(known, environ))
}

func TestVariablesAsFilesLeaveThem(t *testing.T) {
	known := variables(newParser(t.Context()).Model)
	for name, value := range map[string]string{
		"TOPIC": "\"orders\"\r", "PUBLISHED_VALUE": "'sent'", "BROKERS": `"a:1,b:2"`, "MAX_ATTEMPTS": "3  \r", "TABLE": `"Orders"`,
		"ARCHIVE_TABLE": "'old.outbox'", "RETENTION": `"7d"`, "COLUMN": `key="a #1"`, "KAFKA_PASSWORD": " a #b\r",
		"MAX_PARKED": "", "HEADER": `""`, "KEY_FORMAT": "\r", "KAFKA_TLS": "", "HTTP_ADDR": "", "DATABASE_URL": "", "KEY": "",
	} {
		t.Setenv("WALPOST_"+name, value)
	}
	require.NoError(t, cleanEnvironment(known))
	run := parseRun(t)
	require.Equal(t,
		[]any{"orders", "sent", names{"a:1", "b:2"}, 3, names{`"Orders"`}, "old.outbox", pairs{`key="a #1"`}, " a #b"},
		[]any{run.Topic, run.PublishedValue, run.Brokers, run.MaxAttempts, run.Table, run.ArchiveTable, run.Column, run.security().Password})
	require.Equal(t,
		[]any{1000000, pairs(nil), (*bool)(nil), "127.0.0.1:9464"},
		[]any{run.MaxParked, run.Header, run.KafkaTLS, run.HTTPAddr})
	_, set := os.LookupEnv("WALPOST_KEY")
	require.True(t, set, "with no key, replay would send every row")

	t.Setenv("WALPOST_KAFKA_PASSWORD", `"hush"`)
	t.Setenv("WALPOST_PUBLISHED_VALUE", "hush # or done")
	err := cleanEnvironment(known)
	require.ErrorContains(t, err, "WALPOST_KAFKA_PASSWORD is in quotes")
	require.ErrorContains(t, err, "WALPOST_PUBLISHED_VALUE has a # comment")
	require.NotContains(t, err.Error(), "hush")
}
