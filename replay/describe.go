package replay

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/units"
)

// describe says what goes where, through what, and at what rate.
func (p *Player) describe(run *Run, c *course, lanes int) string {
	format := "sending %s to %s through %s, %s"
	if p.wire.mode == ModeFile {
		format = "writing %s, addressed to %s, into %s, %s"
	}
	line := fmt.Sprintf(format, p.describeAmount(run), p.describeDestinations(), p.backend.Describe(), describeRate(run, c))
	if run.Shard.Count > 1 {
		line += fmt.Sprintf(", as shard %d of %d", run.Shard.Index, run.Shard.Count)
	}
	switch {
	case lanes < len(p.lanes):
		line += fmt.Sprintf(", on %d of %s, since each needs a flow of its own", lanes, units.Count(len(p.lanes), "thread"))
	case lanes > 1:
		line += fmt.Sprintf(", on %d threads", lanes)
	}
	if !run.StartAt.IsZero() {
		line += ", from " + run.StartAt.Format(time.RFC3339Nano)
	}
	return line
}

func (p *Player) describeAmount(run *Run) string {
	amount := fmt.Sprintf("%s (%s)", units.Count(p.loaded.Packets, "packet"), units.Size(int64(p.loaded.Bytes)))
	switch {
	case p.unread:
		amount = "the packets of a pipe"
	case run.Packets > 0 && run.Repeat == 0 && p.loaded.smallest == p.loaded.largest:
		amount = fmt.Sprintf("%s of %s", units.Count(run.Packets, "packet"), units.Count(p.loaded.largest, "byte"))
	case run.Packets > 0:
		amount = fmt.Sprintf("up to %s from a loop of %s", units.Count(run.Packets, "packet"), amount)
	case run.Repeat > 1:
		amount += fmt.Sprintf(" %d times", run.Repeat)
	case p.loaded.Packets == 1 && run.neverEnds():
		amount = fmt.Sprintf("packets of %s endlessly", units.Count(p.loaded.largest, "byte"))
	case p.loaded.Packets == 1 && run.Repeat == 0 && run.Duration > 0:
		return fmt.Sprintf("packets of %s for %v", units.Count(p.loaded.largest, "byte"), run.Duration)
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
	for path := range p.wire.paths.All() {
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

func describeRate(run *Run, c *course) string {
	pacer := "software"
	if c.hardware {
		pacer = "hardware"
	}
	switch {
	case c.basis == byPackets:
		return fmt.Sprintf("at %s, paced in %s", units.Rate(run.PPS, "pps"), pacer)
	case c.basis == byBytes:
		return fmt.Sprintf("at %s of payload, paced in %s", units.Rate(run.Mbps*1e6, "b/s"), pacer)
	case c.basis == byTime && run.Speed != 1:
		return fmt.Sprintf("at %g times the captured speed", run.Speed)
	case c.basis == byTime:
		return "at the captured times"
	}
	return "flat out"
}
