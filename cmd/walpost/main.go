// Command walpost relays a Postgres outbox to a broker.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"github.com/alecthomas/kong"

	"example.com/walpost/internal/catalog"
	"example.com/walpost/internal/console"
	"example.com/walpost/internal/crash"
	"example.com/walpost/internal/exit"
)

type cli struct {
	Run        runCmd        `cmd:"" help:"Relay the outbox to the broker."`
	Setup      setupCmd      `cmd:"" help:"Create the walpost schema and any publication, or print their SQL."`
	Doctor     doctorCmd     `cmd:"" help:"Check Postgres, the table and the broker, and say how to fix what is wrong."`
	Status     statusCmd     `cmd:"" help:"Show the relay's state, lag, retained WAL and dead letters."`
	Tail       tailCmd       `cmd:"" help:"Print the records that new rows become."`
	Dlq        dlqCmd        `cmd:"" help:"List, show, retry or discard dead letters."`
	Replay     replayCmd     `cmd:"" help:"Send delivered rows again."`
	Detach     detachCmd     `cmd:"" help:"Drop the slot and keep the relay's state."`
	Recover    recoverCmd    `cmd:"" help:"After a gap or detach, make a new slot and queue the missed rows."`
	Teardown   teardownCmd   `cmd:"" help:"Remove the relay's state, and any slot and publication."`
	Completion completionCmd `cmd:"" help:"Print the completion script for bash, zsh or fish."`
	Version    versionCmd    `cmd:"" help:"Print the version."`
}

func main() {
	if err := crash.Prepare(); err != nil {
		// A sandbox may forbid the calls, which is no reason to hold events back.
		console.Console{Out: os.Stderr}.Say("walpost: %v; a crash will exit 2", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:]))
}

func newParser(ctx context.Context) *kong.Kong {
	return kong.Must(new(cli),
		kong.Name("walpost"),
		kong.Description("Relays a Postgres outbox table to Kafka, RabbitMQ, NATS, SQS or Pulsar."),
		kong.DefaultEnvars("WALPOST"),
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeString)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
}

func execute(ctx context.Context, args []string) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	stderr := console.Console{Out: os.Stderr}
	parser := newParser(ctx)
	known := variables(parser.Model)
	envErr := errors.Join(cleanEnvironment(known), checkNearMisses(known, os.Environ()))
	command, err := parser.Parse(args) // which answers --help whatever the environment holds
	if envErr != nil {
		stderr.Say("walpost: %v", envErr)
		return exit.BadConfig
	}
	if err != nil {
		stderr.Say("walpost: %s (see --help)", usageError(err))
		return exit.BadConfig
	}
	err = command.Run()
	if err != nil && !isLogged(err) {
		if ctx.Err() != nil {
			err = fmt.Errorf("interrupted: %w", err)
		}
		stderr.Say("walpost: %v", err)
	}
	if hint := quotesHint(known); hint != "" && errors.Is(err, catalog.ErrNoTable) {
		stderr.Say("walpost: %s", hint)
	}
	return exit.Code(err)
}
