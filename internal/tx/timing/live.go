package timing

import (
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// liveSteps time a live stream, in which each step begins at the time that it names.
type liveSteps struct {
	tick    pace.Schedule
	length  int64     // of a step
	last    stepStart // of a pass
	packets uint64    // in a pass
}

func newLiveSteps(clock *loop.Clock) *liveSteps {
	tick := fine(clock.Tick)
	return &liveSteps{tick: tick, length: tick.Due(clock.Step)}
}

// A stepStart is the packet that began a step.
type stepStart struct {
	begun        bool
	tick         uint64
	captured, at int64
	packet       uint64 // its index in the pass
	overfull     bool
}

// placeLive gives the time of a packet that may name a tick. Those within a step keep
// their captured distance from its first, as far as the step has room.
func (f *Fitter) placeLive(r *Reading, captured int64, tick uint64, hasTick bool) int64 {
	step := &r.step
	if hasTick && (!step.begun || tick > step.tick) {
		*step = stepStart{begun: true, tick: tick, captured: captured, at: f.live.tick.Due(tick), packet: r.packets}
	}
	switch {
	case !step.begun:
		return 0
	case f.Crowded && r.packets >= f.live.last.packet:
		return f.inCrowdedStep(r.packets)
	}
	within := f.scale(captured - step.captured)
	step.overfull = within > f.live.length
	return min(step.at+min(within, f.live.length), int64(f.PassStart(1)))
}

func (f *Fitter) inCrowdedStep(packet uint64) int64 {
	last := &f.live.last
	share := float64(packet-last.packet) / float64(f.live.packets-last.packet)
	return last.at + int64(share*float64(int64(f.PassStart(1))-last.at))
}

// FirstDue says when the first packet of a live pass is due, if the pass begins at those
// Unix seconds: at an instant, and then so many units of a played time later.
func (r *Reading) FirstDue(seconds *big.Rat) (instant time.Time, later uint64) {
	const finePerSecond = 1e9 * finePerNanosecond
	exact := loop.Ceiling(new(big.Rat).Mul(seconds, big.NewRat(finePerSecond, 1)))
	whole, rest := new(big.Int).DivMod(exact, big.NewInt(finePerSecond), new(big.Int))
	fraction := rest.Uint64() + finePerNanosecond/2 // since due times are rounded down
	return time.Unix(whole.Int64(), int64(fraction/finePerNanosecond)), fraction%finePerNanosecond + uint64(r.earliest)
}
