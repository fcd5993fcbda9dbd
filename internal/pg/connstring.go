package pg

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// connString is a connection string of any framework, split into its settings.
// What they mean is left to translate, and then to pgx.
type connString struct {
	// address is a URL's user:password@hosts/database, still percent-encoded.
	address  string
	settings []setting
	// libpq is set for libpq's own two forms, which may also carry the server's settings.
	libpq bool
}

type setting struct{ name, value string }

// No error about a connection string quotes its values, any of which may be a misplaced password.
var (
	errUnreadable = errors.New("--database-url cannot be read: expected postgres://user:password@host:5432/database, " +
		"with special characters in the password percent-encoded (@ as %40, / as %2F, % as %25), or key=value pairs with no empty value")
	errNotPostgres = errors.New("--database-url has a scheme that is not one of Postgres's: " +
		"expected postgres://user:password@host:5432/database")
	errEmpty = errors.New("--database-url is empty: give postgres://user:password@host:5432/database, " +
		"or leave it out to use the PG* variables")
)

var (
	// pastedBefore finds what is copied along with a string: a command, or the name of its variable or property.
	pastedBefore = regexp.MustCompile(`(?i)^(?:(?:export|psql)\s+|(?:\w*(?:url|uri|dsn)|connectionstrings[\w:]+)\s*(?:=|:\s))`)
	namedURL     = regexp.MustCompile(`^[\w.-]+\s*(?:=|:\s)\s*(["']?(?:jdbc:|r2dbcs?:|postg[\w+]*://)\S*)\s*$`)
	namedPairs   = regexp.MustCompile(`^[A-Z][A-Z\d]*_\w+=(["']?(?i:pgsql:|(?:host|server|user(?: id|name)?|dbname|database)=))`)
	quoted       = regexp.MustCompile(`^(?s:"(.*)"|'(.*)'|“(.*)”|‘(.*)’|` + "`(.*)`" + `)\s*$`)

	anyURL      = regexp.MustCompile(`(?s)^([A-Za-z][\w+.:-]*)://(.*)`)
	postgresURL = regexp.MustCompile(`^(?:(?:jdbc|r2dbcs?|vertx-reactive):(?:[\w-]+:)*)?` +
		`(?:postgres(?:ql)?|postgis|(?:pdo[-_])?pgsql|psql|pgx?\d?|asyncpg|ecto|timescale(?:db)?)(?:\+\w+|:failover)?$`)
	// urlParts splits where libpq does: the first @ before any / ends the password.
	urlParts = regexp.MustCompile(`^((?:[^@/]*@)?[^?]*)(?:\?(.*))?$`)
	// misplacedAt finds an address that libpq would cut at the wrong place: the password runs over into the host or the
	// database, the query has an @ and no path before it, or the colon before the password is percent-encoded.
	misplacedAt = regexp.MustCompile(`^[^@/]*[@/].*@|^[^@/]*\?(?:[^@/]*&)?(?:user|password)=[^@/]*@|^[^@/:]*%3[Aa][^@/:]*@`)

	keywordPair = regexp.MustCompile(`(?s)^\s*([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.?)(?:[^\s\\]|\\.?)*|$))`)
	backslash   = regexp.MustCompile(`(?s)\\(.?)`)

	libpqQuoted = regexp.MustCompile(`'(?:[^'\\]|\\.)*'`)
	npgsql      = regexp.MustCompile(`(?i)^(?:host|server|data source)\s*=[^;=]*;|;\s*(?:host|server|data source)\s*=`)
	npgsqlPair  = regexp.MustCompile(`^[\s;]*([^=;]+?)\s*=\s*(?:"((?:[^"]|"")*)"|'((?:[^']|'')*)'|([^;]*?))\s*(?:;|$)`)
)

// split tells the form of a connection string, and takes it apart.
func split(text string) (connString, error) {
	text = unwrap(text)
	if text == "" {
		return connString{}, errEmpty
	}
	if m := anyURL.FindStringSubmatch(text); m != nil {
		return splitURL(strings.ToLower(m[1]), strings.TrimSpace(m[2]))
	}
	if pairs, ok := strings.CutPrefix(text, "pgsql:"); ok {
		settings, err := splitKeywords(strings.ReplaceAll(pairs, ";", " ")) // as PDO itself does
		return connString{settings: settings}, err
	}
	if npgsql.MatchString(libpqQuoted.ReplaceAllString(text, "")) {
		settings, err := splitNpgsql(text)
		return connString{settings: settings}, err
	}
	settings, err := splitKeywords(text)
	// The padding of a password in base64 makes it look like a pair.
	if len(settings) == 1 && !settings[0].known() && strings.Trim(settings[0].value, "=") == "" {
		return connString{}, errUnreadable
	}
	return connString{settings: settings, libpq: true}, err
}

