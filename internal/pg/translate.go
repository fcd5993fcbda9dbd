package pg

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// spellings gives each of libpq's settings the names that frameworks have for it, in the form that setting.key returns.
// The last few are for the translation alone, and never reach pgx.
var spellings = map[string][]string{
	"host":             {"host", "hostname", "server", "servername", "datasource", "pghost", "socketdir"},
	"port":             {"port", "portnumber", "pgport"},
	"dbname":           {"dbname", "database", "databasename", "db", "pgdbname"},
	"user":             {"user", "username", "userid", "uid"},
	"password":         {"password", "pwd", "psw"},
	"passfile":         {"passfile"},
	"application_name": {"applicationname"},
	"options":          {"options"},
	"search_path":      {"searchpath", "currentschema", "schemasearchpath"},
	"sslmode":          {"sslmode"},
	"sslrootcert":      {"sslrootcert", "rootcertificate"},
	"sslcert":          {"sslcert", "sslcertificate"},
	"sslkey":           {"sslkey"},
	"sslpassword":      {"sslpassword"},
	"sslsni":           {"sslsni"},
	"sslnegotiation":   {"sslnegotiation"},
	"channel_binding":  {"channelbinding"},
	"require_auth":     {"requireauth"},

	"hostaddr": {"hostaddr"},
	"schema":   {"schema"},
	"ssl":      {"ssl", "requiressl"},
}

// verbatim are names that pgx or the server takes as they are, although the rules for other names would not pass them.
var verbatim = strings.Fields(`connect_timeout target_session_attrs service servicefile sslcertmode krbspn krbsrvname
	min_protocol_version max_protocol_version
	datestyle geqo intervalstyle jit role seed timezone xmlbinary xmloption
	client_encoding session_authorization ssl_renegotiation_limit`)

// driverOnly matches the keys of what tunes another program's driver or pool. None says where to connect, or how safely.
var driverOnly = regexp.MustCompile(`^(?:` + strings.Join(strings.Fields(`
	(?:min|max|minimum|maximum)?pool\w* connection(?:limit|lifetime|idlelifetime|pruninginterval) (?:initial|max)size maxidletime
	max(?:lifetime|acquiretime|createconnectiontime) validationquery acquireretry queue(?:target|interval) reapingfrequency
	connmaxage connhealthchecks multiplexing noresetonclose enlist pgbouncer supa uselibpqcompat reconnect
	(?:connect|connection|login|socket|command|query|checkout|idle|cancellation|cancelsignal|sslresponse|lockwait)?timeout
	(?:tcp)?keepalive(?:time|interval)? keepalives\w* tcpnodelay (?:send|receive|read|write)buffersize
	prepare(?:threshold|dstatements|dstatementcache\w+)? cachepreparedstatements (?:statement|description)cache\w+
	maxautoprepare autoprepareminusages defaultqueryexecmode preferquerymode prefersimpleprotocol pipelininglimit
	binary(?:transfer\w*|parameters) forcebinary rewritebatchedinserts stringtype (?:defaultrow)?fetchsize autosave
	cleanupsavepoints escapesyntaxcallmode readonly(?:mode)? advisorylocks
	charset encoding serverversion assumeminserverversion servertimezone useunicode characterencoding
	log(?:gerlevel|gerfile|unclosedconnections|servererrordetail|parameters) includeerrordetail persistsecurityinfo
	loadbalancehosts hostrecheckseconds fallbackapplicationname replication sslcompression gsslib gssdelegation`), "|") + `)$`)

// harmless lists, for settings that pgx lacks, the values that ask for nothing more than walpost does anyway.
var harmless = map[string][]string{
	"gssencmode":              {"disable", "allow", "prefer"},
	"sslminprotocolversion":   {"tlsv1", "tlsv1.1", "tlsv1.2"},
	"sslaccept":               {"acceptinvalidcerts"},
	"trustservercertificate":  {"true"},
	"sslfactory":              {nonValidatingFactory, "org.postgresql.ssl.libpqfactory"},
	"targetservertype":        {"any", "primary", "master", "preferprimary", "prefersecondary", "preferslave"},
	"targetsessionattributes": {"any", "primary", "readwrite", "preferprimary", "preferstandby"},
	"integratedsecurity":      {"false"},
}

const nonValidatingFactory = "org.postgresql.ssl.nonvalidatingfactory"

var (
	// serverSetting matches what the name of a server's setting can look like, apart from those in verbatim.
	serverSetting = regexp.MustCompile(`^\pL[\pL\d$]*[_.][\pL\d$_.]+$`)
	// notForServer matches names that promise a host, TLS or a secret. The server would get them in clear, at the default host.
	notForServer = regexp.MustCompile(`(?i)^[^.]*(?:host|server|addr|socket|ssl|tls|cert|pwd|secret|token|` +
		`(?:passw(?:or)?d|_pass|_key|_url|_uri)$)[^.]*$`)
	plainName = regexp.MustCompile(`^[A-Za-z][\w .-]{0,62}$`)
	namesHost = regexp.MustCompile(`^(?:[^@/]*@)?[^@/:,][^@]*$`)
)

