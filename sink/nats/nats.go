// Package nats delivers events to NATS JetStream.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"example.com/walpost/internal/exit"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
)

type broker struct {
	cfg     ordered.Config
	servers []string      // URLs less their credentials, so they may be shown
	login   *url.Userinfo // those credentials
	turn    atomic.Uint64

	discardedAt atomic.Int64 // when a stream was last found to have discarded events; see salt
	interests   interests
}

// New checks cfg.
func New(cfg ordered.Config) (ordered.Broker, error) {
	b := &broker{cfg: cfg}
	err := b.parseAddresses()
	if err == nil {
		_, err = b.options()
	}
	if err != nil {
		return nil, exit.Config("%w", err)
	}
	return b, nil
}

func (b *broker) parseAddresses() error {
	urls, err := b.cfg.URLs("nats", "tls", "ws", "wss")
	if err != nil {
		return err
	}
	for i, u := range urls {
		switch {
		case strings.Trim(u.Path, "/")+u.RawQuery != "":
			return ordered.AddressError(i, errors.New("has a path or options, which NATS does not take: end it with the port"))
		case b.login != nil && u.User != nil && b.login.String() != u.User.String():
			return errors.New("the addresses of --brokers hold different credentials: give the same in each, or only in one")
		}
		b.login = cmp.Or(b.login, u.User)
		b.cfg.TLS = b.cfg.TLS || u.Scheme == "tls" || u.Scheme == "wss"
		b.servers = append(b.servers, u.Scheme+"://"+u.Host)
	}
	return nil
}

// options reads the files of credentials.
func (b *broker) options() ([]nats.Option, error) {
	login, err := b.credentials()
	if err != nil {
		return nil, err
	}
	if !b.cfg.WantsTLS() {
		return []nats.Option{login}, nil
	}
	config, err := b.cfg.Files.Config()
	return []nats.Option{login, nats.Secure(config)}, err
}

func (b *broker) credentials() (nats.Option, error) {
	user := b.cfg.User
	password, passwordErr := b.cfg.ReadPassword()
	token, tokenErr := b.cfg.ReadToken()
	if err := errors.Join(passwordErr, tokenErr); err != nil {
		return nil, err
	}
	if b.login != nil {
		inURL, both := b.login.Password()
		if user != "" || token != "" || both && password != "" {
			return nil, errors.New("credentials are given both in --brokers and by a flag or variable: give them once")
		}
		if user, password = b.login.Username(), cmp.Or(inURL, password); !both && password == "" {
			return nats.Token(user), nil // as every NATS client reads nats://token@host
		}
	}
	switch {
	case token != "" && user+password != "":
		return nil, errors.New("NATS takes --broker-token-file or a user and password, not both: leave one out")
	case token != "":
		return tokenOption(strings.TrimSpace(token))
	case (user == "") != (password == ""):
		return nil, errors.New("a NATS user and password go together: give --broker-user, and --broker-password-file or WALPOST_BROKER_PASSWORD")
	}
	return nats.UserInfo(user, password), nil
}

// tokenOption tells a .creds file, an nkey seed and a plain token apart. A seed
// must never be taken for a token, which is sent to the server.
func tokenOption(text string) (nats.Option, error) {
	pair, err := nkeys.ParseDecoratedNKey([]byte(text))
	if err != nil && !strings.Contains(text, "\n") {
		return nats.Token(text), nil
	}
	var public string
	if err == nil {
		public, err = pair.PublicKey()
	}
	switch {
	case err != nil || !nkeys.IsValidPublicUserKey(public):
		return nil, errors.New("--broker-token-file holds no token of one line, no user's nkey seed (SU...) and no whole .creds file: give one of those")
	case strings.Contains(text, "BEGIN NATS USER JWT"):
		return nats.UserCredentialBytes([]byte(text)), nil
	}
	return nats.Nkey(public, pair.Sign), nil
}

func (b *broker) Dial(ctx context.Context, s sink.Session) (ordered.Client, error) {
	options, err := b.options()
	if err != nil {
		return nil, err
	}
	return ordered.DialInTurn(ctx, &b.turn, b.servers, func(server string) (ordered.Client, error) {
		c, err := b.connect(ctx, server, s, options)
		if err != nil {
			return nil, fmt.Errorf("connect to NATS at %s (%w): %s", server, err, dialAdvice(err))
		}
		return c, nil
	})
}

func dialAdvice(err error) string {
	switch text := strings.ToLower(err.Error()); {
	case errors.Is(err, nats.ErrPermissionViolation):
		return "allow this NATS user to subscribe to _INBOX.>, where acknowledgements arrive"
	case strings.Contains(text, "authorization"), strings.Contains(text, "authentication"), strings.Contains(text, "nkey"):
		return "check --broker-user and its password, or --broker-token-file"
	case errors.Is(err, nats.ErrSecureConnWanted), strings.Contains(text, "tls"):
		return "check that the server has TLS, and --broker-ca-file, --broker-cert-file and --broker-key-file"
	}
	return "check --brokers, and that the server is up"
}
