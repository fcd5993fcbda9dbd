package testbed

import (
	"context"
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
