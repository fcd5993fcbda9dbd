package wal

import (
	"regexp"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"

	"example.com/walpost/event"
)

// A walsender decodes nothing until it has a consistent snapshot, which it normally restores
// from pg_logical/snapshots. A slot that was copied to a standby without those files must
// build one, and skips every commit until it has. Its only sign is a line for the server's log.

// showLogLines has the server send us those lines too.
const showLogLines = "SET client_min_messages = log"

var lsnText = regexp.MustCompile(`[0-9A-F]+/[0-9A-F]+`)

// consistentPoint returns where a notice says that decoding became consistent, or 0 for any
// other notice. It goes by the routine, since the text may be in any language.
func consistentPoint(notice *pgproto3.NoticeResponse) event.LSN {
	if notice.Routine != "SnapBuildFindSnapshot" && notice.Routine != "SnapBuildRestore" {
		return 0
	}
	lsn, _ := pglogrepl.ParseLSN(lsnText.FindString(notice.Message)) // 0 if it has none
	return event.LSN(lsn)
}