// fold drops letter case and the separators between words, in which frameworks differ.
func fold(text string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(text))
}

func (s setting) key() string { return fold(s.name) }

// libpqName is the name under which s is in spellings, or empty.
func (s setting) libpqName() string {
	key := s.key()
	for name, keys := range spellings {
		if slices.Contains(keys, key) {
			return name
		}
	}
	return ""
}

func (s setting) verbatim() bool { return slices.Contains(verbatim, strings.ToLower(s.name)) }

// known reports whether any of the tables has the name.
func (s setting) known() bool {
	return s.libpqName() != "" || s.verbatim() || driverOnly.MatchString(s.key()) || harmless[s.key()] != nil
}

// unheardOf reports whether the name is neither known, nor that of a custom setting such as app.tenant.
func (s setting) unheardOf() bool {
	return !s.known() && (!strings.Contains(s.name, ".") || !serverSetting.MatchString(s.name))
}

// translate respells any framework's connection string as a URL that pgx reads the way the framework would.
func translate(text string) (string, error) {
	given, err := split(text)
	if err != nil {
		return "", err
	}
	out := connString{address: given.address}
	for i, s := range given.settings {
		translated, ok := given.translateSetting(s)
		if !ok {
			return "", given.unsupported(i)
		}
		out.settings = append(out.settings, translated...)
	}
	mode, err := given.sslMode()
	if err != nil {
		return "", err
	}
	out.settings = append(out.settings, mode...)
	if !given.libpq && !given.hasHost() {
		return "", errors.New("--database-url names no host: expected postgres://user:password@host:5432/database")
	}
	return out.url(), nil
}

// translateSetting returns what pgx must be told in place of s, or false if walpost cannot do what s asks.
func (c connString) translateSetting(s setting) ([]setting, bool) {
	switch name := s.libpqName(); name {
	case "":
	case "ssl", "sslmode":
		return nil, true // sslMode reads them together
	case "host":
		return []setting{{name, strings.ReplaceAll(s.value, ", ", ",")}}, true
	case "hostaddr":
		return []setting{{"host", s.value}}, !c.hasHost()
	case "schema":
		if c.libpq {
			s.value = Quote(s.value) // Prisma means one schema, in its exact letter case
		}
		return []setting{{"search_path", s.value}}, true
	case "channel_binding", "sslnegotiation":
		return []setting{{name, strings.ToLower(s.value)}}, true
	default:
		return []setting{{name, s.value}}, true
	}
	switch {
	case s.verbatim():
		return []setting{{strings.ToLower(s.name), s.value}}, true
	case driverOnly.MatchString(s.key()):
		return nil, !strings.Contains(s.value, "=") // which would be another setting, joined on with the wrong character
	case s.verifiesServer(), slices.Contains(harmless[s.key()], fold(s.value)):
		return nil, true
	}
	return []setting{s}, c.libpq && !s.known() && serverSetting.MatchString(s.name) && !notForServer.MatchString(s.name)
}

func (c connString) hasHost() bool {
	return namesHost.MatchString(c.address) ||
		slices.ContainsFunc(c.settings, func(s setting) bool { return s.libpqName() == "host" && s.value != "" })
}

// unsupported is the error for the setting at i.
func (c connString) unsupported(i int) error {
	name := c.settings[i].name
	if c.mayBePassword(i) {
		return fmt.Errorf("%s is not one that walpost can use: remove it; %s", afterPassword, escapePassword)
	}
	// With nothing in it that is known, the text may be a secret and no connection string at all.
	if !plainName.MatchString(name) || c.address == "" && !slices.ContainsFunc(c.settings, setting.known) {
		return errUnreadable
	}
	return fmt.Errorf("--database-url has a setting %q that walpost cannot use as it is given: remove it, or say it in libpq's terms, "+
		"as in postgres://user:password@host:5432/database?sslmode=verify-full&sslrootcert=ca.pem&search_path=app", name)
}

const (
	afterPassword  = "in --database-url, a setting that follows the password"
	escapePassword = "if it is part of the password, percent-encode that as in postgres://user:password@host:5432/database, " +
		"or use --database-password-file"
)

// mayBePassword reports whether the setting at i could be the tail of a password that has a raw separator in it.
func (c connString) mayBePassword(i int) bool {
	return !c.settings[i].known() &&
		slices.ContainsFunc(c.settings[:i], func(s setting) bool { return strings.HasSuffix(s.libpqName(), "password") })
}

// passwordMayOverrun reports whether any setting that a translated URL sends to the server could be such a tail.
func passwordMayOverrun(url string) bool {
	c, _ := split(url) // a string with no settings has no such tail
	for i := range c.settings {
		if c.mayBePassword(i) {
			return true
		}
	}
	return false
}
