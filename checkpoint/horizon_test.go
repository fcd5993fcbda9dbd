package checkpoint_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/walpost/checkpoint"
	"example.com/walpost/event"
)

func TestARelayThatIsBehindGetsNoHorizonAheadOfIt(t *testing.T) {
	var samples checkpoint.Samples
	const taken = 10_000
	for i := uint64(1); i <= taken; i++ {
		samples.Add(checkpoint.Sample{Horizon: checkpoint.Horizon{Xid: i}, LSN: event.LSN(10 * i)})
	}
	require.Less(t, len(samples), 300)
	_, reached := samples.Reach(9)
	require.False(t, reached)
	var last uint64
	for end := event.LSN(10); end <= 10*taken; end += 5 {
		if horizon, reached := samples.Reach(end); reached {
			require.LessOrEqual(t, event.LSN(10*horizon.Xid), end)
			require.Greater(t, horizon.Xid, last)
			last = horizon.Xid
		}
	}
	require.EqualValues(t, taken, last)
}
