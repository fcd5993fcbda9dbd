package nats

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"example.com/walpost/event"
	"example.com/walpost/sink"
	"example.com/walpost/sink/ordered"
)

const (
	// maxSubject leaves room for the reply subject in the default max_control_line.
	maxSubject = 4000
	maxHeaders = math.MaxUint16
)

// CheckTopic returns an error for a subject that no event may go to.
func CheckTopic(name string) error {
	if len(name) > maxSubject || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }) {
		return fmt.Errorf("%.260q is not a legal subject, which is at most %d bytes of UTF-8 with no space or control character", name, maxSubject)
	}
	for token := range strings.SplitSeq(name, ".") {
		if token == "" || token == "*" || token == ">" {
			return fmt.Errorf("%.260q is not a legal subject, in which no part between dots is empty, * or >", name)
		}
	}
	// A row must not call the server's API, or answer somebody's request.
	if first, _, _ := strings.Cut(name, "."); first[0] == '$' || first == "_INBOX" || first == "_R_" || first == "_GR_" {
		return fmt.Errorf("subject %.260q is reserved for NATS itself, as is any that starts with $, _INBOX, _R_ or _GR_", name)
	}
	return nil
}

// message returns what e becomes, and its size as the server counts it.
func message(s sink.Session, e *event.Event, salt string, maxPayload int64) (*nats.Msg, int, *event.Refusal) {
	if refusal := event.RefuseName(CheckTopic(e.Topic)); refusal != nil {
		return nil, 0, refusal
	}
	header := make(nats.Header, len(e.Headers)+3)
	size := len("NATS/1.0\r\n\r\n")
	add := func(name, value string) {
		header.Add(name, value)
		size += len(name) + len(value) + len(": \r\n")
	}
	// A stream drops any message whose Nats-Msg-Id it has seen lately, and so does one that sources it.
	fingerprint := ordered.SaltedFingerprint(s, e, salt)
	add(nats.MsgIdHdr, strings.TrimSpace(ordered.Escape(e.ID, legalValue)+" "+fingerprint))
	add(ordered.FingerprintHeader, fingerprint)
	if e.Key != nil {
		add(ordered.KeyHeader, ordered.Escape(e.Key, legalValue))
	}
	if e.Value == nil {
		add(ordered.TombstoneHeader, "true")
	}
	rest := ordered.Spill(e.Headers, func(h event.Header) bool {
		if h.Value == nil || !legalName(h.Key) {
			return false
		}
		add(h.Key, ordered.Escape(h.Value, legalValue))
		return true
	})
	if rest != "" {
		add(ordered.SpillHeader, rest)
	}
	if size > maxHeaders {
		return nil, 0, event.Refuse(event.TooLarge, "the event's key and headers take %d bytes and JetStream accepts at most %d: discard it, and write it again with that data in the payload", size, maxHeaders)
	}
	if size += len(e.Value); int64(size) > maxPayload {
		return nil, 0, event.Refuse(event.TooLarge, "the event takes %d bytes and the NATS server accepts at most %d: raise its max_payload", size, maxPayload)
	}
	return &nats.Msg{Subject: e.Topic, Header: header, Data: e.Value}, size, nil
}

// legalName reports whether a header may have this name, and NATS would not act on it.
func legalName(name string) bool {
	switch {
	case len(name) >= 5 && strings.EqualFold(name[:5], "Nats-"): // orders to the server, some of which delete or drop messages
		return false
	case name == "Status": // clients take it for a notice from the server, and some do so whatever the payload
		return false
	}
	return name != "" && !strings.ContainsAny(name, `"(),/:;<=>?@[\]{}`) && !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' })
}

// legalValue reports whether clients would read a header's value as it is.
func legalValue(value []byte) bool {
	return utf8.Valid(value) && !bytes.ContainsFunc(value, unicode.IsControl) && len(bytes.TrimSpace(value)) == len(value)
}
