package main

import (
	"context"

	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/recovery"
)

type recoverCmd struct {
	Since moment `placeholder:"TIME" help:"For a table with no marks: send the rows created since this time, or this long ago."`
	// Its variable is not run's, where none is a harmless thing to leave set.
	Backfill string `env:"WALPOST_RECOVER_BACKFILL" enum:",all,none" default:"" placeholder:"all|none" help:"For a table with no marks: send every row, or none."`
	Accept   bool   `help:"The publication was altered but lost nothing: carry on from the same slot."`
	Column   pairs  `placeholder:"ROLE=NAME" help:"Give a role to another column, in a table that has changed. Repeatable."`
	askFlags
	databaseFlags
}

func (*recoverCmd) Help() string {
	return "It uses the table and record flags of the last run, and says what it will send before it does anything.\n\n" +
		"Example:\n\n\twalpost recover --dry-run"
}

func (c *recoverCmd) Run(ctx context.Context) error {
	return c.connect(ctx, plainLog(), func(db provision.Leader, slot string) error {
		return recovery.Command{Leader: db, Console: c.console(), Slot: slot, Columns: c.Column, Since: c.Since.at, Backfill: c.Backfill, Accept: c.Accept}.Run(ctx)
	})
}
