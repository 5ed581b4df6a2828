package format

import (
	"encoding/binary"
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

var (
	vitaCount = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
		field[0] = field[0]&0xf0 | (field[0]+byte(e.Step*passes))&15
	}}
	// vitaTime is seconds, and then a fraction that carries into them.
	vitaTime = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
		fraction, seconds := e.Carry(binary.BigEndian.Uint64(field[4:]), passes)
		binary.BigEndian.PutUint32(field, binary.BigEndian.Uint32(field)+uint32(seconds))
		binary.BigEndian.PutUint64(field[4:], fraction)
	}}
)

type vitaPlanner struct {
	rule             vita49
	table            *check.Table
	tracks           []vitaTrack // for each of its substreams
	earliest, latest int64       // captured times of data packets, in Unix ns
	seenData         bool
}

// A vitaStream is a track, with what a pass makes of it. Its times are in its own ticks.
type vitaStream struct {
	vitaTrack
	perSecond    float64 // 1 where the rate is not known
	span, step   float64 // from its first packet to its last, and the mean from one to the next
	pass         float64
	unit         uint64  // by which a live stream moves to the present
	packets      int64   // in a pass
	countIsStuck bool    // some senders leave it at 0
	drifts       bool    // its timestamps are whole seconds, and a pass is not
	trimmedFrom  float64 // 0 if nothing is trimmed
	trimsStart   bool
	context      *contextWindow // nil for data
}

func (v vita49) NewPlanner() loop.RulePlanner {
	return &vitaPlanner{rule: v, table: check.NewTable(v.Numbering())}
}

func (p *vitaPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := readVITA(d.Payload)
	if !ok {
		return false
	}
	if h.isData() {
		p.latest = d.Time.UnixNano()
		if !p.seenData {
			p.earliest, p.seenData = p.latest, true
		}
	}
	common := p.rule.header(&h, d.Payload)
	if f := p.table.Observe(d, &common); f != nil {
		if f.Index == len(p.tracks) {
			p.tracks = append(p.tracks, vitaTrack{first: h, last: h})
		}
		p.tracks[f.Index].follow(p.rule, f, &h)
	}
	return true
}

func (p *vitaPlanner) Plan(*loop.Meter) (*loop.RulePlan, error) {
	if p.table.Overflow > 0 {
		return nil, check.ErrTooManySources
	}
	sources, streams := p.table.Series(check.JoinIfNoWorse), map[check.Key]*vitaStream{}
	var all, withRate, withoutRate []*vitaStream
	for _, source := range sources {
		t := joinTracks(p.tracks, &source)
		s := &vitaStream{vitaTrack: t, packets: int64(source.Span()) + 1, countIsStuck: !t.counts && source.Span() > 0}
		perSecond := p.rule.ticksPerSecond(&t.first)
		s.perSecond, all = float64(max(perSecond, 1)), append(all, s)
		for _, f := range source.Substreams {
			streams[f.Key] = s
		}
		s.span, _ = p.rule.between(&t.first, &t.last)
		s.step = s.span / float64(max(s.packets-1, 1))
		switch {
		case perSecond != 0:
			withRate = append(withRate, s)
		case t.first.fractionKind == noFraction:
		case t.first.carries():
			return nil, errors.New("the timestamps count the samples in each second; pass vita49:rate=HZ, the sample rate")
		default:
			withoutRate = append(withoutRate, s)
		}
	}
	startCopiesTogether(p.rule, all)
	clock := &loop.Clock{Ordinal: true}
	for _, group := range [][]*vitaStream{withoutRate, withRate} {
		if len(group) == 0 {
			continue
		}
		lead, err := shareVITATime(group)
		if err != nil {
			return nil, err
		}
		clock = &loop.Clock{Measured: p.measure(group, lead.pass/lead.perSecond)}
		if perSecond := p.rule.ticksPerSecond(&lead.first); perSecond != 0 {
			clock.Ticks, clock.Tick = uint64(lead.pass), big.NewRat(1, int64(perSecond))
		}
	}
	keepContexts(p.rule, all)
	var steps loop.StepList
	for i, s := range all {
		steps.Add(p.table.Name(&sources[i]), s.describe())
	}
	streamOf := func(d *pcap.Datagram, h *vitaHeader) *vitaStream {
		return streams[check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: h.identity(d.Payload)}]
	}
	clock.TickOf = vitaTicks(p.rule, all, streamOf)
	if p.rule.now {
		if err := stampVITA(clock, all); err != nil {
			return nil, err
		}
	}
	var latestData time.Time
	place := func(edits []loop.Edit, _ uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		h, ok := readVITA(d.Payload)
		if !ok {
			return loop.Body, edits
		}
		s := streamOf(d, &h)
		switch {
		case s == nil:
			return loop.Body, edits
		case !s.keeps(p.rule, &h, d):
			return loop.Trimmed, edits
		case h.isData():
			latestData = d.Time
		case s.context != nil && s.context.late && !latestData.IsZero() && latestData.Before(d.Time):
			d.Time = latestData
		}
		return loop.Body, s.appendEdits(edits, &h)
	}
	return &loop.RulePlan{Steps: steps.Lines(), Clock: clock, Place: place}, nil
}

