package pg

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/exit"
	"example.com/walpost/test/testbed"
)

// withOtherDefaults makes it plain when a setting comes from the PG* variables and not from the string.
func withOtherDefaults(t testing.TB) {
	for name, value := range map[string]string{
		"PGHOST": "default", "PGPORT": "1", "PGUSER": "default", "PGDATABASE": "default", "PGPASSWORD": "", "PGSSLMODE": "", "PGOPTIONS": "",
		"PGTZ": "", "PGAPPNAME": "", "HOME": t.TempDir(),
	} {
		t.Setenv(name, value)
	}
}

// describe spells out where and how cfg connects, and what it asks of the server.
func describe(cfg *pgx.ConnConfig) string {
	hosts := []string{fmt.Sprint(cfg.Host, ":", cfg.Port)}
	for _, f := range cfg.Fallbacks {
		hosts = append(hosts, fmt.Sprint(f.Host, ":", f.Port))
	}
	var mode string
	switch all := tlsConfigs(cfg); {
	case all[0] == nil && slices.Equal(all, slices.Repeat(all[:1], len(all))):
		mode = "disable"
	case all[0] == nil:
		mode = "allow"
	case slices.Contains(all, nil):
		mode = "prefer"
	case all[0].VerifyPeerCertificate != nil:
		mode = "verify-ca"
	case all[0].InsecureSkipVerify:
		mode = "require"
	default:
		mode = "verify-full"
	}
	text := fmt.Sprintf("%s:%s@%s/%s %s", cfg.User, cfg.Password, strings.Join(slices.Compact(hosts), ","), cfg.Database, mode)
	for _, name := range slices.Sorted(maps.Keys(cfg.RuntimeParams)) {
		text += fmt.Sprintf(" %s=%s", name, cfg.RuntimeParams[name])
	}
	if cfg.ChannelBinding != "prefer" {
		text += " channel_binding=" + cfg.ChannelBinding
	}
	return text
}

func TestFrameworksConnectionStrings(t *testing.T) {
	withOtherDefaults(t)
	const (
		at     = "://u:pw@h:5433/db"
		plain  = "postgres" + at
		jdbc   = "jdbc:postgresql://h:5433/db?user=u&password=pw"
		dotnet = "Host=h;Port=5433;Database=db;Username=u;Password=pw"
		pairs  = "host=h port=5433 dbname=db user=u password=pw"
	)
	// Each of these leads to u:pw@h:5433/db, with this sslmode and these settings.
	for want, all := range map[string][]string{
		"prefer": {
			plain, pairs, jdbc, dotnet, "POSTGRESQL" + at, "postgis" + at, "postgresql+psycopg" + at, "pgx5" + at, "pdo-pgsql" + at,
			"vertx-reactive:postgresql" + at, "r2dbc:pool:postgresql" + at + "?maxSize=10&connectTimeout=PT5S",
			"ecto" + at + "?pool_size=10&timeout=15000", plain + "?pool=5&encoding=unicode&prepared_statements=false",
			plain + "?serverVersion=16&charset=utf8", plain + "?pool_max_conns=10&pool_max_conn_lifetime=1h&statement_cache_capacity=0",
			plain + "?connection_limit=1&pool_timeout=0&pgbouncer=true&sslaccept=accept_invalid_certs&supa=base-pooler.x",
			plain + "?keepalives=1&keepalives_idle=30&gssencmode=disable&replication=database&",
			jdbc + "&targetServerType=primary&loadBalanceHosts=true&reWriteBatchedInserts=true&prepareThreshold=0&tcpKeepAlive=true",
			"pgsql:host=h;port=5433;dbname=db;user=u;password=pw;", "pgsql:host=h port=5433 dbname=db user=u password=pw",
			"User ID=u; Password='pw'; Server=h:5433; Database=db; Pooling=true; Maximum Pool Size=20; Include Error Detail=true;",
			`"` + plain + `"`, "'" + pairs + "'", "“" + plain + "”", "\uFEFF " + plain + " \r\n", "psql '" + plain + "'",
			"DATABASE_URL=" + plain, `export DATABASE_URL="` + plain + "\"\r\n", "spring.datasource.url=" + jdbc, "url: " + plain,
			"ConnectionStrings__Shop=" + dotnet, "CONNECTION_STRING=" + dotnet, `PG_CONN="` + pairs + `"`, "DB=postgresql+psycopg" + at,
		},
		"disable": {"postgresql+asyncpg" + at + "?ssl=disable", "ecto" + at + "?ssl=false", plain + "?ssl=true&sslmode=disable"},
		"require": {
			plain + "?ssl=true", plain + "?ssl=1", plain + "?sslmode=no-verify", plain + "?sslmode=disable&ssl=true", pairs + " requiressl=1",
			"postgresql+asyncpg" + at + "?ssl=require", jdbc + "&sslmode=require&ssl=true", plain + "?sslmode=require&ssl=false",
			jdbc + "&ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", dotnet + ";SSL Mode=Require;Trust Server Certificate=true",
		},
		"verify-ca": {dotnet + ";SslMode=VerifyCA"},
		"verify-full": {
			jdbc + "&ssl=true", jdbc + "&ssl", "r2dbcs:postgresql" + at, "r2dbc:postgresql" + at + "?sslMode=VERIFY_FULL",
			plain + "?sslmode=verify-full&ssl=true", plain + "?sslaccept=strict&sslmode=require", "ecto" + at + "?ssl=true",
			dotnet + ";SSL Mode=Require;Trust Server Certificate=false",
		},
		`prefer search_path="Billing"`:    {plain + "?schema=Billing"},
		"prefer search_path=a,b":          {jdbc + "&currentSchema=a,b", dotnet + ";Search Path=a,b", plain + "?schema_search_path=a,b"},
		"prefer options=-c search_path=a": {jdbc + "&options=-c%20search_path=a", plain + "?options=-c%20search_path%3Da"},
		"prefer application_name=My App":  {jdbc + "&ApplicationName=My+App", dotnet + ";Application Name=My App"},
		"prefer timezone=Asia/Shanghai":   {pairs + " TimeZone=Asia/Shanghai"},
		"prefer app.who=a@b work_mem=8MB": {plain + "?app.who=a@b&work_mem=8MB"},
		"require channel_binding=require": {
			plain + "?sslmode=require&channel_binding=require", jdbc + "&sslmode=require&channelBinding=require",
		},
		"prefer options=endpoint=ep-cool-1": {plain + "?options=endpoint%3Dep-cool-1"},
	} {
		for _, text := range all {
			cfg, err := parseAny(text)
			require.NoError(t, err, text)
			require.Equal(t, "u:pw@h:5433/db "+want, describe(cfg), text)
		}
	}
	for text, want := range map[string]string{
		"": "default:@default:1/default prefer",
		"jdbc:postgresql://a:1,b:2/db?user=u@srv&password=a+b%2B==": "u@srv:a b+==@a:1,b:2/db prefer",
		`host=h user=u password='a;host=b'`:                         `u:a;host=b@h:1/default prefer`,
		`Host=a:1, b;Port=2;Username=u;Password="a;""b"`:            `u:a;"b@a:1,b:2/default prefer`,
		"postgresql+asyncpg://u:a+b#c?d@/db?host=/run/postgresql":   "u:a+b#c?d@/run/postgresql:1/db disable",
		"host='a, b'": "default:@a:1,b:1/default prefer",
		"postgresql+psycopg2://h?client_encoding=utf8": "default:@h:1/default prefer client_encoding=utf8",
		"hostaddr=::1 password=a;b=c":                  "default:a;b=c@::1:1/default prefer",
	} {
		cfg, err := parseAny(text)
		require.NoError(t, err, text)
		require.Equal(t, want, describe(cfg), text)
	}
}

