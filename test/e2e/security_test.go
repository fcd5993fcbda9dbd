package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/audit"
	"example.com/walpost/test/testbed"
)

// hush is part of every password, secret and token of these tests, right or wrong.
const hush = "s3cr3t"

func requireNoSecret(t *testing.T, text string) {
	t.Helper()
	keyStart := base64.StdEncoding.EncodeToString([]byte("\x30\x81\x87\x02\x01\x00")) // of any P-256 key
	for _, secret := range []string{hush, keyStart} {
		require.NotContains(t, text, secret)
	}
}

// discreet starts a relay at debug level, and in the end searches all that it showed for secrets.
func (r *rig) discreet(flags ...string) *testbed.Relay {
	r.Helper()
	relay := r.NewRelay(r, append(flags, "--log-level", "debug")...)
	r.Cleanup(func() {
		requireNoSecret(r.T, relay.Log())
		for _, path := range []string{"/metrics", "/readyz", "/healthz"} {
			if !relay.Exited() {
				_, page, err := relay.Get(context.Background(), path)
				r.must(err)
				requireNoSecret(r.T, page)
			}
		}
	})
	return relay
}

// refusesDiscreetly expects exit 2, with the phrase and no secret.
func (r *rig) refusesDiscreetly(phrase string, args ...string) {
	r.Helper()
	result := r.MustExec(r, 2, args...)
	require.Contains(r, result.Stderr, phrase)
	requireNoSecret(r.T, result.Stdout+result.Stderr)
}

func TestSecurityFlagsThatCannotWork(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	ca := testbed.NewCA(t)
	one, other := ca.Issue(t, "one"), ca.Issue(t, "other")
	password, empty := testbed.NewSecretFile(t, hush), testbed.NewSecretFile(t, "\n")
	login := " --kafka-user u --kafka-password-file " + password
	oauth := "--kafka-tls --kafka-sasl oauthbearer" + login
	addr := shared.postgres.Addr()
	for flags, phrase := range map[string]string{
		"--kafka-sasl PLAIN" + login:                                         "add --kafka-tls",
		"--kafka-sasl oauthbearer --kafka-oauth-url https://" + addr + login: "add --kafka-tls",
		"--kafka-sasl " + hush:                                               "--kafka-sasl must be",
		"--kafka-sasl SCRAM_SHA_512 --kafka-user u":                          "needs --kafka-user, and --kafka-password-file",
		"--kafka-sasl aws-msk-iam" + login:                                   "remove --kafka-user",
		"--kafka-oauth-scope x":                                              "need --kafka-sasl oauthbearer",
		"--kafka-password=" + hush:                                           "--kafka-password-file",
		"--kafka-password " + hush:                                           "--kafka-password-file",
		login:                                                                "needs --kafka-sasl",
		oauth:                                                                "needs --kafka-oauth-url",
		oauth + " --kafka-oauth-url https://u:" + hush + "@" + addr:                       "no credentials",
		oauth + " --kafka-oauth-url ftp://" + addr:                                        "use https",
		oauth + " --kafka-oauth-url https://" + addr + " --kafka-oauth-extension " + hush: "NAME=VALUE",
		"--kafka-sasl scram-sha-256 --kafka-user u --kafka-password-file " + hush:         "--kafka-password-file cannot be read",
		"--kafka-sasl scram-sha-256 --kafka-user u --kafka-password-file " + empty:        "--kafka-password-file is empty",
		"--kafka-tls=false --kafka-ca-file " + ca.CertFile:                                "contradicts",
		"--kafka-ca-file " + one.KeyFile:                                                  "holds no certificate",
		"--kafka-cert-file " + one.CertFile:                                               "go together",
		"--kafka-cert-file " + one.CertFile + " --kafka-key-file " + other.KeyFile:        "not a pair",
		"--kafka-cert-file " + one.KeyFile + " --kafka-key-file " + one.CertFile:          "not a pair",
		"--brokers u:" + hush + "@" + addr:                                                "holds credentials",

		"--database-password-file " + hush: "--database-password-file cannot be read",
		"--database-url postgres://u:" + hush + "@" + addr + " --database-password-file " + password: "remove one",
		"--database-url postgres://u:a@" + hush + "@" + addr:                                         "percent-encoded",
		"--database-url postgres://" + addr + "/" + hush + "@" + addr:                                "percent-encoded",
		"--database-url postgres://u:" + hush + "@" + addr + "?sslmode=on":                           "sslmode is invalid",
		"--database-url postgres://u:" + hush + "@" + addr + "?sslrootcert=" + hush:                  "unable to read CA file: no such file",
		"--database-url postgres://u:" + hush + "@" + addr + "?channel_binding=yes":                  "unknown channel_binding",
		"--database-url postgres://u:" + hush + "@" + addr + "?sslmode=require":                      "the server does not offer",
		"postgres://u:" + hush + "@" + addr:                                                          "unexpected argument",
	} {
		r.refusesDiscreetly(phrase, run(strings.Fields(flags)...)...)
	}
	for _, slip := range []string{"user= password=", "Database=shop;Password="} {
		r.refusesDiscreetly("key=value", run("--database-url", "host="+strings.Replace(addr, ":", " port=", 1)+" "+slip+hush)...)
	}

	r.Env = append(r.Env, "WALPOST_KAFKA_PASSWORD="+hush, "WALPOST_DATABASE_URL=postgres://u:"+hush+"@"+addr, "PGPASSWORD="+hush)
	r.refusesDiscreetly("given twice", run(strings.Fields("--kafka-sasl scram-sha-256"+login)...)...)
	r.refusesDiscreetly("--no-such", run("--no-such")...)
	for _, command := range []string{"", "run", "setup", "doctor", "status", "tail", "replay", "dlq list", "detach", "recover", "teardown"} {
		help := r.MustExec(t, 0, append(strings.Fields(command), "--help")...)
		requireNoSecret(t, help.Stdout+help.Stderr)
	}
	// A variable that a template left empty is no consent to send a password in clear.
	r.Env = append(r.Env, "WALPOST_KAFKA_TLS=")
	r.refusesDiscreetly("--kafka-tls", run("--kafka-sasl", "plain", "--kafka-user", "u")...)
}

