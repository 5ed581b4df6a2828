package spead

import (
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A checker finds incomplete heaps by their bytes, and lost heaps by their
// timestamps. Heap counters are strided and shared, so their gaps say nothing.
type checker struct {
	rule           format
	heaps          *assembler
	times, untimed *check.Table
	stations       check.RuleChecker
	packets        uint64
	retired        []heapTally // by sender
	steps          []stepTally // by the Line of a substream of times
}

func (s format) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	c := &checker{
		rule: s, times: check.NewCheckTable(s.Numbering(), arrivals), untimed: check.NewCheckTable(s.numbering(), arrivals),
		stations: check.NewCountChecker(stations{s}, arrivals),
	}
	c.heaps = newAssembler(func(h *heap) { tally(&c.retired, h) })
	c.heaps.checks = true
	return c
}

type heapTally struct {
	check.Counts
	overtaken uint64
	perHeap   uint64 // packets in the largest heap
	// These are what heaps lack at the sender's ends, which is loss only if another sender took over.
	cutAtStart, cutAtEnd check.Counts
}

// of returns a sender's counts. Packets that newer heaps overtook are reordered,
// unless that happens so often that it is how the sender sends.
func (t heapTally) of(owner *sender) check.Counts {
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
	atStart, atEnd := h.atStart(), h.atEnd()
	lost := h.loss(atStart, atEnd)
	counts.Add(lost)
	counts.perHeap = max(counts.perHeap, h.packets-h.duplicated+lost.MissingPackets)
	if atStart || atEnd {
		beyond := func(more check.Counts) check.Counts {
			return check.Counts{IncompleteHeaps: more.IncompleteHeaps - lost.IncompleteHeaps,
				MissingPackets: more.MissingPackets - lost.MissingPackets}
		}
		counts.cutAtStart.Add(beyond(h.loss(false, atEnd)))
		counts.cutAtEnd.Add(beyond(h.loss(atStart, false)))
	}
}

func (c *checker) Observe(d *pcap.Datagram) bool {
	var p packet
	if !c.rule.read(d.Payload, &p) {
		return c.stations.Observe(d)
	}
	stamped := c.heaps.add(c.packets, d, &p)
	c.packets++
	h := c.heaps.latest
	if h == nil {
		return true
	}
	owner, table := h.owner, c.untimed
	if owner.timed {
		table = c.times
	} else if !owner.sendsData && p.data.From == 0 {
		owner.sendsData = p.role == loop.Body && !describesStream(d.Payload)
		owner.hasValues = owner.hasValues || owner.sendsData || hasValue(d.Payload)
	}
	if owner.checked == nil && !owner.follow(table, &p) {
		return true
	}
	f := owner.checked
	table.Hear(f)
	if stamped != nil && element(&c.steps, f.Line).begins(p.timestamp, p.others) {
		table.Add(f, p.timestamp)
	}
	return true
}

// follow gives the sender its substream, and reports whether there was room.
func (s *sender) follow(table *check.Table, p *packet) bool {
	header := stream.Header{ID: s.key.ID, Anonymous: s.key.ID == stream.Identity{}, Bits: p.bits}
	s.checked = table.SubstreamOf(&pcap.Datagram{Src: s.key.Src, Dst: s.key.Dst}, &header)
	if s.checked != nil {
		s.checked.Size = int(p.heapLength)
	}
	return s.checked != nil
}
