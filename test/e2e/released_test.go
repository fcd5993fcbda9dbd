//go:build versions

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/walpost/test/testbed"
)

// movePayload leaves something private in the column that walpost would detect as the payload.
const movePayload = `ALTER TABLE outbox ADD public_payload text, ADD tenant text DEFAULT 'acme';
	CREATE FUNCTION move_payload() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		NEW.public_payload = NEW.payload;
		NEW.payload = 'private';
		RETURN NEW;
	END $$;
	CREATE TRIGGER move_payload BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION move_payload()`

func TestUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for format, commit := range map[int]string{3: testbed.Format3Commit, 4: testbed.Format4Commit} {
		released, err := testbed.ReleasedBinary(commit)
		require.NoError(t, err)

		t.Run(fmt.Sprintf("format %d, default flags, as the owner", format), func(t *testing.T) {
			inBothDeliveries(t, func(t *testing.T, delivery string) {
				r := newReleaseRig(t, released)
				r.upgrade(delivery)
			})
		})
		t.Run(fmt.Sprintf("format %d, chosen flags, least privileges", format), func(t *testing.T) {
			inBothDeliveries(t, func(t *testing.T, delivery string) {
				r := newReleaseRig(t, released)
				r.sql(movePayload)
				r.topic = "shop." + r.kind
				flags := []string{
					"--topic=shop.{aggregate_type}", "--key-format=json", "--partitioner=sarama",
					"--column=payload=public_payload", "--header=tenant=tenant",
				}
				r.sql(`CREATE ROLE ` + r.kind + ` LOGIN REPLICATION`)
				r.sql(r.released.MustExec(t, 0, append([]string{"setup", "--print-sql", "--role", r.kind}, flags...)...).Stdout)
				r.upgrade(delivery, append(flags, "--database-url="+r.db.URL+"&user="+r.kind)...)
			})
		})
	}
}

// releaseRig has a released binary beside today's.
type releaseRig struct {
	lettersRig
	released  testbed.Walpost
	committed map[string][]string // each key's event ids, in commit order
	letters   []string            // the ids that must be dead letters, in order
}

func newReleaseRig(t *testing.T, binary string) *releaseRig {
	// On the shared broker, the killed relay's open transaction could delay other tests.
	needs := servers{broker: &testbed.BrokerOptions{}}
	r := &releaseRig{lettersRig: lettersRig{newRig(t, needs, lettersTable)}, committed: map[string][]string{}}
	r.released = r.Walpost
	r.released.Binary = binary
	return r
}

// upgrade has the released binary leave work of every kind, and today's finish it under the same flags.
func (r *releaseRig) upgrade(delivery string, flags ...string) {
	flags = append(flags, delivery)
	r.must(r.broker.CreateTopic(r.Context(), r.topic, 7, map[string]string{"max.message.bytes": "500000"}))
	healthy := strings.Fields("a b c d e f g h i j k l")
	everyKey := append([]string{"exhausted", "retrying"}, healthy...)

	// The released binary sends each key's first record, with which the later ones are compared.
	relay := r.released.NewReadyRelay(r, append([]string{"--max-attempts=1"}, flags...)...)
	r.commitKeys(everyKey...)
	exhausted := r.commitKeys("exhausted!", "exhausted")[0]
	r.awaitLetters(r.letters...)
	r.must(relay.Stop(r.Context()))
	relay = r.released.NewReadyRelay(r, flags...)
	// The healthy key's mark shows that the checkpoint has passed this transaction.
	r.commitKeys("retrying!", "retrying", "exhausted", healthy[0])
	r.awaitLetters(r.letters...)
	require.Equal(r, []string{"exhausted", "parked", "retrying", "parked", "parked"},
		testbed.Value[[]string](r, r.db, `SELECT array_agg(state ORDER BY seq) FROM walpost.dead_letters`))

	if delivery == onlyOnce {
		r.sql(`CREATE TABLE hold (); GRANT SELECT ON hold TO PUBLIC`)
		release := r.hold(atCheckpoint)
		ids := r.commitKeys(everyKey...)
		r.arrived(len(everyKey) + 1 + len(healthy))
		r.crashWhenHeld(relay, release)
		require.Zero(r, testbed.Value[int](r, r.db, `SELECT count(published_at) FROM outbox WHERE id = ANY ($1)`, ids),
			"the position topic must be ahead of the checkpoint")
	} else {
		r.must(relay.Stop(r.Context()))
	}
	r.commitKeys(slices.Repeat(everyKey, 200)...)

	relay = r.start(flags...)
	r.commitKeys(everyKey...)
	r.awaitLetters(r.letters...)

	// The retrying key drains by itself, and the exhausted one waits for an operator.
	r.raiseLimit()
	r.letters = nil
	r.awaitLetters(r.committed["exhausted"][1:]...)
	r.dlq("retry", exhausted)
	r.awaitLetters()
	r.must(relay.Stop(r.Context()))

	// What today's binary stored over the old state must open too.
	relay = r.start(flags...)
	r.commitKeys(everyKey...)
	r.awaitLetters()
	r.must(relay.Stop(r.Context()))
	r.requireEachEventOnceInItsPlace()
}

// commitKeys is commit, and notes what must become of the events.
func (r *releaseRig) commitKeys(keys ...string) []string {
	r.Helper()
	ids := r.commit(keys...)
	for i, id := range ids {
		key, refused := strings.CutSuffix(keys[i], "!")
		earlier := r.committed[key]
		parked := len(earlier) > 0 && slices.Contains(r.letters, earlier[len(earlier)-1])
		if refused || parked {
			r.letters = append(r.letters, id)
		}
		r.committed[key] = append(earlier, id)
	}
	return ids
}

func (r *releaseRig) requireEachEventOnceInItsPlace() {
	r.Helper()
	keyOf := map[string]string{}
	for key, ids := range r.committed {
		for _, id := range ids {
			keyOf[id] = key
		}
	}
	first := map[string]*kgo.Record{}
	arrived := map[string][]string{}
	for _, record := range r.records(len(keyOf)) {
		id := testbed.Header(record, "id")
		key := keyOf[id]
		if first[key] == nil {
			first[key] = record
		}
		arrived[key] = append(arrived[key], id)
		require.Equal(r, routeAndHeaders(first[key]), routeAndHeaders(record), "event %s of key %s", id, key)
		require.True(r, string(record.Value) == "{}" || string(record.Value) == oversized, "the value of event %s is %.40q", id, record.Value)
	}
	require.Equal(r, r.committed, arrived)
}

// routeAndHeaders describes all that the records of one key have in common.
func routeAndHeaders(record *kgo.Record) []string {
	description := []string{record.Topic, fmt.Sprint("partition ", record.Partition), string(record.Key)}
	for _, header := range record.Headers {
		if header.Key != "id" {
			description = append(description, header.Key+": "+string(header.Value))
		}
	}
	return description
}
