//go:build deploy

// Package deploy tests what deploy/ ships, with prometheus and promtool from PATH.
package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

const deploy = "../../deploy/"

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "promtool %q\n%s", args, out)
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "config", deploy+"prometheus/prometheus.yml")
	promtool(t, "", "test", "rules", deploy+"prometheus/alerts_test.yml")
}

func TestLiveRelay(t *testing.T) {
	t.Parallel()
	postgres := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"max_slot_wal_keep_size": "1GB"}})
	db := postgres.NewDatabase(t, `CREATE TABLE outbox (id serial PRIMARY KEY, topic text, key text, payload text)`)
	walpost := testbed.WalpostFor(db, testbed.NewBroker(t, testbed.BrokerOptions{}))
	leader, standby := walpost.NewReadyRelay(t), walpost.NewReadyRelay(t)
	prometheus, url := startPrometheus(t, leader, standby)

	for _, query := range panelQueries(t) {
		require.NoError(t, prometheus.Await(t.Context(), "data for "+query, func(ctx context.Context) bool {
			db.MustExec(t, `INSERT INTO outbox (topic, key, payload) VALUES ('orders', 'a', 'x')`)
			out, err := exec.CommandContext(ctx, "promtool", "query", "instant", url, query).Output()
			return err == nil && strings.Contains(string(out), "=>") && !strings.Contains(string(out), "NaN")
		}))
	}

	_, page, err := leader.Get(t.Context(), "/metrics")
	require.NoError(t, err)
	promtool(t, page, "check", "metrics")
	// The rules' own tests make up their series, and so cannot see a wrong name.
	name := regexp.MustCompile(`walpost_[a-z_]+`)
	docs := read(t, "../../docs/monitoring.md")
	for _, metric := range name.FindAllString(read(t, deploy+"prometheus/alerts.yml"), -1) {
		require.Contains(t, page, "# TYPE "+metric+" ")
	}
	for _, line := range regexp.MustCompile(`# TYPE (walpost_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.HasPrefix(line[1], "walpost_kafka_") {
			require.Contains(t, docs, "`"+line[1], "an undocumented metric")
		}
	}
}

func startPrometheus(t *testing.T, leader, standby *testbed.Relay) (process *testbed.Process, url string) {
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil,
		`scrape_configs: [{job_name: walpost, scrape_interval: 1s, static_configs: [{targets: [%q, %q]}]}]`,
		leader.HTTPAddr(), standby.HTTPAddr()), 0o600))
	port, err := testbed.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	process, err = testbed.StartProcess(exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", port.Addr()))
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	return process, "http://" + port.Addr()
}

// panelQueries returns the dashboard's queries as Grafana would send them.
func panelQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, deploy+"grafana/walpost.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	variables := strings.NewReplacer("$job", "walpost", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

// A misspelt variable would stop the relay.
func TestVariablesExist(t *testing.T) {
	t.Parallel()
	help := testbed.Walpost{}.MustExec(t, 0, "run", "--help").Stdout
	for _, file := range []string{"systemd/walpost.env", "kubernetes/walpost.yaml", "../docker-compose.yml"} {
		variables := regexp.MustCompile(`WALPOST_([A-Z_]+)`).FindAllStringSubmatch(read(t, deploy+file), -1)
		require.NotEmpty(t, variables, file)
		for _, v := range variables {
			require.Contains(t, help, "--"+strings.ToLower(strings.ReplaceAll(v[1], "_", "-"))+"=", file)
		}
	}
}

func TestBashCompletion(t *testing.T) {
	t.Parallel()
	binary, err := testbed.Binary()
	require.NoError(t, err)
	for line, want := range map[string]string{
		"rec":                        "recover",
		"dlq di":                     "discard",
		"run --table setup --deli":   "--delivery",
		"run --adopt --delivery ex":  "exactly-once",
		"run --delivery = ex":        "exactly-once", // as bash splits it
		"run --backfill = all --com": "--compression",
		"run --slot --":              "",
		"completion z":               "zsh",
	} {
		const press = `source <("$0" completion bash); COMP_WORDS=(walpost "$@") COMP_CWORD=$#; _walpost "$0" "${!#}"; echo "${COMPREPLY[*]}"`
		out, err := exec.CommandContext(t.Context(), "bash", append([]string{"-c", press, binary}, strings.Fields(line)...)...).CombinedOutput()
		require.NoError(t, err)
		require.Equal(t, want+"\n", string(out), line)
	}
}
