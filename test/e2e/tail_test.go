package e2e

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"example.com/walpost/test/testbed"
)

// startTail returns once the tail would see a new row.
func (r *rig) startTail(flags ...string) *testbed.Relay {
	r.Helper()
	tail, err := r.StartCommand(append([]string{"tail"}, flags...)...)
	r.must(err)
	r.Cleanup(tail.Close)
	r.must(tail.WaitLog(r.Context(), "Showing new rows"))
	return tail
}

// startTailIntoPipe also returns the end of the pipe that nothing reads.
func (r *rig) startTailIntoPipe() (*testbed.Process, *os.File) {
	r.Helper()
	binary, err := testbed.Binary()
	r.must(err)
	reader, writer, err := os.Pipe()
	r.must(err)
	defer writer.Close()
	r.Cleanup(func() { _ = reader.Close() })
	cmd := exec.Command(binary, "tail")
	cmd.Env, cmd.Stdout = r.Env, writer
	tail, err := testbed.StartProcess(cmd)
	r.must(err)
	r.Cleanup(tail.Kill)
	r.must(tail.WaitLog(r.Context(), "Showing new rows"))
	return tail, reader
}

func (r *rig) tailExits(tail *testbed.Process, code int) {
	r.Helper()
	got, err := tail.Wait(r.Context())
	r.must(err)
	require.Equal(r, code, got, tail.Log())
	r.await(`SELECT count(*) = 0` + ourSlot + ` AND temporary`)
}

func TestTailLeavesTheRelayAlone(t *testing.T) {
	r := newRig(t, servers{}, testbed.DebeziumTable)
	r.refuses(2, []string{"tail"}, "walpost setup")
	r.must(r.start("--header", "kind=type").Stop(t.Context()))
	const relay = `SELECT confirmed_flush_lsn || ' ' || (SELECT writes FROM walpost.relays)` + ourSlot + ` AND NOT temporary`
	r.await(`SELECT NOT active` + ourSlot)
	before := testbed.Value[string](t, r.db, relay)

	tail := r.startTail()
	r.emit(2, "first", "second")
	r.must(tail.WaitLog(t.Context(), r.topic+"  key second"))
	require.Contains(t, tail.Log(), "kind=Changed")
	r.await(`SELECT confirmed_flush_lsn >= $1::text::pg_lsn`+ourSlot+` AND temporary`, testbed.Value[string](t, r.db, `SELECT pg_current_wal_flush_lsn()::text`))
	r.must(tail.Signal(syscall.SIGINT))
	r.tailExits(tail.Process, 0)

	require.Equal(t, before, testbed.Value[string](t, r.db, relay))
	r.start("--header", "kind=type")
	require.Zero(t, r.verify().Duplicates)
}

func TestTailHoldsNoWALAndReleasesNoCommit(t *testing.T) {
	r := newRig(t, servers{postgres: map[string]string{}}, testbed.DebeziumTable, `CREATE TABLE noise (n int)`)
	r.MustExec(t, 0, "setup")
	tail, pipe := r.startTailIntoPipe()
	r.sql(`INSERT INTO noise VALUES (1)`)
	end := testbed.Value[string](t, r.db, `SELECT pg_current_wal_flush_lsn()::text`)
	r.must(testbed.Until(t.Context(), "WAL to be freed", func(ctx context.Context) (bool, error) {
		_, err := r.db.Exec(ctx, `CHECKPOINT`)
		return testbed.Value[bool](t, r.db, `SELECT restart_lsn >= $1::text::pg_lsn`+ourSlot, end), err
	}))
	r.must(pipe.Close())
	r.tailExits(tail, 0)

	tail, _ = r.startTailIntoPipe()
	r.sql(`INSERT INTO outbox SELECT gen_random_uuid(), 'a', 'k', 't', to_jsonb(repeat('x', 1000)) FROM generate_series(1, 20000)`)
	r.tailExits(tail, 1)
	require.Contains(t, tail.Log(), "not being read")

	tail, _ = r.startTailIntoPipe()
	r.sql(`ALTER SYSTEM SET synchronous_standby_names = '*'`)
	r.sql(`SELECT pg_reload_conf()`)
	r.tailExits(tail, 2)
	r.refuses(2, []string{"tail"}, "synchronous standby")
	r.must(r.db.Server.Stop(t.Context(), testbed.Fast)) // dropping the database would wait for a standby
}

func TestEventTextCannotDriveTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b31m\x07\r\n\x7f\u202e"
	r := newRig(t, servers{}, `CREATE TABLE outbox (id text PRIMARY KEY, topic text, key text, headers jsonb, payload text)`)
	r.MustExec(t, 0, "setup")
	text, asJSON := r.startTail(), r.startTail("--json")
	r.sql(`INSERT INTO outbox VALUES ($1, $1, $1, jsonb_build_object($1::text, $1::text), $1 || 'END')`, hostile)
	r.must(text.WaitLog(t.Context(), "END"))
	r.must(asJSON.WaitLog(t.Context(), "END"))
	sample := r.MustExec(t, 0, "doctor", "--sample", "1").Stdout
	for _, output := range []string{text.Log(), asJSON.Log(), sample, r.MustExec(t, 1, "doctor").Stdout, r.MustExec(t, 1, "doctor", "--json").Stdout} {
		require.Contains(t, output, "[2J")
		require.False(t, strings.ContainsFunc(output, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }), "%q", output)
	}
	require.Equal(t, 1+3, strings.Count(text.Log(), "\n"), "an event cannot forge a line")

	var record struct{ Key, Value string }
	_, line, _ := strings.Cut(asJSON.Log(), "\n")
	r.must(json.Unmarshal([]byte(line), &record))
	require.Equal(t, []string{hostile, hostile + "END"}, []string{record.Key, record.Value})
}
