package spead

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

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
