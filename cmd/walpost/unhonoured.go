package main

import (
	"errors"
	"os"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
)

// option is a flag that only some sinks or sources can honour.
type option struct {
	name   string
	given  bool
	advice string
}

const leaveOut = "leave it out"

// refuse returns an error for each of the options that is given.
func refuse(owners string, options ...option) (refused error) {
	for _, o := range options {
		if o.given {
			refused = errors.Join(refused, exit.Config("%s is only for %s: %s", o.name, owners, o.advice))
		}
	}
	return refused
}

// refuseKafkas is refuse for options that only Kafka has.
func (n sinkName) refuseKafkas(options ...option) error {
	if n.isKafka() {
		return nil
	}
	return refuse("Kafka, not for --sink "+string(n), options...)
}

// unhonoured returns an error for each flag that is another sink's.
func (f brokerFlags) unhonoured(exactlyOnce bool) error {
	exchange := refuse("--sink rabbitmq", option{"--rabbitmq-exchange", f.RabbitmqExchange != "" && f.Sink != "rabbitmq", leaveOut})
	if f.Sink.isKafka() {
		return errors.Join(exchange, refuse("a --sink other than kafka",
			option{"--broker-tls", f.BrokerTLS, "use --kafka-tls"},
			option{"--broker-ca-file", f.BrokerCAFile != "", "use --kafka-ca-file"},
			option{"--broker-cert-file", f.BrokerCertFile != "", "use --kafka-cert-file"},
			option{"--broker-key-file", f.BrokerKeyFile != "", "use --kafka-key-file"},
			option{"--broker-user", f.BrokerUser != "", "use --kafka-user"},
			option{"--broker-password-file", f.BrokerPasswordFile != "", "use --kafka-password-file"},
			option{brokerPassword, os.Getenv(brokerPassword) != "", "use " + kafkaPassword},
			option{"--broker-token-file", f.BrokerTokenFile != "", "use --kafka-sasl oauthbearer"},
		))
	}
	const create = "create the topics in the broker"
	return errors.Join(exchange, f.Sink.refuseKafkas(
		option{"--delivery exactly-once", exactlyOnce, "leave it out, and have consumers drop duplicates by id"},
		option{"--compression", f.Compression != "none", leaveOut},
		option{"--create-topics", f.CreateTopics, create},
		option{"--topic-partitions", f.TopicPartitions != 0, create},
		option{"--topic-replication", f.TopicReplication != 0, create},
		option{"--kafka-tls", f.KafkaTLS != nil && *f.KafkaTLS, "use --broker-tls"},
		option{"--kafka-ca-file", f.KafkaCAFile != "", "use --broker-ca-file"},
		option{"--kafka-cert-file", f.KafkaCertFile != "", "use --broker-cert-file"},
		option{"--kafka-key-file", f.KafkaKeyFile != "", "use --broker-key-file"},
		option{"--kafka-sasl", f.KafkaSASL != "", leaveOut},
		option{"--kafka-user", f.KafkaUser != "", "use --broker-user"},
		option{"--kafka-password-file", f.KafkaPasswordFile != "", "use --broker-password-file"},
		option{kafkaPassword, os.Getenv(kafkaPassword) != "", "use " + brokerPassword},
		option{"--kafka-oauth-url", f.KafkaOauthURL != "", "use --broker-token-file, if the sink takes a token"},
		option{"--kafka-oauth-scope", f.KafkaOauthScope != nil, leaveOut},
		option{"--kafka-oauth-extension", f.KafkaOauthExtension != nil, leaveOut},
	))
}

func kafkaOnly(s checkpoint.Settings) []option {
	return []option{
		{"--partitioner", s.Partitioner != "" && s.Partitioner != "java", leaveOut},
		{"--cloudevents", s.CloudEvents.On(), "it names headers by CloudEvents' Kafka binding, so add this broker's with --header or the headers column"},
	}
}
