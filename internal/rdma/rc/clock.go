package rc

import (
	"math"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
)

// A Stamp is a reading of one connection's clock, in that clock's ticks.
type Stamp uint64

var (
	monotonic = ibv.Clock{KHz: 1e6, Mask: math.MaxUint64} // ticks are nanoseconds
	epoch     = time.Now()
)

func monotonicNow() Stamp { return Stamp(time.Since(epoch)) }
