package pulsar

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"

	"example.com/walpost/event"
)

const partitionInfix = "-partition-"

var (
	legalName = regexp.MustCompile(`^(?:(?:persistent://)?([-=:.\w]+/[-=:.\w]+)/)?([-=:.\w\pL\pN]+)$`)
	// serverError finds the broker's code. The library passes it on as text: alone, or
	// before a message that may quote a topic's name.
	serverError = regexp.MustCompile(`^(?:server error: |request_id:\d+\s+error:)?(\w+)`)
)

// CheckTopic returns an error for a name that no event may go to.
func CheckTopic(name string) error {
	parts := legalName.FindStringSubmatch(name)
	switch {
	case strings.HasPrefix(name, "non-persistent://"):
		return fmt.Errorf("topic %.260q is not persistent, so Pulsar would acknowledge events without storing them", name)
	case parts == nil || len(name) > 255 || strings.Trim(parts[2], ".") == "":
		return fmt.Errorf("%.260q is not a legal topic name, which is TOPIC or [persistent://]TENANT/NAMESPACE/TOPIC, in at most 255 bytes of . _ - = : letters and digits", name)
	case strings.Contains(name, partitionInfix):
		return fmt.Errorf("topic %q has %q in its name, which Pulsar keeps for partitions", name, partitionInfix)
	case parts[2] == "__change_events" || strings.HasPrefix(parts[2], "__transaction_"):
		return fmt.Errorf("topic %q is Pulsar's own", name)
	}
	return nil
}

// topicRefusal turns the broker's answer to a new producer into a refusal. It is nil
// for a fault that is not the topic's own.
func topicRefusal(name string, err error) *event.Refusal {
	var code, why string
	if found := serverError.FindStringSubmatch(err.Error()); found != nil {
		code = found[1]
	}
	switch code {
	case "TopicNotFound":
		return missingRefusal(name)
	case "AuthorizationError":
		return unauthorizedRefusal(name)
	case "TopicTerminatedError":
		why = "it is terminated, so delete it and create it anew"
	case "ProducerBlockedQuotaExceededError", "ProducerBlockedQuotaExceededException":
		why = "its backlog quota is used up, so consume the backlog or raise the quota"
	case "IncompatibleSchema":
		why = "it enforces a schema and walpost sends plain bytes, so run `pulsar-admin namespaces set-schema-validation-enforce --disable`"
	case "ProducerBusy", "ProducerFenced":
		why = "it has an exclusive producer or as many as it allows, so stop one"
	case "NotAllowedError":
		why = fmt.Sprintf("cure what the broker objects to (%v)", err)
	case "MetadataError":
		if !strings.Contains(err.Error(), "Encryption is required") {
			return nil
		}
		why = "it requires end-to-end encryption, so run `pulsar-admin namespaces set-encryption-required --disable`"
	default:
		return nil
	}
	return event.Refuse(event.UnavailableTopic, "topic %q takes no events: %s", name, why)
}

func unauthorizedRefusal(name string) *event.Refusal {
	return event.Refuse(event.UnauthorizedTopic, "walpost may not write to topic %q: "+
		"grant its role produce with `pulsar-admin namespaces grant-permission`, and check that the tenant and namespace exist", name)
}

func missingRefusal(name string) *event.Refusal {
	return event.Refuse(event.MissingTopic, "topic %q, or its namespace or tenant, does not exist: "+
		"create it with `pulsar-admin topics create-partitioned-topic`, and its subscriptions", name)
}

func unkeptRefusal(name string) *event.Refusal {
	return event.Refuse(event.UnavailableTopic, "topic %q has no subscription on all its partitions, and no retention that walpost may read, "+
		"so Pulsar could acknowledge events and then delete them: start a consumer, or run `pulsar-admin topics create-subscription`", name)
}

// tooLarge reports whether the library held a message back for the broker's limit. It
// has a second error, which it does not export, for when the metadata tips the scale.
func tooLarge(err error) bool {
	return err != nil && (errors.Is(err, pulsar.ErrMessageTooLarge) || strings.Contains(err.Error(), "exceeds MaxMessageSize"))
}

// The settings that limit a message's size.
const (
	brokerLimit = "the broker's maxMessageSize, and the bookies' nettyMaxFrameSizeBytes"
	topicLimit  = "the topic's limit with `pulsar-admin topicPolicies set-max-message-size`"
)

func sizeRefusal(e *event.Event, limit string) *event.Refusal {
	return event.Refuse(event.TooLarge, "the event takes over %d bytes with its key and properties, too many for topic %q: raise %s", size(e), e.Topic, limit)
}
