package relay

import (
	"context"
	"time"

	"example.com/walpost/internal/monitor"
	"example.com/walpost/internal/wait"
	"example.com/walpost/sink"
)

const (
	brokerPingEvery   = 2 * time.Second
	brokerPingTimeout = 3 * time.Second
)

// openSink opens the session's sink, unless it is open.
func (s *session) openSink(relayID string) (err error) {
	if s.sink != nil {
		return nil
	}
	s.sink, err = s.cfg.Sink(sink.Session{RelayID: relayID, Retrying: s.brokerFault, Warn: s.brokerRisk})
	if err == nil && !s.cfg.AllowLargeObjectIDs {
		s.sink = s.tables.LargeObjects(s.conn).Guard(s.sink)
	}
	return err
}

func (s *session) brokerRisk(risk error) { s.cfg.Log.Warn().Msg(risk.Error()) }

func (s *session) brokerFault(cause error) {
	log := &s.rare
	if !s.brokerDown.Swap(true) {
		log = &s.sampled
	}
	log.Warn().Err(cause).Msg("waiting for the broker")
	s.cfg.Monitor.Retried(monitor.StageBroker, 1)
	s.cfg.Monitor.Update(func(state *monitor.State) { state.BrokerFault = "waiting for the broker: the log has the cause" })
}

func (s *session) brokerWell() {
	if s.brokerDown.Swap(false) {
		s.sampled.Info().Msg("the broker answers again")
		s.cfg.Monitor.Update(func(state *monitor.State) { state.BrokerFault = "" })
	}
}

// ping reports whether the broker answers.
func (s *session) ping(ctx context.Context) bool {
	bounded, cancel := context.WithTimeout(ctx, brokerPingTimeout)
	defer cancel()
	err := s.sink.Ping(bounded)
	if err != nil && ctx.Err() == nil {
		s.brokerFault(err)
	}
	return err == nil
}

// awaitBroker returns once the broker has answered.
func (s *session) awaitBroker(ctx context.Context, relayID string) error {
	if err := s.openSink(relayID); err != nil {
		return err
	}
	for delay := firstRetry; !s.ping(ctx); delay = min(2*delay, brokerPingEvery) {
		if err := wait.Sleep(ctx, delay); err != nil {
			return err
		}
	}
	s.brokerWell()
	return nil
}

// watchBroker keeps readiness true to the broker while no event is being sent.
func (s *session) watchBroker(ctx context.Context) {
	for ctx.Err() == nil {
		// A broker can answer a ping and still be unable to take the batch in flight.
		if state := s.cfg.Monitor.State(); s.ping(ctx) && !state.Stalled(time.Now()) {
			s.brokerWell()
		}
		_ = wait.Sleep(ctx, brokerPingEvery) // the loop's condition sees ctx
	}
}
