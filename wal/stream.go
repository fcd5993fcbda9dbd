package wal

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/errgroup"

	"example.com/walpost/decode"
	"example.com/walpost/event"
	"example.com/walpost/internal/exit"
	"example.com/walpost/internal/pg"
)

const (
	statusEvery   = time.Second
	writeTimeout  = 5 * time.Second
	postgresEpoch = 946_684_800_000_000 // 2000-01-01 in Unix microseconds
	xlogHeader    = 25                  // type, start, end, time of sending
)

// Stream is a started replication stream.
type Stream struct {
	// Salvage reads on past changes that the server skips for want of the
	// publication. Set it before Run.
	Salvage bool

	// Leaps lets a stream that is far behind read through SQL. Set it before Run.
	Leaps *Leaps

	conn              *Conn
	slot, publication string

	link                atomic.Pointer[link] // nil while a leap replaces it
	writeMu             sync.Mutex
	received, confirmed atomic.Uint64
}

// link is the connection to one walsender.
type link struct {
	from      event.LSN // where it was asked to start
	pid       int32
	encrypted bool
	socket    *pacedConn
	frontend  *pgproto3.Frontend // read by Run alone
	conn      net.Conn           // written under writeMu
}

// Start turns the connection into a stream of the transactions that commit at
// or after from. The server silently starts later if the slot is past from, so
// check the slot afterwards.
func (c *Conn) Start(ctx context.Context, slot, publication string, from event.LSN) (*Stream, error) {
	link, err := c.start(ctx, slot, publication, from)
	if err != nil {
		return nil, err
	}
	s := &Stream{conn: c, slot: slot, publication: publication}
	s.link.Store(link)
	return s, nil
}

func (c *Conn) start(ctx context.Context, slot, publication string, from event.LSN) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if _, err := c.pg.Exec(ctx, showLogLines).ReadAll(); err != nil {
		return nil, fmt.Errorf("stream from slot %s: %w", slot, err)
	}
	err := pglogrepl.StartReplication(ctx, c.pg, pg.Quote(slot), pglogrepl.LSN(from), pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "publication_names " + pg.Literal(pg.Quote(publication))},
	})
	if err != nil {
		return nil, fmt.Errorf("stream from slot %s: %w", slot, err)
	}
	// PgConn allows no write during a read. Its Frontend may already hold the
	// first messages, so reading goes on through it.
	raw, err := c.pg.Hijack()
	if err != nil {
		return nil, fmt.Errorf("stream from slot %s: %w", slot, err)
	}
	_, encrypted := raw.Conn.(*tls.Conn)
	return &link{from: from, pid: c.Server.PID, encrypted: encrypted, socket: c.socket.Load(), frontend: raw.Frontend, conn: raw.Conn}, nil
}

// Run decodes the stream into feed until it fails or ctx ends. Confirm still
// works afterwards.
func (s *Stream) Run(ctx context.Context, d *decode.Decoder, feed *event.Feed) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for {
			err := s.read(ctx, s.link.Load(), d, feed)
			if errors.Is(err, errFarBehind) {
				err = s.leap(ctx, d, feed)
			}
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
		}
	})
	// Status goes on a timer, so that the server keeps us while the feed is full.
	group.Go(func() error {
		tick := time.NewTicker(statusEvery)
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-tick.C:
				if err := s.status(0, s.Silence() > statusEvery); err != nil {
					return err
				}
			}
		}
	})
	return group.Wait()
}

func (s *Stream) read(ctx context.Context, l *link, d *decode.Decoder, feed *event.Feed) error {
	// It fails only if the socket is closed, which also ends the read.
	defer context.AfterFunc(ctx, func() { _ = l.socket.SetReadDeadline(time.Now()) })()
	for {
		msg, err := l.frontend.Receive()
		if err != nil {
			return fmt.Errorf("read from slot %s: %w", s.slot, err)
		}
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			err = s.handle(ctx, l, msg.Data, d, feed)
		case *pgproto3.ErrorResponse:
			err = fmt.Errorf("read from slot %s: %w", s.slot, pgconn.ErrorResponseToPgError(msg))
			if msg.Code == pg.UndefinedObject && msg.Routine != "SearchNamedReplicationSlot" {
				err = s.unpublished()
			}
		case *pgproto3.NoticeResponse:
			err = s.checkNotice(l, msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended the stream: it is shutting down")
		}
		if err != nil {
			return err
		}
	}
}

// checkNotice returns a gap if the server says that it skips changes.
func (s *Stream) checkNotice(l *link, notice *pgproto3.NoticeResponse) error {
	if s.Salvage {
		return nil
	}
	if skipsChanges(notice.Routine) {
		return s.unpublished()
	}
	if point := consistentPoint(notice); point > l.from {
		return exit.Gap("slot %s had no snapshot to decode with, so Postgres skipped the commits from %s to %s: "+
			"it was copied from another server without pg_logical/snapshots", s.slot, l.from, point)
	}
	return nil
}

