// Package kafka delivers events to Apache Kafka, at least once or exactly once.
//
// A Send goes out in waves. A wave holds no more of a topic than fits in one
// record batch, so each partition takes its share whole or not at all, and the
// next wave is cut only when that is known. No event can therefore overtake a
// refused one.
package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/internal/exit"
	"example.com/walpost/sink"
)

// Config says where and how to produce.
type Config struct {
	Brokers          []string
	Compression      string // none (the default), gzip, snappy, lz4 or zstd
	Partitioner      string // java (the default), librdkafka or sarama
	ExactlyOnce      bool
	CreateTopics     bool
	TopicPartitions  int32 // of the topics that we create; -1 or 0: the broker's default
	TopicReplication int16 // likewise
	Security         Security
	Log              zerolog.Logger
}

// cluster is what all sessions share.
type cluster struct {
	Config
	access     *access
	compressor kgo.Compressor // nil: none
	keyed      kgo.Partitioner
	counts     *partitionCounts
	metrics    *metrics
}

// New checks cfg, registers the sink's metrics and returns its opener.
func New(cfg Config, reg prometheus.Registerer) (sink.Opener, error) {
	c := &cluster{Config: cfg}
	seeds, demands, err := bootstrap(cfg.Brokers)
	if err != nil {
		return nil, exit.Config("%w", err)
	}
	c.Brokers = seeds
	if c.Security, err = demands.require(cfg.Security); err != nil {
		return nil, exit.Config("%w", err)
	}
	if c.access, err = newAccess(c.Security); err != nil {
		return nil, err
	}
	if c.compressor, err = newCompressor(cfg.Compression); err != nil {
		return nil, err
	}
	if c.keyed, err = keyPartitioner(cfg.Partitioner); err != nil {
		return nil, err
	}
	if cfg.TopicPartitions < -1 || cfg.TopicReplication < -1 {
		return nil, exit.Config("cannot create topics with %d partitions and %d replicas: give positive numbers, or -1 for the broker's default",
			cfg.TopicPartitions, cfg.TopicReplication)
	}
	c.metrics = newMetrics(reg)
	c.counts = &partitionCounts{log: cfg.Log, changes: c.metrics.partitionChanges, last: map[string]sighting{}}
	return c.open, nil
}

func (c *cluster) open(of sink.Session) (sink.Sink, error) {
	s := &session{cluster: c, Session: of, partitioner: &partitioner{keyed: c.keyed, counts: c.counts}, topics: map[string]*topic{}}
	s.life, s.end = context.WithCancel(context.Background())
	var err error
	// We retry these requests ourselves, so as to report each failure.
	if s.admin, err = s.newClient(kgo.RequestRetries(1)); err != nil {
		s.end()
		return nil, err
	}
	if c.ExactlyOnce {
		return &exactlyOnce{session: s}, nil
	}
	return &atLeastOnce{session: s}, nil
}

func newCompressor(name string) (kgo.Compressor, error) {
	codec, ok := map[string]kgo.CompressionCodec{
		"":       kgo.NoCompression(),
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}[strings.ToLower(strings.TrimSpace(name))]
	if !ok {
		return nil, exit.Config("--compression %q is unknown: use none, gzip, snappy, lz4 or zstd", name)
	}
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		return nil, fmt.Errorf("set up %s compression: %w", name, err)
	}
	return compressor, nil
}
