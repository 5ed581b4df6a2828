package spead

import (
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A tilePlanner loops the packets of SKA-Low's tiles. Each FPGA numbers its packets, and
// sends them in bursts that share a timestamp by its own clock. A pass is whole bursts.
type tilePlanner struct {
	rule     format
	sources  []*tileSource
	byKey    map[check.Key]*tileSource
	overflow bool
}

// A burst is the packets of one timestamp. Their counters are positions: the source's first packet is 0.
type burst struct {
	timestamp uint64
	low, high int64
}

func (b *burst) packets() int64 { return b.high - b.low + 1 }

type tileSource struct {
	key          check.Key
	firstCounter uint64
	first, last  burst // by their timestamps
	perBurst     int64 // packets

	// These are set by Plan. The window is in ticks since reference.
	reference uint64
	window    loop.Extent
}

func tileKey(d *pcap.Datagram, p *stationPacket) check.Key {
	return check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: p.identity(d.Payload)}
}

func (p *tilePlanner) observe(d *pcap.Datagram, packet *stationPacket) {
	key, counter, timestamp := tileKey(d, packet), packet.counter().Get(d.Payload), value48(packet.timeAt).Get(d.Payload)
	s := p.byKey[key]
	if s == nil {
		if len(p.sources) == check.MaxSubstreams {
			p.overflow = true
			return
		}
		s = &tileSource{key: key, firstCounter: counter, first: burst{timestamp: timestamp}, last: burst{timestamp: timestamp}}
		p.byKey[key], p.sources = s, append(p.sources, s)
	}
	at := s.last.high + stream.Difference(counter, s.firstCounter+uint64(s.last.high), tileCounterBits)
	if stream.Difference(timestamp, s.first.timestamp, 48) < 0 {
		s.first = burst{timestamp, at, at}
	}
	if stream.Difference(timestamp, s.last.timestamp, 48) > 0 {
		s.last = burst{timestamp, at, at}
	}
	for _, b := range [...]*burst{&s.first, &s.last} {
		if b.timestamp == timestamp {
			b.low, b.high = min(b.low, at), max(b.high, at)
			s.perBurst = max(s.perBurst, b.packets())
		}
	}
}

// steps is how many bursts the last lies after the first.
func (s *tileSource) steps() int64 {
	if s.first.timestamp == s.last.timestamp {
		return 0
	}
	return max(s.last.low-s.first.high-1, 0)/s.perBurst + 1
}

// meanStep is in ticks. The source must have two bursts.
func (s *tileSource) meanStep() float64 {
	return float64(stream.Difference(s.last.timestamp, s.first.timestamp, 48)) / float64(s.steps())
}

// tick is when a burst would be if all came evenly.
func (s *tileSource) tick(timestamp uint64) int64 {
	step := float64(s.window.Stride)
	if s.steps() > 0 {
		step = s.meanStep()
	}
	bursts := math.Round(float64(stream.Difference(timestamp, s.first.timestamp, 48)) / step)
	return stream.Difference(s.first.timestamp, s.reference, 48) + int64(bursts)*int64(s.window.Stride)
}

func (s *tileSource) name() string { return check.FlowName(s.key.Flow) + stationLabel(s.key.ID) }

// step is the ticks from one burst to the next, which all sources must share.
func (p *tilePlanner) step() (uint64, error) {
	if p.rule.step != 0 {
		return p.rule.step, nil
	}
	lead := p.sources[0]
	for _, s := range p.sources {
		if s.steps() > lead.steps() {
			lead = s
		}
	}
	if lead.steps() == 0 {
		return 0, fmt.Errorf("%s: all packets have one timestamp; pass spead:step=N, the step from one timestamp to the next", lead.name())
	}
	for _, s := range p.sources {
		if s.steps() > 0 && math.Abs(s.meanStep()/lead.meanStep()-1) > 0.01 {
			return 0, fmt.Errorf("%s and %s send their bursts at different rates; pick one kind with --match", lead.name(), s.name())
		}
	}
	return uint64(max(math.Round(lead.meanStep()), 1)), nil
}

// shareBurstSizes gives the sources of a capture mode one size of burst, since some may have no whole one.
func (p *tilePlanner) shareBurstSizes() {
	largest := map[uint64]int64{}
	for _, s := range p.sources {
		largest[s.key.ID[0]] = max(largest[s.key.ID[0]], s.perBurst)
	}
	for _, s := range p.sources {
		s.perBurst = largest[s.key.ID[0]]
	}
}

