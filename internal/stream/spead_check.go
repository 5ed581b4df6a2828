package stream

import (
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/pcap"
)

// A speadChecker finds incomplete heaps by their bytes, and lost heaps by their
// timestamps. Heap counters are strided and shared, so their gaps say nothing.
type speadChecker struct {
	rule    spead
	heaps   *assembler
	times   *flowTable
	packets uint64
	retired []heapTally // by talker
	steps   []stepTally // by flow
}

func (s spead) newChecker() checker {
	c := &speadChecker{rule: s, times: newFlowTable(s.numbering())}
	c.heaps = newAssembler(func(h *heap) { tally(&c.retired, h) })
	return c
}

type heapTally struct {
	Counts
	overtaken uint64
}

// of returns a talker's counts. Packets that newer heaps overtook are reordered,
// unless that happens so often that it is how the talker sends.
func (t heapTally) of(owner *talker) Counts {
	if 4*t.overtaken <= owner.opened {
		t.Reordered += t.overtaken
	}
	return t.Counts
}

func tally(byTalker *[]heapTally, h *heap) {
	counts := element(byTalker, h.owner.index)
	counts.Add(Counts{Packets: h.packets, Duplicated: h.duplicated})
	if !h.manyPorts {
		counts.Reordered += h.reordered
		counts.overtaken += h.overtaken
	}
	if h.lostSome() {
		counts.IncompleteHeaps++
	}
}

func (c *speadChecker) observe(d *pcap.Datagram) bool {
	var p speadPacket
	if !c.rule.read(d.Payload, &p) {
		return false
	}
	if h := c.heaps.add(c.packets, d, &p); h != nil {
		f := c.times.find(h.owner.key, p.bits) // there is room for every talker
		if element(&c.steps, f.index).begins(p.timestamp, p.others) {
			c.times.add(f, p.timestamp)
		}
	}
	c.packets++
	return true
}

func (c *speadChecker) unchecked() uint64 { return c.heaps.overflown + c.times.unchecked() }

func (c *speadChecker) report(visit func(Counts, func() (string, string))) {
	byTalker := slices.Clone(c.retired)
	element(&byTalker, len(c.heaps.talkers))
	for h := range c.heaps.remembered() {
		tally(&byTalker, h)
	}
	// Heaps without a timestamp go to the first source on their route. Those that
	// lost it with a packet are incomplete, and not also a missed step.
	reported := make([]bool, len(c.heaps.talkers))
	for _, s := range c.times.sources(joinIfNoWorse) {
		counts := s.counts()
		counts.Packets, counts.MissedSteps = 0, s.missing
		for _, f := range s.flows {
			owner := c.heaps.timed[f.key]
			counts.Add(byTalker[owner.index].of(owner))
			route := c.heaps.routes[flowKey{src: f.key.src, dst: f.key.dst}].index
			if !reported[route] {
				counts.Add(byTalker[route].Counts)
				reported[route] = true
			}
			untimed := &byTalker[route].IncompleteHeaps
			counts.MissedSteps = unexplained(counts.MissedSteps, untimed)
			counts.IncompleteHeaps += unexplained(c.steps[f.index].absentHeaps(), untimed)
		}
		counts.Missing = counts.IncompleteHeaps + counts.MissedSteps
		visit(counts, func() (string, string) { return c.times.name(&s), "" })
	}
	for _, t := range c.heaps.talkers {
		if counts := byTalker[t.index].Counts; !t.timed && !reported[t.index] && counts.Packets > 0 {
			counts.Missing = counts.IncompleteHeaps
			visit(counts, func() (string, string) { return routeName(t.key.src, t.key.dst), c.untimedNote() })
		}
	}
}

// unexplained takes as much off lost as it can draw from explanations.
func unexplained(lost uint64, explanations *uint64) uint64 {
	explained := min(lost, *explanations)
	*explanations -= explained
	return lost - explained
}

func (c *speadChecker) untimedNote() string {
	if c.rule.item == 0 {
		return "heaps that are lost whole go unseen"
	}
	return fmt.Sprintf("no immediate item %#x, so heaps that are lost whole go unseen; name the timestamp with spead:item=ID", c.rule.item)
}

// A stepTally counts the heaps of each timestamp, for sources that send several.
type stepTally struct {
	recent [8]timeStep // a ring
	steps  uint64
	shared bool // the source has been seen to send several

	// Of the steps that have left the ring, but for the first:
	closed, heaps uint64
	usual, margin uint64 // a majority vote on the heaps in a step
}

type timeStep struct{ timestamp, others, heaps uint64 }

// begins takes a heap, and reports whether it is the first of a step. A timestamp
// that only comes round again, as in a loop, is taken for another step.
func (t *stepTally) begins(timestamp, others uint64) bool {
	const ring = uint64(len(t.recent))
	for age := range min(t.steps, ring) {
		step := &t.recent[(t.steps-1-age)%ring]
		if step.timestamp == timestamp && (t.shared || age == 0 || step.others != others) {
			step.heaps++
			t.shared = true
			return false
		}
	}
	if t.steps > ring {
		t.close(t.recent[t.steps%ring].heaps)
	}
	t.recent[t.steps%ring] = timeStep{timestamp, others, 1}
	t.steps++
	return true
}

func (t *stepTally) close(heaps uint64) {
	t.closed++
	t.heaps += heaps
	switch {
	case t.margin == 0:
		t.usual, t.margin = heaps, 1
	case heaps == t.usual:
		t.margin++
	default:
		t.margin--
	}
}

// absentHeaps counts what the steps between the first and the last fall short by.
func (t stepTally) absentHeaps() uint64 {
	const ring = uint64(len(t.recent))
	for i := max(excess(t.steps, ring), 1); i+1 < t.steps; i++ {
		t.close(t.recent[i%ring].heaps)
	}
	return excess(t.closed*t.usual, t.heaps)
}
