package kafka

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/event"
)

// producer is a client that sends one wave at a time.
type producer struct {
	client  *kgo.Client
	spoilt  bool                     // a record has failed since this was last cleared
	promise func(*kgo.Record, error) // answered, bound once

	// firstOffsets has the partitions of the open transaction. It is nil if the producer has no transactions.
	firstOffsets map[topicPartition]int64

	unplaced   atomic.Int64  // records that are not yet in a partition's buffer
	failed     atomic.Bool   // whether errs has any
	progress   chan struct{} // one of those two may have settled
	unanswered sync.WaitGroup
	errs       map[*kgo.Record]error // the client's, until unanswered is done
}

func (s *session) newProducer(opts ...kgo.Opt) (*producer, error) {
	p := &producer{progress: make(chan struct{}, 1), errs: map[*kgo.Record]error{}}
	p.promise = p.answered
	var err error
	p.client, err = s.newClient(append(opts,
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.StopProducerOnDataLossDetected(),
		kgo.ManualFlushing(),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(maxWaveRecords+1),   // and a token
		kgo.ProducerBatchMaxBytes(maxRequestBytes), // we size the record batches; it must not split them
		kgo.BrokerMaxWriteBytes(maxRequestBytes),
		kgo.ProduceRequestTimeout(5*time.Second),          // a connection silent for 10 s more is dropped
		kgo.ProducerBatchCompression(kgo.NoCompression()), // or a nil compressor would mean snappy
		kgo.WithCompressor(s.compressor),
		kgo.RecordPartitioner(s.partitioner),
		kgo.WithHooks(p),
	)...)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// produce sends records and returns the errors of those that failed, valid
// until the next call. After an error the producer must be closed.
func (p *producer) produce(ctx context.Context, records []kgo.Record) (map[*kgo.Record]error, error) {
	clear(p.errs)
	p.failed.Store(false)
	p.unplaced.Store(int64(len(records)))
	p.unanswered.Add(len(records))
	for i := range records {
		// Not ctx: it would fail some records of a partition and not others.
		p.client.Produce(context.Background(), &records[i], p.promise) //nolint:contextcheck // see above
	}
	// Records of a topic that is new to the client wait for its metadata.
	// Flushing meanwhile would spread them over several record batches.
	for p.unplaced.Load() > 0 && !p.failed.Load() {
		select {
		case <-p.progress:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if len(records) > 1 {
		p.catchUp(ctx)
	}
	finish := p.client.Flush
	if p.failed.Load() {
		finish = p.client.AbortBufferedRecords // or the rest would overtake it
	}
	if err := finish(ctx); err != nil {
		return nil, err
	}
	p.unanswered.Wait()
	p.spoilt = p.spoilt || len(p.errs) > 0
	if p.firstOffsets != nil {
		p.noteOffsets(records)
	}
	return p.errs, nil
}

// noteOffsets adds to firstOffsets. A record that failed has no offset, but may have been written.
func (p *producer) noteOffsets(records []kgo.Record) {
	var noted [64]string // by partition, the topic last noted: this spares most records the map
	for i := range records {
		r := &records[i]
		if r.Partition < 0 || int(r.Partition) < len(noted) && noted[r.Partition] == r.Topic {
			continue
		}
		tp := topicPartition{r.Topic, r.Partition}
		if first, seen := p.firstOffsets[tp]; !seen || first == unknown {
			p.firstOffsets[tp] = r.Offset
			if p.errs[r] != nil {
				p.firstOffsets[tp] = unknown
			}
		}
		if int(r.Partition) < len(noted) {
			noted[r.Partition] = r.Topic
		}
	}
}

// catchUp returns once every failure so far has reached answered. The client
// can fail a buffered record and then accept its successors, but it answers in
// order, and at once for a record with no topic.
func (p *producer) catchUp(ctx context.Context) {
	p.client.ProduceSync(ctx, &kgo.Record{})
}

// OnProduceRecordPartitioned implements kgo.HookProduceRecordPartitioned.
func (p *producer) OnProduceRecordPartitioned(*kgo.Record, int32) {
	if p.unplaced.Add(-1) == 0 {
		event.Signal(p.progress)
	}
}

func (p *producer) answered(r *kgo.Record, err error) {
	if err != nil {
		p.errs[r] = err
		p.failed.Store(true)
		event.Signal(p.progress)
	}
	p.unanswered.Done()
}

// close fails what is buffered, after which the client reads no record's bytes.
func (p *producer) close() {
	if p != nil {
		p.client.Close()
	}
}
