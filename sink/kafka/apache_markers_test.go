//go:build kafka

package kafka

import (
	"context"
	"fmt"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/walpost/event"
	"example.com/walpost/test/testbed"
)

const coordinatorNode, pausedNode = 0, 1

// outage is a relay whose transaction is open when its partitions lose their leader.
type outage struct {
	*rig
	events      string // a topic with one replica, on the node that is paused
	coordinator *kgo.Broker
	open        *event.Event
	committed   []*event.Event
}

// outageCases say how the open transaction ends while there is no leader, and
// what the relay does once there is one.
var outageCases = map[string]struct{ during, after func(*outage) }{
	"a commit, then refusals": {(*outage).commitOpen, (*outage).refuseOnEveryID},
	"a commit, then silence":  {(*outage).commitOpen, func(*outage) {}},
	"a commit, a crash, then refusals": {
		func(o *outage) { o.commitOpen(); o.current.Close() },
		func(o *outage) { require.Equal(o, "open", o.resume()); o.refuseOnEveryID() },
	},
	"a commit, then a successor that is killed during the outage": {
		func(o *outage) { o.commitOpen(); o.current.Close(); o.startAndKill() },
		func(o *outage) { require.Equal(o, "open", o.resume()) },
	},
	"an abort, then commits": {(*outage).abortOpen, (*outage).commitOnEveryID},
	"a crash, then a successor that is killed during the outage": {
		func(o *outage) { o.current.Close(); o.startAndKill() },
		func(o *outage) { require.Equal(o, "before", o.resume()); o.commitOnEveryID() },
	},
}

// Kafka 4.3.0 to 4.4.0 write no marker to a partition that has no leader, and
// report success (KAFKA-20734). All the cases share one outage, which takes in
// the position topic too. The node is paused, so no client sees an error.
func TestMarkersThatKafkaSkips(t *testing.T) {
	t.Parallel()
	bed := testbed.NewBroker(t, testbed.BrokerOptions{Kind: testbed.Kafka, Nodes: 2, OneVoter: true, Properties: map[string]string{
		"min.insync.replicas":            "1",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:ANONYMOUS", // the nodes, and the testbed's clients
		"listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"sasl.enabled.mechanisms":        "PLAIN",
		"listener.name.client.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required ` +
			`user_writer="password" user_reader="password";`,
	}})
	r := newRig(t, bed, Config{})
	r.grantLeast()
	r.createOn(coordinatorNode, "__transaction_state", "compact")
	r.createOn(pausedNode, positionsTopic, "compact")
	coordinator := r.client().Broker(coordinatorNode)
	_, err := metadataRequest(nil).RequestWith(r.ctx(), coordinator)
	require.NoError(t, err)

	outages := map[string]*outage{}
	for name := range outageCases {
		outages[name+"/with Read"] = newOutage(t, bed, coordinator, "reader")
		outages[name+"/with Write alone"] = newOutage(t, bed, coordinator, "writer")
	}
	for _, o := range outages {
		o.current.Expect([]byte("open"))
		require.NoError(t, o.current.Send(o.ctx(), []*event.Event{o.open}))
	}
	require.NoError(t, bed.PauseNode(pausedNode))
	r.poll("the coordinator sees no leader", func() bool {
		resp, err := metadataRequest([]*topic{{name: positionsTopic}}).RequestWith(r.ctx(), coordinator)
		return err == nil && resp.Topics[0].Partitions[0].Leader < 0
	})
	for name, o := range outages {
		outageCases[path.Dir(name)].during(o)
	}
	require.NoError(t, bed.ContinueNode(pausedNode))

	// A relay that starts waits for the others' transactions in the position topic, so all go on at once.
	done := make(chan struct{})
	for name, o := range outages {
		go func() {
			defer func() { done <- struct{}{} }()
			t.Run(name, func(t *testing.T) {
				o.TB = t
				outageCases[path.Dir(name)].after(o)
				o.awaitStable(o.events)
				o.awaitStable(positionsTopic)
				o.audit(o.events, o.committed...)
			})
		}()
	}
	for range outages {
		<-done
	}
}

