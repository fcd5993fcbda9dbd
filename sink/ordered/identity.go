package ordered

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"example.com/walpost/event"
	"example.com/walpost/sink"
)

// Fingerprint is 32 hexadecimal digits that are the same each time a relay sends e
// from the same source. They differ for any other event, version of a row or replay.
//
// A broker that drops duplicates would lose an event whose id it has just seen on
// another: serial ids repeat between tables and relays, after a restore, and where
// rows are deleted. Content does not tell them apart either, since a row can return
// to what it was. Leaving a part out could lose an event; putting one too many in
// only lets a duplicate through.
func Fingerprint(s sink.Session, e *event.Event) string { return SaltedFingerprint(s, e, "") }

// SaltedFingerprint is a Fingerprint that also differs with the salt.
func SaltedFingerprint(s sink.Session, e *event.Event, salt string) string {
	var room [1024]byte
	b := appendVersion(room[:0], e)
	b = binary.AppendUvarint(b, uint64(e.Table))
	b = binary.AppendUvarint(b, uint64(len(e.Value)))
	b = part(part(part(b, s.RelayID), s.Replay), e.Topic)
	b = part(part(part(b, e.ID), e.Key), salt)
	for _, h := range e.Headers {
		b = part(part(b, h.Key), h.Value)
	}
	h := sha256.New()
	h.Write(b)
	h.Write(e.Value)
	return hex.EncodeToString(h.Sum(room[:0])[:16])
}

// appendVersion appends what tells e from an earlier event with the same content. It
// uses only what e's source gives again after a crash.
func appendVersion(b []byte, e *event.Event) []byte {
	switch {
	case e.Letter.Seq != 0:
		// A number is used again once its dead letter has left. The row's key and xmin are
		// left out, because they follow the row while the dead letter waits.
		return numbers(append(b, 'd'), e.Letter.Seq, e.Time.UnixMicro())
	case e.Commit != 0:
		// An LSN is used again after a failover or restore.
		return numbers(append(b, 'w'), int64(e.Commit), e.Index, e.Time.UnixMicro())
	case e.Xmin != 0:
		// Each poll numbers its rows anew.
		return part(numbers(append(b, 'p'), int64(e.Xmin)), e.Row)
	}
	return part(numbers(append(b, 't'), int64(e.Snapshot), e.Index), e.Row)
}

func numbers(b []byte, list ...int64) []byte {
	for _, n := range list {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// part appends text behind its length, so that no two lists of parts read the same.
func part[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}