// measure gives the captured ns of a pass that has that many seconds by its timestamps.
func (p *vitaPlanner) measure(group []*vitaStream, seconds float64) float64 {
	longest := 0.0
	for _, s := range group {
		if s.first.isData() && s.first.fractionKind != noFraction {
			longest = max(longest, s.span/s.perSecond)
		}
	}
	if longest == 0 {
		return 0
	}
	return float64(p.latest-p.earliest) * seconds / longest
}

// covered is in seconds, or in ticks if the rate is not known.
func (s *vitaStream) covered() float64 {
	if s.first.fractionKind == noFraction {
		return s.span + 1
	}
	return (s.span + s.step) / s.perSecond
}

func (s *vitaStream) isEven() bool { return math.Abs(s.step-s.stride) < s.step/100 }

// shareVITATime gives all streams the time of one, which it returns. Where the data comes
// evenly that is the shortest, and the others are trimmed, so that none has a gap.
func shareVITATime(group []*vitaStream) (lead *vitaStream, _ error) {
	var data []*vitaStream
	for _, s := range group {
		if s.first.isData() && s.first.fractionKind != noFraction && s.span > 0 {
			data = append(data, s)
		}
	}
	candidates, even := data, len(data) > 0
	if len(data) == 0 {
		candidates = group
	}
	for _, s := range candidates {
		even = even && s.isEven()
		if lead == nil || s.covered() > lead.covered() {
			lead = s
		}
	}
	if usable := lead.covered() > 0 && lead.covered()*lead.perSecond < 1<<62; !usable {
		return nil, errors.New("the timestamps show no step: a stream needs two packets with different times")
	}
	for longest, i := lead.covered(), 0; i < len(data) && even; i++ {
		if s := data[i]; s.covered() < lead.covered() && 4*s.covered() > 3*longest {
			lead = s
		}
	}
	for _, s := range group {
		s.pass = max(math.Round(lead.covered()*s.perSecond), 1)
		s.drifts = s.first.fractionKind == noFraction && math.Abs(s.pass-lead.covered()) > 1e-9
	}
	for i := 0; i < len(data) && even; i++ {
		if s, packets := data[i], math.Round(data[i].pass/data[i].step); packets < float64(s.packets) && packets > 0 {
			s.packets, s.trimmedFrom = int64(packets), (packets-0.5)*s.step
		}
	}
	return lead, nil
}

func (s *vitaStream) countStep() uint64 {
	if s.countIsStuck {
		return 0
	}
	return uint64(s.packets)
}

func (s *vitaStream) describe() string {
	step := fmt.Sprintf("each pass adds %d to the packet count", s.countStep())
	if s.pass == 0 {
		return step
	}
	unit := [...]string{noFraction: "s", samplesInSecond: "samples", picoseconds: "ps", freeRunning: "samples"}[s.first.fractionKind]
	step += fmt.Sprintf(" and %.0f %s to the timestamp", s.pass, unit)
	if s.context != nil && s.context.moved != nil {
		step += "; no packet lies within the data's time, so the nearest is moved into it"
	}
	if s.drifts {
		step += ", which has only whole seconds and so drifts from the data: loop a whole number of seconds to avoid that"
	}
	return step
}

func (s *vitaStream) keeps(rule vita49, h *vitaHeader, d *pcap.Datagram) bool {
	if s.context != nil {
		return s.context.keeps(rule, h, d)
	}
	ticks, _ := rule.between(&s.first, h)
	return (!s.trimsStart || ticks > -s.step/2) && (s.trimmedFrom == 0 || ticks <= s.trimmedFrom)
}

func (s *vitaStream) appendEdits(edits []loop.Edit, h *vitaHeader) []loop.Edit {
	edits = append(edits, loop.Edit{Encoding: vitaCount, Offset: 1, Width: 1, Step: s.countStep()})
	if s.pass == 0 {
		return edits
	}
	edits = append(edits, s.timeEdit(h, uint64(s.pass)))
	if s.unit != 0 {
		edits = append(edits, s.timeEdit(h, s.unit).On(loop.EachUnit))
	}
	if !h.isData() {
		return edits
	}
	return append(edits, s.timeEdit(h, uint64(max(math.Round(s.step), 1))).On(loop.EachStep))
}

func (s *vitaStream) timeEdit(h *vitaHeader, ticks uint64) loop.Edit {
	switch perSecond := uint64(s.perSecond); {
	case h.fractionKind == noFraction:
		return loop.EditOf(stream.Field{Offset: h.timeAt, Width: 4}, ticks)
	case h.carries():
		return loop.Edit{Encoding: vitaTime, Offset: int32(h.timeAt), Width: 12,
			Step: ticks / perSecond, Fraction: ticks % perSecond, Modulus: perSecond, Period: 1}
	}
	return loop.EditOf(stream.Field{Offset: h.size - 8, Width: 8}, ticks)
}
