package replay

import (
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// A rate is all that follows from the speed that a Run asks for.
type rate struct {
	schedule engine.Schedule
	text     string
	// frameBits is the same rate as a card counts it, in bits of whole frames a second.
	// It is 0 where a card cannot keep the rate.
	frameBits float64
	meanPPS   float64 // at its highest; 0 if it is not known
}

func (r *Run) rate(pass *feed.Feed) rate {
	shaped, highest := r.levelRate(pass), 1.0
	if r.Burst > 0 && shaped.meanPPS > 0 {
		if r.Mbps > 0 { // packets count as if all had the mean size
			each := new(big.Rat).Mul(loop.Fraction(pass.Bytes, pass.Packets), big.NewRat(8e3, 1))
			each.Quo(each, new(big.Rat).SetFloat64(r.Mbps))
			shaped.schedule = engine.Schedule{Basis: engine.ByPackets, Schedule: pace.NewExactSchedule(each)}
		}
		shaped.schedule.Burst = r.Burst
		shaped.text += fmt.Sprintf(", in bursts of %d", r.Burst)
	}
	if len(r.Ramp) > 0 {
		points, lowest := make([]pace.RampPoint, len(r.Ramp)), math.Inf(1)
		highest = 0
		for i, p := range r.Ramp {
			points[i] = pace.RampPoint{At: int64(p.At), Share: p.Factor}
			lowest, highest = min(lowest, p.Factor), max(highest, p.Factor)
		}
		shaped.schedule.Ramp = pace.NewRamp(points)
		shaped.text += fmt.Sprintf(", on a ramp between %.4g%% and %.4g%% of that", 100*lowest, 100*highest)
	}
	shaped.meanPPS *= highest
	return shaped
}

func (r *Run) levelRate(pass *feed.Feed) rate {
	switch {
	case r.PPS > 0:
		return rate{engine.Schedule{Basis: engine.ByPackets, Schedule: pace.NewSchedule(r.PPS, 1e9)},
			"at " + units.Rate(r.PPS, "pps"), r.PPS * float64(pass.LargestFrame) * 8, r.PPS}
	case r.Mbps > 0:
		return rate{engine.Schedule{Basis: engine.ByBytes, Schedule: pace.NewSchedule(r.Mbps, 8e3)},
			"at " + units.Rate(r.Mbps*1e6, "b/s") + " of payload", r.Mbps * 1e6 * float64(pass.FrameBytes) / float64(pass.Bytes),
			r.Mbps * 1e6 / 8 * float64(pass.Packets) / float64(max(pass.Bytes, 1))}
	case r.Speed > 0:
		text, timing := "at the captured times", pass.Timing()
		if r.Speed != 1 {
			text = fmt.Sprintf("at %g times the captured speed", r.Speed)
		} else if pass.Clock().Live() {
			text = "at the times that the packets name"
		}
		perUnit := pace.NewSchedule(r.Speed, 1/float64(timing.PerNanosecond))
		if timing.Counted {
			text += fmt.Sprintf(", with a pass in %v", time.Duration(float64(timing.Period())/r.Speed))
		}
		return rate{schedule: engine.Schedule{Basis: engine.ByTime, Schedule: perUnit}, text: text, meanPPS: r.Speed * ownPPS(pass)}
	}
	return rate{text: "flat out"}
}

// ownPPS is the mean rate of the captured times, or 0 if they give none.
func ownPPS(pass *feed.Feed) float64 {
	if timing := pass.Timing(); timing.Period() > 0 {
		return float64(pass.Packets) / timing.Seconds()
	}
	return 0
}