// securePostgres is a rig whose cluster has TLS, and roles that are named after how they must log in.
type securePostgres struct {
	*rig
	ca *testbed.Identity
}

func newSecurePostgres(t *testing.T) *securePostgres {
	p := &securePostgres{rig: newRig(t, servers{postgres: map[string]string{}}, testbed.DebeziumTable)}
	p.secure()
	for _, role := range []string{"scram", "cert", "clear"} {
		p.sql(fmt.Sprintf(`CREATE ROLE %s LOGIN REPLICATION PASSWORD '%s 1'`, role, hush))
		p.sql(p.MustExec(t, 0, "setup", "--print-sql", "--role", role).Stdout)
	}
	return p
}

// secure gives the server a certificate from a new CA.
func (p *securePostgres) secure() {
	p.ca = testbed.NewCA(p)
	p.db.Server.Secure(p, p.ca, "hostssl all scram 127.0.0.1/32 scram-sha-256", "hostssl all cert 127.0.0.1/32 cert", "host all clear 127.0.0.1/32 password")
}

func (p *securePostgres) url(role, settings string) string {
	return fmt.Sprintf("--database-url=postgres://%s@%s/%s?%s", role, p.db.Server.Addr(), p.db.Name, settings)
}

func (p *securePostgres) awaitTLS(role string) {
	p.await(`SELECT bool_and(ssl) AND count(DISTINCT backend_type) = 2 FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = $1`, role)
}

