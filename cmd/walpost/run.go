package main

import (
	"context"
	"errors"
	"os"
	"time"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/relay"
)

type runCmd struct {
	databaseFlags
	sourceFlag
	PollInterval period `group:"Postgres" placeholder:"100ms" help:"With --source poll, the pause between polls of an idle table. Default: 100ms."`
	publicationFlag
	Adopt   bool   `group:"Postgres" help:"Take over an existing slot, such as Debezium's, where it stands."`
	OnGap   string `group:"Postgres" enum:"stop,recover" default:"stop" help:"stop, or recover where marks or deletion show what is undelivered."`
	CatchUp string `group:"Postgres" enum:"sql,stream" default:"sql" help:"sql reads a backlog through temporary copies of the slot, where Postgres can spare them; stream never does."`
	tableFlags
	ArchiveTable string `group:"Table" placeholder:"NAME" help:"Move the rows that --retention purges to this table."`
	largeObjectFlag
	brokerFlags
	Delivery    string `group:"Broker" enum:",at-least-once,exactly-once" default:"" placeholder:"at-least-once|exactly-once" help:"at-least-once, or exactly-once for Kafka's read_committed consumers. Default: at-least-once."`
	MaxAttempts int    `group:"Broker" default:"10" placeholder:"N" help:"Attempts at a refused event before it waits for an operator. Default: 10."`
	MaxParked   int    `group:"Broker" default:"1000000" placeholder:"N" help:"Dead letters at which reading pauses. Default: 1000000."`
	HTTPAddr    string `group:"Output" default:"127.0.0.1:9464" placeholder:"HOST:PORT" help:"Address of /metrics, /healthz and /readyz. Default: 127.0.0.1:9464."`
	logFlags
}

type largeObjectFlag struct {
	AllowLargeObjectIDs bool `group:"Record" name:"allow-large-object-ids" help:"Send a payload that is a bare number even if a large object has that OID."`
}

func (*runCmd) Help() string {
	return "Examples:\n\n\twalpost run --database-url postgres://app@db/shop --brokers kafka:9092 --table outbox\n" +
		"\twalpost run --source poll --sink nats --brokers nats://nats:4222"
}

func (c *runCmd) Validate() error {
	switch {
	case c.MaxAttempts < 1 || c.MaxParked < 1:
		return errors.New("--max-attempts and --max-parked must be at least 1")
	case c.ArchiveTable != "" && c.Retention == 0:
		return errors.New("--archive-table needs --retention, which says when rows move there")
	}
	return c.checkSource()
}

func (c *runCmd) exactlyOnce() bool { return c.Delivery == checkpoint.ExactlyOnce }

// settings returns those of the flags that a relay stores and that are given.
func (c *runCmd) settings() (checkpoint.Settings, error) {
	s, err := c.tableFlags.settings(c.Sink, c.databaseFlags)
	s.Delivery, s.Exchange, s.ArchiveTable, s.Adopt = c.Delivery, c.RabbitmqExchange, c.ArchiveTable, c.Adopt
	return s, err
}

func (c *runCmd) Run(ctx context.Context) error {
	err := c.relay(ctx)
	if err != nil && !c.text() {
		log := c.logger()
		log.Error().Int("exit", exit.Code(err)).Msg(err.Error())
		return logged{err}
	}
	return err
}

func (c *runCmd) relay(ctx context.Context) error {
	log, watch := c.logger(), monitor.New(buildVersion())
	database, slot, databaseErr := c.parse()
	settings, settingsErr := c.settings()
	opener, brokerErr := c.opener(c.Partitioner, c.exactlyOnce(), log, watch.Registry)
	if err := errors.Join(databaseErr, settingsErr, brokerErr); err != nil {
		return err
	}
	c.tuneRuntime()
	stop, err := watch.Serve(c.HTTPAddr)
	if err != nil {
		return err
	}
	defer stop()
	cfg := relay.Config{
		Database: database, Slot: slot, Publication: c.Publication, Settings: settings.OrDefaultTable(), Adopt: c.Adopt, RecoverGaps: c.OnGap == "recover",
		Sink: opener, ExactlyOnce: c.exactlyOnce(), MaxAttempts: c.MaxAttempts, MaxParked: c.MaxParked,
		Retention: time.Duration(c.Retention), PollInterval: c.pollInterval(), Log: log, Monitor: watch,
		SQLCatchUp: c.CatchUp == "sql", AllowLargeObjectIDs: c.AllowLargeObjectIDs,
	}
	if c.text() {
		cfg.Terminal = terminal()
	}
	if err := relay.Run(ctx, cfg); err != nil {
		return err
	}
	log.Info().Msg("stopped")
	if terminal() != nil && watch.State().HadSlot {
		console.Console{Out: os.Stderr}.Say("Slot %s keeps holding WAL for the next run, and will fill the disk if there is none. To remove it: walpost teardown --slot %[1]s", slot)
	}
	return nil
}

// logged is an error that is already in the log.
type logged struct{ error }

func (l logged) Unwrap() error { return l.error }

func isLogged(err error) bool {
	_, ok := errors.AsType[logged](err)
	return ok
}
