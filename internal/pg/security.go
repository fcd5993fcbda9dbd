package pg

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/secret"
)

var (
	hasPassword = regexp.MustCompile(`^\w+://[^/@:]*:[^/@]+@|(^|[\s?&])password\s*=`)
	notNow      = regexp.MustCompile(`ValidateConnect failed|\(SQLSTATE (53300|57P03)\)`)
)

// forbidClearPassword keeps cfg from handing its password to a server that asks
// for it in clear on a network connection with no TLS, unless require_auth names
// the methods to accept.
func forbidClearPassword(cfg *pgx.ConnConfig) {
	chosen := cfg.RequireAuth
	cfg.AfterNetConnect = func(_ context.Context, attempt *pgconn.Config, conn net.Conn) (net.Conn, error) {
		_, encrypted := conn.(*tls.Conn)
		attempt.RequireAuth = chosen
		switch {
		case encrypted || conn.RemoteAddr().Network() == "unix" || strings.Contains(chosen, "password"):
		case chosen == "":
			attempt.RequireAuth = "!password"
		case strings.Contains(chosen, "!"):
			attempt.RequireAuth += ",!password"
		}
		return conn, nil
	}
}

// UsePasswordFile makes each connection from cfg read its password from path.
func UsePasswordFile(cfg *pgx.ConnConfig, path string) error {
	const flag = "--database-password-file"
	if hasPassword.MatchString(cfg.ConnString()) {
		return exit.Config("both --database-url and %s give a password: remove one", flag)
	}
	if _, err := secret.Read(flag, path); err != nil {
		return exit.Config("%w", err)
	}
	next := cfg.AfterNetConnect
	cfg.AfterNetConnect = func(ctx context.Context, attempt *pgconn.Config, conn net.Conn) (_ net.Conn, err error) {
		if attempt.Password, err = secret.Read(flag, path); err != nil {
			return conn, err
		}
		return next(ctx, attempt, conn)
	}
	return nil
}

// Reread returns a copy of cfg with what its sslrootcert and passfile hold now.
// pgx itself reads sslcert and sslkey for each connection.
func Reread(cfg *pgx.ConnConfig) (*pgx.ConnConfig, error) {
	now, err := parse(cfg.ConnString())
	if err != nil {
		return nil, err
	}
	cfg = cfg.Copy()
	cfg.Password = now.Password
	latest := tlsConfigs(now)
	for i, c := range tlsConfigs(cfg) {
		if c != nil && i < len(latest) && latest[i] != nil {
			c.RootCAs, c.VerifyPeerCertificate = latest[i].RootCAs, latest[i].VerifyPeerCertificate
		}
	}
	return cfg, nil
}

// tlsConfigs has an entry for each way to connect, which is nil if that is without TLS.
func tlsConfigs(cfg *pgx.ConnConfig) []*tls.Config {
	all := []*tls.Config{cfg.TLSConfig}
	for _, fallback := range cfg.Fallbacks {
		all = append(all, fallback.TLSConfig)
	}
	return all
}

// securityFix is the cure for a failure to connect that lies with TLS or the
// method of authentication, and otherwise empty.
func securityFix(cfg *pgx.ConnConfig, err error) string {
	if err == nil {
		return ""
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	// Where TLS is only preferred, a failure of it is not why connecting failed.
	needsTLS := !slices.Contains(tlsConfigs(cfg), nil)
	switch {
	case unknownCA:
		return "set sslrootcert in --database-url to the PEM file of the CA that signed the server's certificate"
	case wrongName:
		return "in --database-url, use a host name that the server's certificate has, or sslmode=verify-ca with sslrootcert"
	case invalid:
		return "renew the server's certificate, or the CA that sslrootcert in --database-url names, and check this machine's clock"
	case needsTLS && says("server refused TLS"):
		return "sslmode in --database-url asks for TLS, which the server does not offer: set ssl = on there, or lower sslmode"
	case says("valid client certificate"), says("certificate authentication failed"), needsTLS && says("remote error: tls"):
		return "set sslcert and sslkey in --database-url to a certificate for this user from a CA that the server trusts"
	case says("channel binding"):
		return "channel_binding=require in --database-url needs TLS, and scram-sha-256 in pg_hba.conf"
	case says("require_auth check failed") && cfg.RequireAuth == "":
		return "the server asks for the password in clear on a connection with no TLS: use TLS, or scram-sha-256 in pg_hba.conf, " +
			"or allow it with require_auth=password in --database-url"
	case says("require_auth check failed"):
		return "make require_auth in --database-url agree with the method in pg_hba.conf"
	case says("no encryption") && cfg.TLSConfig == nil && len(cfg.Fallbacks) == 0:
		return "the server may insist on TLS: set sslmode=verify-full in --database-url, or else add this client to pg_hba.conf"
	case State(err) == "28P01":
		return "check the user in --database-url, and the password there or in --database-password-file, " +
			"where quotes, spaces and further lines count as part of it"
	}
	return ""
}

// passing reports whether some attempt to connect failed for a reason that time
// can cure: a standby, or a server that is full or starting. A refusal of the next
// attempt, which by default is without TLS, then shows no fault in the flags.
func passing(err error) bool {
	return err != nil && notNow.MatchString(err.Error()) && !strings.Contains(err.Error(), "(SQLSTATE 28P01)")
}

// refused is an ErrRefused with a fix of its own.
type refused string

func (r refused) Error() string { return string(r) }

func (refused) Is(target error) bool { return target == ErrRefused }
