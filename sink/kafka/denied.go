package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// localFault is a failure to get our own credentials. Its text holds the fix.
type localFault struct{ error }

// credentialsRefused reports whether a broker has judged our credentials, and said no.
func credentialsRefused(err error) bool {
	return errors.Is(err, kerr.SaslAuthenticationFailed) || strings.Contains(err.Error(), "OAUTHBEARER authentication failed")
}

// fix is the cure for a failure that lies with TLS or SASL, and otherwise empty.
func (a *access) fix(err error) string {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, local := errors.AsType[localFault](err)
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case local:
		return "the next attempt reads it afresh"
	case unknownCA:
		return "give --kafka-ca-file the PEM file of the CA that signed the broker's certificate"
	case wrongName:
		return "--brokers and the broker's advertised.listeners must use a name that its certificate has"
	case unverified:
		return "renew the broker's certificate or the CA in --kafka-ca-file, and check this machine's clock"
	case says("remote error: tls"):
		return "the broker refused the TLS handshake: if it wants a client certificate, give --kafka-cert-file and --kafka-key-file a current one from a CA that it trusts"
	case says("plaintext connection speaking to a tls endpoint"):
		return "this listener wants TLS: add --kafka-tls"
	case says("invalid large response size"): // the greeting of another protocol, read as a length
		return "what answers there is not Kafka: check the port in --brokers, or name that broker with --sink"
	case notTLS:
		return "this listener has no TLS: use the broker's TLS port in --brokers, " +
			"or remove --kafka-tls and the certificate flags, and any SSL:// in --brokers"
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return "this listener does not offer " + a.SASL + ": set --kafka-sasl to one of its sasl.enabled.mechanisms"
	case errors.Is(err, kerr.IllegalSaslState):
		return "this listener has no SASL: use the broker's SASL port in --brokers, or remove --kafka-sasl"
	case says("cannot determine the region"):
		return "the broker's name does not show its region: set AWS_REGION"
	case credentialsRefused(err):
		return a.credentialsFix()
	case hungUp || isAny(err, io.EOF, syscall.ECONNRESET, syscall.EPIPE):
		return a.hangUpFix()
	}
	return ""
}

func (a *access) credentialsFix() string {
	switch a.SASL {
	case saslOAuth:
		return "the broker refused the token: check --kafka-oauth-scope and --kafka-oauth-extension, and the issuer and audience that it expects"
	case saslMSK:
		return "check that the AWS identity that --kafka-sasl aws-msk-iam found is allowed kafka-cluster:Connect"
	}
	return "check --kafka-user, the password in " + passwordSources + ", and that the user has one for --kafka-sasl " + a.SASL
}

// hangUpFix lists what a listener may want, since it closes the connection without saying.
func (a *access) hangUpFix() string {
	doubts := []string{"wants TLS (--kafka-tls)"}
	if a.encrypted {
		doubts = []string{
			"has no TLS (remove --kafka-tls and the certificate flags, and any SSL:// in --brokers)",
			"wants a client certificate that it trusts (--kafka-cert-file)",
		}
	}
	if a.SASL == "" {
		doubts = append(doubts, "wants SASL (--kafka-sasl)")
	}
	return "check that Kafka is up, and whether the listener in --brokers " + strings.Join(doubts, " or ")
}
