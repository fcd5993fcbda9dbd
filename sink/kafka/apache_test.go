//go:build kafka

package kafka

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/event"
	"example.com/walpost/test/testbed"
)

// deny forbids just op on topic, until the result is called.
func (r *rig) deny(topic string, op kadm.ACLOperation) (grant func()) {
	rest := kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:*").AllowHosts("*").Operations(kadm.OpAll)
	denial := kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Deny("User:*").DenyHosts("*").Operations(op)
	for _, acl := range []*kadm.ACLBuilder{rest, denial} {
		created, err := r.admin.CreateACLs(r.ctx(), acl)
		require.NoError(r, err)
		require.NoError(r, created[0].Err)
	}
	r.poll("the denial holds", func() bool {
		found, err := r.admin.DescribeACLs(r.ctx(), denial)
		return err == nil && len(found[0].Described) == 1
	})
	return func() {
		_, err := r.admin.DeleteACLs(r.ctx(), denial)
		require.NoError(r, err)
	}
}

// Kafka 4 changed the transaction protocol, and with it what a refusal does.
func TestWithACLs(t *testing.T) {
	t.Parallel()
	bed := testbed.NewBroker(t, testbed.BrokerOptions{Kind: testbed.Kafka, NoAutoCreate: true, Properties: map[string]string{
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
	}})
	all := func(name string, cfg Config) {
		t.Run(name, func(t *testing.T) {
			for name, test := range map[string]func(*testing.T, *rig){"revoked": revokedAndGranted, "unreadable settings": unreadableSettings} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(t, newRig(t, bed, cfg))
				})
			}
		})
	}
	all("at-least-once", Config{})
	all("exactly-once", Config{ExactlyOnce: true})

	r := newRig(t, bed, Config{})
	downgrade := kmsg.NewPtrUpdateFeaturesRequest()
	downgrade.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", MaxVersionLevel: 1, UpgradeType: 2}}
	resp, err := downgrade.RequestWith(r.ctx(), r.client())
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(resp.ErrorCode))
	all("exactly-once, older protocol", Config{ExactlyOnce: true})
}

func revokedAndGranted(t *testing.T, r *rig) {
	for _, op := range []kadm.ACLOperation{kadm.OpWrite, kadm.OpAll} {
		denied, good := r.topic(2), r.topic(2)
		var all []*event.Event
		for range 4 { // so that every producer knows them
			all = append(all, newEvent(denied, "a", 1), newEvent(good, "a", 1))
			r.sendAcrossSessions(all[len(all)-2:]...)
		}
		grant := r.deny(denied, op)
		events := []*event.Event{newEvent(good, "a", 1), newEvent(denied, "a", 1), newEvent(good, "b", 1)}
		require.Equal(t, are(delivered, event.UnauthorizedTopic, delivered), r.sendAcrossSessions(events...))
		grant()
		r.poll("the grant is noticed", func() bool { return r.sendAcrossSessions(events[1])[0] == delivered })
		r.audit(good, slices.Concat(all, events)...)
		r.audit(denied, slices.Concat(all, events)...)
	}
}

// With no DescribeConfigs, every culprit has to be found by trying.
func unreadableSettings(t *testing.T, r *rig) {
	topics := []string{r.topic(1, "max.message.bytes", "3000"), r.topic(4, "max.message.bytes", "3000")}
	compacted := r.topic(3, "cleanup.policy", "compact")
	for _, topic := range append(topics, compacted) {
		r.deny(topic, kadm.OpDescribeConfigs)
	}
	random := rand.New(rand.NewPCG(1, 0))
	var all []*event.Event
	for range 5 {
		events, want := randomBatch(random, topics, false)
		require.Equal(t, want, r.send(events...))
		all = append(all, events...)
	}
	events := newEvents(compacted, 600, 600, 50)
	want := noneRefused(events)
	for i := 0; i < len(events); i += 6 {
		events[i].Key, want[i] = nil, event.InvalidRecord
	}
	require.Equal(t, want, r.send(events...))
	require.Contains(t, events[0].Refusal.Detail, "INVALID_RECORD")
	for _, topic := range append(topics, compacted) {
		r.audit(topic, slices.Concat(all, events)...)
	}
}

// The transactions' coordinator is killed with batches in flight. As the relay
// does, the test starts a new session after an error and goes on from the token.
// A lone broker can come back as coordinator before it leads its partitions, and
// then skips their markers.
func TestBrokerKilledUnderLoad(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one broker": 1, "three brokers": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			killUnderLoad(t, testbed.NewBroker(t, testbed.BrokerOptions{Kind: testbed.Kafka, Nodes: nodes}))
		})
	}
}

func killUnderLoad(t *testing.T, bed *testbed.Broker) {
	var checks []func()
	stop := make(chan struct{})
	for _, exactly := range []bool{false, true} {
		r := newRig(t, bed, Config{ExactlyOnce: exactly})
		topic := r.topic(3)
		r.resume()
		first := newEvents(topic, 50, 10, 100)
		r.commit("0", first...)
		batches, done := [][]*event.Event{first}, make(chan error, 1)
		go func() { done <- r.sendUntil(stop, topic, &batches) }()
		checks = append(checks, func() {
			require.NoError(t, <-done)
			events := slices.Concat(batches...)
			require.Equal(t, noneRefused(events), reasons(events))
			require.NotEmpty(t, r.retries.String())
			r.audit(topic, events...)
		})
		r.poll("it is under load", func() bool {
			end, err := bed.EndOffset(r.ctx(), topic)
			return err == nil && end > 1000
		})
	}
	coordinator := bed.Admin.FindTxnCoordinators(t.Context(), "any")["any"] // the testbed has only one
	require.NoError(t, coordinator.Err)
	bed.KillNode(int(coordinator.NodeID))
	require.NoError(t, bed.StartNode(t.Context(), int(coordinator.NodeID)))
	close(stop)
	for _, check := range checks {
		check()
	}
}

func (r *rig) sendUntil(stop <-chan struct{}, topic string, batches *[][]*event.Event) error {
	ctx := r.Context()
	for next := len(*batches); ; {
		if next == len(*batches) {
			select {
			case <-stop:
				return nil
			default:
				*batches = append(*batches, newEvents(topic, 50, 10, 100))
			}
		}
		if exact, ok := r.current.(*exactlyOnce); ok {
			exact.Expect([]byte(strconv.Itoa(next)))
		}
		err := r.current.Send(ctx, (*batches)[next])
		if err == nil {
			err = r.current.Commit(ctx, []byte(strconv.Itoa(next)))
		}
		if next++; err == nil {
			continue
		}
		if !r.cfg.ExactlyOnce {
			return err
		}
		r.current.Close()
		r.current = r.open()
		token, err := r.current.Resume(ctx)
		if err != nil {
			return err
		}
		if next, err = strconv.Atoi(string(token)); err != nil {
			return err
		}
		next++
	}
}
