package pulsar

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	errNotFound = errors.New("not found")
	errDenied   = errors.New("closed to walpost")
)

// maxRequests is how many may be at one address of the admin API at a time.
const maxRequests = 16

// admin reads what the binary protocol does not tell.
type admin struct {
	*broker
	url     *url.URL
	http    *http.Client
	version string
}

var versionPattern = regexp.MustCompile(`^\d+\.[\w.+-]{1,40}$`)

// dialAdmin returns the first of the admin addresses that answers as Pulsar does.
func (b *broker) dialAdmin(ctx context.Context, config *tls.Config) (_ *admin, err error) {
	for _, address := range b.admins {
		a := &admin{broker: b, url: address, http: &http.Client{
			Transport: &http.Transport{TLSClientConfig: config, MaxIdleConnsPerHost: maxRequests, MaxConnsPerHost: maxRequests},
			Timeout:   10 * time.Second,
			// A broker redirects to a topic's owner, which wants the credentials too.
			CheckRedirect: func(next *http.Request, via []*http.Request) error {
				if next.URL.Scheme != address.Scheme || len(via) > 5 {
					return http.ErrUseLastResponse
				}
				next.Header = via[0].Header
				return nil
			},
		}}
		if err = a.greet(ctx); err == nil {
			return a, nil
		}
		a.http.CloseIdleConnections()
	}
	return nil, fmt.Errorf("the admin API does not answer (%w): check its address in --brokers", err)
}

func (a *admin) greet(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	text, err := a.get(ctx, "brokers/version")
	// Pulsar 5 does not tell its version to a role that may only produce.
	if errors.Is(err, errDenied) {
		return nil
	}
	if err != nil {
		return err
	}
	a.version = strings.TrimSpace(string(text))
	if !versionPattern.MatchString(a.version) {
		return fmt.Errorf("%s is not Pulsar", a.url)
	}
	return nil
}

// keeping is what makes a topic keep an event that it has acknowledged.
type keeping struct{ subscribed, retained, partitioned bool }

func (k keeping) keeps() bool { return k.subscribed || k.retained }

// keeping takes a name that has passed CheckTopic, and creates no topic. Any producer may
// read a topic's subscriptions, but only an administrator its retention.
func (a *admin) keeping(ctx context.Context, name string) (k keeping, err error) {
	path := topicPath(name)
	var layout struct{ Partitions int }
	if err := a.read(ctx, path+"/partitions", &layout); err != nil {
		return k, err
	}
	k.partitioned = layout.Partitions > 0
	k.subscribed, err = a.subscribed(ctx, path, k.partitioned)
	if k.subscribed || err != nil {
		return k, err
	}
	k.retained, err = a.retained(ctx, path)
	return k, err
}

// keepingAgain is keeping, in one request if the topic still keeps its events as it last did.
func (a *admin) keepingAgain(ctx context.Context, name string, last keeping) (keeping, error) {
	var still bool
	var err error
	switch {
	case last.subscribed:
		still, err = a.subscribed(ctx, topicPath(name), last.partitioned)
	case last.retained:
		still, err = a.retained(ctx, topicPath(name))
	}
	if still && err == nil {
		return last, nil
	}
	return a.keeping(ctx, name)
}

func (a *admin) retained(ctx context.Context, path string) (bool, error) {
	var retention struct{ RetentionTimeInMinutes, RetentionSizeInMB int64 }
	if err := a.read(ctx, path+"/retention?applied=true", &retention); err != nil && !errors.Is(err, errDenied) {
		return false, err
	}
	return retention.RetentionTimeInMinutes != 0 && retention.RetentionSizeInMB != 0, nil
}

// briefStats leaves out of a topic's statistics what is costly to gather.
const briefStats = "subscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true"

// subscribed reports whether every partition has a consumer's durable subscription.
func (a *admin) subscribed(ctx context.Context, path string, partitioned bool) (bool, error) {
	var stats struct {
		partition
		Metadata   struct{ Partitions int }
		Partitions map[string]partition
	}
	if !partitioned {
		err := a.read(ctx, path+"/stats?"+briefStats, &stats)
		return stats.subscribed(), err
	}
	// Pulsar deletes idle partitions that have no subscription, and keeps the topic.
	if err := a.read(ctx, path+"/partitioned-stats?perPartition=true&"+briefStats, &stats); err != nil && !errors.Is(err, errNotFound) {
		return false, err
	}
	maps.DeleteFunc(stats.Partitions, func(_ string, p partition) bool { return !p.subscribed() })
	return len(stats.Partitions) >= max(stats.Metadata.Partitions, 1), nil
}

type partition struct {
	Subscriptions map[string]struct{ IsDurable bool }
}

func (p partition) subscribed() bool {
	for name, s := range p.Subscriptions {
		if s.IsDurable && name != "__compaction" { // which keeps only each key's last event
			return true
		}
	}
	return false
}

func topicPath(name string) string {
	parts := legalName.FindStringSubmatch(name)
	return "persistent/" + cmp.Or(parts[1], "public/default") + "/" + url.PathEscape(parts[2])
}

// policies are those in force for a topic, whether its own, its namespace's or the broker's.
type policies struct {
	persistence struct{ BookkeeperAckQuorum int }
	quotas      map[string]struct {
		LimitSize, LimitTime int64
		Policy               string
	}
	ttl                     int64
	topicBytes, brokerBytes int
}

// maxBytes is the broker's limit on a message, or 0 if it is unknown.
func (a *admin) maxBytes(ctx context.Context) (n int) {
	var settings struct{ MaxMessageSize string }
	if a.read(ctx, "brokers/configuration/runtime", &settings) == nil { // only a superuser may
		n, _ = strconv.Atoi(settings.MaxMessageSize)
	}
	return n
}

func (a *admin) policies(ctx context.Context, name string) (p policies, err error) {
	path := topicPath(name)
	err = cmp.Or(
		a.read(ctx, path+"/persistence?applied=true", &p.persistence),
		a.read(ctx, path+"/backlogQuotaMap?applied=true", &p.quotas),
		a.read(ctx, path+"/messageTTL?applied=true", &p.ttl),
		a.read(ctx, path+"/maxMessageSize", &p.topicBytes),
	)
	return p, err
}

// read leaves into as it is for a policy that is not set.
func (a *admin) read(ctx context.Context, path string, into any) error {
	text, err := a.get(ctx, path)
	if err != nil || len(text) == 0 {
		return err
	}
	return json.Unmarshal(text, into)
}

func (a *admin) get(ctx context.Context, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url.JoinPath("admin/v2/").String()+path, http.NoBody)
	token, tokenErr := a.token()
	password, passwordErr := a.ReadPassword()
	if err := cmp.Or(err, tokenErr, passwordErr); err != nil {
		return nil, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	} else if a.User != "" {
		req.SetBasicAuth(a.User, password)
	}
	resp, err := a.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s is %w", req.URL, errNotFound)
	case resp.StatusCode == http.StatusUnauthorized, resp.StatusCode == http.StatusForbidden,
		resp.StatusCode == http.StatusMethodNotAllowed: // a broker without topic-level policies
		return nil, fmt.Errorf("%s is %w", req.URL, errDenied)
	case resp.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s answers %s", req.URL, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
