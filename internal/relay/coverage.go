package relay

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/marks"
	"example.com/walpost/internal/pg"
	"example.com/walpost/wal"
)

// errReplaced ends a session so that the next one drains the slot.
var errReplaced = errors.New("an outbox table was dropped or replaced")

// checkpoint saves the books, and fails if that finds the stream broken.
func (s *session) checkpoint(ctx context.Context) error {
	broken, err := s.books.save(ctx)
	if err != nil {
		return err
	}
	return s.uncovered(broken)
}

// checkCoverage fails if the publication has not covered the tables ever since c.
func (s *session) checkCoverage(ctx context.Context, q pg.Querier, c wal.Coverage) error {
	now, err := c.Look(ctx, q)
	if err != nil {
		return err
	}
	return s.uncovered(c.Break(now))
}

// lookLasts is far less than transaction ids take to wrap around.
const lookLasts = time.Minute

// coverageChecker returns a checkCoverage for the time up to the commit of a transaction.
// One look serves all the transactions that had committed before it began.
func (s *session) coverageChecker(ctx context.Context, c wal.Coverage) func(xid uint32) error {
	var checked func(xid uint32) bool
	var checkedAt time.Time
	return func(xid uint32) error {
		if time.Since(checkedAt) < lookLasts && checked(xid) {
			return nil
		}
		return s.conn.Do(ctx, func(conn *pgx.Conn) error {
			committed, err := marks.Sees(ctx, conn)
			if err != nil {
				return err
			}
			if err := s.checkCoverage(ctx, conn, c); err != nil {
				return err
			}
			checked, checkedAt = committed, time.Now()
			return nil
		})
	}
}

// uncovered returns the error, if any, for a break in the publication's coverage.
func (s *session) uncovered(b wal.Break) error {
	if b.Cause == "" {
		return nil
	}
	s.broken.Store(true)
	switch {
	case !b.Replaced:
		return exit.Gap("%s", b.Cause)
	case s.drain == nil:
		return errReplaced
	}
	return nil
}
