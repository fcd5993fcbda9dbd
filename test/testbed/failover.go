package testbed

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// FailOverTo promotes a stopped standby and gives it the address and settings of
// this stopped cluster, whose own data is deleted. The standby must still be closed.
func (p *Postgres) FailOverTo(ctx context.Context, standby *Postgres) error {
	if err := standby.Start(ctx); err != nil {
		return err
	}
	for _, statement := range []string{"SELECT pg_promote()", "ALTER SYSTEM RESET ALL"} {
		if err := standby.Exec(ctx, statement); err != nil {
			return err
		}
	}
	if err := standby.Stop(ctx, Fast); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(p.DataDir, "postgresql.conf"), filepath.Join(standby.DataDir, "postgresql.conf")); err != nil {
		return err
	}
	if err := os.RemoveAll(p.DataDir); err != nil {
		return err
	}
	if err := os.Rename(standby.DataDir, p.DataDir); err != nil {
		return err
	}
	return p.Start(ctx)
}

// CopySlotAndSnapshots is CopySlot for a busy primary. Without the snapshot at the
// slot's restart_lsn, Postgres skips commits until it has built another.
func (p *Postgres) CopySlotAndSnapshots(ctx context.Context, primary *Postgres, name string) error {
	const folder = "pg_logical/snapshots"
	paths, err := filepath.Glob(filepath.Join(primary.DataDir, folder, "*.snap"))
	if err != nil {
		return err
	}
	snapshots := map[string][]byte{}
	for _, path := range paths {
		snapshot, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a checkpoint has found that no slot needs it
		}
		if err != nil {
			return err
		}
		snapshots[filepath.Base(path)] = snapshot
	}
	// The standby would delete them as it stops, so they are written afterwards.
	if err := p.CopySlot(ctx, primary, name); err != nil {
		return err
	}
	for file, snapshot := range snapshots {
		if err := p.writeFile(filepath.Join(folder, file), string(snapshot)); err != nil {
			return err
		}
	}
	return nil
}