func TestConnectionStringsThatAreRefused(t *testing.T) {
	withOtherDefaults(t)
	const plain = "postgres://u:hush@h/db"
	for phrase, all := range map[string][]string{
		"not one of Postgres's": {"mysql://u:hush@h/db?a=b", "jdbc:mysql://h/db?password=hush", "prisma+postgres://h/?api_key=hush"},
		"is empty":              {" ", `""`, "DATABASE_URL=", "\r\n"},
		"not expanded":          {"${DATABASE_URL}", "$DATABASE_URL", "postgres://u:hush@${HOST}/db", "host={{db}} password=hush"},
		"names no host":         {"jdbc:postgresql:///db?password=hush", "pgsql:dbname=db", "postgis://u:hush@/db", "Host=;Password=hush"},
		"is not a name":         {"host=h:5433 password=hush", "host=u:hush@h"},
		"percent-encoded": {
			"postgres://u:a@hush@h/db", "postgres://u:1/hush@h/db", "postgres://u:a@hush?hush=b@h/db", "postgres://u:1/hush?hush_a=b@h/db",
			"postgres://u:hush%@h/db", "postgres://u:a hush@h/db", "postgres://u%3Ahush@h/db", "postgres://h:5433?password=a@hush",
			"u:hush@h/db?sslmode=disable", "postgres:/u:hush@h/db?a=b", "jdbc:postgresql:db?password=hush", "psql -h h -U u",
			plain + "&sslmode=require", plain + "?schema=a?sslmode=require", plain + "?a_b=c\nPASSWORD=hush", "postgres://h/db;pwd=hush",
			"host=h dbname='" + plain + "'", "Database=db;Username=u", "host=h password='hush", "host=h password=a hush",
			"hush=", "hush_A1==", "DB_PASSWORD=hush=", "DB_HOST=h DB_PASS=hush", "db=mysql://h/db",
		},
		"follows the password": {"jdbc:postgresql://h/db?password=a&hush=b", "Host=h;Password=a;hush_a=b", "host=h password=a hush=b"},
		"ssl is invalid":       {plain + "?ssl=hush"},
		"sslmode is invalid":   {plain + "?sslmode=hush&ssl=true"},
		`"sslfactory"`:         {"jdbc:postgresql://h/db?password=hush&sslfactory=com.example.Pinned"},
		`"gssencmode"`:         {plain + "?gssencmode=require"},
		`"sslcrl"`:             {plain + "?sslcrl=a.pem"},
		`"targetServerType"`:   {"jdbc:postgresql://h/db?targetServerType=secondary"},
		`"defaultSchema"`:      {"jdbc:postgresql://h/db?defaultSchema=a"},
		`"hostaddr"`:           {"host=h hostaddr=127.0.0.1"},
		`"DB_HOST"`:            {"DB_HOST=h dbname=db"},
		`"auth_token"`:         {plain + "?auth_token=hush"},
		`"pool"`:               {"host=h pool=5;sslmode=require"},
	} {
		for _, text := range all {
			_, err := Parse(text)
			require.ErrorContains(t, err, phrase, text)
			require.NotContains(t, err.Error(), "hush", text)
			require.Equal(t, exit.BadConfig, exit.Code(err))
		}
	}
}

