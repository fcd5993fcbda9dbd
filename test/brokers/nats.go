package brokers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"example.com/walpost/test/testbed"
)

const (
	natsVersion            = "v2.15.4"
	natsUser, natsPassword = "walpost", "nats-test-password"
)

// NATSProcess is a nats-server, and no client.
type NATSProcess struct {
	program, dir string
	port         testbed.Port
	process      *testbed.Process
	jetStream    bool
}

// StartNATSProcess starts a server with JetStream, whose configuration file ends with config.
func StartNATSProcess(ctx context.Context, config string) (*NATSProcess, error) {
	return startNATSProcess(ctx, true, config)
}

// StartNATSLeaf starts a leaf node without JetStream. hub is where another server listens for leaf nodes.
func StartNATSLeaf(ctx context.Context, hub string) (*NATSProcess, error) {
	return startNATSProcess(ctx, false, fmt.Sprintf(`leafnodes { remotes: [{url: "nats://%s"}] }`, hub))
}

func startNATSProcess(ctx context.Context, jetStream bool, config string) (*NATSProcess, error) {
	bin, err := testbed.FetchOnce("nats-server-"+natsVersion, func(dir string) error {
		cmd := exec.CommandContext(ctx, "go", "install", "github.com/nats-io/nats-server/v2@"+natsVersion)
		cmd.Env = append(os.Environ(), "GOBIN="+dir)
		return testbed.Run(cmd)
	})
	if err != nil {
		return nil, fmt.Errorf("build nats-server: %w", err)
	}
	n := &NATSProcess{program: filepath.Join(bin, "nats-server"), jetStream: jetStream}
	if n.port, err = testbed.ReservePort(); err != nil {
		return nil, err
	}
	if n.dir, err = os.MkdirTemp("", "walpost-nats-"); err == nil {
		err = n.configure(config)
	}
	if err == nil {
		err = n.Start(ctx)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *NATSProcess) configure(config string) error {
	if n.jetStream {
		config = fmt.Sprintf("jetstream { store_dir: %q }\n%s", n.dir, config)
	}
	text := fmt.Sprintf("listen: %q\n%s\n", n.Addr(), config)
	return os.WriteFile(filepath.Join(n.dir, "nats.conf"), []byte(text), 0o600)
}

// Reload replaces the config that the server was started with. It applies once.
func (n *NATSProcess) Reload(ctx context.Context, config string) error {
	if err := errors.Join(n.configure(config), n.process.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	return n.process.WaitLog(ctx, "Reloaded server configuration")
}

// Addr returns the server's own host:port.
func (n *NATSProcess) Addr() string { return n.port.Addr() }

// Start returns once the server accepts clients.
func (n *NATSProcess) Start(ctx context.Context) error {
	process, err := testbed.StartProcess(exec.Command(n.program, "--config", filepath.Join(n.dir, "nats.conf")))
	if err != nil {
		return err
	}
	n.process = process
	return process.WaitLog(ctx, "Server is ready")
}

// Kill is kill -9.
func (n *NATSProcess) Kill() {
	if n.process != nil {
		n.process.Kill()
	}
}

// Close stops the server and deletes its data.
func (n *NATSProcess) Close() {
	n.Kill()
	n.port.Release()
	_ = os.RemoveAll(n.dir)
}

// natsServer keeps each topic in a stream of its own.
type natsServer struct {
	*NATSProcess
	proxy      *testbed.Proxy
	flags, env []string
	js         jetstream.JetStream

	mu   sync.Mutex
	read map[string]uint64 // by topic, the last sequence that Read has returned
}

// StartNATS returns once the server serves.
func StartNATS(ctx context.Context, opts Options) (Server, error) {
	s := &natsServer{read: map[string]uint64{}}
	config := ""
	options := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(10 * time.Millisecond), nats.ReconnectJitter(0, 0)}
	if opts.MaxBytes > 0 {
		config += fmt.Sprintf("max_payload: %d\n", opts.MaxBytes)
	}
	if opts.CAFile != "" {
		config += fmt.Sprintf("tls { cert_file: %q, key_file: %q }\nauthorization { user: %q, password: %q }\n", opts.CertFile, opts.KeyFile, natsUser, natsPassword)
		options = append(options, nats.RootCAs(opts.CAFile), nats.UserInfo(natsUser, natsPassword))
		s.flags = []string{"--broker-ca-file", opts.CAFile, "--broker-user", natsUser}
		s.env = []string{"WALPOST_BROKER_PASSWORD=" + natsPassword}
	}
	var err error
	if s.NATSProcess, err = StartNATSProcess(ctx, config); err != nil {
		return nil, err
	}
	conn, err := nats.Connect(s.Addr(), options...)
	if err == nil {
		s.js, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(8192))
	}
	if err == nil {
		s.proxy, err = testbed.StartProxy(s.Addr())
	}
	if err != nil {
		conn.Close()
		s.NATSProcess.Close()
		return nil, err
	}
	return s, nil
}