// skipsChanges recognises, by the routine that gave it, the warning that from 18 on
// is the only sign of a missing publication.
func skipsChanges(routine string) bool { return routine == "LoadPublications" }

func (s *Stream) unpublished() error {
	return exit.Gap("slot %s holds changes from a time when publication %s did not exist, and Postgres cannot decode them", s.slot, pg.Quote(s.publication))
}

func (s *Stream) handle(ctx context.Context, l *link, data []byte, d *decode.Decoder, feed *event.Feed) error {
	batch, err := feed.Lock(ctx)
	if err != nil {
		return err
	}
	var boundary, reply, farBehind bool
	switch {
	case len(data) > xlogHeader && data[0] == pglogrepl.XLogDataByteID:
		boundary, err = d.Decode(data[xlogHeader:], batch)
		pace := &l.socket.pace
		pace.sent = time.UnixMicro(int64(binary.BigEndian.Uint64(data[17:])) + postgresEpoch)
		if data[xlogHeader] == byte(pglogrepl.MessageTypeBegin) {
			pace.behind = pace.sent.Sub(d.CommitTime()) > behindAfter
		}
		pace.messages++
		farBehind = pace.behind && s.Leaps != nil && s.Leaps.gauge.due(data[xlogHeader:], batch.Position.End, l.encrypted, time.Now)
	case len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		var keepalive pglogrepl.PrimaryKeepaliveMessage
		if keepalive, err = pglogrepl.ParsePrimaryKeepaliveMessage(data[1:]); err == nil {
			d.Keepalive(event.LSN(keepalive.ServerWALEnd), batch)
			boundary, reply = true, keepalive.ReplyRequested
		}
	default:
		err = fmt.Errorf("slot %s sent a message that is not part of the replication protocol", s.slot)
	}
	s.received.Store(uint64(batch.Position.End))
	// A position alone is not worth a wake-up: a busy cluster moves it constantly.
	// Nor is a batch that more of a backlog is about to fill.
	feed.Unlock(boundary && len(batch.Events) > 0 && (!l.socket.pace.behind || !l.socket.more))
	switch {
	case reply:
		return s.status(0, false)
	case err == nil && farBehind && mayLeap(s.conn.Server.release):
		return errFarBehind
	}
	return err
}

// Confirm lets the slot forget every transaction that ends at or before lsn.
func (s *Stream) Confirm(lsn event.LSN) error {
	s.confirmed.Store(uint64(lsn))
	return s.status(lsn, false)
}

// Reader is the id of the server process that sends the stream, or 0 while that is
// being replaced, or for a nil stream.
func (s *Stream) Reader() int32 {
	if s == nil {
		return 0
	}
	if l := s.link.Load(); l != nil {
		return l.pid
	}
	return 0
}

// status reports what we have received, which is what lets Postgres shut down
// with events unconfirmed, provided that flush is 0. pglogrepl would replace a
// flush of 0 by the received position, and so confirm undelivered events.
func (s *Stream) status(flush event.LSN, wantReply bool) error {
	msg := append(make([]byte, 0, 39), 'd', 0, 0, 0, 38, pglogrepl.StandbyStatusUpdateByteID)
	for _, field := range [...]uint64{s.received.Load(), uint64(flush), 0, uint64(time.Now().UnixMicro() - postgresEpoch)} {
		msg = binary.BigEndian.AppendUint64(msg, field)
	}
	if wantReply {
		return s.write(append(msg, 1))
	}
	return s.write(append(msg, 0))
}

func (s *Stream) write(msg []byte) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	l := s.link.Load()
	if l == nil {
		return nil // the next walsender is told what was confirmed
	}
	err := l.conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err == nil {
		_, err = l.conn.Write(msg)
	}
	if err != nil {
		return fmt.Errorf("report to slot %s: %w", s.slot, err)
	}
	return nil
}

// Silence is how long we have been waiting on the socket. Time spent waiting
// for room in the feed does not count.
func (s *Stream) Silence() time.Duration {
	if since := s.conn.socket.Load().waitingSince.Load(); since != 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}

// Finish gives the server a moment to apply the last Confirm, which closing a
// socket with unread data would discard. Call it after Run has returned. If it
// fails, some WAL is merely held until the next session.
func (s *Stream) Finish() {
	l := s.link.Load()
	if l == nil || s.write([]byte{'c', 0, 0, 0, 4}) != nil || l.socket.SetReadDeadline(time.Now().Add(time.Second)) != nil {
		return
	}
	l.socket.pace.behind = false
	for {
		msg, err := l.frontend.Receive()
		if _, done := msg.(*pgproto3.CopyDone); done || err != nil {
			return
		}
	}
}
