// Package relay moves events from the source to the sink. It runs sessions, one
// after another: take the lock, read the row and the slot, fence, stream. Any
// failure that is not the user's to fix ends the session and starts another, so
// there is one recovery path.
package relay

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"example.com/walpost/checkpoint"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/pg"
	"example.com/walpost/internal/wait"
	"example.com/walpost/sink"
)

// Config is everything that a relay needs.
type Config struct {
	Database    *pgx.ConnConfig
	Slot        string
	Publication string // empty for the one on record, else the slot's name
	Settings    checkpoint.Settings
	Adopt       bool
	RecoverGaps bool
	SQLCatchUp  bool // a stream that is far behind may read through SQL
	// PollInterval, unless 0, has the relay poll its tables and leave the WAL alone.
	PollInterval time.Duration

	Sink                sink.Opener
	ExactlyOnce         bool
	MaxAttempts         int
	AllowLargeObjectIDs bool
	MaxParked           int

	Retention time.Duration // 0 keeps marked rows

	Log      zerolog.Logger
	Monitor  *monitor.Monitor
	Terminal io.Writer // for progress bars; nil if there is none
}

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 3 * time.Second
)

// errStopped ends a session that was asked to stop.
var errStopped = errors.New("stopped")

// relay is what lasts from one session to the next.
type relay struct {
	cfg Config
	// sampled is for lines that could come with every event, and rare for those
	// that would repeat for as long as a fault lasts.
	sampled, rare zerolog.Logger

	connected bool     // some session has been let in
	advised   bool     // the log has had the warnings about the tables and the server
	sawWAL    bool     // the row has been seen in a state other than polling
	previous  *books   // of the last session that streamed
	ignored   sync.Map // what the log has said of added columns
	// delivered is set when events are checkpointed. A session that gets so far is
	// no part of a failing loop, however short it is.
	delivered atomic.Bool
}

// Run relays until ctx ends, and then returns nil. It returns an error only for
// what retrying cannot cure: see package exit.
func Run(ctx context.Context, cfg Config) error {
	r := &relay{
		cfg:     cfg,
		sampled: cfg.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		rare:    cfg.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 10 * time.Second}),
	}
	var logged string
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		began := time.Now()
		err := r.session(ctx)
		if r.fatal(err) {
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		if r.delivered.Swap(false) || time.Since(began) > 2*lastRetry {
			delay, logged = firstRetry, ""
		}
		log := &r.rare
		if err.Error() != logged {
			log, logged = &cfg.Log, err.Error()
		}
		log.Warn().Err(err).Msg("session ended; retrying")
		cfg.Monitor.Retried(monitor.StageSession, 1)
		cfg.Monitor.Update(func(s *monitor.State) { s.Waiting = "reconnecting: the log has the cause" })
		// The jitter keeps two instances from fencing each other in step.
		if wait.Sleep(ctx, delay/2+rand.N(delay/2)) != nil {
			return nil //nolint:nilerr // a stop is clean
		}
	}
}

// fatal reports whether err is for the user to fix. A password that has worked
// and stops working is probably being rotated.
func (r *relay) fatal(err error) bool {
	return exit.Code(err) > exit.Failure && (!r.connected || !errors.Is(err, pg.ErrRefused))
}
