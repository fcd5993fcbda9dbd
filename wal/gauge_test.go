package wal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/walpost/event"
)

func TestGauge(t *testing.T) {
	for name, c := range map[string]struct {
		perCommit, message, wal int // the last two in bytes, for each event
		each                    time.Duration
		encrypted, resting, due bool
	}{
		"small transactions":       {perCommit: 1, message: 400, wal: 500, each: 5 * time.Microsecond, due: true},
		"resting":                  {perCommit: 1, message: 400, wal: 500, each: 5 * time.Microsecond, resting: true},
		"a slow broker":            {perCommit: 1, message: 400, wal: 500, each: 100 * time.Microsecond},
		"large transactions":       {perCommit: 100, message: 400, wal: 500, each: 5 * time.Microsecond},
		"the same under TLS":       {perCommit: 100, message: 400, wal: 500, each: 5 * time.Microsecond, encrypted: true, due: true},
		"large events":             {perCommit: 1, message: 4000, wal: 4100, each: 5 * time.Microsecond, encrypted: true},
		"large compressed events":  {perCommit: 1, message: 200_000, wal: 900, each: 5 * time.Microsecond},
		"mostly other tables' WAL": {perCommit: 1, message: 400, wal: 50_000, each: 5 * time.Microsecond},
	} {
		var g gauge
		now, insert, due := time.Unix(1e9, 0), make([]byte, c.message), false
		clock := func() time.Time { return now }
		if c.resting {
			g.rest(now, time.Hour)
		}
		for end := event.LSN(1 << 30); end < 1<<30+3*gaugeBytes; end += event.LSN(c.perCommit * c.wal) {
			for range c.perCommit {
				now = now.Add(c.each)
				due = g.due(insert, end, c.encrypted, clock) || due
			}
			due = g.due([]byte("C"), end+event.LSN(c.perCommit*c.wal), c.encrypted, clock) || due
		}
		require.Equal(t, c.due, due, name)
	}
}

func TestLeapGoal(t *testing.T) {
	const from = 1 << 40
	require.Zero(t, leapGoal(from, from, from+stepBytes-1), "too little is left")
	require.Zero(t, leapGoal(from, from, 0), "the standbys are behind us")
	require.Zero(t, leapGoal(from, from-maxAgain-1, 2*from), "a long transaction holds the slot back")
	require.EqualValues(t, from+2*stepBytes, leapGoal(from, from, from+2*stepBytes))
	require.EqualValues(t, from+leapBytes, leapGoal(from, from, 2*from))
}

func TestMayLeap(t *testing.T) {
	for release, safe := range map[int]bool{140018: false, 150012: false, 150013: true, 170004: false, 170005: true, 180000: true} {
		require.Equal(t, safe, mayLeap(release), release)
	}
}
