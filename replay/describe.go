package replay

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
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
