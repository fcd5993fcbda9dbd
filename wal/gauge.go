package wal

import (
	"time"

	"github.com/jackc/pglogrepl"

	"example.com/walpost/event"
)

// When a leap pays, and how far it goes. Nothing here bears on what is delivered.
const (
	gaugeBytes = 4 << 20 // of WAL that the stream is judged by
	// A stream that is slower than this waits for the broker, and not for Postgres.
	gaugeWithin = 400 * time.Millisecond
	// SQL gains on the walsender while transactions are this small and this close.
	// Under TLS every message costs the walsender more, so small messages are enough.
	commitBytes, encryptedBytes = 2 << 10, 1 << 10

	stepBytes  = 64 << 20
	stepMemory = "128MB" // for a step's messages; a step that needs more fails
	stepWithin = 10 * time.Second
	// Each step first decodes again from the slot's restart_lsn, at a sixth of the cost.
	maxAgain = 5 * stepBytes
	// The slot frees no WAL during a leap.
	leapBytes = 16 * stepBytes
	// A step ends with a whole record, which can lie past what the standbys have.
	standbyMargin = 16 << 20

	// A copy spills this much of a transaction at a time, and is looked at this often.
	spillMemory = "16MB"
	spillsEvery = 50 * time.Millisecond

	shortRest = time.Second
	longRest  = time.Minute
	grantRest = time.Hour // until somebody may have granted a privilege
)

// stretch is what some WAL decoded to.
type stretch struct {
	wal                      event.LSN // its length
	messages, commits, bytes int
}

func (s *stretch) add(message []byte) {
	s.messages++
	s.bytes += len(message)
	if len(message) > 0 && message[0] == byte(pglogrepl.MessageTypeCommit) {
		s.commits++
	}
}

func (s stretch) suitsSQL(encrypted bool) bool {
	size := max(int(s.wal), s.bytes)
	return size < s.commits*commitBytes || encrypted && size < s.messages*encryptedBytes
}

// gauge watches the stream for the time to leap.
type gauge struct {
	stretch
	from  event.LSN
	began time.Time
	until time.Time // of a rest
}

// due is told of each message while the stream is behind, and of the position after it.
func (g *gauge) due(message []byte, end event.LSN, encrypted bool, now func() time.Time) bool {
	g.add(message)
	if g.wal = end - g.from; g.wal < gaugeBytes {
		return false
	}
	at := now()
	due := g.from != 0 && g.suitsSQL(encrypted) && at.Sub(g.began) < gaugeWithin && at.After(g.until)
	*g = gauge{from: end, began: at, until: g.until}
	return due
}

func (g *gauge) rest(now time.Time, d time.Duration) { g.until = now.Add(d) }

// leapGoal returns where a leap should end, or 0 if it would not pay.
func leapGoal(from, restart, end event.LSN) event.LSN {
	if end < from+stepBytes || !stepPays(from, restart) {
		return 0
	}
	return min(end, from+leapBytes)
}

func stepPays(from, restart event.LSN) bool { return from <= restart+maxAgain }

func stepEnd(from, goal event.LSN) event.LSN {
	if goal < from+stepBytes*5/4 { // rather than a last step with little in it
		return goal
	}
	return from + stepBytes
}

// mayLeap reports whether a leap is safe on a server of this server_version_num. Until May 2025,
// pg_replication_slot_advance could let vacuum remove catalog rows that decoding still needed.
// Postgres 14 reports a spill too late to stop it.
func mayLeap(version int) bool {
	major, minor := version/10000, version%10000
	return major >= 15 && minor >= map[int]int{15: 13, 16: 9, 17: 5}[major]
}
