package streamgen

import (
	"cmp"

	"github.com/udpreplay/udpreplay/internal/payload/format/spead"
	"github.com/udpreplay/udpreplay/pcap"
)

// SPEAD is one or more engines, which send heaps for each timestamp. Their heap
// counters interleave: engine e of n uses e, e+n, e+2n and so on.
type SPEAD struct {
	Flavour40      bool // 64-40, not 64-48
	Engines        int
	OneSocket      bool // only item 0x4101 tells the engines apart
	Groups         int  // timestamps are dealt to so many ports
	HeapsPerStep   int  // from each engine
	PacketsPerHeap int
	DataSize       int // of a packet

	FirstCounter   uint64
	FirstTimestamp uint64
	TimestampStep  uint64 // 4096 if 0
	TimestampItem  uint64 // 0x1600 if 0

	ItemsOnce   bool // only a heap's first packet has its immediate items
	Interleave  bool // the heaps of a step take turns, packet by packet
	Start, Stop bool // the first engine sends such a heap to each group
	// DescriptorEvery is the number of steps between descriptor heaps. If there
	// are any they get odd counters, and all other heaps even ones.
	DescriptorEvery int
}

// Datagrams implements Sender.
func (s SPEAD) Datagrams(steps int) []pcap.Datagram {
	var out wire
	engines, groups, packets := cmp.Or(s.Engines, 1), cmp.Or(s.Groups, 1), cmp.Or(s.PacketsPerHeap, 1)
	stride := uint64(1 + min(s.DescriptorEvery, 1))
	counter := s.FirstCounter*stride + stride
	control := func(value uint64) {
		for group := range groups {
			out.send(0, group, s.packet(counter, 0, 1, spead.Item{ID: 6, Value: value}))
			counter += stride * uint64(engines)
		}
	}
	if s.Start {
		control(0)
	}
	for step := range steps {
		if s.DescriptorEvery != 0 && step%s.DescriptorEvery == 0 {
			out.send(0, 0, s.packet(counter-1, 0, 1, spead.Item{ID: 5, Addressed: true}))
		}
		heaps := engines * cmp.Or(s.HeapsPerStep, 1)
		for i := range heaps * packets {
			heap, packet := i/packets, i%packets
			if s.Interleave {
				heap, packet = i%heaps, i/heaps
			}
			var items []spead.Item
			if packet == 0 || !s.ItemsOnce {
				items = []spead.Item{
					{ID: cmp.Or(s.TimestampItem, 0x1600), Value: s.FirstTimestamp + uint64(step)*cmp.Or(s.TimestampStep, 4096)},
					{ID: 0x4101, Value: uint64(heap % engines)},
					{ID: 0x4300, Addressed: true},
				}
			}
			socket := heap % engines
			if s.OneSocket {
				socket = 0
			}
			out.send(socket, step%groups, s.packet(counter+stride*uint64(heap), packet, packets, items...))
		}
		counter += stride * uint64(heaps)
	}
	if s.Stop {
		control(2)
	}
	return out
}

func (s SPEAD) packet(counter uint64, packet, packets int, items ...spead.Item) []byte {
	flavour, size := spead.Flavour48, uint64(cmp.Or(s.DataSize, 64))
	if s.Flavour40 {
		flavour = spead.Flavour40
	}
	piece := spead.Piece{Counter: counter, HeapLength: uint64(packets) * size, Offset: uint64(packet) * size, Length: size}
	return withData(flavour.AppendPiece(nil, piece, items...), int(size))
}
