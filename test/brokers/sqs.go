package brokers

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/sync/errgroup"

	"example.com/walpost/internal/secret"
	"example.com/walpost/test/testbed"
)

const (
	motoVersion   = "5.2.7"
	pythonVersion = "3.15" // as in .python-version
	motoAccount   = "123456789012"
	motoRegion    = "us-east-1"
	motoKey       = "made-up-key-id"
	motoSecret    = "made-up-secret-key"
)

// SQSEnv is an environment in which the AWS SDK has made-up credentials, and
// looks for nothing else: no file, no profile and no metadata service.
func SQSEnv() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + motoKey, "AWS_SECRET_ACCESS_KEY=" + motoSecret, "AWS_REGION=" + motoRegion,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_DEFAULT_PROFILE=", "AWS_DEFAULT_REGION=", "AWS_CA_BUNDLE=",
		"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=",
	}
}

// moto is an emulator of SQS. It accepts any credentials, and its queues are only
// in memory, so Kill and Start cut and restore the way to it and leave it running.
type moto struct {
	opts    Options
	scheme  string
	port    testbed.Port
	proxy   *testbed.Proxy
	process *testbed.Process
	api     *sqs.Client
}

// StartSQS returns once the emulator serves.
func StartSQS(ctx context.Context, opts Options) (Server, error) {
	m := &moto{opts: opts, scheme: "http"}
	if err := m.launch(ctx); err != nil {
		m.Close()
		return nil, fmt.Errorf("start moto: %w", err)
	}
	return m, nil
}

// fetchMoto returns a Python that has moto. Its "server" extra would add what only other services need.
func fetchMoto(ctx context.Context) (string, error) {
	dir, err := testbed.FetchOnce("moto-"+motoVersion+"-python"+pythonVersion, func(dir string) error {
		if err := testbed.Run(exec.CommandContext(ctx, "python"+pythonVersion, "-m", "venv", dir)); err != nil {
			return fmt.Errorf("install Python %s with its venv module: %w", pythonVersion, err)
		}
		return testbed.Run(exec.CommandContext(ctx, filepath.Join(dir, "bin", "python"), "-m", "pip", "install", "--quiet", "--no-compile",
			"moto=="+motoVersion, "flask==3.1.3", "flask-cors==6.1.0"))
	})
	return filepath.Join(dir, "bin", "python"), err
}

func (m *moto) launch(ctx context.Context) error {
	python, err := fetchMoto(ctx)
	if err != nil {
		return err
	}
	trust, err := secret.TLSFiles{CA: m.opts.CAFile}.Config()
	if err != nil {
		return err
	}
	if m.port, err = testbed.ReservePort(); err != nil {
		return err
	}
	if m.proxy, err = testbed.StartProxy(m.port.Addr()); err != nil {
		return err
	}
	cmd := exec.Command(python, "-m", "moto.server", "--host", "127.0.0.1", "--port", strconv.Itoa(m.port.Number))
	cmd.Env = slices.DeleteFunc(SQSEnv(), func(v string) bool { return strings.HasSuffix(v, "=") }) // to boto, empty is not unset
	if m.opts.CertFile != "" {
		m.scheme = "https"
		cmd.Args = append(cmd.Args, "--ssl-cert", m.opts.CertFile, "--ssl-key", m.opts.KeyFile)
	}
	if m.process, err = testbed.StartProcess(cmd); err != nil {
		return err
	}
	m.api = sqs.New(sqs.Options{
		BaseEndpoint: new(m.scheme + "://" + m.port.Addr()), Region: motoRegion, Retryer: aws.NopRetryer{}, Logger: logging.Nop{},
		Credentials: credentials.NewStaticCredentialsProvider(motoKey, motoSecret, ""),
		HTTPClient:  &http.Client{Transport: &http.Transport{TLSClientConfig: trust}},
	})
	return m.process.Await(ctx, "moto to serve", func(ctx context.Context) bool {
		_, err := m.api.ListQueues(ctx, &sqs.ListQueuesInput{})
		return err == nil
	})
}

func (m *moto) Flags() []string {
	flags := []string{"--sink", "sqs", "--brokers", m.scheme + "://" + m.proxy.Addr()}
	if m.opts.CAFile != "" {
		flags = append(flags, "--broker-ca-file", m.opts.CAFile)
	}
	return flags
}

func (*moto) Env() []string { return SQSEnv() }

func (m *moto) Proxy() *testbed.Proxy { return m.proxy }

func (*moto) Topic(name string) string { return name + ".fifo" }

