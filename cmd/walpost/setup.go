package main

import (
	"cmp"
	"context"
	"fmt"

	"example.com/walpost/internal/provision"
	"example.com/walpost/migrations/app"
)

type setupCmd struct {
	CreateTable bool   `xor:"what" help:"Also create the recommended outbox table, and walpost.emit."`
	Inbox       bool   `xor:"what" help:"Install only the consumers' inbox, in a database that may have no relay."`
	PrintSQL    bool   `help:"Change nothing, and print the SQL and grants for a DBA."`
	Role        string `placeholder:"NAME" help:"The relay's role, for the printed grants. Default: the one that connects."`
	askFlags
	databaseFlags
	sourceFlag
	publicationFlag
	tableFlags
	sinkFlag
}

func (*setupCmd) Help() string {
	return "Run with other --table flags, it changes the tables of a stopped relay.\n\n" +
		"Example:\n\n\twalpost setup --database-url postgres://app@db/shop --create-table"
}

func (c *setupCmd) Validate() error { return c.refuseWALs(c.Publication, c.Backfill) }

func (c *setupCmd) Run(ctx context.Context) error {
	settings, err := c.settings(c.Sink, c.databaseFlags)
	if err != nil {
		return err
	}
	printOnly := c.PrintSQL || c.DryRun
	if c.Inbox && printOnly {
		_, err := fmt.Print(app.Inbox())
		return err
	}
	return c.connect(ctx, plainLog(), func(db provision.Leader, slot string) error {
		setup := provision.Setup{Leader: db, Console: c.console(), Slot: slot, Publication: c.Publication, Settings: settings, CreateTable: c.CreateTable, Poll: c.polls()}
		switch {
		case c.Inbox:
			return setup.InstallInbox(ctx)
		case printOnly:
			return setup.Print(ctx, cmp.Or(c.Role, db.Database.User), c.Retention > 0)
		}
		return setup.Run(ctx)
	})
}
