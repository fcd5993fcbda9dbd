package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/doctor"
	"example.com/walpost/sink/kafka"
	"example.com/walpost/sink/ordered"
)

const maxSample = 1000

type doctorCmd struct {
	Sample  int  `placeholder:"N" help:"Only show the records that N recent rows would become."`
	Compare bool `help:"Only compare recent rows with their records in Kafka's topics."`
	JSON    bool `help:"Print JSON."`
	runCmd
}

func (*doctorCmd) Help() string {
	return "Changes nothing, and exits 1 on a fault. It takes run's flags, and those of the relay's last run for any that are left out. " +
		"--sample and --compare need only SELECT.\n\n" +
		"Example:\n\n\twalpost doctor --database-url postgres://app@db/shop --brokers kafka:9092"
}

func (c *doctorCmd) Validate() error {
	if c.Sample < 0 || c.Sample > maxSample {
		return fmt.Errorf("--sample takes 1 to %d rows", maxSample)
	}
	return c.runCmd.Validate()
}

func (c *doctorCmd) Run(ctx context.Context) error {
	database, slot, databaseErr := c.parse()
	settings, settingsErr := c.settings()
	if databaseErr != nil || settingsErr != nil {
		_, brokerErr := c.broker(settings)
		return errors.Join(databaseErr, settingsErr, brokerErr)
	}
	report, err := doctor.Examine(ctx, doctor.Config{
		Database: database, Slot: slot, Publication: c.Publication, Settings: settings,
		Adopt: c.Adopt, RecoverGaps: c.OnGap == "recover", Retention: time.Duration(c.Retention), AllowLargeObjectIDs: c.AllowLargeObjectIDs,
		BrokerOf: c.broker, Poll: c.polls(), StoredSource: c.Source == "",
		Sample: c.Sample, Compare: c.Compare,
	})
	switch {
	case err != nil:
	case c.JSON:
		err = screen().JSON(report)
	default:
		err = report.Print(screen())
	}
	if err == nil && report.Faults > 0 {
		return logged{errors.New("doctor found a fault")}
	}
	return err
}

// broker returns what doctor examines.
func (c *doctorCmd) broker(s checkpoint.Settings) (doctor.Broker, error) {
	f, exactlyOnce := c.of(s), s.Delivery == checkpoint.ExactlyOnce
	refused := errors.Join(f.unhonoured(exactlyOnce), f.Sink.refuseKafkas(option{"--compare", c.Compare, "see the records with --sample"}))
	if !f.Sink.isKafka() {
		broker, err := f.other()
		return doctor.Broker{Examine: ordered.Examiner(broker)}, errors.Join(refused, err)
	}
	cfg := f.kafkaConfig(s.Partitioner, exactlyOnce, zerolog.Nop())
	examiner, err := kafka.Examiner(cfg)
	return doctor.Broker{Examine: examiner, Kafka: cfg}, errors.Join(refused, err)
}
