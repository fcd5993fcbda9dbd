package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func parseRun(t *testing.T, args ...string) runCmd {
	t.Helper()
	command, err := newParser(t.Context()).Parse(append([]string{"run"}, args...))
	require.NoError(t, err)
	return command.Selected().Target.Interface().(runCmd)
}

func TestListsAreRepeatedOrSeparatedByCommas(t *testing.T) {
	require.Equal(t, names(nil), parseRun(t).Table)
	require.Equal(t, names{"a", `s."b,c"`, "d"}, parseRun(t, "--table", `a, s."b,c"`, "--table", "d").Table)
	t.Setenv("WALPOST_COLUMN", "published=status,sent_at, key=k")
	t.Setenv("WALPOST_BROKERS", "a:1, b:2")
	t.Setenv("WALPOST_HTTP_ADDR", "127.0.0.1:1")
	run := parseRun(t)
	require.Equal(t, pairs{"published=status,sent_at", "key=k"}, run.Column)
	require.Equal(t, names{"a:1", "b:2"}, run.Brokers)
	require.Equal(t, "127.0.0.1:1", run.HTTPAddr)
	require.Equal(t, names{"c:3"}, parseRun(t, "--brokers", "c:3").Brokers, "a flag replaces its variable")
}

func TestChoicesInAnyLetterCase(t *testing.T) {
	t.Setenv("WALPOST_SOURCE", "Poll ")
	run := parseRun(t, "--compression", "LZ4", "--log-level=WARN", "--topic", "Orders")
	require.Equal(t, []string{"poll", "lz4", "warn", "Orders"}, []string{run.Source, run.Compression, run.LogLevel, run.Topic})
	_, err := newParser(t.Context()).Parse([]string{"run", "--source", "polling"})
	require.EqualError(t, err, `--source: expected one of wal, poll`)
}

func TestPeriod(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{"7d": 7 * day, "7 Days": 7 * day, "2w": 14 * day, "1d12h": 36 * time.Hour, "90m": 90 * time.Minute} {
		var p period
		require.NoError(t, p.UnmarshalText([]byte(text)))
		require.Equal(t, want, time.Duration(p), text)
	}
	for _, text := range []string{"7", "0d", "-1h", "soon"} {
		require.ErrorContains(t, new(period).UnmarshalText([]byte(text)), "such as", text)
	}
}

func TestMoment(t *testing.T) {
	want := time.Date(2026, 3, 1, 14, 0, 0, 0, time.UTC)
	var m moment
	for _, text := range []string{"2026-03-01T14:00:00Z", "2026-03-01 15:00:00+01", "2026-03-01t14:00z", " 2026-03-01 14:00:00.000+00:00 "} {
		require.NoError(t, m.UnmarshalText([]byte(text)))
		require.True(t, want.Equal(m.at), text)
	}
	require.NoError(t, m.UnmarshalText([]byte("2h ago")))
	require.WithinDuration(t, time.Now().Add(-2*time.Hour), m.at, time.Minute)
	require.ErrorContains(t, m.UnmarshalText([]byte("01/02/2026")), "such as")
}
