package nats

import (
	"cmp"
	"hash/fnv"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// anySubject matches every subject. It also stands for a subject, or the end of one, that is not known.
const anySubject = ">"

// matches reports whether the filter takes the subject, or may take one whose end is not known.
func matches(filter, subject string) bool {
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, ".")
		got, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == anySubject || got == anySubject:
			return true
		case want != "*" && want != got:
			return false
		case !filterGoesOn || !subjectGoesOn:
			return filterGoesOn == subjectGoesOn
		}
		filter, subject = filterRest, subjectRest
	}
}

// transform returns the subject under which a stream stores a message, which is the one
// that consumers' filters see. It ends in anySubject from the first token that it cannot work out.
func transform(t *jetstream.SubjectTransformConfig, subject string) string {
	if t == nil || t.Destination == "" {
		return subject
	}
	source := cmp.Or(t.Source, anySubject)
	if !matches(source, subject) {
		return subject
	}
	tokens := strings.Split(subject, ".")
	var wildcards, rest []string
	for i, token := range strings.Split(source, ".") {
		if token == anySubject {
			rest = tokens[i:]
			break
		}
		if token == "*" {
			wildcards = append(wildcards, tokens[i])
		}
	}
	var stored []string
	for token := range strings.SplitSeq(t.Destination, ".") {
		if token == anySubject {
			stored = append(stored, rest...)
			break
		}
		token = mapToken(token, subject, wildcards)
		stored = append(stored, token)
		if token == anySubject {
			break
		}
	}
	return strings.Join(stored, ".")
}

var (
	mappingFunction = regexp.MustCompile(`^{{\s*(\w+)\s*\((.*)\)\s*}}$`)
	wildcardNumber  = regexp.MustCompile(`^\$(\d+)$`)
)

// mapToken works out one token of a transform's destination, or returns anySubject.
func mapToken(token, subject string, wildcards []string) string {
	call := mappingFunction.FindStringSubmatch(wildcardNumber.ReplaceAllString(token, "{{wildcard($1)}}"))
	if call == nil {
		return token
	}
	args := strings.Split(call[2], ",")
	switch strings.ToLower(call[1]) {
	case "wildcard":
		return joinWildcards(args, wildcards)
	case "partition":
		key := cmp.Or(joinWildcards(args[1:], wildcards), subject)
		partitions, err := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 32)
		if err != nil || partitions == 0 || key == anySubject {
			return anySubject
		}
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(key)) // a hash never fails
		return strconv.FormatUint(uint64(hash.Sum32())%partitions, 10)
	}
	return anySubject
}

// joinWildcards joins the wildcards with these numbers, or returns anySubject if one is missing.
func joinWildcards(numbers, wildcards []string) string {
	var joined strings.Builder
	for _, number := range numbers {
		n, err := strconv.Atoi(strings.TrimSpace(number))
		if err != nil || n < 1 || n > len(wildcards) {
			return anySubject
		}
		joined.WriteString(wildcards[n-1])
	}
	return joined.String()
}
