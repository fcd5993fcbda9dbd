package brokers

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"

	"example.com/walpost/test/testbed"
)

// PulsarUser is the role, and with PulsarPassword the user, that may produce to
// public/default on a server with TLS.
const (
	PulsarUser     = "walpost"
	PulsarPassword = "pulsar-password"
	pulsarHtpasswd = PulsarUser + ":$apr1$walpost$Ox3c0VjbiUNWn9jeZWD1O."
)

// Pulsar is Apache Pulsar standalone: a broker and a bookie in one JVM.
type Pulsar struct {
	opts      Options
	jars, dir string
	secret    []byte // signs tokens
	// The broker sends those who come to front on to proxy, and the others to direct.
	front, direct, web, webTLS, bookie testbed.Port
	proxy                              *testbed.Proxy
	process                            *testbed.Process

	mu      sync.Mutex
	read    map[string]pulsar.MessageID // a topic's last message that Read returned
	batched map[string]int64            // a topic's messages that share an entry with an earlier one
}

// StartPulsar returns a *Pulsar once it serves. It needs Java 25 and Maven 3.10.
func StartPulsar(ctx context.Context, opts Options) (Server, error) {
	p := &Pulsar{opts: opts, secret: []byte(rand.Text() + rand.Text()), read: map[string]pulsar.MessageID{}, batched: map[string]int64{}}
	err := p.prepare(ctx)
	if err == nil {
		err = p.Start(ctx)
	}
	if err == nil && p.secure() {
		err = p.Admin(ctx, "POST", "namespaces/public/default/permissions/"+PulsarUser, `["produce"]`, nil)
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("start Pulsar: %w", err)
	}
	return p, nil
}

func (p *Pulsar) secure() bool { return p.opts.CertFile != "" }

func (p *Pulsar) ports() []*testbed.Port {
	return []*testbed.Port{&p.front, &p.direct, &p.web, &p.webTLS, &p.bookie}
}

func (p *Pulsar) prepare(ctx context.Context) (err error) {
	if p.jars, err = testbed.FetchJars(ctx, "pulsar"); err != nil {
		return err
	}
	if p.dir, err = os.MkdirTemp("", "walpost-pulsar-"); err != nil {
		return err
	}
	for _, port := range p.ports() {
		if *port, err = testbed.ReservePort(); err != nil {
			return err
		}
	}
	if p.proxy, err = testbed.StartProxy(p.front.Addr()); err != nil {
		return err
	}
	write := func(name, text string) error { return os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600) }
	// walpost's token is a superuser's, so that doctor may read everything.
	return errors.Join(write("standalone.conf", p.config()), write("token", p.Token("admin")), write("htpasswd", pulsarHtpasswd))
}

func (p *Pulsar) scheme() string {
	if p.secure() {
		return "pulsar+ssl://"
	}
	return "pulsar://"
}

// config is read by the broker and by the bookie.
func (p *Pulsar) config() string {
	maxBytes := cmp.Or(p.opts.MaxBytes, 5<<20)
	text := fmt.Sprintf(`clusterName=standalone
bindAddress=127.0.0.1
advertisedAddress=127.0.0.1
brokerServicePort=%d
webServicePort=%d
internalListenerName=direct
advertisedListeners=direct:pulsar://%s,front:%s
bindAddresses=front:%s
maxMessageSize=%d
allowAutoTopicCreation=false
brokerDeleteInactiveTopicsEnabled=false
loadBalancerEnabled=false
defaultNumberOfNamespaceBundles=1
managedLedgerDefaultEnsembleSize=1
managedLedgerDefaultWriteQuorum=1
managedLedgerDefaultAckQuorum=1
managedLedgerCacheSizeMB=32
listeningInterface=%s
allowLoopback=true
allowEphemeralPorts=true
journalSyncData=true
journalMaxGroupWaitMSec=1
diskUsageThreshold=0.999
diskUsageWarnThreshold=0.999
`, p.direct.Number, p.web.Number, p.direct.Addr(), p.scheme()+p.proxy.Addr(), p.scheme()+p.front.Addr(), maxBytes, loopbackName())
	if !p.secure() {
		return text
	}
	const provider = "org.apache.pulsar.broker.authentication.AuthenticationProvider"
	return text + fmt.Sprintf(`webServicePortTls=%d
tlsTrustCertsFilePath=%s
tlsCertificateFilePath=%s
tlsKeyFilePath=%s
authenticationEnabled=true
authenticationProviders=%[5]sToken,%[5]sTls,%[5]sBasic
tokenSecretKey=data:;base64,%s
basicAuthConf=%s
authorizationEnabled=true
superUserRoles=admin
brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
brokerClientAuthenticationParameters=token:%s
`, p.webTLS.Number, p.opts.CAFile, p.opts.CertFile, p.opts.KeyFile, provider,
		base64.StdEncoding.EncodeToString(p.secret), filepath.Join(p.dir, "htpasswd"), p.Token("admin"))
}

