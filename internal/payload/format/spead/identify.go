package spead

import (
	"encoding/binary"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

var sourceItems = map[string]uint64{"digitiser": digitiserItem, "engine": engineItem, "channel": channelItem}

// Read gives the timestamp as the count, in a packet that has one.
func (s format) Read(payload []byte) (stream.Header, bool) {
	var p packet
	if !s.read(payload, &p) {
		return stations{}.Read(payload)
	}
	h := stream.Header{ID: p.id, Anonymous: p.id == stream.Identity{}}
	if p.timeAt != 0 {
		h.Count, h.Bits = p.timestamp, p.bits
	}
	return h, true
}

func (s format) Numbering() stream.Numbering {
	numbering := s.numbering()
	numbering.CountName, numbering.SharesClock = "timestamp", s.item != counterItem
	return numbering
}

func (s format) Traits() stream.Traits {
	field := func(name string, namesHost bool) stream.SourceField {
		item := sourceItems[name]
		find := func(payload []byte) (stream.Field, bool) { return s.findSource(payload, name, item) }
		return stream.SourceField{Name: name, NamesHost: namesHost, Find: find}
	}
	channel := field("channel", false)
	channel.Follow, channel.FindIndex = followChannel, findLogicalChannel
	return stream.Traits{
		SourceFields: []stream.SourceField{
			field("digitiser", true), field("engine", true), field("station", true), field("tile", true),
			field("substation", false), field("beam", false), channel,
		},
		HeaderSize: s.headerSize, HeapOf: s.heapOf, Describe: s.describe,
		HasMagic: true, SplitName: "spead", FrameLength: s.size, TimeOf: s.timeOf(),
	}
}

// itemAt decodes the pointer at a payload offset, and returns the field of its value.
func itemAt(payload []byte, at int) (id uint64, value stream.Field, immediate bool) {
	pointer := binary.BigEndian.Uint64(payload[at:])
	return pointer << 1 >> (8*payload[3] + 1), stream.Field{Offset: at + int(payload[2]), Width: int(payload[3])}, pointer>>63 != 0
}

func itemsEnd(payload []byte) int { return 8 + 8*int(binary.BigEndian.Uint16(payload[6:])) }

// findSource finds a source field. In ordinary heaps it is the wanted item, unless that is 0.
func (s format) findSource(payload []byte, name string, wanted uint64) (stream.Field, bool) {
	if p, ok := readStation(payload); ok {
		return p.sourceField(name)
	}
	if wanted != 0 && s.read(payload, &packet{}) {
		for at := 8; at < itemsEnd(payload); at += 8 {
			if id, value, immediate := itemAt(payload, at); id == wanted && immediate {
				return value, true
			}
		}
	}
	return stream.Field{}, false
}

func followChannel(payload []byte, change uint64) {
	if p, ok := readStation(payload); ok {
		p.followChannel(payload, change)
	}
}

func findLogicalChannel(payload []byte) (stream.Field, bool) {
	p, ok := readStation(payload)
	return p.logicalChannel(), ok
}

func (s format) heapOf(payload []byte) (stream.Heap, bool) {
	var p packet
	if !s.read(payload, &p) {
		return stream.Heap{}, false
	}
	return stream.Heap{
		Counter: stream.Field{Offset: int(p.counterAt), Width: int(p.bits / 8)},
		ID:      p.id, Timestamp: p.timestamp, First: p.data.From == 0,
		Common: p.id == stream.Identity{} && (p.role != loop.Body || p.timeAt == 0 && describesStream(payload)),
	}, true
}

// describesStream reports whether a packet has a descriptor or a control item.
func describesStream(payload []byte) bool {
	return hasItem(payload, func(id uint64) bool { return id == descriptorItem || id == controlItem })
}

// hasValue reports whether a packet has an item that is not the protocol's own.
func hasValue(payload []byte) bool {
	return hasItem(payload, func(id uint64) bool { return id > controlItem })
}

func hasItem(payload []byte, wanted func(id uint64) bool) bool {
	for at := 8; at < itemsEnd(payload); at += 8 {
		if id, _, _ := itemAt(payload, at); wanted(id) {
			return true
		}
	}
	return false
}

func (s format) headerSize(payload []byte) int {
	if !s.Recognises(payload) {
		return 0
	}
	return itemsEnd(payload)
}

func (s format) describe(payload []byte, details *stream.Details) {
	var p packet
	if station, ok := readStation(payload); ok {
		details.AddHeap(station.length)
		details.HasTimestamps, details.SamplesPerCount = true, 1
		if fromTile := station.counter().Width == 3; !fromTile {
			details.CountsPackets, details.SamplesPerCount = true, stationSamples
		}
	} else if !s.read(payload, &p) {
		return
	} else if p.timeAt != 0 {
		details.HasTimestamps, details.SamplesPerCount = true, 1
	}
	for at := 8; at < itemsEnd(payload); at += 8 {
		if id, _, _ := itemAt(payload, at); id > controlItem {
			details.AddItem(id)
		}
	}
	if p.hasHeapLength && p.data.From == 0 && !describesStream(payload) {
		details.AddHeap(p.heapLength)
	}
}
