package main

import (
	"context"
	"os"

	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/tail"
)

type tailCmd struct {
	JSON bool `help:"Print a line of JSON for each record."`
	databaseFlags
	publicationFlag
	tableFlags
	sinkFlag
}

func (*tailCmd) Help() string {
	return "Needs no broker, and does not affect the relay. For flags that are left out, it takes those of the relay's last run.\n\n" +
		"Example:\n\n\twalpost tail --json | jq .value"
}

func (c *tailCmd) Run(ctx context.Context) error {
	settings, err := c.settings(c.Sink, c.databaseFlags)
	if err != nil {
		return err
	}
	ctx, stop := tail.WhileRead(ctx, os.Stdout)
	defer stop()
	err = c.connect(ctx, plainLog(), func(db provision.Leader, slot string) error {
		return (&tail.Tail{
			Database: db.Database, Conn: db.Conn, Slot: slot, Publication: c.Publication,
			Settings: settings, JSON: c.JSON, Console: screen(),
		}).Run(ctx)
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
