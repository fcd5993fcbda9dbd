package table

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/internal/pg"
)

func TestGaps(t *testing.T) {
	require.Equal(t, "(k IS NULL OR (k < 1) OR (k >= 3 AND k < 5) OR (k >= 6))", gaps("k", []span{{"1", "2"}, {"2", "3"}, {"5", "6"}}))
	require.Equal(t, "(k IS NULL)", gaps("k", []span{{"MINVALUE", "2"}, {"2", "MAXVALUE"}}))
}

func FuzzParseSpan(f *testing.F) {
	f.Add("a') TO ('b", "c)\n")
	f.Fuzz(func(t *testing.T, from, to string) {
		want := span{pg.Literal(from), pg.Literal(to)}
		got, ok := parseSpan("FOR VALUES FROM (" + want.from + ") TO (" + want.to + ")")
		require.True(t, ok)
		require.Equal(t, want, got)
	})
}
