package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// plan turns a Run into the engine's terms, and sets the card's rate limit for it.
func (p *Player) plan(run *Run, rate rate, rules []fault.Rule) (_ engine.Plan, err error) {
	writes, whole := p.output.File != nil, p.feed.Kind.KnowsTotals()
	plan := engine.Plan{
		Places: run.places(p.feed.Packets), Duration: run.Duration, Schedule: rate.schedule, Division: p.divide(run.Shard),
		CatchUp: cmp.Or(run.CatchUp, DefaultCatchUp), HardCatchUp: run.CatchUp != 0,
		WholeSteps: p.config.WholeSteps && whole, KeepOpen: run.KeepOpen,
		Steered: p.config.Control || run.Pause != nil && !writes, Suspended: run.AwaitStart,
	}
	if whole {
		plan.Schedule.LoopGap = int64(p.config.LoopGap)
	} else {
		if run.Repeat > 1 || run.Endless && run.Repeat == 0 {
			return plan, p.onlyOnePass()
		}
		if slices.ContainsFunc(rules, func(r fault.Rule) bool { return r.Action == fault.Reorder }) {
			p.config.Notify("this pipe is not read ahead: if --reorder holds back a flow's last packet, that is sent when the run ends")
		}
		plan.Places = (&Run{Packets: run.Packets, Endless: true}).places(1)
	}
	switch {
	case run.Mbps > 0 && p.feed.Bytes == 0 && p.feed.Kind != feed.UnbufferedPipe:
		return plan, errors.New("every payload is empty, so there is no bit rate: use --pps")
	case rate.schedule.Basis == engine.ByTime:
		if err := p.announceGaps(run, rate.schedule); err != nil {
			return plan, err
		}
	}
	if err := p.planFaults(&plan, rules, run, rate); err != nil {
		return plan, err
	}
	plan.CardPaces, err = p.limitCard(run, rate)
	return plan, err
}

func (p *Player) onlyOnePass() error {
	if p.feed.Kind == feed.UnbufferedPipe {
		return errors.New("an unbuffered pipe gives only one pass: leave out --repeat or --unbuffered")
	}
	return errors.New("this pipe is larger than the memory, so it gives only one pass: " +
		"leave out --repeat, raise --memory, or save it to a file")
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
		return false, errors.New("hardware pacing needs the sizes of all packets, and this pipe is not read ahead to its end: " +
			"leave out --hw-pacing, or save it to a file")
	case basis == engine.ByPackets && f.FrameBytes != f.Packets*uint64(f.LargestFrame):
		return false, fmt.Errorf("hardware pacing counts bits, so --pps needs packets of one size, and these have %d to %d bytes: "+
			"use --mbps, or leave out --hw-pacing", f.Smallest, f.Largest)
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
