package spead

import (
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A checker finds incomplete heaps by their bytes, and lost heaps by their
// timestamps. Heap counters are strided and shared, so their gaps say nothing.
type checker struct {
	rule     format
	heaps    *assembler
	times    *stream.Table
	stations stream.RuleChecker
	packets  uint64
	retired  []heapTally // by sender
	steps    []stepTally // by substream
}

func (s format) NewChecker() stream.RuleChecker {
	c := &checker{rule: s, times: stream.NewCheckTable(s.numbering()), stations: stream.NewNumberedChecker(stations{s})}
	c.heaps = newAssembler(func(h *heap) { tally(&c.retired, h) })
	return c
}

type heapTally struct {
	stream.Counts
	overtaken uint64
	perHeap   uint64 // packets in the largest heap
}

// of returns a sender's counts. Packets that newer heaps overtook are reordered,
// unless that happens so often that it is how the sender sends.
func (t heapTally) of(owner *sender) stream.Counts {
	if 4*t.overtaken <= owner.opened {
		t.Reordered += t.overtaken
	}
	return t.Counts
}

func tally(bySender *[]heapTally, h *heap) {
	counts := element(bySender, h.owner.index)
	counts.Packets += h.packets
	counts.Duplicated += h.duplicated
	if !h.manyPorts {
		counts.Reordered += h.reordered
		counts.overtaken += h.overtaken
	}
	lost := uint64(0)
	if h.lostSome() {
		lost = max(h.lostPackets(), 1)
		counts.IncompleteHeaps++
	}
	counts.MissingPackets += lost
	counts.perHeap = max(counts.perHeap, h.packets-h.duplicated+lost)
}

func (c *checker) Observe(d *pcap.Datagram) bool {
	var p packet
	if !c.rule.read(d.Payload, &p) {
		return c.stations.Observe(d)
	}
	if h := c.heaps.add(c.packets, d, &p); h != nil {
		f := c.times.Find(h.owner.key, p.bits) // there is room for every sender
		if element(&c.steps, f.Index).begins(p.timestamp, p.others) {
			c.times.Add(f, p.timestamp)
		}
	}
	c.packets++
	return true
}

func (c *checker) Unchecked() uint64 {
	return c.heaps.overflow + c.times.Unchecked() + c.stations.Unchecked()
}

func (c *checker) Report(visit func(stream.Counts, func() (string, string))) {
	c.stations.Report(visit)
	bySender := slices.Clone(c.retired)
	element(&bySender, len(c.heaps.senders))
	for h := range c.heaps.remembered() {
		tally(&bySender, h)
	}
	// Heaps without a timestamp go to the first source on their flow. Those that
	// lost it with a packet are incomplete, and not also a missed step.
	reported := make([]bool, len(c.heaps.senders))
	for _, s := range c.times.CheckedSeries() {
		counts := s.Counts()
		counts.Packets, counts.MissingPackets, counts.MissedSteps = 0, 0, s.Missing
		perStep := uint64(0) // packets
		for _, f := range s.Substreams {
			owner := c.heaps.timed[f.Key]
			counts.Add(bySender[owner.index].of(owner))
			flow := c.heaps.flows[stream.Key{Flow: f.Key.Flow}].index
			if !reported[flow] {
				counts.Add(bySender[flow].Counts)
				reported[flow] = true
			}
			untimed := &bySender[flow].IncompleteHeaps
			counts.MissedSteps = unexplained(counts.MissedSteps, untimed)
			absent, usual := c.steps[f.Index].absentHeaps()
			absent = unexplained(absent, untimed)
			counts.IncompleteHeaps += absent
			counts.MissingPackets += absent * bySender[owner.index].perHeap
			perStep = max(perStep, max(usual, 1)*bySender[owner.index].perHeap)
		}
		counts.MissingPackets += counts.MissedSteps * perStep
		counts.Missing = counts.IncompleteHeaps + counts.MissedSteps
		visit(counts, func() (string, string) { return c.times.Name(&s), "" })
	}
	for _, t := range c.heaps.senders {
		if counts := bySender[t.index].Counts; !t.timed && !reported[t.index] && counts.Packets > 0 {
			counts.Missing = counts.IncompleteHeaps
			visit(counts, func() (string, string) { return stream.FlowName(t.key.Flow), c.untimedNote() })
		}
	}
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

// absentHeaps counts what the steps between the first and the last fall short by, and
// how many heaps a step usually has.
func (t stepTally) absentHeaps() (absent, usual uint64) {
	const ring = uint64(len(t.recent))
	for i := max(stream.Excess(t.steps, ring), 1); i+1 < t.steps; i++ {
		t.close(t.recent[i%ring].heaps)
	}
	return stream.Excess(t.closed*t.usual, t.heaps), t.usual
}
