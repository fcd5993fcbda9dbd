package testbed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// PostgresOptions may be left empty.
type PostgresOptions struct {
	// Settings go into postgresql.conf over the defaults: wal_level=logical,
	// fsync=off and plenty of slots.
	Settings map[string]string
	// Bin is the folder of another installation than the one under test.
	Bin string
	// Certificate lets clients ask for TLS.
	Certificate *Identity
}

// Postgres is a throwaway cluster that trusts every role; its superuser is "postgres".
type Postgres struct {
	Bin     string // the folder of its programs
	DataDir string

	dir       string
	port      Port
	owner     *syscall.Credential // nil unless we are root, as whom Postgres refuses to run
	process   *Process
	databases atomic.Int64
}

// Shutdown is one of pg_ctl's modes.
type Shutdown syscall.Signal

// The ways to stop Postgres. Immediate is a crash: the next start recovers from the WAL.
const (
	Fast      = Shutdown(syscall.SIGINT)
	Immediate = Shutdown(syscall.SIGQUIT)
)

// StartPostgres creates a cluster and returns once it accepts connections.
func StartPostgres(ctx context.Context, opts PostgresOptions) (*Postgres, error) {
	p := &Postgres{}
	err := p.create(ctx, opts)
	if err == nil {
		err = p.Start(ctx)
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("start Postgres: %w", err)
	}
	return p, nil
}

func (p *Postgres) create(ctx context.Context, opts PostgresOptions) (err error) {
	if p.port, err = ReservePort(); err != nil {
		return err
	}
	if p.dir, err = os.MkdirTemp("", "walpost-postgres-"); err != nil {
		return err
	}
	p.DataDir = filepath.Join(p.dir, "data")
	if os.Geteuid() == 0 {
		if err := p.giveToNobody(); err != nil {
			return err
		}
	}
	if p.Bin, err = p.findPrograms(ctx, opts); err != nil {
		return err
	}
	if err := Run(p.Command(ctx, "initdb", "--pgdata", p.DataDir, "--username=postgres", "--auth=trust",
		"--encoding=UTF8", "--locale=C", "--no-sync")); err != nil {
		return err
	}

	settings := map[string]string{
		"listen_addresses":        "127.0.0.1",
		"port":                    strconv.Itoa(p.port.Number),
		"unix_socket_directories": "",
		"wal_level":               "logical",
		"max_replication_slots":   "100",
		"max_wal_senders":         "100",
		"max_connections":         "300",
		"fsync":                   "off",
		"timezone":                "UTC",
	}
	if id := opts.Certificate; id != nil {
		settings["ssl"] = "on"
		if err := errors.Join(p.writeFile("server.crt", id.Cert), p.writeFile("server.key", id.Key)); err != nil {
			return err
		}
	}
	maps.Copy(settings, opts.Settings)
	var conf strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, strings.ReplaceAll(value, "'", "''"))
	}
	return p.writeFile("postgresql.conf", conf.String())
}

// writeFile writes a file in the data folder that only the cluster's owner can read.
func (p *Postgres) writeFile(name, text string) error {
	path := filepath.Join(p.DataDir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil || p.owner == nil {
		return err
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

func (p *Postgres) giveToNobody() error {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(p.dir, uid, gid)
}

func (p *Postgres) findPrograms(ctx context.Context, opts PostgresOptions) (string, error) {
	if opts.Bin != "" {
		return opts.Bin, nil
	}
	if bin := installedPostgres(ctx); bin != "" {
		return bin, nil
	}
	root, err := fetchPostgres()
	if err != nil || p.owner == nil {
		return filepath.Join(root, "bin"), err
	}
	// Root's cache folder is closed to other users.
	reachable := filepath.Join(p.dir, "programs")
	return filepath.Join(reachable, "bin"), os.CopyFS(reachable, os.DirFS(root))
}

// Command prepares one of the installation's programs to run as the cluster's owner.
func (p *Postgres) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(p.Bin, program), args...)
	cmd.Dir = p.dir
	cmd.Env = append(cleanEnv(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

// Start starts a stopped cluster on the port it had.
func (p *Postgres) Start(ctx context.Context) error {
	cmd := p.Command(context.WithoutCancel(ctx), "postgres", "-D", p.DataDir)
	// Unlike SIGKILL, an immediate shutdown frees the shared memory.
	process, err := startProcess(cmd, syscall.Signal(Immediate))
	if err != nil {
		return err
	}
	p.process = process
	return process.Await(ctx, "Postgres to accept connections", func(ctx context.Context) bool {
		return p.Exec(ctx, "SELECT") == nil
	})
}

// Stop returns once the cluster is down.
func (p *Postgres) Stop(ctx context.Context, mode Shutdown) error {
	_, err := p.process.end(ctx, syscall.Signal(mode))
	return err
}

// Restart is Stop and Start.
func (p *Postgres) Restart(ctx context.Context, mode Shutdown) error {
	if err := p.Stop(ctx, mode); err != nil {
		return err
	}
	return p.Start(ctx)
}

// Close stops the cluster and deletes it.
func (p *Postgres) Close() {
	if p.process != nil && p.Stop(context.Background(), Immediate) != nil {
		p.process.Kill()
	}
	p.port.Release()
	_ = os.RemoveAll(p.dir)
}

// Addr returns host:port.
func (p *Postgres) Addr() string { return p.port.Addr() }

// Log returns the server's log since its last start.
func (p *Postgres) Log() string { return p.process.Log() }

// Exec runs sql in the database "postgres", on a connection of its own.
func (p *Postgres) Exec(ctx context.Context, sql string, args ...any) error {
	conn, err := pgx.Connect(ctx, databaseURL(p.Addr(), "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql, args...)
	return err
}

func databaseURL(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + database + "?sslmode=disable"
}
