package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/status"
	"example.com/walpost/migrations"
	"example.com/walpost/wal"
)

// setup is the command that prepares this relay. Without --source poll it makes a publication.
func (e *exam) setup() string {
	if e.Poll {
		return "walpost setup --source poll"
	}
	return "walpost setup"
}

func (e *exam) askDBA() string {
	return "have the table's owner, or a DBA, run what `" + e.setup() + " --print-sql` prints"
}

func (e *exam) readRelay(ctx context.Context, q pg.Querier) (err error) {
	if e.found.Slot, err = wal.ReadSlot(ctx, q, e.Slot); err != nil {
		return err
	}
	row, err := checkpoint.Load(ctx, q, e.Slot)
	if err != nil && (e.Sample > 0 || e.Compare) {
		e.add(Warning, "settings", "this role may not read what a relay has stored", "pass the relay's Table and Record flags")
		return nil
	} else if err != nil {
		return err
	}
	if e.found.Row, e.rowKnown = row, true; e.established() {
		e.found.SystemID = row.SystemID // until the server says
		e.Poll = e.Poll || e.StoredSource && row.Polls()
		e.inherit(ctx, q, row)
	}
	return nil
}

// inherit takes from the relay what the flags leave out, unless they are about other tables.
func (e *exam) inherit(ctx context.Context, q pg.Querier, row *checkpoint.Row) {
	stored, shared := outbox.StoredFor(ctx, q, row, e.Settings.Tables)
	e.sameTables = shared == outbox.SameTables
	if shared != outbox.NoTable {
		e.inherited = e.Settings.LeftOut(stored)
		e.Settings = e.Settings.Inherit(stored)
	}
}

func (e *exam) checkRelay(ctx context.Context) {
	if !e.rowKnown {
		return
	}
	e.checkSchema(ctx)
	if e.established() && e.found.Coverage.Tables == nil {
		return // the reason has been given
	}
	if e.Poll {
		e.checkNoSlot()
	} else {
		e.checkSlot(ctx)
	}
	if e.established() {
		e.checkLetters(ctx)
	}
}

func (e *exam) checkSlot(ctx context.Context) {
	action, gap, err := e.found.Decide(e.Adopt)
	if e.found.Coverage.Tables != nil {
		e.checkPublication(ctx, action)
	}
	switch slot := e.found.Slot; {
	case !e.passed("slot", err):
	case gap != "":
		e.add(Fault, "slot", "the stream has a gap: "+gap, "walpost recover")
	case action == checkpoint.SetUp:
		e.ok("slot", "the first run makes %s", e.Slot)
	case action == checkpoint.Move:
		e.ok("slot", "the relay polls; the next run without --source poll makes %s, and first sends the pending rows", e.Slot)
	case action == checkpoint.Adopt:
		e.ok("slot", "%s can be adopted, once nothing else reads it", e.Slot)
	case slot.SafeBytes != nil && *slot.SafeBytes < slot.Retained():
		e.add(Warning, "slot", fmt.Sprintf("%s holds %s of WAL, and is invalidated after %s more", e.Slot, console.Bytes(slot.Retained()), console.Bytes(max(0, *slot.SafeBytes))),
			"see `walpost status` for what holds it up, or raise max_slot_wal_keep_size")
	case slot.PID == 0 && e.found.Row.State == checkpoint.Streaming:
		e.add(Warning, "slot", fmt.Sprintf("nothing reads %s, which holds %s of WAL and growing", e.Slot, console.Bytes(slot.Retained())),
			"start `walpost run`, or remove it with `walpost teardown`")
	default:
		e.ok("slot", "%s is unbroken, and holds %s of WAL", e.Slot, console.Bytes(slot.Retained()))
	}
}

func (e *exam) checkLetters(ctx context.Context) {
	e.try(ctx, "dead letters", func(c *pgx.Conn) error {
		letters, err := status.CountLetters(ctx, c, e.Slot)
		if err == nil && letters == nil {
			e.add(Warning, "dead letters", "too many to count in a moment", "walpost dlq list")
		} else if err == nil && letters.Total() > 0 {
			e.add(Warning, "dead letters", letters.String(), "walpost dlq list")
		}
		return err
	})
}

// checkSchema makes the schema if there is none, and plans a write to each of its
// tables. An older one is left alone: migrating it could block a running relay.
func (e *exam) checkSchema(ctx context.Context) {
	var version int
	var owner bool
	scripts := migrations.Scripts()
	err := e.rehearse(ctx, func(tx pgx.Tx) (err error) {
		if version, err = migrations.Version(ctx, tx); err == nil && version == 0 {
			_, err = tx.Exec(ctx, strings.Join(scripts, "\n"))
		}
		if err == nil {
			err = tx.QueryRow(ctx, `SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'walpost.relays'::regclass`).Scan(&owner)
		}
		for _, name := range []string{"relays", "backfill", "unmarked", "dead_letters"} {
			if err == nil {
				_, err = tx.Exec(ctx, fmt.Sprintf("EXPLAIN INSERT INTO %[1]s (slot) SELECT slot FROM %[1]s; EXPLAIN UPDATE %[1]s SET slot = ''; EXPLAIN DELETE FROM %[1]s", "walpost."+name))
			}
		}
		return err
	})
	tooOld := version > 0 && version < len(scripts) && (e.Poll || version < migrations.ToStream)
	switch {
	case pg.State(err) == pg.InsufficientPrivilege:
		e.add(Fault, "schema", "this role cannot keep a relay's state: "+err.Error(), e.askDBA())
	case tooOld && owner:
		e.add(Warning, "schema", fmt.Sprintf("it is at version %d of %d, and the next run migrates it", version, len(scripts)), e.setup())
	case tooOld:
		e.add(Fault, "schema", fmt.Sprintf("it is at version %d of %d, and only its owner can migrate it", version, len(scripts)), e.askDBA())
	case !e.passed("schema", err):
	case version == 0:
		e.ok("schema", "the first run makes schema walpost")
	case version < len(scripts):
		e.ok("schema", "walpost is writable, and at version %d of %d, which is enough to read the WAL", version, len(scripts))
	default:
		e.ok("schema", "walpost is up to date and writable")
	}
}

// checkPublication rehearses a first run's statements, whose lock blocks no writer.
func (e *exam) checkPublication(ctx context.Context, action checkpoint.Action) {
	c := e.found.Coverage
	switch {
	case c.Fault() == "":
		e.ok("publication", "%s covers the inserts", c.Publication)
		return
	case action == checkpoint.Adopt:
		e.try(ctx, "publication", func(conn *pgx.Conn) error { return provision.CheckAdoptable(ctx, conn, c) })
		return
	case e.established() && action != checkpoint.Move:
		return // it is a gap, which the slot's finding names
	}
	err := e.rehearse(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, strings.Join(c.PublishSQL(), ";")); err != nil {
			return err
		}
		now, err := c.Look(ctx, tx)
		if err == nil && now.Fault() != "" {
			return exit.Config("%s", now.Fault())
		}
		return err
	})
	if state := pg.State(err); state != "" && state != pg.LockNotAvailable {
		fix := e.askDBA()
		if state != pg.InsufficientPrivilege {
			fix = ""
		}
		e.add(Fault, "publication", fmt.Sprintf("%s; trying that gave %v", c.Fault(), err), fix)
	} else if e.passed("publication", err) {
		e.ok("publication", "the first run makes %s cover the inserts", c.Publication)
	}
}
