package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rs/zerolog"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/outbox"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/provision"
	"example.com/walpost/wal"
)

// databaseFlags say which relay a command is about.
type databaseFlags struct {
	DatabaseURL string `group:"Postgres" placeholder:"URL" help:"Connection string, in libpq's or a framework's form. Default: the PG* variables."`
	Slot        string `group:"Postgres" placeholder:"NAME" help:"The relay's name, and its replication slot's. Default: walpost_<database>."`
	databaseSecurityFlags
}

func (f databaseFlags) parse() (database *pgx.ConnConfig, slot string, err error) {
	if database, err = pg.Parse(f.DatabaseURL); err == nil {
		err = f.secure(database)
	}
	if err == nil {
		slot, err = wal.SlotName(f.Slot, cmp.Or(database.Database, database.User))
	}
	return database, slot, err
}

// connect runs fn with a connection, which does not yet lead.
func (f databaseFlags) connect(ctx context.Context, log zerolog.Logger, fn func(db provision.Leader, slot string) error) error {
	database, slot, err := f.parse()
	if err != nil {
		return err
	}
	database.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		// A user's trigger may quote a row. Our own warnings come from DO blocks.
		if n.Routine == "exec_stmt_raise" && !strings.Contains(n.Where, "inline_code_block") {
			log.Warn().Msg("a function in the database raised a warning; the Postgres log has its text")
			return
		}
		log.Warn().Str("notice", strings.TrimSpace(n.Message+". "+n.Hint)).Msg("from Postgres")
	}
	conn, err := pg.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close()
	return fn(provision.Leader{Database: database, Conn: conn, Log: log}, slot)
}

type publicationFlag struct {
	Publication string `group:"Postgres" placeholder:"NAME" help:"Publication through which the WAL is read. Default: the slot's name."`
}

// tableFlags say how rows become records, and what then becomes of the rows.
type tableFlags struct {
	Table          names  `group:"Table" placeholder:"NAME" help:"Outbox table, as SQL spells it. Repeatable. Default: outbox."`
	Column         pairs  `group:"Table" placeholder:"ROLE=NAME" help:"Give a role to a column, or to none. Repeatable. Default: detected."`
	Backfill       string `group:"Table" enum:",pending,all,none" default:"" placeholder:"pending|all|none" help:"Which existing rows a first run sends. Default: pending."`
	AfterPublish   string `group:"Table" enum:",keep,mark,delete" default:"" placeholder:"keep|mark|delete" help:"What happens to a delivered row. Default: mark if the table has a marker, else keep."`
	PublishedValue string `group:"Table" placeholder:"VALUE" help:"What marking sets a status column to. Default: detected."`
	PendingValue   string `group:"Table" placeholder:"VALUE,..." help:"What a status column holds while its row waits. Default: detected."`
	Retention      period `group:"Table" placeholder:"7d" help:"Purge marked rows older than this. Default: never."`

	Topic       string `group:"Record" placeholder:"RULE" help:"Topic, with any {role}, {column} or {table}. Default: the topic column, else outbox.event.{aggregate_type}."`
	Header      pairs  `group:"Record" placeholder:"NAME=COLUMN" help:"Add a column as a header. Repeatable."`
	KeyFormat   string `group:"Record" enum:",raw,json,json-schema" default:"" placeholder:"raw|json|json-schema" help:"raw, or json or json-schema as Connect's JsonConverter writes them. Default: raw."`
	ValueFormat string `group:"Record" enum:",raw,json,json-schema" default:"" placeholder:"raw|json|json-schema" help:"As --key-format, for the value. Default: raw."`
	Cloudevents *bool  `group:"Record" help:"Kafka: add the headers of CloudEvents' binary mode."`
	Partitioner string `group:"Record" enum:",java,librdkafka,sarama" default:"" placeholder:"java|librdkafka|sarama" help:"Kafka: whose hash picks a key's partition. Default: java."`
	KeepIDs     *bool  `group:"Record" name:"keep-ids" help:"Send ids as the tables hold them, even where two tables can have the same."`
	Reset       names  `group:"Record" placeholder:"FLAG" help:"Go back to the default of a flag that the last run had, such as topic. Repeatable."`
}

// settings returns the flags that are given. The others are empty.
func (f tableFlags) settings(sink sinkName, database databaseFlags) (checkpoint.Settings, error) {
	reset, resetErr := settingNames(f.Reset)
	s := checkpoint.Settings{
		Tables: f.Table, Columns: f.Column, Backfill: f.Backfill, AfterPublish: f.AfterPublish,
		PublishedValue: f.PublishedValue, PendingValue: f.PendingValue, Topic: strings.TrimSpace(f.Topic), Headers: f.Header,
		KeyFormat: f.KeyFormat, ValueFormat: f.ValueFormat, Partitioner: f.Partitioner, Sink: string(sink),
		CloudEvents: checkpoint.NewSwitch(f.Cloudevents), KeepIDs: checkpoint.NewSwitch(f.KeepIDs),
		NamedSlot: database.Slot != "", Reset: reset,
	}
	return s, errors.Join(resetErr, outbox.Options(s, "").Validate(), sink.checkRule(f.Topic), sink.refuseKafkas(kafkaOnly(s)...))
}

// settingNames reads the values of --reset, each of which may be spelled as a flag or a variable.
func settingNames(given []string) ([]string, error) {
	known := checkpoint.SettingNames()
	var reset []string
	for _, text := range given {
		name := strings.ReplaceAll(strings.ToLower(text), "_", "-")
		name = strings.TrimPrefix(strings.TrimLeft(name, "-"), "walpost-")
		if !slices.Contains(known, name) {
			return nil, exit.Config("--reset %q: expected one of %s", text, strings.Join(known, ", "))
		}
		reset = append(reset, name)
	}
	return reset, nil
}
