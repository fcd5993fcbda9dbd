package testbed

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
)

// backUp takes a base backup of this primary into the data folder of target. It uses the
// low-level API, since the downloaded Postgres has no pg_basebackup.
func (p *Postgres) backUp(ctx context.Context, target *Postgres) error {
	conn, err := pgx.Connect(ctx, databaseURL(p.Addr(), "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	// The slot keeps the backup's WAL until it is copied.
	_, err = conn.Exec(ctx, "SELECT pg_create_physical_replication_slot('backup_' || pg_backend_pid(), true, true)")
	if err != nil {
		return err
	}
	start, stop := "pg_backup_start('testbed', true)", "pg_backup_stop(false)"
	if p.Version() < 15 {
		start, stop = "pg_start_backup('testbed', true, false)", "pg_stop_backup(false, false)"
	}
	var firstSegment, lastSegment, label string
	if err := conn.QueryRow(ctx, "SELECT pg_walfile_name("+start+")").Scan(&firstSegment); err != nil {
		return err
	}
	err = p.copyFiles(target, func(name string) bool {
		return !strings.HasPrefix(name, "pg_wal/") && !strings.HasPrefix(name, "pg_replslot/") && !strings.HasPrefix(name, "postmaster.")
	})
	if err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, "SELECT pg_walfile_name(lsn), labelfile FROM "+stop).Scan(&lastSegment, &label); err != nil {
		return err
	}
	err = p.copyFiles(target, func(name string) bool {
		file, inWAL := strings.CutPrefix(name, "pg_wal/")
		needed := firstSegment <= file && file <= lastSegment || strings.HasSuffix(file, ".history")
		return name == "." || name == "pg_wal" || inWAL && needed
	})
	if err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot('backup_' || pg_backend_pid())"); err != nil {
		return err
	}
	return target.writeFile("backup_label", label)
}

// copyFiles copies the files and folders of a running cluster that wanted accepts, by their paths in the data folder.
func (p *Postgres) copyFiles(target *Postgres, wanted func(name string) bool) error {
	source := os.DirFS(p.DataDir)
	copyEntry := func(name string, entry fs.DirEntry) error {
		if entry.IsDir() {
			path := filepath.Join(target.DataDir, name)
			if err := os.MkdirAll(path, 0o700); err != nil {
				return err
			}
			return target.own(path)
		}
		content, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		return target.writeFile(name, string(content))
	}
	return fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if !wanted(name) {
			return nil
		}
		if err == nil {
			err = copyEntry(name, entry)
		}
		// The server may remove a file at any time, and recovery does without it.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
