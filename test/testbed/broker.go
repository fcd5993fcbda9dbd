package testbed

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// BrokerKind chooses between kfake and Apache Kafka.
type BrokerKind string

// The kinds of broker. The zero value follows WALPOST_TEST_BROKER.
const (
	Fake  BrokerKind = "kfake"
	Kafka BrokerKind = "kafka"
)

// BrokerOptions may be left empty: one node that creates topics of three partitions on demand.
type BrokerOptions struct {
	Kind         BrokerKind
	Nodes        int               // with three, topics have three replicas and need two
	OneVoter     bool              // only the first node of Apache Kafka is a controller
	Partitions   int               // of a topic created on demand
	NoAutoCreate bool              // refuse to create topics on demand
	Proxied      bool              // put a proxy before each node of Apache Kafka; kfake always has them
	Properties   map[string]string // server.properties; Kafka's listener for Addrs is named CLIENT
	JVM          []string          // replaces Kafka's JVM flags, which favour a quick start
	Listeners    []Listener        // further ones, on the first node of Apache Kafka
	FakeOptions  []kfake.Opt
}

// Listener is one more way in to a node.
type Listener struct{ Name, Protocol, Addr, Advertised string }

// Broker is a Kafka cluster of either kind. Its own clients (Admin, Client and
// consumers) go around the proxies, so a test can look while the relay is cut off.
type Broker struct {
	Addrs   []string       // what the relay dials
	Proxies []*Proxy       // one per node, or none
	Fake    *kfake.Cluster // for injecting faults; nil on Apache Kafka
	Admin   *kadm.Client

	direct []kgo.Opt
	nodes  []*kafkaNode // none on kfake
	dir    string
}

// StartBroker returns once every node serves clients.
func StartBroker(ctx context.Context, opts BrokerOptions) (*Broker, error) {
	if opts.Kind == "" {
		opts.Kind = BrokerKind(os.Getenv("WALPOST_TEST_BROKER"))
	}
	opts.Nodes = max(opts.Nodes, 1)
	if opts.Partitions == 0 {
		opts.Partitions = 3
	}

	b := &Broker{}
	var err error
	switch opts.Kind {
	case Fake, "":
		err = b.startFake(opts)
	case Kafka:
		err = b.startKafka(ctx, opts)
	default:
		err = fmt.Errorf("WALPOST_TEST_BROKER is %q: expected %q or %q", opts.Kind, Fake, Kafka)
	}
	if err == nil {
		b.Admin, err = kadm.NewOptClient(b.direct...)
	}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("start the broker: %w", err)
	}
	return b, nil
}

// Brokers returns the value for --brokers.
func (b *Broker) Brokers() string { return strings.Join(b.Addrs, ",") }

// Client returns a new client, which the caller closes.
func (b *Broker) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts[:len(opts):len(opts)], b.direct...)...)
}

// CreateTopic returns once every partition has a leader that answers.
func (b *Broker) CreateTopic(ctx context.Context, topic string, partitions int, configs map[string]string) error {
	values := map[string]*string{}
	for name, value := range configs {
		values[name] = &value
	}
	if _, err := b.Admin.CreateTopic(ctx, int32(partitions), int16(min(len(b.Addrs), 3)), values, topic); err != nil {
		return fmt.Errorf("create topic %s: %w", topic, err)
	}
	return Retry(ctx, "the leaders of "+topic, func(ctx context.Context) error {
		_, err := b.EndOffset(ctx, topic)
		return err
	})
}

// EndOffset returns the sum of the topics' end offsets. It counts transaction
// markers and aborted records too.
func (b *Broker) EndOffset(ctx context.Context, topics ...string) (int64, error) {
	ends, err := b.Admin.ListEndOffsets(ctx, topics...)
	if err != nil {
		return 0, err
	}
	var sum int64
	ends.Each(func(o kadm.ListedOffset) { sum += o.Offset })
	return sum, ends.Error()
}

// Freeze makes every node hang until Thaw. Apache Kafka must be Proxied.
func (b *Broker) Freeze() { b.eachProxy((*Proxy).Freeze) }

// Thaw undoes Freeze.
func (b *Broker) Thaw() { b.eachProxy((*Proxy).Thaw) }

// Cut closes every client's connections. Apache Kafka must be Proxied.
func (b *Broker) Cut() { b.eachProxy((*Proxy).Cut) }

func (b *Broker) eachProxy(fn func(*Proxy)) {
	if len(b.Proxies) == 0 {
		panic("testbed: this broker was started without BrokerOptions.Proxied")
	}
	for _, p := range b.Proxies {
		fn(p)
	}
}

// KillNode is kill -9 for node i, counted from 0. A kfake node only becomes
// unreachable, and keeps the partitions it leads.
func (b *Broker) KillNode(i int) {
	if len(b.Proxies) > 0 {
		b.Proxies[i].Refuse()
	}
	if b.Fake == nil {
		b.nodes[i].process.Kill()
	}
}

// StartNode brings a killed node back with its data. It waits for the node to
// serve, which takes a majority of the nodes.
func (b *Broker) StartNode(ctx context.Context, i int) error {
	if b.Fake == nil {
		if err := b.nodes[i].start(ctx); err != nil {
			return err
		}
		if err := b.nodes[i].waitReady(ctx); err != nil {
			return err
		}
	}
	if len(b.Proxies) > 0 {
		return b.Proxies[i].Listen()
	}
	return nil
}

// Close stops the cluster and deletes its data.
func (b *Broker) Close() {
	if b.Admin != nil {
		b.Admin.Close()
	}
	for _, p := range b.Proxies {
		p.Close()
	}
	if b.Fake != nil {
		b.Fake.Close()
	}
	for _, n := range b.nodes {
		n.close()
	}
	_ = os.RemoveAll(b.dir)
}

// proxy puts a proxy before target and returns the address to advertise.
func (b *Broker) proxy(target string) (string, error) {
	p, err := StartProxy(target)
	if err != nil {
		return "", err
	}
	b.Proxies = append(b.Proxies, p)
	return p.Addr(), nil
}

// directOptions configures the testbed's own clients, which must see a new topic or leader soon.
func directOptions(seeds []string, more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(10*time.Millisecond))
}
