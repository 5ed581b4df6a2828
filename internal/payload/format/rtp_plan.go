package format

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// An rtpPlanner has the same substreams in both its tables.
type rtpPlanner struct {
	rule        rtp
	numbers     *loop.SeriesPlanner
	times       *check.Table
	tracks      []*rtpTrack                  // by substream
	firstTo     map[netip.AddrPort]*rtpTrack // by destination
	first, last int64                        // captured times, in Unix ns
	strays      uint64                       // packets that only look like RTP
	// opaque says that the bodies are of another format, which sets the time of a pass.
	opaque bool
}

// An rtpTrack is what one substream's packets show besides their counts.
type rtpTrack struct {
	numbers     *check.Substream
	payloadType byte
	began       time.Duration // after the first packet of all
	octets      uint64        // as a sender report counts them
	pictures    rtpPictures

	neighbour                   *rtpTrack // the first to the same destination
	fecPackets, repeatedPackets uint64
}

// An rtpSource is one SSRC from one sender.
type rtpSource struct {
	check.Series
	track *rtpTrack
	times *check.Sequence
	leg   *loop.Leg
	// These are of the first and last packets that the leg gives. The pictures are nil unless it has frames.
	firstTime, lastTime       uint32
	firstPicture, lastPicture *picture
	retransmissions           []*rtpSource
}

func (s *rtpSource) ssrc() uint64 { return s.Substreams[0].Key.ID[0] }

// An rtpStream is a source and its redundant copies, and what a pass adds to them.
type rtpStream struct {
	*loop.Copies
	sources []*rtpSource
	essence essence
	// The stream begins as its starter does, and ends as its ender does or earlier.
	starter, ender      *rtpSource
	firstTime, lastTime uint32
	lastPicture         *picture

	times     *check.Sequence
	givenStep uint64
	ticks     uint64
	rate      uint64  // of its clock, in Hz; 0 if it is not known
	measured  float64 // ns a tick, by the captured times; 0 if they do not show it
}

func (r rtp) NewPlanner() loop.RulePlanner { return r.newPlanner() }

func (r rtp) newPlanner() *rtpPlanner {
	return &rtpPlanner{rule: r, numbers: loop.NewSeriesPlanner(r), times: check.NewTable(stream.Numbering{}),
		firstTo: map[netip.AddrPort]*rtpTrack{}}
}

func (p *rtpPlanner) Observe(index uint64, d *pcap.Datagram) bool {
	if !p.rule.Recognises(d.Payload) {
		return isSenderReport(d.Payload)
	}
	p.observe(index, d)
	return true
}

// observe takes a packet of RTP, and gives its position in its substream. That is nil if there is no room for it.
func (p *rtpPlanner) observe(index uint64, d *pcap.Datagram) (*check.Substream, int64) {
	p.last = d.Time.UnixNano()
	if len(p.tracks) == 0 {
		p.first = p.last
	}
	h, _ := p.rule.Read(d.Payload)
	f, position := p.numbers.Observe(index, d, &h)
	h.Count, h.Bits = rtpTimestamp.Get(d.Payload), 32
	p.times.Observe(d, &h)
	if f == nil {
		return nil, 0
	}
	if f.Index == len(p.tracks) {
		p.tracks = append(p.tracks, &rtpTrack{numbers: f, began: time.Duration(p.last - p.first),
			payloadType: d.Payload[1] & 0x7f, neighbour: p.firstTo[d.Dst]})
		if p.firstTo[d.Dst] == nil {
			p.firstTo[d.Dst] = p.tracks[f.Index]
		}
	}
	t, body := p.tracks[f.Index], bodyOfRTP(d.Payload)
	t.octets += uint64(len(body))
	if isFEC(body) {
		t.fecPackets++
	}
	if !p.opaque {
		t.pictures.observe(position, d.Payload, body)
		if t.neighbour != nil && f.Packets <= repairsTried && t.neighbour.repeats(d.Payload, body) {
			t.repeatedPackets++
		}
	}
	return f, position
}

// bodyOfRTP is empty for a malformed packet.
func bodyOfRTP(payload []byte) []byte {
	if start, end := rtpBody(payload); start < end {
		return payload[start:end]
	}
	return nil
}

func (p *rtpPlanner) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	streams, err := p.streams(meter)
	if err != nil {
		return nil, err
	}
	plan, err := p.finish(streams, p.shareTime(streams))
	switch {
	case err != nil:
		return nil, err
	case p.rule.now:
		return plan, p.stampPresent(plan, streams)
	}
	// Streams seldom begin their frames together, so the one with the largest frames marks the steps.
	perFrame := func(s *rtpStream) float64 { return float64(s.starter.Distinct) / float64(s.times.Distinct) }
	if lead := slices.MaxFunc(streams, func(a, b *rtpStream) int { return cmp.Compare(perFrame(a), perFrame(b)) }); perFrame(lead) > 1 {
		plan.Clock.TickOf = p.ticksOf(lead)
	}
	return plan, nil
}

