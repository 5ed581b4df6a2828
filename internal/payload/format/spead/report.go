package spead

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A report adds up the heaps of each source. A heap that has no timestamp or no identity
// goes to the first source on its flow that has more.
type report struct {
	*checker
	bySender []heapTally
	claimed  []bool // by sender: some source has taken a flow's own heaps
	// unstamped counts the incomplete heaps that have no timestamp, by destination.
	unstamped  map[netip.AddrPort]*uint64
	timedFlows map[frame.Flow]bool // those with a source that has timestamps
}

func (c *checker) Report() ([]check.Source, uint64) {
	r := report{c, slices.Clone(c.retired), make([]bool, len(c.heaps.senders)), map[netip.AddrPort]*uint64{}, map[frame.Flow]bool{}}
	element(&r.bySender, len(c.heaps.senders))
	for h := range c.heaps.remembered() {
		tally(&r.bySender, h)
	}
	for key := range c.heaps.timed {
		r.timedFlows[key.Flow] = true
	}
	for key, s := range c.heaps.named {
		if r.timedFlows[key.Flow] {
			r.bySender[r.flowIndex(key)].Add(r.bySender[s.index].Counts)
		}
	}
	for key, flow := range c.heaps.flows {
		r.unstamped[key.Dst] = cmp.Or(r.unstamped[key.Dst], new(uint64))
		if r.timedFlows[key.Flow] || !flow.sendsData {
			*r.unstamped[key.Dst] += r.bySender[flow.index].IncompleteHeaps
		}
	}
	sources, overflow := c.stations.Report()
	for _, source := range c.times.Sources() {
		r.countTimed(&source)
		sources = append(sources, source)
	}
	untimed := c.untimed.Sources()
	for _, named := range []bool{true, false} {
		for _, source := range untimed {
			key := source.Series.Substreams[0].Key
			if named == (key.ID != stream.Identity{}) && r.countUntimed(&source) {
				sources = append(sources, source)
			}
		}
	}
	return sources, overflow + c.heaps.overflow + c.untimed.Overflow
}

func (r *report) flowIndex(key check.Key) int {
	return r.heaps.flows[check.Key{Flow: key.Flow}].index
}

// claimFlow gives the counts of a flow's own heaps, but only once.
func (r *report) claimFlow(key check.Key) check.Counts {
	flow := r.flowIndex(key)
	if r.claimed[flow] {
		return check.Counts{}
	}
	r.claimed[flow] = true
	return r.bySender[flow].Counts
}

// countOwn gives the counts of a substream's heaps.
func (r *report) countOwn(s *check.Series, f *check.Substream, owner *sender) check.Counts {
	own := r.bySender[owner.index]
	counts := own.of(owner)
	if own.cutAtStart.MissingPackets+own.cutAtEnd.MissingPackets > 0 {
		before, after := s.Interrupted(f)
		if before {
			counts.Add(own.cutAtStart)
		}
		if after {
			counts.Add(own.cutAtEnd)
		}
	}
	return counts
}

// countTimed turns a source's counts of steps into those of heaps. A heap that lost
// its timestamp with a packet is incomplete, and not also a missed step.
func (r *report) countTimed(source *check.Source) {
	counts := &source.Counts
	counts.Packets, counts.MissingPackets, counts.MissedSteps = 0, 0, counts.Missing
	var perHeap, perStep, absent, stuck uint64 // packets, and then heaps
	for _, f := range source.Series.Substreams {
		owner := r.heaps.timed[f.Key]
		counts.Add(r.countOwn(source.Series, f, owner))
		if flow := r.flowIndex(f.Key); !r.claimed[flow] && r.bySender[flow].cutAtStart.IncompleteHeaps > 0 {
			if tookOver, _ := source.Series.Interrupted(f); tookOver {
				counts.Add(r.bySender[flow].cutAtStart)
				*r.unstamped[f.Key.Dst] += r.bySender[flow].cutAtStart.IncompleteHeaps
			}
		}
		counts.Add(r.claimFlow(f.Key))
		counts.Packets = stream.SaturatingSub(counts.Packets, f.Wild())
		perHeap = max(perHeap, r.bySender[owner.index].perHeap)
		if f.Line == f.Index {
			short, surplus, usual := element(&r.steps, f.Line).oddHeaps()
			absent, stuck, perStep = absent+short, stuck+surplus, max(perStep, usual)
		}
	}
	for _, f := range source.Series.Substreams {
		unstamped := r.unstamped[f.Key.Dst]
		counts.MissedSteps = unexplained(counts.MissedSteps, unstamped)
		absent = unexplained(absent, unstamped)
	}
	if stuck > 0 {
		counts.Duplicated += stuck * perHeap
		source.Note = "its timestamp stood still for " + units.Count(stuck, "heap")
	} else if heaps := element(&r.steps, source.Series.Substreams[0].Line).most; source.Series.Distinct == 1 && heaps > stuckSteps {
		source.Note = "all its heaps have one timestamp, so heaps that are lost whole go unseen"
	}
	counts.IncompleteHeaps += absent
	counts.MissingPackets += (absent + counts.MissedSteps*max(perStep, 1)) * perHeap
	counts.Missing = counts.IncompleteHeaps + counts.MissedSteps
	source.Unit = "heap"
	if perStep > 1 {
		source.Unit = "step"
	}
}

// countUntimed reports whether the source has any heaps that no other has taken.
func (r *report) countUntimed(source *check.Source) bool {
	source.Counts, source.Unit, source.Note, source.Auxiliary = check.Counts{}, "heap", r.untimedNote(), true
	source.Empty = true
	for _, f := range source.Series.Substreams {
		owner := r.heaps.flows[f.Key]
		if owner == nil && r.timedFlows[f.Key.Flow] { // its heaps have gone to that flow
			continue
		}
		if owner == nil {
			owner = r.heaps.named[f.Key]
			source.Add(r.countOwn(source.Series, f, owner))
		}
		source.Add(r.claimFlow(f.Key))
		source.Auxiliary = source.Auxiliary && !owner.sendsData
		source.Empty = source.Empty && !owner.hasValues
	}
	source.Missing = source.IncompleteHeaps
	return source.Packets > 0
}

// unexplained subtracts explanations from lost, and uses them up as it does.
func unexplained(lost uint64, explanations *uint64) uint64 {
	explained := min(lost, *explanations)
	*explanations -= explained
	return lost - explained
}

func (c *checker) untimedNote() string {
	if c.rule.item == 0 {
		return "heaps that are lost whole go unseen"
	}
	return fmt.Sprintf("no immediate item %#x, so heaps that are lost whole go unseen; name the timestamp with spead:item=ID", c.rule.item)
}
