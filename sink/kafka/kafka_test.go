package kafka

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/internal/exit"
)

func TestBadConfig(t *testing.T) {
	brokers := []string{"127.0.0.1:9092"}
	for want, cfg := range map[string]Config{
		"--brokers is empty":     {Brokers: []string{" "}},
		"holds credentials":      {Brokers: []string{"kafka://me:secret@127.0.0.1:9092"}},
		"give host:port":         {Brokers: []string{"127.0.0.1:port"}},
		`--compression "brotli"`: {Brokers: brokers, Compression: "brotli"},
		`--partitioner "random"`: {Brokers: brokers, Partitioner: "random"},
		"-2 partitions":          {Brokers: brokers, TopicPartitions: -2},
	} {
		_, err := New(cfg, prometheus.NewRegistry())
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
		require.Equal(t, exit.BadConfig, exit.Code(err))
	}
}

// The hashes are from librdkafka's tests of its murmur2 (Java's), consistent and
// fnv1a (Sarama's) partitioners.
func TestPartitionersMatchOtherClients(t *testing.T) {
	keys := []string{"", "23456", "this is another string with more length to it perhaps", "hejsan"}
	for name, hashes := range map[string][]int64{
		"java":       {0x106e08d9, 0x058d780f, 0x4f7703da, 0x5ec19395},
		"librdkafka": {0, 0xb1b451d7, 0xb0150df7, 0xd077037e},
		"Sarama":     {0x7ee3623b, 0x27e6f469, 0x155e3e5f, 0x17b1e27a},
	} {
		keyed, err := keyPartitioner(name)
		require.NoError(t, err)
		p := keyed.ForTopic("t")
		for i, key := range keys {
			record := &kgo.Record{Key: []byte(key)}
			for _, count := range []int{1, 6, 17, 1000} {
				require.EqualValues(t, hashes[i]%int64(count), p.Partition(record, count), "%s %q", name, key)
			}
			require.Zero(t, testing.AllocsPerRun(10, func() { p.Partition(record, 6) }))
		}
	}
}
