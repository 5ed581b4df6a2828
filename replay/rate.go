package replay

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// longGap is the shortest silence that is announced before a run.
const longGap = 5 * time.Second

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
			shaped.schedule = engine.Schedule{Basis: engine.ByPackets, Schedule: pace.NewExactSchedule(each.Quo(each, new(big.Rat).SetFloat64(r.Mbps)))}
		}
		shaped.schedule.Burst, shaped.text = r.Burst, fmt.Sprintf("%s, in bursts of %d", shaped.text, r.Burst)
	}
	if len(r.Ramp) > 0 {
		points, lowest := make([]pace.RampPoint, len(r.Ramp)), math.Inf(1)
		highest = 0
		for i, p := range r.Ramp {
			points[i], lowest, highest = pace.RampPoint{At: int64(p.At), Share: p.Factor}, min(lowest, p.Factor), max(highest, p.Factor)
		}
		shaped.schedule.Ramp, shaped.text = pace.NewRamp(points), fmt.Sprintf("%s, on a ramp between %.4g%% and %.4g%% of that", shaped.text, 100*lowest, 100*highest)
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

// announceFit tells how the captured times were fitted to those of the counters, if that shows.
func (p *Player) announceFit(run *Run) {
	timing, clock, notify := p.feed.Timing(), p.feed.Clock(), p.config.Notify
	if clock == nil || p.config.LoopGap > 0 {
		return
	}
	if math.Abs(timing.Stretch-1) > 0.1 && clock.Measured > 0 {
		notify(fmt.Sprintf("the capture was not taken at the rate that its counters state, so its gaps are made %.3g times as long; --speed %.3[1]g undoes that", timing.Stretch))
	}
	switch span := time.Duration(float64(p.feed.Span) * timing.Stretch); {
	case timing.Crowded:
		notify("some sources lag behind others, so their last packets are crowded into the last step of each pass; a longer capture makes that rarer")
	case timing.LongestGap > 0 && span-span/10 > timing.Period():
		notify(fmt.Sprintf("the packets of a pass span %v, but its counters advance only %v, so longer gaps are cut to %v",
			span, timing.Period(), time.Duration(float64(timing.LongestGap)*timing.Stretch)))
	case !timing.Counted && !clock.Ordinal && p.config.MaxGap == 0 && p.feed.Span > 0 && run.places(p.feed.Packets) > p.feed.Packets:
		notify("the capture does not show how fast its counters run, so each pass follows after the median gap; a rule's rate= states it")
	}
}

// announceGaps tells of captured times that would surprise the user.
func (p *Player) announceGaps(run *Run, schedule engine.Schedule) error {
	times, timing, notify := p.feed.Times, p.feed.Timing(), p.config.Notify
	p.announceFit(run)
	if timing.LongestGap > 0 {
		times.LongestGap = time.Duration(timing.LongestGap)
	}
	if times.Span == 0 && !timing.Counted && p.feed.Kind != feed.UnbufferedPipe && p.config.LoopGap == 0 {
		if p.output.File != nil && run.Repeat == 0 && run.Packets == 0 && run.Duration > 0 {
			return errors.New("the capture's timestamps span no time, so the duration would never pass: use --pps or --repeat")
		}
		notify("the capture's timestamps span no time, so it goes flat out")
	}
	if times.ClockJumps > 0 {
		notify(fmt.Sprintf("the timestamps have %s of more than a day, taken for a clock being set and not waited for; --max-gap caps long gaps instead", units.Count(times.ClockJumps, "gap")))
	}
	if times.CappedGaps > 0 {
		notify(fmt.Sprintf("--max-gap shortens %s to %v", units.Count(times.CappedGaps, "gap"), p.config.MaxGap))
	}
	if played := time.Duration(schedule.Due(uint64(min(float64(times.LongestGap)*timing.Stretch*float64(timing.PerNanosecond), pace.Never)))); played >= longGap {
		notify(fmt.Sprintf("the longest gap between packets will last %v; --max-gap caps it", played.Round(time.Millisecond)))
	} else if p.feed.Kind == feed.StreamedPipe && p.config.MaxGap == 0 {
		notify("this pipe is not read ahead, so there is no warning of long gaps; --max-gap limits them")
	}
	return nil
}

// limitCard sets or lifts the card's rate limit, and reports whether there is one.
func (p *Player) limitCard(run *Run, rate rate) (bool, error) {
	f, limiter, basis := p.feed, p.output.Limiter, rate.schedule.Basis
	demanded := run.Pacing == PacingHardware
	possible := f.Kind.KnowsTotals() && !slices.ContainsFunc(run.pacedInSoftware(&p.config), func(s field) bool { return s.set })
	wanted := demanded || run.Pacing == PacingAuto && basis == engine.ByBytes && possible
	switch {
	case limiter == nil && !demanded:
		return false, nil
	case limiter == nil:
		return false, errors.New("hardware pacing needs a raw-packet QP that carries every packet: leave out --hw-pacing")
	case !wanted:
		_, err := limiter.LimitRate(send.RateLimit{})
		return false, err
	case !f.Kind.KnowsTotals():
		return false, errors.New("hardware pacing needs the sizes of all packets, and this pipe is not read ahead to its end: leave out --hw-pacing, or save it to a file")
	case basis == engine.ByPackets && f.FrameBytes != f.Packets*uint64(f.LargestFrame):
		return false, fmt.Errorf("hardware pacing counts bits, so --pps needs packets of one size, and these have %d to %d bytes: use --mbps, or leave out --hw-pacing", f.Smallest, f.Largest)
	}
	burstKept, err := limiter.LimitRate(send.RateLimit{BitsPerSecond: rate.frameBits, BurstBytes: run.BurstBytes,
		TypicalFrame: int(f.FrameBytes / f.Packets), LargestFrame: f.LargestFrame})
	switch {
	case err == nil && !burstKept && run.BurstBytes > 0:
		p.config.Notify("the card has no burst control, so --burst-size has no effect")
	case err != nil && demanded:
		return false, fmt.Errorf("cannot pace in hardware: %w", err)
	case err != nil && !errors.Is(err, errors.ErrUnsupported):
		p.config.Notify(fmt.Sprintf("pacing in software, since the card refuses the rate limit: %v", err))
	}
	return err == nil, nil
}
