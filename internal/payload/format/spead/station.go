package spead

import (
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// SKA-Low's stations send SPEAD of their own kind. A heap is one packet, with no offset
// item, and all sources share the values of a packet counter, which counts time.
const (
	frequencyItem      = 0x1011
	syncItem           = 0x1027
	beamChannelItem    = 0x3000
	stationItem        = 0x3001
	scanItem           = 0x3010
	stationSamples     = 2048
	stationSampleTime  = 1080 // ns
	stationPacketTime  = stationSamples * stationSampleTime
	stationChannelStep = 781_250 // Hz
)

// A StationHeader is the start of a packet from an SKA-Low station.
type StationHeader struct {
	Older                                  bool   // the layout that has a sync time and a timestamp
	Counter, Length                        uint64 // packets since the sync time; bytes of data
	Sync                                   uint64 // Unix seconds
	LogicalChannel, Beam, Channel, Station uint16
}

// Append adds the header to buffer. Its subarray and substation are 1.
func (h StationHeader) Append(buffer []byte) []byte {
	length, data := Item{ID: payloadLengthItem, Value: h.Length}, Item{ID: samplesItem, Addressed: true}
	beam := Item{ID: beamChannelItem, Value: uint64(h.Beam)<<16 | uint64(h.Channel)}
	station, logical := Item{ID: stationItem, Value: 1<<40 | 1<<32 | uint64(h.Station)<<16}, uint64(h.LogicalChannel)<<32
	if h.Older {
		return Flavour48.AppendItems(buffer, Item{ID: counterItem, Value: logical | stream.LowBits(h.Counter, 32)}, length,
			Item{ID: syncItem, Value: h.Sync}, Item{ID: timestampItem, Value: h.Counter * stationPacketTime},
			Item{ID: frequencyItem, Value: uint64(h.Channel) * stationChannelStep}, beam, station, data)
	}
	beam.Value |= logical
	return Flavour48.AppendItems(buffer, Item{ID: counterItem, Value: h.Counter}, length, Item{ID: scanItem}, beam, station, data)
}

// A stationPacket has the payload offsets of the values that matter here, or 0 for those that are absent.
type stationPacket struct {
	counterAt, timeAt, syncAt, frequencyAt, beamAt, stationAt int
	size                                                      int // the items and the data
	length                                                    uint64
}

func value48(at int) stream.Field { return stream.Field{Offset: at, Width: 6} }

func readStation(payload []byte) (p stationPacket, ok bool) {
	if len(payload) < 8 || binary.BigEndian.Uint32(payload) != 0x53040206 {
		return p, false
	}
	if p.size = 8 + 8*int(binary.BigEndian.Uint16(payload[6:])); p.size > len(payload) {
		return p, false
	}
	const immediate = 0x8000
	lengthAt := 0
	for at := 10; at < p.size; at += 8 {
		switch binary.BigEndian.Uint16(payload[at-2:]) ^ immediate {
		case offsetItem:
			return p, false
		case counterItem:
			p.counterAt = at
		case payloadLengthItem:
			lengthAt = at
		case timestampItem:
			p.timeAt = at
		case syncItem:
			p.syncAt = at
		case frequencyItem:
			p.frequencyAt = at
		case beamChannelItem:
			p.beamAt = at
		case stationItem:
			p.stationAt = at
		}
	}
	if min(p.counterAt, lengthAt, p.beamAt, p.stationAt) == 0 {
		return p, false
	}
	p.length = value48(lengthAt).Get(payload)
	ok = p.length <= uint64(len(payload)-p.size)
	p.size += int(p.length)
	return p, ok
}

func (p *stationPacket) older() bool { return p.timeAt != 0 }

// counter leaves out the logical channel that the older layout has above it.
func (p *stationPacket) counter() stream.Field {
	if p.older() {
		return stream.Field{Offset: p.counterAt + 2, Width: 4}
	}
	return value48(p.counterAt)
}

func (p *stationPacket) sourceField(name string) (field stream.Field, ok bool) {
	switch name {
	case "beam":
		field = stream.Field{Offset: p.beamAt + 2, Width: 2}
	case "channel":
		field = stream.Field{Offset: p.beamAt + 4, Width: 2}
	case "substation":
		field = stream.Field{Offset: p.stationAt, Width: 1}
	case "station":
		field = stream.Field{Offset: p.stationAt + 2, Width: 2}
	}
	return field, field.Width > 0
}

func (p *stationPacket) logicalChannel() stream.Field {
	if p.older() {
		return stream.Field{Offset: p.counterAt, Width: 2}
	}
	return stream.Field{Offset: p.beamAt, Width: 2}
}

// followChannel moves the logical channel and the centre frequency with the channel.
func (p *stationPacket) followChannel(payload []byte, change uint64) {
	if p.logicalChannel().Add(payload, change); p.frequencyAt != 0 {
		value48(p.frequencyAt).Add(payload, change*stationChannelStep)
	}
}

// stations is the part of a rule that reads such packets.
type stations struct{ format }

func (stations) Read(payload []byte) (stream.Header, bool) {
	p, ok := readStation(payload)
	if !ok {
		return stream.Header{}, false
	}
	counter := p.counter()
	return stream.Header{
		ID:    stream.Identity{value48(p.beamAt).Get(payload), value48(p.stationAt).Get(payload), uint64(counter.Width)},
		Count: counter.Get(payload), Bits: uint8(8 * counter.Width),
	}, true
}

func (stations) Numbering() stream.Numbering {
	return stream.Numbering{Step: 1, Label: func(id stream.Identity) string {
		return fmt.Sprintf(" station %d.%d beam %d channel %d", uint16(id[1]>>16), id[1]>>40, uint16(id[0]>>16), uint16(id[0]))
	}}
}

// These stand in an edit's offset, until a packet shows where it has the item.
const counterPlace, timePlace, syncPlace = 0, 1, 2
