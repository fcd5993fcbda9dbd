package kafka

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const defaultPort = "9092"

var (
	listenerName = regexp.MustCompile(`^[a-z0-9._+-]+$`)
	hostName     = regexp.MustCompile(`^[\w.-]*[a-zA-Z_.-][\w.-]*$`)

	// A listener can have any name, so its protocol is known only if the name tells it.
	saysTLS  = regexp.MustCompile(`ssl|tls|^kafkas$|(^|[^a-z])secure`)
	saysSASL = regexp.MustCompile(`sasl|scram|oauth|(^|[^a-z])iam($|[^a-z])`)

	otherSinks = []string{"amqp", "amqps", "nats", "pulsar", "pulsar+ssl", "ws", "wss"}
)

// protocol is what the scheme of an address demands of every connection.
type protocol struct{ tls, sasl bool }

// bootstrap reads --brokers as Kafka's clients and hosts write their bootstrap
// servers, and returns each as host:port. An error shows no part of an address,
// since any may be a piece of a password.
func bootstrap(brokers []string) ([]string, protocol, error) {
	list := strings.NewReplacer(`"`, "", "'", "").Replace(strings.Join(brokers, ","))
	if strings.ContainsAny(list, "@=?") {
		return nil, protocol{}, errors.New("--brokers holds credentials or settings: give only host:port addresses, " +
			"and log in with --kafka-sasl, --kafka-user and " + passwordSources)
	}
	var seeds []string
	var protocols []protocol
	for item := range strings.SplitSeq(list, ",") {
		addresses := strings.Fields(strings.ReplaceAll(item, ";", " "))
		for i := range addresses {
			addresses[i] = trimListBrackets(addresses[i])
		}
		addresses = slices.DeleteFunc(addresses, func(a string) bool { return a == "" })
		for _, address := range addresses {
			// Among words that only spaces separate, one with no port may be anything.
			scheme, seed, err := parseAddress(address, len(addresses) > 1)
			if err != nil {
				return nil, protocol{}, fmt.Errorf("address %d of --brokers %w", len(seeds)+1, err)
			}
			seeds = append(seeds, seed)
			if scheme != "" {
				protocols = append(protocols, protocol{tls: saysTLS.MatchString(scheme), sasl: saysSASL.MatchString(scheme)})
			}
		}
	}
	protocols = slices.Compact(protocols)
	switch {
	case len(seeds) == 0:
		return nil, protocol{}, errors.New("--brokers is empty: give at least one host:port")
	case len(protocols) > 1:
		return nil, protocol{}, errors.New("--brokers mixes listeners that differ in TLS or SASL: keep the addresses of one listener")
	case len(protocols) == 0:
		return seeds, protocol{}, nil
	}
	return seeds, protocols[0], nil
}

// trimListBrackets removes the brackets of a JSON or YAML list, and leaves those of an IPv6 address.
func trimListBrackets(address string) string {
	switch unclosed := strings.Count(address, "[") - strings.Count(address, "]"); {
	case unclosed > 0:
		return strings.TrimPrefix(address, "[")
	case unclosed < 0:
		return strings.TrimSuffix(address, "]")
	case strings.HasPrefix(address, "[") && strings.HasSuffix(address, "]"):
		return address[1 : len(address)-1]
	}
	return address
}

// parseAddress returns the scheme in lower case, and host:port. The text of an error goes on from the address's name.
func parseAddress(address string, needsPort bool) (scheme, seed string, err error) {
	if before, after, found := strings.Cut(address, "://"); found {
		scheme, address = strings.ToLower(before), after
		if err := checkScheme(scheme); err != nil {
			return "", "", err
		}
	}
	address = strings.TrimRight(address, "/")
	if strings.Contains(address, "/") {
		return "", "", errors.New("has a path, which no Kafka broker has: give host:port")
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		if needsPort {
			return "", "", errors.New("is not host:port: put commas between several")
		}
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), defaultPort
	}
	_, notIP := netip.ParseAddr(host)
	local := host == "" && strings.HasPrefix(address, ":") // as in a broker's listeners
	if notIP != nil && !local && !hostName.MatchString(host) || strings.ContainsAny(host, "[]") {
		return "", "", errors.New("has no valid host name or IP address: give host:port")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", "", errors.New("has a port that is not from 1 to 65535: give host:port")
	}
	return scheme, net.JoinHostPort(host, port), nil
}

func checkScheme(scheme string) error {
	switch {
	case slices.Contains(otherSinks, scheme):
		return errors.New("is not Kafka's: name its broker with --sink")
	case scheme == "http" || scheme == "https":
		return errors.New("is an HTTP URL: give Kafka's bootstrap server and not its REST endpoint, or name another broker with --sink")
	case !listenerName.MatchString(scheme):
		return errors.New("has no protocol or listener name before ://: give host:port")
	}
	return nil
}

// require adds to s what the addresses demand. A scheme never takes away what a flag asks for.
func (p protocol) require(s Security) (Security, error) {
	switch {
	case p.tls && s.TLS != nil && !*s.TLS:
		return s, errors.New("--kafka-tls=false contradicts the scheme in --brokers, which means TLS: remove one")
	case p.sasl && strings.TrimSpace(s.SASL) == "":
		return s, errors.New("the scheme in --brokers means SASL: add --kafka-sasl, with --kafka-user and " + passwordSources)
	case p.tls:
		s.TLS = new(true)
	}
	return s, nil
}
