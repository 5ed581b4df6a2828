package feed

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// Marks are what is learnt of a packet's payload while loading. Their numbers count from 1,
// in order of appearance, and are 0 for a packet that has no such thing.
type Marks struct {
	Targets uint32 // a bit for each fault that aims at it
	// Heap numbers the heaps of a pass, and Turn the groups of them that have one source and
	// one timestamp. Where a pass is stored several times, these numbers go on.
	Heap, Turn uint32
	// Source numbers the sources of a known format. Beyond 65,535 the numbers are shared.
	Source uint16
	Header uint16 // the bytes of its format's header
	// Sample is what Options.NewSampler gives, for the first packet of any heap.
	Sample uint32
	_      uint32
}

const marksBytes = int(unsafe.Sizeof(Marks{}))

// A heapPlace is what all packets of a heap share.
type heapPlace struct {
	exists, holdsData bool
	first             uint64 // the index of its first packet
	marks             Marks
}

// A sourceKey is the identity that payloads name, or else their flow.
type sourceKey struct {
	id    stream.Identity
	flow  uint16
	named bool
}

type markedSource struct {
	number    uint16
	timestamp uint64 // of its latest heap
	turn      uint32
}

// A marker marks the packets of one reading.
type marker struct {
	rules   []stream.Rule               // those that tell sources apart
	formats format.Catalogue            // by which headers are found
	targets func(*pcap.Datagram) uint32 // nil if there are no faults
	sampler func(*pcap.Datagram) uint32 // nil if there are no commands

	openHeaps    source.HeapMemory[heapPlace]
	sources      map[sourceKey]*markedSource
	heaps, turns uint32     // so far
	targeted     [32]uint64 // packets, for each bit of Marks.Targets
}

// mark is given each packet, with its index in the pass and its flow's number.
func (m *marker) mark(index uint64, flow uint16, d *pcap.Datagram) (marks Marks, place heapPlace) {
	if heap, isHeap := format.HeapOf(d.Payload); isHeap {
		kept, isNew := m.openHeaps.Find(d, &heap)
		if isNew {
			*kept = heapPlace{exists: true, holdsData: !heap.Common, first: index, marks: m.markHeap(d, &heap)}
		}
		marks, place = kept.marks, *kept
	} else {
		key := sourceKey{flow: flow}
		if id, named := stream.SourceOf(m.rules, d); named {
			key = sourceKey{id: id, named: true}
		}
		if key.named || slices.ContainsFunc(m.rules, func(r stream.Rule) bool { return r.Format.Recognises(d.Payload) }) {
			marks.Source = m.source(key).number
		}
		marks.Sample = m.sample(d)
	}
	marks.Header = uint16(m.formats.HeaderSize(d.Payload))
	if m.targets != nil {
		marks.Targets = m.targets(d)
	}
	for targets := marks.Targets; targets != 0; targets &= targets - 1 {
		m.targeted[bits.TrailingZeros32(targets)]++
	}
	return marks, place
}

// markHeap is given a heap's first packet. One that is for the whole stream goes with the first source.
func (m *marker) markHeap(d *pcap.Datagram, heap *stream.Heap) Marks {
	m.heaps++
	key := sourceKey{id: heap.ID, named: !heap.Common}
	marks := Marks{Heap: m.heaps, Source: 1, Turn: max(m.turns, 1), Sample: m.sample(d)}
	if heap.Common {
		return marks
	}
	s := m.source(key)
	if s.turn == 0 || heap.Timestamp == 0 || heap.Timestamp != s.timestamp {
		m.turns++
		s.timestamp, s.turn = heap.Timestamp, m.turns
	}
	marks.Source, marks.Turn = s.number, s.turn
	return marks
}

func (m *marker) source(key sourceKey) *markedSource {
	s := m.sources[key]
	switch {
	case s != nil:
	case len(m.sources) < math.MaxUint16:
		s = &markedSource{number: uint16(len(m.sources) + 1)}
		m.sources[key] = s
	default:
		s = &markedSource{number: uint16((key.id[0]+key.id[1]+key.id[2]+uint64(key.flow))%math.MaxUint16 + 1)}
	}
	return s
}

func (m *marker) sample(d *pcap.Datagram) uint32 {
	if m.sampler == nil {
		return 0
	}
	return m.sampler(d)
}

// surveyRules gives the rule of the format that the start of a source has, if it has one.
func surveyRules(ctx context.Context, from source.Reader) ([]stream.Rule, error) {
	const enough = 4096 // datagrams
	survey, seen := identify.NewSurvey(format.All()), 0
	_, err := from.Read(ctx, func(d *pcap.Datagram) error {
		survey.Observe(d)
		seen++
		if seen == enough {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	if text := survey.Findings().Rule; text != "" {
		return format.ParseRules([]string{text})
	}
	return nil, nil
}

// Marked reports whether packets have Marks.
func (f *Feed) Marked() bool { return f.collector.marks }

// Marks are those of a stored packet.
func (f *Feed) Marks(p *slab.Packet) *Marks { return f.collector.marksOf(p) }

func (c *collector) marksOf(p *slab.Packet) *Marks {
	return (*Marks)(unsafe.Add(p.Opaque(), c.marksOffset))
}

// After gives a packet's Heap and Turn as they are so many passes later.
func (f *Feed) After(marks *Marks, passes uint64) (heap, turn uint64) {
	if marks.Heap == 0 {
		return 0, 0
	}
	return passes*f.Heaps + uint64(marks.Heap), passes*f.Turns + uint64(marks.Turn)
}

// Targeted is how many packets of a pass a fault aims at.
func (f *Feed) Targeted(fault int) uint64 { return f.first.marker.targeted[fault] }
