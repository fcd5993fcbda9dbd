package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/sink"
	"example.com/walpost/sink/kafka"
	"example.com/walpost/sink/nats"
	"example.com/walpost/sink/ordered"
	"example.com/walpost/sink/pulsar"
	"example.com/walpost/sink/rabbitmq"
	"example.com/walpost/sink/sqs"
)

// sinkName is --sink. Left out, it means Kafka.
type sinkName string

func (n *sinkName) UnmarshalText(text []byte) error {
	*n = sinkName(strings.ToLower(strings.TrimSpace(string(text))))
	if *n != "" && *n != "kafka" && n.driver().broker == nil {
		return errors.New("expected kafka, rabbitmq, nats, sqs or pulsar; the address goes in --brokers")
	}
	return nil
}

// driver is a sink's package.
type driver struct {
	broker     func(ordered.Config) (ordered.Broker, error) // nil for Kafka, which has flags of its own
	checkTopic func(string) error
}

func (n sinkName) driver() driver {
	switch n {
	case "rabbitmq":
		return driver{rabbitmq.New, rabbitmq.CheckTopic}
	case "nats":
		return driver{nats.New, nats.CheckTopic}
	case "sqs":
		return driver{sqs.New, sqs.CheckTopic}
	case "pulsar":
		return driver{pulsar.New, pulsar.CheckTopic}
	}
	return driver{nil, kafka.CheckTopic}
}

func (n sinkName) isKafka() bool { return n.driver().broker == nil }

// checkRule returns an error if --topic is one name, and the sink has no such names.
// Kafka's rule is applied to every --topic as it is parsed.
func (n sinkName) checkRule(rule string) error {
	if rule = strings.TrimSpace(rule); n.isKafka() || rule == "" || strings.Contains(rule, "{") {
		return nil
	}
	return n.checkTopic(rule)
}

func (n sinkName) checkTopic(name string) error {
	if err := n.driver().checkTopic(name); err != nil {
		return exit.Config("--topic: %w", err)
	}
	return nil
}

type sinkFlag struct {
	Sink sinkName `group:"Broker" enum:",kafka,rabbitmq,nats,sqs,pulsar" default:"" placeholder:"NAME" help:"kafka, rabbitmq, nats, sqs or pulsar. Default: kafka."`
}

type brokerFlags struct {
	sinkFlag
	Brokers          names  `group:"Broker" placeholder:"ADDRESS,..." help:"The brokers' addresses or URLs. Default: the sink's usual one; Kafka's is 127.0.0.1:9092."`
	Compression      string `group:"Broker" enum:"none,gzip,snappy,lz4,zstd" default:"none" help:"Kafka: none, gzip, snappy, lz4 or zstd."`
	CreateTopics     bool   `group:"Broker" help:"Kafka: create missing topics, even if the broker would not."`
	TopicPartitions  int32  `group:"Broker" placeholder:"N" help:"Partitions of a created topic. Default: the broker's."`
	TopicReplication int16  `group:"Broker" placeholder:"N" help:"Replicas of a created topic. Default: the broker's."`
	RabbitmqExchange string `group:"Broker" placeholder:"NAME" help:"RabbitMQ: the exchange to publish to. Default: amq.topic."`
	kafkaSecurityFlags
	brokerSecurityFlags
}

// of returns the flags for the sink that the settings name, which may be the stored one.
func (f brokerFlags) of(s checkpoint.Settings) brokerFlags {
	f.Sink, f.RabbitmqExchange = sinkName(s.Sink), s.Exchange
	return f
}

func (f brokerFlags) kafkaConfig(partitioner string, exactlyOnce bool, log zerolog.Logger) kafka.Config {
	if f.Brokers == nil {
		f.Brokers = names{"127.0.0.1:9092"}
	}
	return kafka.Config{
		Brokers: f.Brokers, Compression: f.Compression, Partitioner: partitioner, ExactlyOnce: exactlyOnce, Log: log, Security: f.security(),
		CreateTopics: f.CreateTopics, TopicPartitions: f.TopicPartitions, TopicReplication: f.TopicReplication,
	}
}

// other returns the broker of a sink that is not Kafka.
func (f brokerFlags) other() (ordered.Broker, error) {
	if splitsPassword(f.Brokers) {
		return nil, exit.Config("--brokers is split at commas: write a comma in a password as %%2C, and give each address that has credentials its scheme")
	}
	cfg := f.access(f.Brokers)
	cfg.Exchange = f.RabbitmqExchange
	return f.Sink.driver().broker(cfg)
}

// splitsPassword reports whether a list seems cut inside a URL's credentials. Their
// first part would be taken for a host and port, and be shown in errors.
func splitsPassword(addresses []string) bool {
	return len(addresses) > 1 && slices.ContainsFunc(addresses[1:], func(a string) bool { return strings.Contains(a, "@") && !strings.Contains(a, "://") })
}

func (f brokerFlags) opener(partitioner string, exactlyOnce bool, log zerolog.Logger, reg prometheus.Registerer) (sink.Opener, error) {
	refused := f.unhonoured(exactlyOnce)
	if !f.Sink.isKafka() {
		broker, err := f.other()
		return ordered.Open(broker), errors.Join(refused, err)
	}
	opener, err := kafka.New(f.kafkaConfig(partitioner, exactlyOnce, log), reg)
	return opener, errors.Join(refused, err)
}
