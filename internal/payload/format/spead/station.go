package spead

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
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

type stationPlanner struct {
	stream.FramePlanner
	rule format
	// Of the first packet in the older layout:
	counter, timestamp uint64
	older, hasSync     bool
	newer              bool
}

func (p *stationPlanner) observe(d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	p.Table.Observe(d, &h)
	if packet, _ := readStation(d.Payload); !packet.older() {
		p.newer = true
	} else if !p.older {
		p.older, p.hasSync, p.counter, p.timestamp = true, packet.syncAt != 0, h.Count, value48(packet.timeAt).Get(d.Payload)
	}
	return true
}

// These stand in an edit's offset, until a packet shows where it has the item.
const counterPlace, timePlace, syncPlace = 0, 1, 2

func (p *stationPlanner) plan(meter *stream.Meter) (*stream.RulePlan, error) {
	switch {
	case p.rule.rate != nil:
		return nil, errors.New("SKA-Low's stations have a fixed rate: leave out rate=")
	case p.rule.now && (p.newer || !p.hasSync):
		return nil, errors.New("these packets carry no sync time: pass spead:sync=UNIX, the time at which their counter was 0")
	}
	threads, err := p.Threads()
	if err != nil {
		return nil, err
	}
	for _, t := range threads {
		t.Edits = appendStationEdits(nil, t.Frames(), t.Frames()*stationPacketTime, stream.EachPass)
		if t.Step = fmt.Sprintf("each pass adds %d to the packet counter", t.Frames()); t.Bits == 32 {
			t.Step += fmt.Sprintf(" and %d ns to the timestamp", t.Frames()*stationPacketTime)
		}
	}
	plan := p.Finish(threads, meter)
	clock := plan.Clock
	clock.Tick, clock.First, clock.Bits = big.NewRat(stationPacketTime, 1e9), threads[0].CountAt(p.Shared.First), threads[0].Bits
	if p.rule.stamps() {
		stamps, err := p.stamp(clock)
		if err != nil {
			return nil, err
		}
		for _, t := range threads {
			t.Edits = append(t.Edits, stamps...)
		}
	}
	place := plan.Place
	plan.Place = func(edits []stream.Edit, index uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
		role, all := place(edits, index, d)
		packet, _ := readStation(d.Payload)
		fields := [...]stream.Field{counterPlace: packet.counter(), timePlace: value48(packet.timeAt), syncPlace: value48(packet.syncAt)}
		placed := all[:len(edits)]
		for _, e := range all[len(edits):] {
			if field := fields[e.Offset]; field.Offset != 0 {
				e.Offset, e.Width = int32(field.Offset), int32(field.Width)
				placed = append(placed, e)
			}
		}
		return role, placed
	}
	return plan, nil
}

func appendStationEdits(edits []stream.Edit, packets, nanoseconds uint64, when stream.Occasion) []stream.Edit {
	return append(edits, stream.Edit{When: when, Encoding: stream.BigEndian, Offset: counterPlace, Step: packets},
		stream.Edit{When: when, Encoding: stream.BigEndian, Offset: timePlace, Step: nanoseconds})
}

// stamp sets the clock's first count, and returns the edits that go with it.
func (p *stationPlanner) stamp(clock *stream.Clock) ([]stream.Edit, error) {
	captured := clock.First
	if err := p.rule.setFirst(clock, 0, p.Shared.Together); err != nil {
		return nil, err
	}
	capturedTime := p.timestamp + uint64(stream.Difference(captured, p.counter, 32))*stationPacketTime
	edits := appendStationEdits(nil, clock.First-captured, clock.First*stationPacketTime-capturedTime, stream.Once)
	if !p.rule.live() {
		return edits, nil
	}
	if p.older && p.rule.sync != nil && !p.rule.sync.IsInt() {
		return nil, errors.New("these packets carry their sync time in whole seconds: leave out its fraction")
	}
	var sync uint64
	clock.Epoch = func(start time.Time) *big.Rat {
		epoch := p.rule.sync
		if epoch == nil { // midnight is the same for all shards, and for one run after another
			epoch = big.NewRat(start.UTC().Truncate(24*time.Hour).Unix(), 1)
		}
		sync = epoch.Num().Uint64()
		return epoch
	}
	setSync := &stream.Encoding{Add: func(_ *stream.Edit, field []byte, _ uint64) { value48(0).Set(field, sync) }}
	edits = append(edits, stream.Edit{When: stream.Once, Encoding: setSync, Offset: syncPlace})
	return appendStationEdits(edits, 1, stationPacketTime, stream.EachUnit), nil
}
