package main

import (
	"os"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/secret"
	"example.com/walpost/sink/kafka"
	"example.com/walpost/sink/ordered"
)

// databaseSecurityFlags add what a libpq connection string cannot say.
type databaseSecurityFlags struct {
	DatabasePasswordFile string `group:"Postgres" placeholder:"FILE" help:"File with the password, read for each connection."`
}

func (f databaseSecurityFlags) secure(database *pgx.ConnConfig) error {
	if f.DatabasePasswordFile == "" {
		return nil
	}
	return pg.UsePasswordFile(database, f.DatabasePasswordFile)
}

// A password has a variable and no flag, which ps and usage errors would show.
const (
	kafkaPassword  = "WALPOST_KAFKA_PASSWORD"
	brokerPassword = "WALPOST_BROKER_PASSWORD"
)

type kafkaSecurityFlags struct {
	KafkaTLS            *bool  `group:"Kafka security" name:"kafka-tls" help:"Use TLS. Implied by the next three."`
	KafkaCAFile         string `group:"Kafka security" name:"kafka-ca-file" placeholder:"FILE" help:"PEM file of the brokers' CA. Default: the system's CAs."`
	KafkaCertFile       string `group:"Kafka security" placeholder:"FILE" help:"PEM client certificate, for mutual TLS."`
	KafkaKeyFile        string `group:"Kafka security" placeholder:"FILE" help:"Its PEM key."`
	KafkaSASL           string `group:"Kafka security" name:"kafka-sasl" placeholder:"MECHANISM" help:"plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam."`
	KafkaUser           string `group:"Kafka security" placeholder:"NAME" help:"SASL user, or OAuth client id."`
	KafkaPasswordFile   string `group:"Kafka security" placeholder:"FILE" help:"File with its password or client secret. Or set WALPOST_KAFKA_PASSWORD."`
	KafkaOauthURL       string `group:"Kafka security" placeholder:"URL" help:"OAuth token endpoint."`
	KafkaOauthScope     names  `group:"Kafka security" placeholder:"SCOPE" help:"Scope to ask for. Repeatable."`
	KafkaOauthExtension pairs  `group:"Kafka security" placeholder:"NAME=VALUE" help:"SASL extension to send with the token. Repeatable."`
}

func (f kafkaSecurityFlags) security() kafka.Security {
	return kafka.Security{
		TLS: f.KafkaTLS, Files: secret.TLSFiles{Flag: "--kafka", CA: f.KafkaCAFile, Cert: f.KafkaCertFile, Key: f.KafkaKeyFile},
		SASL: f.KafkaSASL, User: f.KafkaUser, Password: os.Getenv(kafkaPassword), PasswordFile: f.KafkaPasswordFile,
		OAuthURL: f.KafkaOauthURL, OAuthScopes: f.KafkaOauthScope, OAuthExtensions: f.KafkaOauthExtension,
	}
}

// brokerSecurityFlags serve every sink but Kafka.
type brokerSecurityFlags struct {
	BrokerTLS          bool   `group:"Security of other sinks" name:"broker-tls" help:"Use TLS. Implied by the next three, and by a URL's scheme."`
	BrokerCAFile       string `group:"Security of other sinks" name:"broker-ca-file" placeholder:"FILE" help:"PEM file of the broker's CA. Default: the system's CAs."`
	BrokerCertFile     string `group:"Security of other sinks" placeholder:"FILE" help:"PEM client certificate, for mutual TLS."`
	BrokerKeyFile      string `group:"Security of other sinks" placeholder:"FILE" help:"Its PEM key."`
	BrokerUser         string `group:"Security of other sinks" placeholder:"NAME" help:"User name."`
	BrokerPasswordFile string `group:"Security of other sinks" placeholder:"FILE" help:"File with its password. Or set WALPOST_BROKER_PASSWORD."`
	BrokerTokenFile    string `group:"Security of other sinks" placeholder:"FILE" help:"File with a token, in place of a user and password."`
}

func (f brokerSecurityFlags) access(addresses []string) ordered.Config {
	return ordered.Config{
		Addresses: addresses, TLS: f.BrokerTLS,
		Files: secret.TLSFiles{Flag: "--broker", CA: f.BrokerCAFile, Cert: f.BrokerCertFile, Key: f.BrokerKeyFile},
		User:  f.BrokerUser, Password: os.Getenv(brokerPassword), PasswordFile: f.BrokerPasswordFile, TokenFile: f.BrokerTokenFile,
	}
}
