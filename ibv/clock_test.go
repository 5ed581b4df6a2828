package ibv

import (
	"math"
	"testing"
	"time"
)

func TestClockBetween(t *testing.T) {
	for _, c := range []struct {
		clock          Clock
		earlier, later uint64
		want           time.Duration
	}{
		{Clock{156_250, 1<<48 - 1}, 10, 15, 32},
		{Clock{156_250, 1<<48 - 1}, 1<<48 - 2, 3, 32},
		{Clock{1_000_000, math.MaxUint64}, math.MaxUint64, 6, 7},
		{Clock{156_250, math.MaxInt64}, 0, 156_250_000 * 3600 * 1000, 1000 * time.Hour}, // the product passes 64 bits
		{Clock{1, math.MaxUint64}, 1, 0, math.MaxInt64},
		{Clock{}, 1, 2, 0},
	} {
		if got := c.clock.Between(c.earlier, c.later); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
