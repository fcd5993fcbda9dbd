package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUsageErrorsNameTheCauseAndNoValue(t *testing.T) {
	for line, want := range map[string]string{
		"hush":                                   "unexpected argument",
		"stauts":                                 `did you mean "status"?`,
		"run|--database-url|host=h|Pwd=hush":     "quote a value",
		"run|--database-url|postgres://u:a|hush": "quote a value",
		"run|--kafka-tls|hush":                   "after its flag",
		"run|--kafka-tls=hush":                   "--kafka-tls: bool value",
		"run|--database-url postgres://u:hush@h": "--database-url ...: a flag and its value are two arguments",
		"run|--password=hush":                    "unknown flag --password",
		"run|-phush":                             "unknown flag -p",
		"run|--topics=hush":                      `did you mean`,
		"run|--kafka-password-file|-hush":        "--kafka-password-file",
		"run|--kafka-password-file|--hush":       "--kafka-password-file",
		"run|--max-attempts|hush":                "--max-attempts",
		"run|--source|hush":                      "wal, poll",
		"run|--retention|hush":                   "such as",
		"replay|--since|hush":                    "such as",
		"run|--database-url=":                    "--database-url: it is empty",
	} {
		_, err := newParser(t.Context()).Parse(strings.Split(line, "|"))
		require.Error(t, err, line)
		require.Contains(t, usageError(err), want, line)
		require.NotContains(t, usageError(err), "hush", line)
	}
	t.Setenv("WALPOST_MAX_ATTEMPTS", `a"hush`)
	_, err := newParser(t.Context()).Parse([]string{"run"})
	require.Contains(t, usageError(err), "WALPOST_MAX_ATTEMPTS")
	require.NotContains(t, usageError(err), "hush")
}
