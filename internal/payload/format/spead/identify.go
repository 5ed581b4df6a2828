package spead

import (
	"encoding/binary"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

var sourceItems = map[string]uint64{"digitiser": digitiserItem, "engine": engineItem, "channel": channelItem}

func (format) SourceFields() []string {
	return []string{"digitiser", "engine", "station", "substation", "beam", "channel"}
}

// itemAt decodes the pointer at a payload offset, and returns the field of its value.
func itemAt(payload []byte, at int) (id uint64, value stream.Field, immediate bool) {
	pointer := binary.BigEndian.Uint64(payload[at:])
	return pointer << 1 >> (8*payload[3] + 1), stream.Field{Offset: at + int(payload[2]), Width: int(payload[3])}, pointer>>63 != 0
}

func itemsEnd(payload []byte) int { return 8 + 8*int(binary.BigEndian.Uint16(payload[6:])) }

func (s format) SourceField(payload []byte, name string) (stream.Field, bool) {
	if p, ok := readStation(payload); ok {
		return p.sourceField(name)
	}
	if wanted := sourceItems[name]; wanted != 0 && s.read(payload, &packet{}) {
		for at := 8; at < itemsEnd(payload); at += 8 {
			if id, value, immediate := itemAt(payload, at); id == wanted && immediate {
				return value, true
			}
		}
	}
	return stream.Field{}, false
}

func (format) Follow(payload []byte, name string, change uint64) {
	if name != "channel" {
		return
	}
	if p, ok := readStation(payload); ok {
		p.followChannel(payload, change)
	}
}

func (format) IndexField(payload []byte, name string) (stream.Field, bool) {
	p, ok := readStation(payload)
	return p.logicalChannel(), ok && name == "channel"
}

func (s format) HeapOf(payload []byte) (stream.Heap, bool) {
	var p packet
	if !s.read(payload, &p) {
		return stream.Heap{}, false
	}
	return stream.Heap{Counter: stream.Field{Offset: int(p.counterAt), Width: int(p.bits / 8)}, ID: p.id, First: p.data.From == 0,
		Common: p.id == stream.Identity{} && (p.role != stream.Body || p.timeAt == 0 && describesStream(payload))}, true
}

// describesStream reports whether a packet has a descriptor or a control item.
func describesStream(payload []byte) bool {
	for at := 8; at < itemsEnd(payload); at += 8 {
		if id, _, _ := itemAt(payload, at); id == descriptorItem || id == controlItem {
			return true
		}
	}
	return false
}

func (s format) HeaderSize(payload []byte) int {
	if !s.Recognises(payload) {
		return 0
	}
	return itemsEnd(payload)
}

func (s format) Describe(payload []byte, details *stream.Details) {
	var p packet
	if station, ok := readStation(payload); ok {
		details.AddHeap(station.length)
		details.HasTimestamps, details.CountsPackets, details.SamplesPerCount = true, true, stationSamples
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