func (s *natsServer) Flags() []string {
	return append([]string{"--sink", "nats", "--brokers", "nats://" + s.proxy.Addr()}, s.flags...)
}

func (s *natsServer) Env() []string { return s.env }

func (s *natsServer) Proxy() *testbed.Proxy { return s.proxy }

func (*natsServer) Topic(name string) string { return name }

func natsStream(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

func (s *natsServer) Create(ctx context.Context, topic string) error {
	_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: natsStream(topic), Subjects: []string{topic}})
	return err
}

func (s *natsServer) Count(ctx context.Context, topic string) (int64, error) {
	stream, err := s.js.Stream(ctx, natsStream(topic))
	if err != nil {
		return 0, err
	}
	return int64(stream.CachedInfo().State.Msgs), nil
}

func (s *natsServer) Read(ctx context.Context, topic string) ([]Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	consumer, err := s.js.CreateConsumer(ctx, natsStream(topic), jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: s.read[topic] + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true,
	})
	if err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	defer func() { _ = s.js.DeleteConsumer(ctx, info.Stream, info.Name) }() // it also expires
	var messages []Message
	for len(messages) < int(info.NumPending) {
		batch, err := consumer.Fetch(min(int(info.NumPending)-len(messages), 1000))
		if err != nil {
			return nil, err
		}
		for m := range batch.Messages() {
			messages = append(messages, natsMessage(m))
		}
		if err := errors.Join(batch.Error(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	s.read[topic] += info.NumPending // nothing is deleted, so sequences have no gaps
	return messages, nil
}

func natsMessage(m jetstream.Msg) Message {
	message := Message{Value: m.Data(), Headers: map[string]string{}}
	for name, values := range m.Headers() {
		message.Headers[name] = values[0]
	}
	// An id that another event has taken is followed by a space and a fingerprint.
	message.ID = message.Headers[jetstream.MsgIDHeader]
	if id := message.Headers["id"]; strings.HasPrefix(message.ID, id+" ") {
		message.ID = id
	}
	if key, ok := message.Headers["key"]; ok {
		message.Key = &key
	}
	return message
}

func (s *natsServer) Publish(ctx context.Context, topic string, messages []Message) error {
	acks := make([]jetstream.PubAckFuture, len(messages))
	for i, m := range messages {
		header := nats.Header{jetstream.MsgIDHeader: {m.ID}}
		for name, value := range m.Headers {
			header.Set(name, value)
		}
		if m.Key != nil {
			header.Set("key", *m.Key)
		}
		var err error
		acks[i], err = s.js.PublishMsgAsync(&nats.Msg{Subject: topic, Header: header, Data: m.Value}, jetstream.WithStallWait(testbed.Patience))
		if err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *natsServer) Start(ctx context.Context) error {
	if err := s.NATSProcess.Start(ctx); err != nil {
		return err
	}
	return testbed.Retry(ctx, "the test's own connection to NATS", func(context.Context) error {
		return s.js.Conn().FlushTimeout(time.Second)
	})
}

func (s *natsServer) Close() {
	s.js.Conn().Close()
	s.proxy.Close()
	s.NATSProcess.Close()
}
