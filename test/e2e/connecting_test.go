package e2e

import (
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// forbidDefaultHost points the PG* variables at a listener, and fails the test if that is dialled.
func (r *rig) forbidDefaultHost() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	var dialled atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			dialled.Add(1)
			_ = conn.Close()
		}
	}()
	r.Cleanup(func() {
		_ = listener.Close()
		<-done
		require.Zero(r, dialled.Load(), "the default host was dialled")
	})
	host, port, err := net.SplitHostPort(listener.Addr().String())
	r.must(err)
	r.Env = append(r.Env, "PGHOST="+host, "PGPORT="+port)
}

// pasted fills in HOST, PORT, NAME and SECRET, so that a connection string leads to the rig's database.
func (r *rig) pasted(form string) string {
	host, port, err := net.SplitHostPort(r.db.Server.Addr())
	r.must(err)
	return "--database-url=" + strings.NewReplacer("HOST", host, "PORT", port, "NAME", r.db.Name, "SECRET", hush).Replace(form)
}

func TestFrameworksStringsLeadToTheSameRelay(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	r.forbidDefaultHost()
	r.must(r.start().Stop(t.Context()))
	for _, form := range []string{
		"postgresql+asyncpg://postgres:SECRET@HOST:PORT/NAME?ssl=disable",
		"jdbc:postgresql://HOST:PORT/NAME?user=postgres&password=SECRET&ApplicationName=Shop&targetServerType=primary",
		"DATABASE_URL=\"postgresql://postgres:SECRET@HOST:PORT/NAME?schema=public&connection_limit=5\"\r\n",
		"Host=HOST;Port=PORT;Database=NAME;Username=postgres;Password=SECRET;Maximum Pool Size=20",
		"pgsql:host=HOST;port=PORT;dbname=NAME;user=postgres;password=SECRET",
	} {
		r.emit(1, "k")
		relay := r.discreet(r.pasted(form))
		r.awaitPublished(relay, 1)
		r.must(relay.Stop(t.Context()))
	}
	require.Zero(t, r.verify().Duplicates)
	require.Equal(t, 1, testbed.Value[int](t, r.db, `SELECT count(*)`+ourSlot))
}

func TestAConnectionStringsSchemaHoldsTheTable(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable, `CREATE SCHEMA "Billing"; CREATE TABLE "Billing".outbox (LIKE outbox INCLUDING ALL)`)
	r.start(r.pasted("postgresql://postgres@HOST:PORT/NAME?schema=Billing"))
	const row = `.outbox (id, aggregatetype, aggregateid, type, payload) VALUES (gen_random_uuid(), $1, $2, 'Changed', '{}')`
	r.sql(`INSERT INTO public`+row, r.kind, "public")
	r.sql(`INSERT INTO "Billing"`+row, r.kind, "billing")
	require.Equal(t, "billing", string(r.records(1)[0].Key))
}

func TestConnectionStringsThatCannotWorkEndAtOnce(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	r.forbidDefaultHost()
	const url = "postgres://postgres:SECRET@HOST:PORT/NAME"
	for form, phrase := range map[string]string{
		url + "?no_such=1":                     "42704",
		url + "?work_mem=much":                 "22023",
		url + "?shared_buffers=1GB":            "55P02",
		url + "?options=nonsense":              "42601",
		url + "?target_session_attrs=standby":  "needs the primary",
		url + "?password=a&SECRET_b=c":         "follows the password",
		"mysql://u:SECRET@HOST:PORT/NAME?a=b":  "postgres://user:password@host",
		"postgres://u:a@SECRET?b=c@HOST:PORT/": "percent-encoded",
		"${DATABASE_URL}":                      "not expanded",
		"":                                     "empty",

		"jdbc:postgresql://HOST:PORT/NAME?user=postgres&password=SECRET&ssl=true": "does not offer",
	} {
		r.refusesDiscreetly(phrase, run(r.pasted(form))...)
	}
	for _, command := range []string{"setup", "doctor", "status", "tail", "replay --key k", "dlq list", "detach", "recover", "teardown"} {
		r.refusesDiscreetly("percent-encoded", append(strings.Fields(command), r.pasted("u:SECRET@HOST:PORT/NAME?ssl=disable"))...)
	}
}

func TestAConnectionStringInTheWrongFlagIsNotShown(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	for _, flag := range strings.Fields("--table --slot --topic --column --publication --http-addr --brokers --kafka-ca-file") {
		r.refusesDiscreetly(flag, run(flag, "postgres://u:"+hush+"@"+r.db.Server.Addr()+"/shop")...)
	}
}

func TestVariablesThatAreMisspeltEmptyOrQuoted(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	clean := slices.Clip(r.Env)
	with := func(variables ...string) []string { return append(clean, variables...) }
	r.Env = with("WALPOST_TOPICS=" + hush)
	r.refusesDiscreetly("use WALPOST_TOPIC,", "setup", "--print-sql")
	r.Env = with(`WALPOST_TABLE="public.outbox"`)
	r.refusesDiscreetly("WALPOST_TABLE is in double quotes", run()...)

	r.Env = with("WALPOST_PORT=tcp://127.0.0.1:9464", "WALPOST_SERVICE_HOST=127.0.0.1", "WALPOST_VERSION=1",
		"WALPOST_TABLE=", "WALPOST_RETENTION=", `WALPOST_TOPIC="`+r.kind+"\"\r")
	r.start()
	r.emit(1, "k")
	require.Equal(t, r.kind, r.records(1)[0].Topic)
}

// A signal for which the runtime has no other use takes the path of a fatal error.
func TestACrashIsNotTakenForAWrongFlag(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	relay := r.start()
	_, err := relay.Metric(t.Context(), "process_open_fds")
	r.must(err)
	r.must(relay.Signal(syscall.SIGABRT))
	r.exits(relay, -1, "goroutine ", "main.main")
	require.ErrorContains(t, relay.Err(), "(signal: "+syscall.SIGABRT.String()+")", "and no core dumped")
}