// ticksOf gives a Clock.TickOf that follows one stream.
func (p *rtpPlanner) ticksOf(lead *rtpStream) func(*pcap.Datagram) (uint64, bool) {
	return func(d *pcap.Datagram) (uint64, bool) {
		if !p.rule.Recognises(d.Payload) || rtpSSRC.Get(d.Payload) != lead.starter.ssrc() {
			return 0, false
		}
		tick := uint64(uint32(rtpTimestamp.Get(d.Payload)) - lead.firstTime)
		return tick, tick < lead.ticks
	}
}

// streams gives each all that its legs share.
func (p *rtpPlanner) streams(meter *loop.Meter) (streams []*rtpStream, _ error) {
	sources, err := p.sources()
	if err != nil {
		return nil, err
	}
	var legs []*loop.Leg
	byLeg := map[*loop.Leg]*rtpSource{}
	for _, s := range sources {
		if s.times.Distinct == 1 && p.rule.step == 0 {
			return nil, fmt.Errorf("%s: all packets have one timestamp; pass rtp:step=N, the ticks from one to the next",
				p.numbers.Name(&s.Series))
		}
		s.leg = p.numbers.NewLeg(&s.Series)
		if !s.keepWholeFrames() {
			return nil, fmt.Errorf("%s: the capture holds no whole frame to repeat; take a longer one", p.numbers.Name(&s.Series))
		}
		legs, byLeg[s.leg] = append(legs, s.leg), s
	}
	for _, copies := range loop.GroupLegs(legs) {
		first, last := byLeg[copies.First], byLeg[copies.Last]
		s := &rtpStream{Copies: copies, starter: first, ender: last, firstTime: first.firstTime, lastTime: last.lastTime,
			lastPicture: last.lastPicture, times: first.times, givenStep: p.rule.step}
		if first.firstPicture != nil && last.lastPicture != nil {
			s.essence = first.track.pictures.essence()
		}
		for _, leg := range copies.Legs {
			s.sources = append(s.sources, byLeg[leg])
		}
		measured, spread := meter.TimeOfCount(first.Substreams[0].Key)
		s.measured, s.rate = measured, p.clockRate(first, measured, spread)
		streams = append(streams, s)
	}
	return streams, nil
}

// sources leaves out repair packets, and counts those that are no RTP.
func (p *rtpPlanner) sources() (sources []*rtpSource, _ error) {
	var (
		all     []*rtpSource
		packets uint64
	)
	bySSRC := map[uint64][]*rtpSource{}
	for _, series := range p.numbers.Series(check.JoinIfNoWorse) {
		first := series.Substreams[0].Index
		s := &rtpSource{Series: series, track: p.tracks[first], times: &p.times.Substreams[first].Sequence}
		if len(s.Substreams) > 1 {
			s.times = &p.times.Substreams[first].Family.Joined
		}
		s.firstTime, s.lastTime = uint32(s.times.Count(s.times.Low)), uint32(s.times.Count(s.times.High))
		all, bySSRC[s.ssrc()] = append(all, s), append(bySSRC[s.ssrc()], s)
		packets += s.Counts().Packets
	}
	for _, s := range all {
		switch kind, original := s.track.repairKind(), s.retransmitted(bySSRC); {
		case kind != "" && len(all) > 1:
			p.numbers.LeaveOut(&s.Series, kind)
		case original != nil:
			original.retransmissions = append(original.retransmissions, s)
		case s.RunsOn() || p.rule.step != 0 && s.Distinct == 1:
			sources = append(sources, s)
		default:
			p.strays += s.Counts().Packets
		}
	}
	switch {
	case packets == 1 && p.strays == 1:
		return nil, errors.New("one packet shows no step; pass rtp:step=N, the ticks from one timestamp to the next")
	case 2*p.strays > packets || len(sources) == 0:
		return nil, errors.New("the payloads are not RTP, as their sequence numbers do not count up; `udpreplay info` suggests a rule")
	}
	return sources, nil
}

// keepWholeFrames trims a leg of ST 2110, and reports whether anything is left.
func (s *rtpSource) keepWholeFrames() bool {
	pictures := &s.track.pictures
	if pictures.essence() == otherEssence || len(s.Substreams) > 1 {
		return true
	}
	first, ends := pictures.firstWholeFrame(), pictures.frameEnds()
	if first == nil || len(ends) == 0 || ends[0].high < first.low {
		return false
	}
	s.firstPicture, s.firstTime, s.leg.Low = first, first.timestamp, first.low
	s.lastPicture, s.lastTime, s.leg.High = ends[0], ends[0].timestamp, ends[0].high
	return true
}
