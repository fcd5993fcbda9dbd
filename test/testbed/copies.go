package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Version returns the major version of the cluster's data.
func (p *Postgres) Version() int {
	text, _ := os.ReadFile(filepath.Join(p.DataDir, "PG_VERSION")) // 0 fails any test that asks
	version, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return version
}

// Run runs one of the installation's programs, and fails unless it exits 0.
func (p *Postgres) Run(ctx context.Context, program string, args ...string) error {
	return Run(p.Command(ctx, program, args...))
}

// Has reports whether the installation has a program. The downloaded one has only initdb, pg_ctl and postgres.
func (p *Postgres) Has(program string) bool {
	_, err := os.Stat(filepath.Join(p.Bin, program))
	return err == nil
}

// Clone starts a cluster from a base backup of this one, as a primary of its own.
func (p *Postgres) Clone(ctx context.Context) (*Postgres, error) {
	return p.derive(ctx, p.Bin, func(q *Postgres) error {
		if err := p.backUp(ctx, q); err != nil {
			return err
		}
		return q.configure(p, "")
	})
}

// Standby starts a standby that streams through the physical slot of that name,
// and from Postgres 17 on keeps copies of the failover slots.
func (p *Postgres) Standby(ctx context.Context, slot string) (*Postgres, error) {
	conf := fmt.Sprintf("hot_standby_feedback = on\nprimary_conninfo = '%s&application_name=%s'\nprimary_slot_name = '%[2]s'\n",
		databaseURL(p.Addr(), "postgres"), slot)
	if p.Version() >= 17 {
		conf += "sync_replication_slots = on\nsynchronized_standby_slots = ''\n"
	}
	if err := p.Exec(ctx, "SELECT pg_create_physical_replication_slot($1, true)", slot); err != nil {
		return nil, err
	}
	return p.derive(ctx, p.Bin, func(q *Postgres) error {
		if err := p.backUp(ctx, q); err != nil {
			return err
		}
		if err := q.writeFile("standby.signal", ""); err != nil {
			return err
		}
		return q.configure(p, conf)
	})
}

// Upgrade runs pg_upgrade from this stopped cluster to a new one of the programs
// in bin, and starts that.
func (p *Postgres) Upgrade(ctx context.Context, bin string) (*Postgres, error) {
	return p.derive(ctx, bin, func(q *Postgres) error {
		args := []string{"--pgdata", q.DataDir, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
		version, err := q.Command(ctx, "initdb", "--help").Output()
		if err != nil {
			return err
		}
		if p.Version() < 18 && strings.Contains(string(version), "--no-data-checksums") { // the two must agree
			args = append(args, "--no-data-checksums")
		}
		if err := q.Run(ctx, "initdb", args...); err != nil {
			return err
		}
		if err := q.configure(p, ""); err != nil {
			return err
		}
		return q.Run(ctx, "pg_upgrade", "--old-bindir", p.Bin, "--old-datadir", p.DataDir, "--new-datadir", q.DataDir, "--username=postgres", "--no-sync")
	})
}

// derive starts a cluster whose data folder fill makes.
func (p *Postgres) derive(ctx context.Context, bin string, fill func(*Postgres) error) (q *Postgres, err error) {
	q = &Postgres{Bin: bin, owner: p.owner}
	q.databases.Store(p.databases.Load())
	if q.port, err = ReservePort(); err != nil {
		return nil, err
	}
	if q.dir, err = os.MkdirTemp("", "walpost-postgres-"); err == nil {
		q.DataDir = filepath.Join(q.dir, "data")
		err = q.own(q.dir)
	}
	if err == nil {
		err = fill(q)
	}
	if err == nil {
		err = q.Start(ctx)
	}
	if err != nil {
		q.Close()
		return nil, fmt.Errorf("copy Postgres: %w", err)
	}
	return q, nil
}

func (p *Postgres) own(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

// configure gives the cluster the settings of like, its own port, and more.
func (p *Postgres) configure(like *Postgres, more string) error {
	conf, err := os.ReadFile(filepath.Join(like.DataDir, "postgresql.conf"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.DataDir, "postgresql.conf"), fmt.Appendf(conf, "port = %d\n%s", p.port.Number, more), 0o600)
}

// On returns the database of the same name on a copy of its cluster. Close it.
func (d *Database) On(ctx context.Context, p *Postgres) (*Database, error) {
	cfg := d.Config()
	cfg.ConnConfig.Port = uint16(p.port.Number)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	return &Database{Pool: pool, Name: d.Name, URL: databaseURL(p.Addr(), d.Name), Server: p}, err
}

// CopyData copies the stopped cluster's files, for RestoreData.
func (p *Postgres) CopyData(ctx context.Context, name string) error {
	return Run(exec.CommandContext(ctx, "cp", "-Rp", p.DataDir, filepath.Join(p.dir, name)))
}

// CopySlot restarts a standby with a copy of one of its primary's slots.
func (p *Postgres) CopySlot(ctx context.Context, primary *Postgres, name string) error {
	state, err := os.ReadFile(filepath.Join(primary.DataDir, "pg_replslot", name, "state"))
	if err != nil {
		return err
	}
	if err := p.Stop(ctx, Fast); err != nil {
		return err
	}
	dir := filepath.Join(p.DataDir, "pg_replslot", name)
	file := filepath.Join(dir, "state")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(file, state, 0o600), p.own(dir), p.own(file)); err != nil {
		return err
	}
	return p.Start(ctx)
}

// RestoreData puts a copy in the place of the stopped cluster's files.
func (p *Postgres) RestoreData(name string) error {
	return errors.Join(os.RemoveAll(p.DataDir), os.Rename(filepath.Join(p.dir, name), p.DataDir))
}
