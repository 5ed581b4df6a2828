package spead

import (
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// SKA-Low's stations send SPEAD of their own kind. A heap is one packet, with no offset
// item, and all sources share the values of a packet counter. In a station's beam that counts
// time. The tiles that make up a station send bursts, which have timestamps.
const (
	frequencyItem      = 0x1011
	syncItem           = 0x1027
	tileItem           = 0x2001
	tileBeamItem       = 0x2003 // in place of tileItem, for the tile's own beam
	modeItem           = 0x2004 // what kind of data a tile sends
	beamChannelItem    = 0x3000
	stationItem        = 0x3001
	scanItem           = 0x3010
	stationSamples     = 2048
	stationSampleTime  = 1080 // ns
	stationPacketTime  = stationSamples * stationSampleTime
	stationChannelStep = 781_250                // Hz
	olderPacketTicks   = stationPacketTime / 10 // today's receivers read the older layout's timestamp in 10 ns
	tileCounterBits    = 24
	// stationEpoch is when the newer layout's counter was 0: the year 2000 by TAI, in Unix seconds.
	stationEpoch = 946_684_763
)

// A StationHeader is the start of a packet from an SKA-Low station.
type StationHeader struct {
	Older                                  bool   // the layout that has a sync time and a timestamp
	Counter, Length                        uint64 // packets since the sync time; bytes of data
	Sync                                   uint64 // Unix seconds
	Scan                                   uint64 // in the newer layout
	LogicalChannel, Beam, Channel, Station uint16
}

// Append adds the header to buffer. Its subarray and substation are 1.
func (h StationHeader) Append(buffer []byte) []byte {
	length, data := Item{ID: payloadLengthItem, Value: h.Length}, Item{ID: samplesItem, Addressed: true}
	beam := Item{ID: beamChannelItem, Value: uint64(h.Beam)<<16 | uint64(h.Channel)}
	station, logical := Item{ID: stationItem, Value: 1<<40 | 1<<32 | uint64(h.Station)<<16}, uint64(h.LogicalChannel)<<32
	if h.Older {
		return Flavour48.AppendItems(buffer, Item{ID: counterItem, Value: logical | stream.LowBits(h.Counter, 32)}, length,
			Item{ID: syncItem, Value: h.Sync}, Item{ID: timestampItem, Value: h.Counter * olderPacketTicks},
			Item{ID: frequencyItem, Value: uint64(h.Channel) * stationChannelStep}, beam, station, data)
	}
	beam.Value |= logical
	return Flavour48.AppendItems(buffer, Item{ID: counterItem, Value: h.Counter}, length, Item{ID: scanItem, Value: h.Scan}, beam,
		station, data)
}

// A stationPacket has the payload offsets of the values that matter here, or 0 for those that are absent.
type stationPacket struct {
	counterAt, timeAt, syncAt, frequencyAt, beamAt, stationAt int
	tileAt, modeAt                                            int
	size                                                      int // the items and the data
	length                                                    uint64
}

func value48(at int) stream.Field { return stream.Field{Offset: at, Width: 6} }

func readStation(payload []byte) (p stationPacket, ok bool) {
	if len(payload) < 8 || binary.BigEndian.Uint32(payload) != 0x53040206 {
		return p, false
	}
	p.size = 8 + 8*int(binary.BigEndian.Uint16(payload[6:]))
	if p.size > len(payload) {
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
		case tileItem, tileBeamItem:
			p.tileAt = at
		case modeItem:
			p.modeAt = at
		}
	}
	if min(p.counterAt, lengthAt) == 0 || min(p.beamAt, p.stationAt) == 0 && !p.fromTile() {
		return p, false
	}
	p.length = value48(lengthAt).Get(payload)
	ok = p.length <= uint64(len(payload)-p.size)
	p.size += int(p.length)
	return p, ok
}

func (p *stationPacket) fromTile() bool { return min(p.tileAt, p.modeAt, p.timeAt) != 0 }
func (p *stationPacket) older() bool    { return p.timeAt != 0 && !p.fromTile() }

// counter leaves out the logical channel that the older layout has above it, and a tile's packet index.
func (p *stationPacket) counter() stream.Field {
	if p.fromTile() {
		return stream.Field{Offset: p.counterAt + 3, Width: tileCounterBits / 8}
	}
	if p.older() {
		return stream.Field{Offset: p.counterAt + 2, Width: 4}
	}
	return value48(p.counterAt)
}

func (p *stationPacket) sourceField(name string) (field stream.Field, ok bool) {
	switch tile := p.fromTile(); {
	case tile && name == "tile":
		field = stream.Field{Offset: p.tileAt + 1, Width: 1}
	case tile && name == "station":
		field = stream.Field{Offset: p.tileAt + 2, Width: 2}
	case tile:
	case name == "beam":
		field = stream.Field{Offset: p.beamAt + 2, Width: 2}
	case name == "channel":
		field = stream.Field{Offset: p.beamAt + 4, Width: 2}
	case name == "substation":
		field = stream.Field{Offset: p.stationAt, Width: 1}
	case name == "station":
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
	p.logicalChannel().Add(payload, change)
	if p.frequencyAt != 0 {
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
	return stream.Header{ID: p.identity(payload), Count: counter.Get(payload), Bits: uint8(8 * counter.Width)}, true
}

// readStationTime gives a station's counter, or a tile's timestamp.
func readStationTime(payload []byte) (stream.Header, bool) {
	if p, ok := readStation(payload); ok && p.fromTile() {
		return stream.Header{ID: p.identity(payload), Count: value48(p.timeAt).Get(payload), Bits: 48}, true
	}
	return stations{}.Read(payload)
}

// identity ends with the counter's width, which tells the layouts apart.
func (p *stationPacket) identity(payload []byte) stream.Identity {
	kind, sender := p.beamAt, p.stationAt
	if p.fromTile() {
		kind, sender = p.modeAt, p.tileAt
	}
	return stream.Identity{value48(kind).Get(payload), value48(sender).Get(payload), uint64(p.counter().Width)}
}

func (stations) Numbering() stream.Numbering {
	return stream.Numbering{Step: 1, SharesClock: true, Label: stationLabel, CountName: "packet counter"}
}

func stationLabel(id stream.Identity) string {
	if id[2] == tileCounterBits/8 {
		return fmt.Sprintf(" station %d tile %d FPGA %d mode %d", uint16(id[1]>>16), uint8(id[1]>>32), uint8(id[1]), id[0])
	}
	return fmt.Sprintf(" station %d.%d beam %d channel %d", uint16(id[1]>>16), id[1]>>40, uint16(id[0]>>16), uint16(id[0]))
}

// appendEdits adds so much to the counter, and to the timestamp if there is one.
func (p *stationPacket) appendEdits(edits []loop.Edit, packets, ticks uint64, when loop.Occasion) []loop.Edit {
	edits = append(edits, loop.EditOf(p.counter(), packets).On(when))
	if p.timeAt != 0 {
		edits = append(edits, loop.EditOf(value48(p.timeAt), ticks).On(when))
	}
	return edits
}

// appendSync sets the sync time, if there is one.
func (p *stationPacket) appendSync(edits []loop.Edit, set *loop.Encoding) []loop.Edit {
	if p.syncAt == 0 {
		return edits
	}
	return append(edits, loop.Edit{When: loop.Once, Encoding: set, Offset: int32(p.syncAt), Width: 6})
}
