package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/exit"
)

// check parses doctor's flags, which include run's, and checks them as it does
// before it connects to anything.
func check(t *testing.T, flags string) error {
	t.Helper()
	parsed, err := newParser(t.Context()).Parse(append([]string{"doctor"}, strings.Fields(flags)...))
	require.NoError(t, err)
	c := parsed.Selected().Target.Addr().Interface().(*doctorCmd)
	settings, settingsErr := c.settings()
	_, brokerErr := c.broker(settings)
	return errors.Join(settingsErr, brokerErr)
}

var otherSinks = []string{"rabbitmq", "nats", "sqs", "pulsar"}

func TestSinkInAnyLetterCase(t *testing.T) {
	t.Setenv("AWS_REGION", "eu-west-1")
	for _, name := range []string{"Kafka", "RabbitMQ", "NATS", "SQS", "Pulsar"} {
		require.NoError(t, check(t, "--sink "+name), name)
	}
	_, err := newParser(t.Context()).Parse([]string{"run", "--sink", "redis"})
	require.ErrorContains(t, err, "rabbitmq")
}

// The flags come from the parser, so that a new one cannot be forgotten.
func TestEverySecurityFlagIsRefusedByTheOtherSinks(t *testing.T) {
	tried := 0
	for _, command := range newParser(t.Context()).Model.Leaves(true) {
		for _, f := range command.Flags {
			owner, _, _ := strings.Cut(f.Name, "-")
			flag := "--" + f.Name
			if !f.IsBool() {
				flag += " a=b"
			}
			for _, name := range map[string][]string{"kafka": otherSinks, "broker": {"kafka"}, "rabbitmq": {"kafka", "nats"}}[owner] {
				require.ErrorContains(t, check(t, "--sink "+name+" "+flag), "--"+f.Name+" is only for")
				tried++
			}
		}
	}
	require.NotZero(t, tried)
}

func TestUnhonouredOptionsComeInOneMessage(t *testing.T) {
	t.Setenv(kafkaPassword, "hush")
	options := []string{
		"--delivery exactly-once", "--compression lz4", "--create-topics", "--topic-partitions 3", "--topic-replication 3",
		"--partitioner sarama", "--cloudevents", "--compare",
	}
	for _, name := range otherSinks {
		err := check(t, "--sink "+name+" "+strings.Join(options, " "))
		require.Equal(t, exit.BadConfig, exit.Code(err))
		for _, o := range append(options, brokerPassword) {
			require.ErrorContains(t, err, strings.Fields(o)[0])
		}
		require.NotContains(t, err.Error(), "hush")
	}
}

func TestSetupAndTailRefuseWhatRunWould(t *testing.T) {
	for args, want := range map[string]string{
		"setup --source poll --backfill all":     "cannot honour --backfill all",
		"setup --source poll --publication p":    "cannot honour --publication",
		"setup --sink nats --partitioner sarama": "--partitioner is only for Kafka",
		"tail --sink nats --cloudevents":         "--cloudevents is only for Kafka",
	} {
		// The URL does not parse, so that nothing is dialled if a check is missing.
		command, err := newParser(t.Context()).Parse(strings.Fields(args + " --database-url postgres://:x"))
		if err == nil {
			err = command.Run()
		}
		require.ErrorContains(t, err, want)
	}
}

func TestTopicRuleIsTheSinks(t *testing.T) {
	const rule = " --topic persistent://shop/orders/{aggregate_type}"
	require.NoError(t, check(t, "--sink pulsar"+rule))
	require.ErrorContains(t, check(t, rule), "Kafka topic")
	require.ErrorContains(t, check(t, "--sink pulsar --topic a/{b"), "braces")
	require.ErrorContains(t, check(t, "--sink nats --topic orders.*"), "--topic")
}

func TestAddressesAreNeverShownWithTheirCredentials(t *testing.T) {
	for name, scheme := range map[string]string{"kafka": "amqp", "rabbitmq": "amqp", "nats": "nats", "sqs": "https", "pulsar": "pulsar"} {
		for _, address := range []string{
			scheme + "://u:hush@127.0.0.1:port", scheme + "://u:hush%@127.0.0.1", scheme + "://u:hush,x@127.0.0.1", scheme + "://u:hush/x@127.0.0.1",
			"u:hush@127.0.0.1:port", "u:hush,x@127.0.0.1", "ftp://u:hush@127.0.0.1",
		} {
			err := check(t, "--sink "+name+" --brokers "+address)
			require.Equal(t, exit.BadConfig, exit.Code(err), "%s %s", name, address)
			require.NotContains(t, err.Error(), "hush", name)
		}
	}
	for _, stray := range []string{"amqp://u:hush@host", "nats://hush@host", "u:hush@host:5672", "amqp://u:a@hush@host"} {
		for _, args := range [][]string{{"run", stray}, {"run", "--sink", stray}, {"run", "--broker", stray}, {"run", "--broker=" + stray}} {
			_, err := newParser(t.Context()).Parse(args)
			require.NotContains(t, usageError(err), "hush")
		}
	}
}
