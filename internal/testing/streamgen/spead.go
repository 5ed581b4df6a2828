package streamgen

import (
	"cmp"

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

type speadItem struct {
	id, value uint64
	addressed bool
}

// Datagrams implements Sender.
func (s SPEAD) Datagrams(steps int) []pcap.Datagram {
	var out wire
	engines, groups, packets := cmp.Or(s.Engines, 1), cmp.Or(s.Groups, 1), cmp.Or(s.PacketsPerHeap, 1)
	stride := uint64(1 + min(s.DescriptorEvery, 1))
	counter := s.FirstCounter*stride + stride
	control := func(value uint64) {
		for group := range groups {
			out.send(0, group, s.packet(counter, 0, 1, speadItem{id: 6, value: value}))
			counter += stride * uint64(engines)
		}
	}
	if s.Start {
		control(0)
	}
	for step := range steps {
		if s.DescriptorEvery != 0 && step%s.DescriptorEvery == 0 {
			out.send(0, 0, s.packet(counter-1, 0, 1, speadItem{id: 5, addressed: true}))
		}
		heaps := engines * cmp.Or(s.HeapsPerStep, 1)
		for i := range heaps * packets {
			heap, packet := i/packets, i%packets
			if s.Interleave {
				heap, packet = i%heaps, i/heaps
			}
			var items []speadItem
			if packet == 0 || !s.ItemsOnce {
				items = []speadItem{
					{id: cmp.Or(s.TimestampItem, 0x1600), value: s.FirstTimestamp + uint64(step)*cmp.Or(s.TimestampStep, 4096)},
					{id: 0x4101, value: uint64(heap % engines)},
					{id: 0x4300, addressed: true},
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

func (s SPEAD) packet(counter uint64, packet, packets int, items ...speadItem) []byte {
	valueBytes, size := byte(6), cmp.Or(s.DataSize, 64)
	if s.Flavour40 {
		valueBytes = 5
	}
	items = append([]speadItem{
		{id: 1, value: counter}, {id: 2, value: uint64(packets * size)},
		{id: 3, value: uint64(packet * size)}, {id: 4, value: uint64(size)},
	}, items...)
	header := []byte{0x53, 4, 8 - valueBytes, valueBytes, 0, 0, 0, byte(len(items))}
	for _, item := range items {
		pointer := item.id<<(8*valueBytes) | item.value%(1<<(8*valueBytes))
		if !item.addressed {
			pointer |= 1 << 63
		}
		header = be.AppendUint64(header, pointer)
	}
	return withData(header, size)
}
