package nats

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestMatches(t *testing.T) {
	for _, pair := range []string{"a a", "a.b a.b", "* a", "a.* a.b", "> a", "a.> a.b.c", "*.b a.b", "a.b >", "a.b.c a.>"} {
		filter, subject, _ := strings.Cut(pair, " ")
		require.True(t, matches(filter, subject), pair)
	}
	for _, pair := range []string{"a b", "a a.b", "a.b a", "a.> a", "* a.b", "a.* a", "a* ab", "b.c a.>", "a a.>"} {
		filter, subject, _ := strings.Cut(pair, " ")
		require.False(t, matches(filter, subject), pair)
	}
}

func TestATransformIsUnknownFromAnUnknownFunction(t *testing.T) {
	config := &jetstream.SubjectTransformConfig{Source: "a.*", Destination: "b.$1.{{random(3)}}.c"}
	require.Equal(t, "b.x.>", transform(config, "a.x"))
}

// Whatever a transform's configuration holds, a subject outside its source stays as it is.
func FuzzTransform(f *testing.F) {
	f.Add("a.*.>", "b.{{partition(3,1)}}.$1.>", "a.b.c.d")
	f.Add("*", "$2.{{wildcard()}}.{{partition(0)}}", "a")
	f.Fuzz(func(t *testing.T, source, destination, subject string) {
		if CheckTopic(subject) != nil {
			return
		}
		stored := transform(&jetstream.SubjectTransformConfig{Source: source, Destination: destination}, subject)
		if source != "" && !matches(source, subject) {
			require.Equal(t, subject, stored)
		}
	})
}
