package checkpoint

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"example.com/walpost/internal/pg"
)

// synchronousCommit is the body of a DO block. A commit waits for standbys only if
// its transaction wrote WAL. Locking the relay's row writes some, and rolling that
// back frees the locks before the wait. statement_timeout applies to a COMMIT in a
// DO block, and not to a plain one, which would wait on after its client had gone.
const synchronousCommit = `BEGIN
	BEGIN
		PERFORM FROM walpost.relays WHERE slot = %s FOR KEY SHARE;
		IF NOT FOUND THEN RAISE 'the checkpoint was deleted'; END IF;
		RAISE transaction_rollback;
	EXCEPTION WHEN transaction_rollback THEN NULL;
	END;
	SET LOCAL synchronous_commit = on;
	COMMIT;
END`

const (
	queryCanceled = "57014"
	cancelTimeout = time.Second
)

// Replicate reports whether the synchronous standbys have flushed all WAL so far. It
// waits for them up to limit, or until interrupt ends, and leaves conn usable.
// An ordinary role cannot see their positions, so it makes a synchronous commit.
func Replicate(ctx, interrupt context.Context, conn *pgx.Conn, slot string, limit time.Duration) (bool, error) {
	if _, err := conn.Exec(ctx, fmt.Sprintf("SET statement_timeout = %d", limit.Milliseconds())); err != nil {
		return false, err
	}
	stop := cancelOn(interrupt, conn.PgConn())
	warned, err := execWarned(ctx, conn.PgConn(), "DO "+pg.Literal(fmt.Sprintf(synchronousCommit, pg.Literal(slot))))
	stop()
	if pg.State(err) == pg.InsufficientPrivilege {
		return false, explainDenial(ctx, conn, err)
	}
	if state := pg.State(err); err != nil && state != queryCanceled && state != pg.LockNotAvailable {
		return false, err
	}
	// Postgres reports a wait that was cancelled as a success with a warning.
	replicated := err == nil && !warned
	_, err = conn.Exec(ctx, "RESET statement_timeout")
	return replicated, err
}

// explainDenial names the grant if the role may not run a DO block, which by default every role may.
func explainDenial(ctx context.Context, conn *pgx.Conn, denial error) error {
	var role string
	var allowed bool
	err := conn.QueryRow(ctx, `SELECT current_user::text, has_language_privilege('plpgsql', 'USAGE')`).Scan(&role, &allowed)
	if err != nil || allowed {
		return denial
	}
	return fmt.Errorf("%w (as a superuser: GRANT USAGE ON LANGUAGE plpgsql TO %s)", denial, pg.Quote(role))
}

// cancelOn cancels conn's statement when ctx ends. After stop, no later statement can be hit.
func cancelOn(ctx context.Context, conn *pgconn.PgConn) (stop func()) {
	sent := make(chan struct{})
	forget := context.AfterFunc(ctx, func() {
		defer close(sent)
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		_ = conn.CancelRequest(bounded) // failing that, the statement times out
	})
	return func() {
		if !forget() {
			<-sent
		}
	}
}

// execWarned runs sql, and reports whether it raised a warning. pgx shows warnings
// only to a handler that is set before connecting.
func execWarned(ctx context.Context, conn *pgconn.PgConn, sql string) (warned bool, failure error) {
	conn.Frontend().SendQuery(&pgproto3.Query{String: sql})
	if err := conn.Frontend().Flush(); err != nil {
		return false, err
	}
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return false, err
		}
		switch message := message.(type) {
		case *pgproto3.NoticeResponse:
			warned = true
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return warned, failure
		}
	}
}

// heldName starts the application_name of a session whose relay holds events for a
// standby. Of a session's state, that is all that other roles can see.
const heldName = "walpost held: "

// ShowHeld tells Held whether the slot's relay holds events. It lasts as long as q's session.
func ShowHeld(ctx context.Context, q pg.Querier, slot string, held bool) error {
	sql := "RESET application_name"
	if held {
		sql = "SET application_name = " + pg.Literal(heldName+slot)
	}
	_, err := q.Exec(ctx, sql)
	return err
}

// Held reports whether the slot's relay holds events for a synchronous standby.
func Held(ctx context.Context, q pg.Querier, slot string) (held bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = $1::text::name)`,
		heldName+slot).Scan(&held)
	if err != nil {
		return false, fmt.Errorf("look for the relay's sessions: %w", err)
	}
	return held, nil
}
