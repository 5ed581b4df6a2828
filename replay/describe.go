package replay

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
)

// describe says what goes where, through what, and at what rate.
func (p *Player) describe(run *Run, rate rate, cardPaces bool) string {
	format := "sending %s to %s through %s, %s"
	if p.output.File != nil {
		format = "writing %s, addressed to %s, into %s, %s"
	}
	line := fmt.Sprintf(format, p.describeAmount(run), p.describeDestinations(), p.output.Describe(), rate.text)
	if cardPaces {
		line += ", paced in hardware"
	} else if rate.frameBits > 0 {
		line += ", paced in software"
	}
	if p.config.Realtime && run.paced() && !cardPaces && p.output.File == nil {
		line += ", at real-time priority"
	}
	if gap := p.config.LoopGap; gap > 1 && p.feed.Kind.KnowsTotals() {
		line += fmt.Sprintf(", with %v between passes", gap)
	}
	line += p.describeDivision(p.divide(run.Shard))
	if !run.StartAt.IsZero() {
		line += ", from " + run.StartAt.Format(time.RFC3339Nano)
	}
	return line
}

func (p *Player) describeAmount(run *Run) string {
	amount := fmt.Sprintf("%s (%s)", units.Count(p.feed.Packets, "packet"), units.Size(int64(p.feed.Bytes)))
	switch {
	case p.feed.Kind == feed.UnbufferedPipe:
		amount = "the packets of a pipe, as they come,"
	case p.feed.Kind == feed.StreamedPipe:
		amount = "the packets of a pipe"
	case run.Packets > 0 && run.Repeat == 0 && p.feed.Smallest == p.feed.Largest:
		amount = fmt.Sprintf("%s of %s", units.Count(run.Packets, "packet"), units.Count(p.feed.Largest, "byte"))
	case run.Packets > 0:
		amount = fmt.Sprintf("up to %s from a loop of %s", units.Count(run.Packets, "packet"), amount)
	case run.Repeat > 1:
		amount += fmt.Sprintf(" %d times", run.Repeat)
	case p.feed.Packets == 1 && run.neverEnds():
		amount = fmt.Sprintf("packets of %s endlessly", units.Count(p.feed.Largest, "byte"))
	case p.feed.Packets == 1 && run.Repeat == 0 && run.Duration > 0:
		return fmt.Sprintf("packets of %s for %v", units.Count(p.feed.Largest, "byte"), run.Duration)
	case run.neverEnds():
		amount += " in an endless loop"
	case run.Repeat == 0 && run.Duration > 0:
		return fmt.Sprintf("%s in a loop for %v", amount, run.Duration)
	}
	if run.Duration > 0 {
		amount += fmt.Sprintf(" for at most %v", run.Duration)
	}
	return amount
}

func (p *Player) describeDestinations() string {
	const named = 3
	var names []string
	seen := map[netip.AddrPort]bool{}
	for path := range p.output.Paths.All() {
		if !seen[path.Dst] && len(seen) < named {
			names = append(names, path.Dst.String())
		}
		seen[path.Dst] = true
	}
	if len(seen) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(seen)-named)
	}
	return strings.Join(names, ", ")
}

// longGap is the shortest silence that is announced before a run.
const longGap = 5 * time.Second

// announceFit tells how the captured times were fitted to those of the counters, if that shows.
func (p *Player) announceFit(run *Run) {
	timing, clock, notify := p.feed.Timing(), p.feed.Clock(), p.config.Notify
	if clock == nil || p.config.LoopGap > 0 {
		return
	}
	if math.Abs(timing.Stretch-1) > 0.1 && clock.Measured > 0 {
		notify(fmt.Sprintf("the capture was not taken at the rate that its counters state, "+
			"so its gaps are made %.3g times as long; --speed %.3[1]g undoes that", timing.Stretch))
	}
	switch span := time.Duration(float64(p.feed.Span) * timing.Stretch); {
	case timing.Crowded:
		notify("some sources lag behind others, so their last packets are crowded into the last step of each pass; " +
			"a longer capture makes that rarer")
	case timing.LongestGap > 0 && span-span/10 > timing.Period():
		notify(fmt.Sprintf("the packets of a pass span %v, but its counters advance only %v, so longer gaps are cut to %v",
			span, timing.Period(), time.Duration(float64(timing.LongestGap)*timing.Stretch)))
	case !timing.Counted && !clock.Ordinal && p.config.MaxGap == 0 && p.feed.Span > 0 && run.places(p.feed.Packets) > p.feed.Packets:
		notify("the capture does not show how fast its counters run, " +
			"so each pass follows after the median gap; a rule's rate= states it")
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
		notify("the capture's timestamps span no time, so it goes flat out; --pps sets a rate")
	}
	if times.ClockJumps > 0 {
		notify(fmt.Sprintf("the timestamps have %s of more than a day, taken for a clock being set and not waited for; "+
			"--max-gap caps long gaps instead", units.Count(times.ClockJumps, "gap")))
	}
	if times.CappedGaps > 0 {
		notify(fmt.Sprintf("--max-gap shortens %s to %v", units.Count(times.CappedGaps, "gap"), p.config.MaxGap))
	}
	longest := min(float64(times.LongestGap)*timing.Stretch*float64(timing.PerNanosecond), pace.Never)
	if played := time.Duration(schedule.Due(uint64(longest))); played >= longGap {
		notify(fmt.Sprintf("the longest gap between packets will last %v; --max-gap caps it", played.Round(time.Millisecond)))
	} else if p.feed.Kind == feed.StreamedPipe && p.config.MaxGap == 0 {
		notify("this pipe is not read ahead, so there is no warning of long gaps; --max-gap limits them")
	}
	return nil
}