// align gives each source a window of whole bursts.
func (p *tilePlanner) align(step uint64) (extents []*loop.Extent) {
	for _, s := range p.sources {
		w := &s.window
		s.reference, w.Stride = p.sources[0].first.timestamp, step
		w.First, w.Last = s.tick(s.first.timestamp), s.tick(s.last.timestamp)
		if w.First < w.Last && s.first.packets() < s.perBurst {
			w.First += int64(step)
		}
		if w.First < w.Last && s.last.packets() < s.perBurst {
			w.Last -= int64(step)
		}
		extents = append(extents, w)
	}
	loop.Align(extents)
	return extents
}

func (p *tilePlanner) plan(meter *loop.Meter) (*loop.RulePlan, error) {
	if p.overflow {
		return nil, check.ErrTooManySources
	}
	if p.rule.Rate != nil {
		return nil, errors.New("SKA-Low's tiles have a fixed clock: leave out rate=")
	}
	p.shareBurstSizes()
	step, err := p.step()
	if err != nil {
		return nil, err
	}
	shared := loop.Share(p.align(step))
	captured := stream.LowBits(p.sources[0].reference+uint64(shared.First), 48)
	clock := &loop.Clock{Ticks: shared.Ticks, Tick: big.NewRat(stationSampleTime, 1e9), Step: step, Unit: step, First: captured, Bits: 48,
		Measured: meter.Time(func(check.Key, bool) uint64 { return shared.Ticks })}
	clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		s, _, tick := p.find(d)
		if s == nil {
			return 0, false
		}
		return shared.Since(&s.window, tick)
	}
	var setSync *loop.Encoding
	if p.rule.Stamps() {
		if err := p.rule.SetFirst(clock, 0, shared.Together); err != nil {
			return nil, err
		}
		if setSync, err = carrySync(p.rule.Timing, clock); err != nil {
			return nil, err
		}
	}
	plan := &loop.RulePlan{Clock: clock}
	var steps loop.StepList
	for _, s := range p.sources {
		bursts := s.window.Span / step
		text := fmt.Sprintf("each pass adds %d to the packet counter and %d to the timestamp (%s)",
			bursts*uint64(s.perBurst), s.window.Span, units.Count(bursts, "burst"))
		if s.window.Brief {
			text += loop.BriefNote
			plan.HasGaps = true
		}
		steps.Add(s.name(), text)
		plan.Trimmed += stream.SaturatingSub(uint64(s.last.high-s.first.low+1), bursts*uint64(s.perBurst))
	}
	plan.Steps = steps.Lines()
	if plan.Trimmed > 0 {
		plan.Steps = append(plan.Steps, "trimmed: "+units.Count(plan.Trimmed, "packet")+", so that all sources have the same whole bursts")
	}
	plan.Place = func(edits []loop.Edit, _ uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		s, packet, tick := p.find(d)
		if s == nil {
			return loop.Body, edits
		}
		if !s.window.Keeps(tick) {
			return loop.Trimmed, edits
		}
		perBurst := uint64(s.perBurst)
		edits = packet.appendEdits(edits, s.window.Span/step*perBurst, s.window.Span, loop.EachPass)
		edits = packet.appendEdits(edits, perBurst, step, loop.EachStep)
		if clock.Stamped {
			edits = packet.appendEdits(edits, clock.First/step*perBurst, clock.First-captured, loop.Once)
		}
		if clock.Live() {
			edits = packet.appendSync(packet.appendEdits(edits, perBurst, step, loop.EachUnit), setSync)
		}
		return loop.Body, edits
	}
	return plan, nil
}

// find gives the source of a tile's packet, or nil, and the tick of its burst.
func (p *tilePlanner) find(d *pcap.Datagram) (*tileSource, stationPacket, int64) {
	packet, ok := readStation(d.Payload)
	if !ok || !packet.fromTile() {
		return nil, packet, 0
	}
	s := p.byKey[tileKey(d, &packet)]
	if s == nil {
		return nil, packet, 0
	}
	return s, packet, s.tick(value48(packet.timeAt).Get(d.Payload))
}