// unwrap removes what an editor or a paste puts around a string. Space at the end stays, since a backslash may escape it.
func unwrap(text string) string {
	for {
		text = strings.TrimLeft(text, "\uFEFF\u00A0 \t\r\n")
		switch {
		case pastedBefore.MatchString(text):
			text = pastedBefore.ReplaceAllString(text, "")
		case namedURL.MatchString(text):
			text = namedURL.ReplaceAllString(text, "$1")
		case namedPairs.MatchString(text):
			text = namedPairs.ReplaceAllString(text, "$1")
		case quoted.MatchString(text):
			text = quoted.ReplaceAllString(text, "$1$2$3$4$5")
		default:
			return text
		}
	}
}

func splitURL(scheme, rest string) (connString, error) {
	if !postgresURL.MatchString(scheme) {
		return connString{}, errNotPostgres
	}
	parts := urlParts.FindStringSubmatch(rest)
	if parts == nil || strings.ContainsAny(rest, "\r\n") || misplacedAt.MatchString(parts[1]) {
		return connString{}, errUnreadable
	}
	c := connString{address: parts[1], libpq: scheme == "postgres" || scheme == "postgresql"}
	if strings.HasPrefix(scheme, "r2dbcs:") {
		c.settings = append(c.settings, setting{"ssl", "true"})
	}
	for pair := range strings.SplitSeq(parts[2], "&") {
		if pair == "" {
			continue
		}
		s, err := splitQueryPair(pair, strings.HasPrefix(scheme, "jdbc:"))
		if err != nil {
			return connString{}, err
		}
		c.settings = append(c.settings, s)
		// A password with a raw ? makes its own tail look like settings, up to the @ before the host.
		if strings.Contains(pair, "@") && slices.ContainsFunc(c.settings, setting.unheardOf) {
			return connString{}, errUnreadable
		}
	}
	return c, nil
}

// splitQueryPair reads one name=value of a URL. Only JDBC takes a + or a raw space for a space.
func splitQueryPair(pair string, jdbc bool) (setting, error) {
	if pair == "ssl" {
		return setting{"ssl", "true"}, nil
	}
	rawName, rawValue, found := strings.Cut(pair, "=")
	rawValue = strings.Trim(rawValue, " ")
	if jdbc {
		rawValue = strings.NewReplacer("+", "%20", " ", "%20").Replace(rawValue)
	}
	name, nameErr := url.PathUnescape(strings.Trim(rawName, " "))
	value, valueErr := url.PathUnescape(rawValue)
	// Any other = starts a setting that was joined on with the wrong character, and that may ask for TLS.
	strayEquals := strings.Contains(rawValue, "=") && name != "password" && name != "options"
	if !found || nameErr != nil || valueErr != nil || strayEquals || strings.Contains(rawValue, " ") {
		return setting{}, errUnreadable
	}
	return setting{name, value}, nil
}

// splitKeywords reads libpq's key=value pairs.
func splitKeywords(text string) ([]setting, error) {
	var settings []setting
	for strings.TrimSpace(text) != "" {
		m := keywordPair.FindStringSubmatch(text)
		if m == nil {
			return nil, errUnreadable
		}
		text = text[len(m[0]):]
		s := setting{m[1], backslash.ReplaceAllString(m[2]+m[3], "$1")}
		if s != (setting{"user", ""}) { // in this form, pgx lets PGUSER fill an empty user
			settings = append(settings, s)
		}
	}
	return settings, nil
}

// splitNpgsql reads .NET's pairs, which semicolons separate.
func splitNpgsql(text string) ([]setting, error) {
	var settings []setting
	for strings.Trim(text, "; \t\r\n") != "" {
		m := npgsqlPair.FindStringSubmatch(text)
		if m == nil {
			return nil, errUnreadable
		}
		text = text[len(m[0]):]
		settings = append(settings, setting{m[1], strings.ReplaceAll(m[2], `""`, `"`) + strings.ReplaceAll(m[3], "''", "'") + m[4]})
	}
	return movePorts(settings), nil
}

// movePorts respells Npgsql's Host=a:5432,b:5433 as a list of hosts and a list of ports. A host's own port wins over Port.
func movePorts(settings []setting) []setting {
	var hosts, ports []string
	var common string
	for _, s := range settings {
		switch s.libpqName() {
		case "host":
			hosts = strings.Split(s.value, ",")
		case "port":
			common = s.value
		}
	}
	for i, address := range hosts {
		address = strings.TrimSpace(address)
		host, port, err := net.SplitHostPort(address)
		if err != nil || strings.HasPrefix(address, "/") {
			host, port = address, common
		}
		hosts[i] = host
		ports = append(ports, port)
	}
	return append(settings, setting{"host", strings.Join(hosts, ",")}, setting{"port", strings.Join(ports, ",")})
}

// url spells c as pgx reads it.
func (c connString) url() string {
	escape := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
	pairs := make([]string, len(c.settings))
	for i, s := range c.settings {
		pairs[i] = escape(s.name) + "=" + escape(s.value)
	}
	return "postgres://" + c.address + "?" + strings.Join(pairs, "&")
}
