package spead

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// ReadTime takes a timestamp only from a heap's first packet, and the heap counter of a packet that has none.
func (s format) ReadTime(payload []byte) (stream.Header, bool) {
	var p packet
	switch {
	case !s.read(payload, &p):
		return readStationTime(payload)
	case p.timeAt != 0 && s.item != counterItem:
		return stream.Header{ID: p.id, Count: p.timestamp, Bits: p.bits}, p.role == loop.Body && p.data.From == 0
	}
	return stream.Header{Group: 1, Count: p.counter, Bits: p.bits, Ordinal: true}, p.role == loop.Body
}

// timeOf is nil unless the rule states the rate of the timestamps.
func (s format) timeOf() func(payload []byte) (stream.Instant, bool) {
	if s.Timing == nil || s.Rate == nil {
		return nil
	}
	hertz, _ := s.Rate.Float64()
	return func(payload []byte) (stream.Instant, bool) {
		h, ok := s.ReadTime(payload)
		wrap := min(math.Ldexp(1e9/hertz, int(h.Bits)), 1<<62)
		nanoseconds := math.Mod(float64(h.Count)*1e9/hertz, wrap)
		return stream.Instant{Nanoseconds: int64(nanoseconds), Wrap: time.Duration(wrap)}, ok && !h.Ordinal
	}
}

// counterClock is for heaps that have no timestamps.
func (p *planner) counterClock(kept []*heapSeries, meter *loop.Meter) (*loop.Clock, error) {
	if p.rule.Rate != nil || p.rule.Stamps() {
		return nil, fmt.Errorf("no heap has an immediate item %#x, so there is no time to set; name the timestamp with spead:item=ID",
			p.rule.item)
	}
	steps := map[frame.Flow]uint64{}
	for _, l := range kept {
		steps[l.key.Flow] = l.step
	}
	return &loop.Clock{Ordinal: true, Measured: meter.Time(func(key check.Key, _ bool) uint64 { return steps[key.Flow] })}, nil
}

// timestampClock also gives the plan the edits that stamp the stream.
func (p *planner) timestampClock(sources []check.Series, meter *loop.Meter) (*loop.Clock, error) {
	var extents []*loop.Extent
	for _, s := range sources {
		extents = append(extents, &p.seriesOf(s.Substreams[0]).window.Extent)
	}
	rule, windows, shared, lead := p.rule, p.result.windows, loop.Share(extents), p.seriesOf(sources[0].Substreams[0]).window
	captured := stream.LowBits(lead.reference+uint64(shared.First), lead.bits)
	clock := &loop.Clock{Ticks: shared.Ticks, Step: shared.Step, Unit: shared.Unit, First: captured, Bits: lead.bits}
	// A source that deals its timestamps over groups moves by whole rounds.
	if round := lead.Stride * uint64(len(sources[0].Substreams)); round%clock.Unit == 0 && clock.Ticks%round == 0 {
		clock.Unit = round
	}
	measured, err := meter.PassTime(func(key check.Key, ordinal bool) uint64 {
		if w := windows[key]; w != nil && !ordinal && w.Span == shared.Ticks {
			return w.Span
		}
		return 0
	})
	if err != nil {
		return nil, err
	}
	clock.Measured = measured
	clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		var pkt packet
		if !rule.read(d.Payload, &pkt) || pkt.timeAt == 0 {
			return 0, false
		}
		w := windows[check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: pkt.id}]
		if w == nil {
			return 0, false
		}
		return shared.Since(&w.Extent, w.tick(pkt.timestamp))
	}
	if rule.Rate != nil {
		clock.Tick = new(big.Rat).Inv(rule.Rate)
	}
	switch {
	case !rule.Stamps():
		return clock, nil
	case rule.Now || rule.Live() && rule.Rate == nil:
		return nil, errors.New("these packets do not say what time their timestamps count: pass spead:rate=HZ,sync=UNIX")
	}
	if err := rule.SetFirst(clock, captured%clock.Unit/clock.Step*clock.Step, shared.Together); err != nil {
		return nil, err
	}
	p.result.stamping = &stamping{clock: clock, once: clock.First - captured, hasEnds: p.roles[loop.Opening]+p.roles[loop.Closing] > 0}
	if rule.Live() {
		clock.Epoch = func(time.Time) *big.Rat { return rule.Sync }
	}
	return clock, nil
}