// loopbackName is for the bookie, which binds an interface and not an address.
func loopbackName() string {
	if runtime.GOOS == "linux" {
		return "lo"
	}
	return "lo0"
}

// Token returns a JSON web token for a role.
func (p *Pulsar) Token(role string) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := encode([]byte(`{"alg":"HS256"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q}`, role))
	mac := hmac.New(sha256.New, p.secret)
	mac.Write([]byte(claims))
	return claims + "." + encode(mac.Sum(nil))
}

// Addresses are the broker's, through Proxy, and that of its admin API.
func (p *Pulsar) Addresses() []string {
	if p.secure() {
		return []string{p.scheme() + p.proxy.Addr(), "https://" + p.webTLS.Addr()}
	}
	return []string{p.scheme() + p.proxy.Addr(), "http://" + p.web.Addr()}
}

// Flags implements Server.
func (p *Pulsar) Flags() []string {
	flags := []string{"--sink", "pulsar", "--brokers", strings.Join(p.Addresses(), ",")}
	if p.secure() {
		flags = append(flags, "--broker-ca-file", p.opts.CAFile, "--broker-token-file", filepath.Join(p.dir, "token"))
	}
	return flags
}

// Env implements Server.
func (*Pulsar) Env() []string { return nil }

// Proxy implements Server.
func (p *Pulsar) Proxy() *testbed.Proxy { return p.proxy }

// Start implements Server.
func (p *Pulsar) Start(ctx context.Context) error {
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "java",
		"-Xms256m", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
		"-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir="+p.dir, "-Dio.netty.tryReflectionSetAccessible=true",
		"--add-opens=java.base/java.io=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED",
		"--add-opens=java.base/java.util.zip=ALL-UNNAMED", "--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
		"--add-opens=java.base/sun.net=ALL-UNNAMED", "--add-opens=java.management/sun.management=ALL-UNNAMED",
		"-cp", filepath.Join(p.jars, "lib", "*"), "org.apache.pulsar.PulsarStandaloneStarter", "--config", "standalone.conf",
		"--no-functions-worker", "--no-stream-storage", "--bookkeeper-port", strconv.Itoa(p.bookie.Number))
	cmd.Dir = p.dir
	process, err := testbed.StartProcess(cmd)
	if err != nil {
		return err
	}
	p.process = process
	return process.Await(ctx, "Pulsar to serve", func(ctx context.Context) bool {
		return p.Admin(ctx, "GET", "brokers/ready", "", nil) == nil && p.Admin(ctx, "GET", "namespaces/pulsar/system", "", nil) == nil
	})
}

// Kill implements Server.
func (p *Pulsar) Kill() { p.process.Kill() }

// Close implements Server.
func (p *Pulsar) Close() {
	if p.process != nil {
		p.Kill()
	}
	if p.proxy != nil {
		p.proxy.Close()
	}
	for _, port := range p.ports() {
		port.Release()
	}
	_ = os.RemoveAll(p.dir)
}
