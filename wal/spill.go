package wal

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
)

// Reading through SQL can make two kinds of file on the primary. Postgres gathers a step's
// messages in a temporary file once they outgrow work_mem, and it spills a transaction
// under the slot once that outgrows logical_decoding_work_mem.

// errUnbounded means that nothing would limit the temporary files.
var errUnbounded = errors.New("the role may not set temp_file_limit")

// forbidTemporaryFiles makes a step fail if its messages do not fit in memory. Nothing else bounds
// them: a row that is compressed in the WAL can be hundreds of times larger in a message, and
// Postgres checks a step's other limits only between transactions.
func forbidTemporaryFiles(ctx context.Context, c *pgx.Conn) error {
	_, err := c.Exec(ctx, `SET temp_file_limit = 0`)
	if pg.State(err) == pg.InsufficientPrivilege {
		return errUnbounded
	}
	return err
}

// watchSpills returns an error as soon as one of the copies has spilled a transaction, which
// no setting forbids, and nil once done ends. It queries under ctx, since cancelling
// a statement would close the connection.
func watchSpills(ctx, done context.Context, conn *pg.Conn, copies []string) error {
	for wait.Sleep(done, spillsEvery) == nil {
		var spilled bool
		err := conn.Do(ctx, func(c *pgx.Conn) error {
			return c.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_stat_replication_slots WHERE slot_name = ANY ($1) AND spill_bytes > 0)`,
				copies).Scan(&spilled)
		})
		if err != nil {
			return fmt.Errorf("look for spilled transactions: %w", err)
		}
		if spilled {
			return errors.New("a large transaction is being spilled to disk")
		}
	}
	return nil
}
