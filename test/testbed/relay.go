package testbed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"example.com/walpost/test/leaks"
)

// Binary returns the path of the walpost binary, which it builds on first use.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("WALPOST_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	checkout := sha256.Sum256([]byte(root))
	race := fmt.Sprintf("-race=%t", raceDetector)
	return inCache(fmt.Sprintf("build-%x%s/walpost", checkout[:6], race), func(path string) error {
		return Run(exec.Command("go", "build", race, "-buildvcs=false", "-o", path, "example.com/walpost/cmd/walpost"))
	})
})

func moduleRoot() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
}

// Walpost runs the real binary. It inherits no WALPOST_* or PG* variable.
type Walpost struct {
	Env    []string // NAME=value
	Stdin  string
	Binary string // another build than Binary()
}

// WalpostFor points every subcommand at db and, unless it is nil, at broker.
// It does so by variables, so that flags override them.
func WalpostFor(db *Database, broker *Broker) Walpost {
	w := Walpost{Env: []string{"WALPOST_DATABASE_URL=" + db.URL}}
	if broker != nil {
		w.Env = append(w.Env, "WALPOST_BROKERS="+broker.Brokers())
	}
	return w
}

// Result is how a subcommand ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Relay is a running walpost.
type Relay struct {
	*Process
	http Port
}

// Exec runs a subcommand to its end. An exit code other than 0 is not an error.
func (w Walpost) Exec(ctx context.Context, args ...string) (Result, error) {
	var stdout strings.Builder
	r, err := w.start(&stdout, args)
	if err != nil {
		return Result{}, err
	}
	code, err := r.Wait(ctx)
	err = errors.Join(err, r.close())
	return Result{Code: code, Stdout: stdout.String(), Stderr: r.Log()}, err
}

// Start starts `walpost run` with these flags, and does not wait for it to be ready.
func (w Walpost) Start(flags ...string) (*Relay, error) {
	return w.StartCommand(append([]string{"run"}, flags...)...)
}

// StartCommand starts any subcommand. Its log holds both stdout and stderr.
func (w Walpost) StartCommand(args ...string) (*Relay, error) { return w.start(nil, args) }

func (w Walpost) start(stdout io.Writer, args []string) (*Relay, error) {
	path, err := Binary()
	if err != nil {
		return nil, err
	}
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(cmp.Or(w.Binary, path), args...)
	cmd.Env = slices.Concat(cleanEnv(), []string{"WALPOST_HTTP_ADDR=" + port.Addr()}, w.Env)
	cmd.Stdin, cmd.Stdout = strings.NewReader(w.Stdin), stdout
	process, err := StartProcess(cmd)
	if err != nil {
		port.Release()
		return nil, err
	}
	return &Relay{Process: process, http: port}, nil
}

// HTTPAddr returns the relay's --http-addr.
func (r *Relay) HTTPAddr() string { return r.http.Addr() }

// Get returns the status and body of one of the relay's pages.
func (r *Relay) Get(ctx context.Context, path string) (status int, body string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.HTTPAddr()+path, http.NoBody)
	if err != nil {
		return 0, "", err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

// WaitReady waits until /readyz answers 200: the relay streams or stands by.
func (r *Relay) WaitReady(ctx context.Context) error {
	return r.Await(ctx, "/readyz", func(ctx context.Context) bool {
		status, _, err := r.Get(ctx, "/readyz")
		return err == nil && status == http.StatusOK
	})
}

// ErrNoMetric means that /metrics has no such series.
var ErrNoMetric = errors.New("no such metric")

// Metric returns the sum of a metric's series that have all the labels, each written as `topic="orders"`.
func (r *Relay) Metric(ctx context.Context, name string, labels ...string) (float64, error) {
	_, page, err := r.Get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	sum, missing := 0.0, fmt.Errorf("%w: %s %s", ErrNoMetric, name, labels)
	for line := range strings.Lines(page) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") || slices.ContainsFunc(labels, lacks) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			return 0, err
		}
		sum, missing = sum+value, nil
	}
	return sum, missing
}

// WaitMetric waits until Metric gives a value that ok accepts.
func (r *Relay) WaitMetric(ctx context.Context, name string, ok func(float64) bool, labels ...string) error {
	return r.Await(ctx, "the metric "+name, func(ctx context.Context) bool {
		value, err := r.Metric(ctx, name, labels...)
		return err == nil && ok(value)
	})
}

// Stop sends SIGTERM, and fails unless the relay exits 0.
func (r *Relay) Stop(ctx context.Context) error {
	code, err := r.Terminate(ctx)
	if err == nil && code != 0 {
		return r.exitError()
	}
	return err
}

// Close kills the relay if it still runs. Having no test to fail, it panics if the relay reported a data race or
// a leaked goroutine.
func (r *Relay) Close() {
	if err := r.close(); err != nil {
		panic(err)
	}
}

// close looks for those reports in the log, since a process that is killed has no exit code to tell of them.
func (r *Relay) close() error {
	r.Kill()
	r.http.Release()
	log := r.Log()
	for _, heading := range []string{"WARNING: DATA RACE", leaks.Heading} {
		if _, report, found := strings.Cut(log, heading); found {
			return fmt.Errorf("walpost reported:\n%s%.8000s", heading, report)
		}
	}
	return nil
}