// grantLeast gives both users the least ACLs of docs/security.md, and one of them Read on the events' topics.
func (r *rig) grantLeast() {
	both := func() *kadm.ACLBuilder { return kadm.NewACLs().Allow("User:writer", "User:reader") }
	for _, acl := range []*kadm.ACLBuilder{
		both().Topics("t-").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpWrite),
		both().TransactionalIDs(transactionalPrefix).ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpWrite),
		both().Topics(positionsTopic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite, kadm.OpRead),
		kadm.NewACLs().Allow("User:reader").Topics("t-").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead),
	} {
		created, err := r.admin.CreateACLs(r.ctx(), acl.AllowHosts("*"))
		require.NoError(r, err)
		for _, c := range created {
			require.NoError(r, c.Err)
		}
	}
}

func newOutage(t *testing.T, bed *testbed.Broker, coordinator *kgo.Broker, user string) *outage {
	login := Security{TLS: new(false), SASL: saslPlain, User: user, Password: "password"}
	// A request to the paused node would wait for its timeout, so it is no seed.
	cfg := Config{Brokers: bed.Addrs[:pausedNode], ExactlyOnce: true, Security: login}
	o := &outage{rig: newRig(t, bed, cfg), events: unique("t"), coordinator: coordinator}
	o.createOn(pausedNode, o.events, "delete")
	o.resume()
	o.committed = newEvents(o.events, 1, 1, 1)
	o.commit("before", o.committed...)
	o.open = newEvent(o.events, "0", 1)
	return o
}

// createOn creates a topic of one partition, whose only replica is on node.
func (r *rig) createOn(node int32, name, cleanup string) {
	created := kmsg.NewCreateTopicsRequestTopic()
	created.Topic, created.NumPartitions, created.ReplicationFactor = name, -1, -1
	created.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{node}}}
	created.Configs = []kmsg.CreateTopicsRequestTopicConfig{
		{Name: "cleanup.policy", Value: &cleanup},
		{Name: "min.insync.replicas", Value: new("1")},
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, created)
	client := r.client()
	resp, err := req.RequestWith(r.ctx(), client)
	require.NoError(r, err)
	require.NoError(r, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	for node := range r.bed.Addrs {
		r.poll("every node knows the topic", func() bool {
			resp, err := metadataRequest([]*topic{{name: name}}).RequestWith(r.ctx(), client.Broker(node))
			return err == nil && resp.Topics[0].ErrorCode == 0
		})
	}
}

func (o *outage) commitOpen() {
	require.NoError(o, o.current.Commit(o.ctx(), []byte("open")))
	o.committed = append(o.committed, o.open)
	o.awaitState("CompleteCommit")
}

func (o *outage) abortOpen() {
	require.NoError(o, o.current.(*exactlyOnce).finish(o.ctx(), kgo.TryAbort))
	o.awaitState("CompleteAbort")
}

// startAndKill starts a session, which cannot get past Resume, and ends it once it has fenced its predecessor.
func (o *outage) startAndKill() {
	next := o.rig.open()
	ctx, cancel := context.WithCancel(o.ctx())
	resumed := make(chan error)
	go func() {
		_, err := next.Resume(ctx)
		resumed <- err
	}()
	o.awaitState("Empty")
	cancel()
	require.Error(o, <-resumed)
	next.Close()
}

// awaitState waits for the state of the id that had the open transaction.
func (o *outage) awaitState(state string) {
	id := fmt.Sprintf("%s%s-1", transactionalPrefix, o.relay)
	o.poll(id+" is "+state, func() bool {
		req := kmsg.NewPtrDescribeTransactionsRequest()
		req.TransactionalIDs = []string{id}
		resp, err := req.RequestWith(o.ctx(), o.coordinator)
		return err == nil && resp.TransactionStates[0].State == state
	})
}

// refuseOnEveryID makes each transactional id abort a transaction in the topic, and then commit one.
func (o *outage) refuseOnEveryID() {
	compacted := o.topic(1, "cleanup.policy", "compact") // without DescribeConfigs, only the broker can refuse
	for range 2 {
		for range 2 {
			events := []*event.Event{newEvent(o.events, "0", 1), newEvent(compacted, noKey, 1)}
			require.Equal(o, are(delivered, event.InvalidRecord), o.sendAcrossSessions(events...))
			o.committed = append(o.committed, events[0])
		}
		o.commitOne() // so that the other two ids abort
	}
	o.commitOnEveryID()
}

func (o *outage) commitOnEveryID() {
	for range 4 {
		o.commitOne()
	}
}

func (o *outage) commitOne() {
	e := newEvent(o.events, "0", 1)
	require.Equal(o, are(delivered), o.sendAcrossSessions(e))
	o.committed = append(o.committed, e)
}
