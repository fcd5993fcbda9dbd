package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/internal/replay"
)

type replayCmd struct {
	Since moment  `placeholder:"TIME" help:"Only rows created since this time, or this long ago."`
	Until moment  `placeholder:"TIME" help:"Only rows created before this time."`
	Key   *string `placeholder:"KEY" help:"Only rows with this key."`
	Topic string  `placeholder:"RULE" help:"Send them here. Default: where the relay does."`
	askFlags
	databaseFlags
	largeObjectFlag
	brokerFlags
}

func (*replayCmd) Help() string {
	return "Records are those of the relay's last run, with a replay header. The slot and the marks are not touched.\n\n" +
		"Example:\n\n\twalpost replay --since 2h --key order-42"
}

func (c *replayCmd) Validate() error {
	switch {
	case c.Key != nil && *c.Key == "": // an unset shell variable must not replay every key
		return errors.New("--key is empty: give a key, or leave the flag out for all keys")
	case !c.Until.at.IsZero() && !c.Since.at.Before(c.Until.at):
		return errors.New("--since must be earlier than --until")
	}
	return nil
}

func (c *replayCmd) Run(ctx context.Context) error {
	return c.connect(ctx, plainLog(), func(db provision.Leader, slot string) error {
		row, err := pg.Get(ctx, db.Conn, func(ctx context.Context, q pg.Querier) (*checkpoint.Row, error) {
			return checkpoint.Require(ctx, q, slot)
		})
		if err != nil {
			return err
		}
		given := checkpoint.Settings{Topic: c.Topic, Sink: string(c.Sink), Exchange: c.RabbitmqExchange}
		row.Settings = given.Inherit(row.Settings)
		broker := c.of(row.Settings)
		opener, err := broker.opener(row.Settings.Partitioner, false, db.Log, prometheus.NewRegistry())
		if err := errors.Join(broker.Sink.checkRule(c.Topic), err); err != nil {
			return err
		}
		return replay.Replay{
			Leader: db, Row: row, Sink: opener, Since: c.Since.at, Until: c.Until.at, Key: *cmp.Or(c.Key, new("")),
			Console: c.console(), Terminal: terminal(), AllowLargeObjectIDs: c.AllowLargeObjectIDs,
		}.Run(ctx)
	})
}