func TestEverySettingOfTheServerReachesIt(t *testing.T) {
	db := testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t)
	names := testbed.Value[[]string](t, db,
		`SELECT array_agg(name) FROM pg_settings WHERE context NOT IN ('internal', 'postmaster', 'sighup')`)
	require.Greater(t, len(names), 100)
	for _, name := range names {
		cfg, err := parseAny("host=h " + name + "=x")
		require.NoError(t, err, name)
		require.Equal(t, "x", cfg.RuntimeParams[strings.ToLower(name)], name)
	}
}

// FuzzPasswordStaysSecret puts a password, raw, in each place where one goes.
func FuzzPasswordStaysSecret(f *testing.F) {
	withOtherDefaults(f)
	for _, seed := range []string{"", "@", "/", "?", "#", "%", " ", "&", ";", "'", `"`, `\`, "=", ":", "\n", "@a?", "/a?", "://", "&a="} {
		f.Add(seed, "=")
		f.Add(seed, "@")
	}
	// A password that spells out a setting cannot be told from one.
	spellsSetting := regexp.MustCompile(`[^\s&;?'"=][^&;?'"=]*=`)
	f.Fuzz(func(t *testing.T, a, b string) {
		const marker = "zqz"
		password := marker + a + marker + b + marker
		for _, match := range spellsSetting.FindAllString(password, -1) {
			words := strings.Fields(strings.TrimSuffix(match, "="))
			for i := range words {
				name := strings.Join(words[i:], " ")
				decoded, _ := url.PathUnescape(name)
				if (setting{name: name}).known() || (setting{name: decoded}).known() || strings.ContainsAny(name+decoded, "_.") {
					return
				}
			}
		}
		for _, form := range []string{
			"postgres://u:%s@h:5433/db", "postgresql+asyncpg://u:%s@h/db?ssl=disable", "mysql://u:%s@h/db", "u:%s@h/db?a=b",
			"DATABASE_URL='postgres://u:%s@h'", "postgres://h/db?password=%s", "jdbc:postgresql://h/db?password=%s&user=u",
			"host=h password=%s user=u", "host=h password='%s'", "pgsql:host=h;password=%s;user=u", "Host=h;Password=%s;Username=u",
		} {
			text := fmt.Sprintf(form, password)
			cfg, err := Parse(text)
			if err != nil {
				require.NotContains(t, err.Error(), marker, text)
				continue
			}
			cfg.Password = ""
			require.NotContains(t, describe(cfg), marker, text)
			require.NotEqual(t, "default", cfg.Host, text)
		}
	})
}

// FuzzLibpqStringsKeepTheirMeaning compares the translation with pgx alone.
func FuzzLibpqStringsKeepTheirMeaning(f *testing.F) {
	withOtherDefaults(f)
	for _, seed := range []string{"a", "", "a b", `a\ `, `a\'b`, "a+b", "a%20b", "a;b", "ä", "\xff", "a#b", "a,b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.ContainsAny(value, "=@/?\r\n") || strings.TrimSpace(value) != strings.Trim(value, " ") {
			return // these can spell the mistakes that only the translation notices
		}
		for _, form := range []string{
			"postgres://u:%s@h/db", "postgresql://h1,h2:2/%s", "postgres:///?password=%s", "postgres://h/db?search_path=%s&sslmode=allow",
			"password=%s", "host=h user='%s' work_mem = 8MB", "dbname=%s",
		} {
			text := fmt.Sprintf(form, value)
			if strings.HasPrefix(text, "postgres") {
				text = strings.TrimSpace(text) // which pgx would take for part of a name
			}
			want, err := parse(text)
			if err != nil {
				continue
			}
			got, err := parseAny(text)
			require.NoError(t, err, text)
			require.Equal(t, describe(want), describe(got), text)
		}
	})
}