func TestPostgresOverTLSWithRotation(t *testing.T) {
	p := newSecurePostgres(t)
	root, password := testbed.NewSecretFile(t, p.ca.Cert), testbed.NewSecretFile(t, hush+" 1\r\n")
	login := []string{p.url("scram", "sslmode=verify-full&channel_binding=require&sslrootcert="+root), "--database-password-file", password}
	relay := p.discreet(login...)
	p.must(relay.WaitReady(t.Context()))
	p.awaitTLS("scram")
	writers := p.write(audit.Workload{Events: 300, MaxRows: 5})
	p.must(relay.Stop(t.Context()))
	p.must(writers.Wait())

	p.emit(20_000, "a", "b", "c") // a backlog, which the reader paces
	relay = p.discreet(login...)
	p.awaitPublished(relay, 20_000)

	p.sql(`ALTER ROLE scram PASSWORD '` + hush + ` 2'`)
	p.secure()
	p.emit(10, "a")
	p.must(relay.WaitLog(t.Context(), "set sslrootcert"))
	p.must(os.Remove(root))
	p.must(relay.WaitLog(t.Context(), "unable to read CA file"))
	testbed.RotateFile(t, root, p.ca.Cert)
	p.must(relay.WaitLog(t.Context(), "--database-password-file"))
	testbed.RotateFile(t, password, hush+" 2\n")
	require.Zero(t, p.verify().Duplicates)
	p.awaitTLS("scram")
	p.must(relay.Stop(t.Context()))

	p.Env = append(p.Env, "WALPOST_DATABASE_PASSWORD_FILE="+password)
	tail, err := p.StartCommand("tail", login[0])
	p.must(err)
	defer tail.Close()
	p.await(`SELECT bool_or(temporary AND active)` + ourSlot)
	p.must(tail.Stop(t.Context()))
	requireNoSecret(t, tail.Log())
	for _, command := range []string{"doctor", "status", "status --json", "dlq list", "replay --key none --yes", "detach --yes", "recover --dry-run --backfill none", "teardown --dry-run"} {
		result := p.MustExec(t, 0, append(strings.Fields(command), login[0])...)
		requireNoSecret(t, result.Stdout+result.Stderr)
	}
}

func TestPostgresLoginMistakesAndClientCertificates(t *testing.T) {
	p := newSecurePostgres(t)
	strange := testbed.NewCA(t)
	verified := "sslmode=verify-full&sslrootcert=" + p.ca.CertFile
	byName := func(url string) string { return strings.Replace(url, "127.0.0.1", "localhost", 1) }
	p.Env = append(p.Env, "PGPASSWORD="+hush+" 1")
	for url, phrase := range map[string]string{
		p.url("scram", "sslmode=disable"):                                   "set sslmode=verify-full",
		p.url("scram", "sslmode=verify-full&sslrootcert="+strange.CertFile): "set sslrootcert",
		p.url("scram", "sslmode=verify-ca&sslrootcert="+strange.CertFile):   "set sslrootcert",
		byName(p.url("scram", verified)):                                    "use a host name",
		p.url("scram:"+hush, verified):                                      "the password there",
		p.url("cert", verified):                                             "set sslcert and sslkey",
		p.url("clear", "channel_binding=require"):                           "needs TLS, and scram-sha-256",
		p.url("clear", "sslmode=disable"):                                   "asks for the password in clear",
		p.url("clear", "sslmode=disable&require_auth=!md5"):                 "require_auth",
	} {
		p.refusesDiscreetly(phrase, run(url)...)
	}

	// The attempt with TLS finds the server full, and the one without is refused.
	p.sql(`ALTER ROLE clear CONNECTION LIMIT 0`)
	waiting := p.waitsFor("session ended; retrying", []string{p.url("clear", "")})
	p.sql(`ALTER ROLE clear CONNECTION LIMIT -1`)
	p.must(waiting.WaitReady(t.Context()))
	p.must(waiting.Stop(t.Context()))

	p.must(p.start(p.url("clear", "sslmode=disable&require_auth=password")).Stop(t.Context()))
	for _, url := range []string{p.url("clear", verified), p.url("scram", ""), byName(p.url("scram", "sslmode=verify-ca&sslrootcert="+p.ca.CertFile))} {
		p.MustExec(t, 0, "dlq", "list", url)
	}

	client, root := p.ca.Issue(t, "cert"), p.ca.CertFile
	relay := p.discreet(p.url("cert", verified+"&sslcert="+client.CertFile+"&sslkey="+client.KeyFile))
	p.must(relay.WaitReady(t.Context()))
	p.secure()
	p.emit(10, "k")
	testbed.RotateFile(t, root, p.ca.Cert)
	p.must(relay.WaitLog(t.Context(), "set sslcert and sslkey"))
	renewed := p.ca.Issue(t, "cert")
	testbed.RotateFile(t, client.CertFile, renewed.Cert)
	testbed.RotateFile(t, client.KeyFile, renewed.Key)
	p.verify()
	p.awaitTLS("cert")
}

// waitsFor starts a relay that must log the phrase and keep trying, and returns it.
func (r *rig) waitsFor(phrase string, flags ...[]string) *testbed.Relay {
	r.Helper()
	relay := r.discreet(slices.Concat(flags...)...)
	r.must(relay.WaitLog(r.Context(), phrase))
	return relay
}
