package testbed

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// kafkaNode is one JVM that is a broker, and as a rule a controller too.
type kafkaNode struct {
	client, internal, controller Port

	java    java
	config  string
	process *Process
}

func (b *Broker) startKafka(ctx context.Context, opts BrokerOptions) error {
	jvm, err := newJava(ctx, opts.JVM)
	if err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "walpost-kafka-"); err != nil {
		return err
	}
	var voters, seeds []string
	for i := range opts.Nodes {
		n := &kafkaNode{java: jvm, config: filepath.Join(b.dir, fmt.Sprintf("%d.properties", i))}
		b.nodes = append(b.nodes, n)
		for _, port := range []*Port{&n.client, &n.internal, &n.controller} {
			if *port, err = ReservePort(); err != nil {
				return err
			}
		}
		addr := n.client.Addr()
		if opts.Proxied {
			if addr, err = b.proxy(addr); err != nil {
				return err
			}
		}
		b.Addrs = append(b.Addrs, addr)
		if i == 0 || !opts.OneVoter {
			voters = append(voters, fmt.Sprintf("%d@%s", i, n.controller.Addr()))
		}
		seeds = append(seeds, n.internal.Addr())
	}
	b.direct = directOptions(seeds)

	clusterID := rand.Text()[:21] + "A" // 16 bytes in base64
	for i, n := range b.nodes {
		if err := writeProperties(n.config, b.serverProperties(i, voters, opts), opts.Properties); err != nil {
			return err
		}
		if err := Run(jvm.command(ctx, "kafka.tools.StorageTool", "format", "-t", clusterID, "-c", n.config)); err != nil {
			return err
		}
	}
	// No node becomes ready before a majority runs.
	for _, n := range b.nodes {
		if err := n.start(ctx); err != nil {
			return err
		}
	}
	for _, n := range b.nodes {
		if err := n.waitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) serverProperties(i int, voters []string, opts BrokerOptions) map[string]string {
	n := b.nodes[i]
	replicas, inSync := strconv.Itoa(min(opts.Nodes, 3)), strconv.Itoa(min(opts.Nodes, 2))
	properties := map[string]string{
		"process.roles":                  "broker,controller",
		"node.id":                        strconv.Itoa(i),
		"controller.quorum.voters":       strings.Join(voters, ","),
		"listeners":                      fmt.Sprintf("CLIENT://%s,INTERNAL://%s,CONTROLLER://%s", n.client.Addr(), n.internal.Addr(), n.controller.Addr()),
		"advertised.listeners":           fmt.Sprintf("CLIENT://%s,INTERNAL://%s", b.Addrs[i], n.internal.Addr()),
		"listener.security.protocol.map": "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"inter.broker.listener.name":     "INTERNAL",
		"controller.listener.names":      "CONTROLLER",
		"log.dirs":                       filepath.Join(b.dir, strconv.Itoa(i)),

		"auto.create.topics.enable":  strconv.FormatBool(!opts.NoAutoCreate),
		"num.partitions":             strconv.Itoa(opts.Partitions),
		"default.replication.factor": replicas,
		"min.insync.replicas":        inSync,

		"offsets.topic.replication.factor":         replicas,
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.min.isr":            inSync,
		"transaction.state.log.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":         "0",

		// A killed node is replaced as leader, and may register again, only when its session ends.
		"broker.heartbeat.interval.ms": "500",
		"broker.session.timeout.ms":    "4000",
	}
	if i >= len(voters) {
		properties["process.roles"] = "broker"
		properties["listeners"] = fmt.Sprintf("CLIENT://%s,INTERNAL://%s", n.client.Addr(), n.internal.Addr())
	}
	if i == 0 {
		for _, l := range opts.Listeners {
			properties["listeners"] += "," + l.Name + "://" + l.Addr
			properties["advertised.listeners"] += "," + l.Name + "://" + l.Advertised
			properties["listener.security.protocol.map"] += "," + l.Name + ":" + l.Protocol
		}
	}
	return properties
}

func (n *kafkaNode) start(ctx context.Context) error {
	process, err := StartProcess(n.java.command(context.WithoutCancel(ctx), "kafka.Kafka", n.config))
	if err == nil {
		n.process = process
	}
	return err
}

func (n *kafkaNode) waitReady(ctx context.Context) error {
	return n.process.WaitLog(ctx, "Kafka Server started")
}

func (n *kafkaNode) close() {
	if n.process != nil {
		n.process.Kill()
	}
	n.client.Release()
	n.internal.Release()
	n.controller.Release()
}

// java is the arguments that put Kafka's jars on a JVM's class path.
type java []string

func newJava(ctx context.Context, flags []string) (java, error) {
	jars, err := FetchJars(ctx, "kafka")
	if flags == nil {
		flags = []string{"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}
	}
	return slices.Concat(flags, []string{"-cp", filepath.Join(jars, "lib", "*")}), err
}

func (j java) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "java", slices.Concat(j, args)...)
}

// writeProperties writes a Java properties file of defaults and what overrides them.
func writeProperties(path string, defaults, overrides map[string]string) error {
	maps.Copy(defaults, overrides)
	var text strings.Builder
	for name, value := range defaults {
		fmt.Fprintf(&text, "%s=%s\n", name, strings.ReplaceAll(value, `\`, `\\`))
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}
