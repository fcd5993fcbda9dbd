package pg

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// badSetting finds, in pgx's words, what is wrong with a setting.
	badSetting = regexp.MustCompile(`unable to (read|add|load|decrypt|find|decode) [\w ]+|sslmode is invalid|` +
		`both "sslcert" and "sslkey" are required|unknown (channel_binding|target_session_attrs) value|` +
		`invalid (require_auth|connect_timeout)|failed to configure TLS$`)
	unexpanded = regexp.MustCompile(`\$[{(]\w|\{\{|(^|[@/=])["']?\$[A-Za-z_]|^%\w+%$`)
	hostName   = regexp.MustCompile(`^[\w.-]+$`)
	// strayPassword finds a password, or a whole connection string, in a setting that is logged or sent in clear.
	strayPassword = regexp.MustCompile(`(?i)(password|passwd|pwd)\s*=|://[^/]*:.*@`)
	// straySettings finds a URL or settings that have run into a name, as in postgres://host/shop&sslmode=require.
	straySettings = regexp.MustCompile(`[;&?\s]\w[\w ]*=|://`)
)

// parseAny reads the connection string of any framework. With none, the PG* variables say it all.
func parseAny(text string) (*pgx.ConnConfig, error) {
	if text == "" {
		return parse("")
	}
	url, err := translate(text)
	if err != nil {
		return nil, explainUnexpanded(text, err)
	}
	cfg, err := parse(url)
	if err != nil {
		return nil, explainUnexpanded(text, err)
	}
	return cfg, nil
}

// explainUnexpanded only adds to an error, since a password may well look like a variable.
func explainUnexpanded(text string, err error) error {
	if unexpanded.MatchString(text) {
		return fmt.Errorf("%w; it seems to hold a variable, such as ${NAME}, that was not expanded", err)
	}
	return err
}

// parse is pgx.ParseConfig with errors that quote nothing: pgx masks a password
// only where it can find it.
func parse(url string) (*pgx.ConnConfig, error) {
	cfg, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, withoutValues(err)
	}
	if misread(cfg) {
		return nil, errUnreadable
	}
	if !validHost(cfg.Host) || slices.ContainsFunc(cfg.Fallbacks, func(f *pgconn.FallbackConfig) bool { return !validHost(f.Host) }) {
		return nil, errors.New("the host in --database-url or PGHOST is not a name, an IP address or a socket's directory: " +
			"expected postgres://user:password@host:5432/database, or key=value pairs such as host=db port=5432")
	}
	return cfg, nil
}

func withoutValues(err error) error {
	e, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errUnreadable
	}
	e.ConnString = ""
	cause := badSetting.FindString(e.Error())
	if cause == "" {
		return errUnreadable
	}
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		cause += ": " + file.Err.Error()
	}
	return wrongSetting(cause)
}

func wrongSetting(cause string) error {
	return fmt.Errorf("--database-url or a PG* variable has a wrong setting (%s): sslmode is one of disable, allow, prefer, require, "+
		"verify-ca and verify-full; sslrootcert, sslcert and sslkey name PEM files; the others are as in libpq", cause)
}

// misread reports whether part of the string has ended up in the wrong setting, as in "user= password=x".
func misread(cfg *pgx.ConnConfig) bool {
	for _, name := range []string{cfg.Host, cfg.User, cfg.Database} {
		if strayPassword.MatchString(name) || straySettings.MatchString(name) {
			return true
		}
	}
	for name, value := range cfg.RuntimeParams {
		if strayPassword.MatchString(name + "=" + value) {
			return true
		}
	}
	return false
}

func validHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || strings.HasPrefix(host, "/") || hostName.MatchString(host)
}