func (m *moto) url(queue string) *string {
	return new(m.scheme + "://" + m.port.Addr() + "/" + motoAccount + "/" + queue)
}

// Create makes a standard queue of a name that does not end in .fifo.
func (m *moto) Create(ctx context.Context, topic string) error {
	attributes := map[string]string{}
	if strings.HasSuffix(topic, ".fifo") {
		attributes["FifoQueue"] = "true"
	}
	if m.opts.MaxBytes > 0 {
		attributes["MaximumMessageSize"] = strconv.Itoa(m.opts.MaxBytes)
	}
	_, err := m.api.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &topic, Attributes: attributes})
	return err
}

func (m *moto) Count(ctx context.Context, topic string) (int64, error) {
	const count = types.QueueAttributeNameApproximateNumberOfMessages // moto's is exact
	out, err := m.api.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: m.url(topic), AttributeNames: []types.QueueAttributeName{count}})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(out.Attributes[string(count)], 10, 64)
}

func (m *moto) Read(ctx context.Context, topic string) ([]Message, error) {
	var all []Message
	for {
		out, err := m.api.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl: m.url(topic), MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		if err != nil || len(out.Messages) == 0 {
			return all, err
		}
		done := &sqs.DeleteMessageBatchInput{QueueUrl: m.url(topic)}
		for _, received := range out.Messages {
			message, err := fromSQS(received)
			if err != nil {
				return all, err
			}
			all = append(all, message)
			done.Entries = append(done.Entries, types.DeleteMessageBatchRequestEntry{Id: received.MessageId, ReceiptHandle: received.ReceiptHandle})
		}
		if _, err := m.api.DeleteMessageBatch(ctx, done); err != nil {
			return all, err
		}
	}
}

// fromSQS reads a message as the docs tell a consumer to.
func fromSQS(received types.Message) (Message, error) {
	id, _, _ := strings.Cut(received.Attributes["MessageDeduplicationId"], ".") // a fingerprint follows
	m := Message{ID: id, Value: []byte(*received.Body), Headers: map[string]string{}}
	for name, value := range received.MessageAttributes {
		m.Headers[name] = aws.ToString(value.StringValue) + string(value.BinaryValue)
	}
	take := func(name string) string {
		defer delete(m.Headers, name)
		return m.Headers[name]
	}
	switch group := received.Attributes["MessageGroupId"]; {
	case !strings.HasPrefix(group, "walpost."):
		m.Key = &group
	case !strings.HasPrefix(group, "walpost.none."):
		m.Key = new(take("key"))
	}
	var err error
	switch {
	case take("walpost-tombstone") == "true":
		m.Value = nil
	case take("walpost-empty") == "true":
		m.Value = []byte{}
	case take("walpost-base64") == "payload":
		if m.Value, err = base64.StdEncoding.DecodeString(*received.Body); err != nil {
			return m, err
		}
	}
	more, err := url.ParseQuery(take("walpost-headers"))
	for name, values := range more {
		m.Headers[name] = values[len(values)-1]
	}
	return m, err
}

func (m *moto) Publish(ctx context.Context, topic string, messages []Message) error {
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(32)
	for ten := range slices.Chunk(messages, 10) {
		requests.Go(func() error {
			in := &sqs.SendMessageBatchInput{QueueUrl: m.url(topic)}
			for i, message := range ten {
				attributes := map[string]types.MessageAttributeValue{}
				for name, value := range message.Headers {
					attributes[name] = types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
				}
				entry := types.SendMessageBatchRequestEntry{
					Id: new(strconv.Itoa(i)), MessageBody: new(string(message.Value)), MessageAttributes: attributes,
					MessageDeduplicationId: &message.ID, MessageGroupId: message.Key,
				}
				if message.ID == "" {
					entry.MessageDeduplicationId = new(rand.Text())
				}
				if message.Key == nil {
					entry.MessageGroupId = entry.MessageDeduplicationId
				}
				in.Entries = append(in.Entries, entry)
			}
			out, err := m.api.SendMessageBatch(ctx, in)
			if err == nil && len(out.Successful) != len(ten) {
				return fmt.Errorf("moto took %d of %d messages", len(out.Successful), len(ten))
			}
			return err
		})
	}
	return requests.Wait()
}

func (m *moto) Kill() { m.proxy.Refuse() }

func (m *moto) Start(context.Context) error { return m.proxy.Listen() }

func (m *moto) Close() {
	if m.proxy != nil {
		m.proxy.Close()
	}
	if m.process != nil {
		m.process.Kill()
	}
	m.port.Release()
}
