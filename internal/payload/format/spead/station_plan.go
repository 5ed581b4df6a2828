package spead

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A stationPlanner loops the packets of SKA-Low's station beams.
type stationPlanner struct {
	loop.FramePlanner
	rule                  format
	older, newer, hasSync bool
	// first and other are packets of lead, in the older layout. Their counters differ if any do.
	lead         *check.Substream
	first, other stationTime
}

type stationTime struct{ counter, timestamp uint64 }

func (p *stationPlanner) observe(d *pcap.Datagram, packet *stationPacket) {
	h, _ := p.Format.Read(d.Payload)
	f := p.Table.Observe(d, &h)
	if !packet.older() {
		p.newer = true
		return
	}
	at := stationTime{h.Count, value48(packet.timeAt).Get(d.Payload)}
	if !p.older {
		p.older, p.hasSync, p.first, p.other, p.lead = true, packet.syncAt != 0, at, at, f
	}
	if f == p.lead && p.other.counter == p.first.counter {
		p.other = at
	}
}

// packetTicks is what a packet adds to the older layout's timestamp, whose unit has been 1 ns and 10 ns.
func (p *stationPlanner) packetTicks() (uint64, error) {
	if !p.older || p.rule.step != 0 {
		return p.rule.step, nil
	}
	packets, ticks := stream.Difference(p.other.counter, p.first.counter, 32), stream.Difference(p.other.timestamp, p.first.timestamp, 48)
	if packets == 0 { // both began at 0
		packets, ticks = int64(p.first.counter), int64(p.first.timestamp)
	}
	if packets == 0 || ticks%packets != 0 || ticks/packets <= 0 {
		return 0, fmt.Errorf("the capture does not show the timestamp's unit; pass spead:step=%d for 10 ns, or spead:step=%d for 1 ns",
			olderPacketTicks, stationPacketTime)
	}
	return uint64(ticks / packets), nil
}

func (p *stationPlanner) plan(meter *loop.Meter) (*loop.RulePlan, error) {
	switch {
	case p.rule.Rate != nil:
		return nil, errors.New("SKA-Low's stations have a fixed rate: leave out rate=")
	case p.rule.Now && p.older && (p.newer || !p.hasSync):
		return nil, errors.New("not all these packets carry a sync time: pass spead:sync=UNIX, the time at which their counter was 0")
	}
	packetTicks, err := p.packetTicks()
	if err != nil {
		return nil, err
	}
	threads, err := p.Threads(meter)
	if err != nil {
		return nil, err
	}
	for _, t := range threads {
		t.Step = fmt.Sprintf("each pass adds %d to the packet counter", t.Frames())
		if t.Bits == 32 {
			t.Step += fmt.Sprintf(" and %d to the timestamp", t.Frames()*packetTicks)
		}
	}
	plan, err := p.Finish(threads, meter)
	if err != nil {
		return nil, err
	}
	clock, captured := plan.Clock, threads[0].CountAt(p.Shared.First)
	clock.Tick, clock.First, clock.Bits = big.NewRat(stationPacketTime, 1e9), captured, threads[0].Bits
	setSync, err := p.stamp(clock)
	if err != nil {
		return nil, err
	}
	capturedTime := p.first.timestamp + uint64(stream.Difference(captured, p.first.counter, 32))*packetTicks
	plan.Place = p.Placer(func(edits []loop.Edit, t *loop.Thread, payload []byte) []loop.Edit {
		packet, _ := readStation(payload)
		packets := t.Frames()
		edits = packet.appendEdits(edits, packets, packets*packetTicks, loop.EachPass)
		edits = packet.appendEdits(edits, 1, packetTicks, loop.EachStep)
		if clock.Stamped {
			edits = packet.appendEdits(edits, clock.First-captured, clock.First*packetTicks-capturedTime, loop.Once)
		}
		if clock.Live() {
			edits = packet.appendSync(packet.appendEdits(edits, 1, packetTicks, loop.EachUnit), setSync)
		}
		return edits
	})
	return plan, nil
}

// stamp sets the clock's first count and its epoch, if the rule asks for them.
func (p *stationPlanner) stamp(clock *loop.Clock) (setSync *loop.Encoding, err error) {
	if !p.rule.Stamps() {
		return nil, nil
	}
	if err := p.rule.SetFirst(clock, 0, p.Shared.Together); err != nil {
		return nil, err
	}
	if p.older || !p.rule.Live() {
		return carrySync(p.rule.Timing, clock)
	}
	clock.Epoch = func(time.Time) *big.Rat { return cmp.Or(p.rule.Sync, big.NewRat(stationEpoch, 1)) }
	return nil, nil
}

// carrySync gives a live clock its epoch, and returns the encoding that writes that into the packets' sync time.
func carrySync(t *loop.Timing, clock *loop.Clock) (*loop.Encoding, error) {
	if !t.Live() {
		return nil, nil
	}
	if t.Sync != nil && !t.Sync.IsInt() {
		return nil, errors.New("these packets carry their sync time in whole seconds: leave out its fraction")
	}
	var sync uint64
	clock.Epoch = func(start time.Time) *big.Rat {
		// Midnight is the same for all shards, and for one run after another.
		epoch := cmp.Or(t.Sync, big.NewRat(start.UTC().Truncate(24*time.Hour).Unix(), 1))
		sync = epoch.Num().Uint64()
		return epoch
	}
	return &loop.Encoding{Add: func(_ *loop.Edit, field []byte, _ uint64) { value48(0).Set(field, sync) }}, nil
}
