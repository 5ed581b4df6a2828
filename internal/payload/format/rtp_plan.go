package format

import (
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// staticClockRates are those that RFC 3551 gives to payload types, in Hz.
var staticClockRates = map[byte]uint64{
	0: 8000, 3: 8000, 4: 8000, 5: 8000, 6: 16000, 7: 8000, 8: 8000, 9: 8000, 10: 44100, 11: 44100, 12: 8000, 13: 8000, 14: 90000,
	15: 8000, 16: 11025, 17: 22050, 18: 8000, 25: 90000, 26: 90000, 28: 90000, 31: 90000, 32: 90000, 33: 90000, 34: 90000,
}

// usualClockRates are tried for the other payload types.
var usualClockRates = []uint64{1000, 8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 90000, 96000, 192000, 27_000_000}

// An rtpPlanner has the same substreams in both its tables.
type rtpPlanner struct {
	rule           rtp
	numbers, times *stream.Table
	tallies        []rtpTally // by substream
	first, last    int64      // captured times, in Unix ns
	// given is nil unless the payloads' own format sets the time of a pass, in the ticks of RTP.
	given *stream.Clock
}

type rtpTally struct {
	payloadType byte
	octets      uint64 // as a sender report counts them
}

// An rtpSource is one SSRC, and what a pass adds to it.
type rtpSource struct {
	stream.Series
	ticks    uint64
	rate     uint64  // of its clock, in Hz; 0 if it is not known
	measured float64 // ns a tick, by the captured times; 0 if they do not show it
}

func (r rtp) NewPlanner() stream.RulePlanner { return r.newPlanner() }

func (r rtp) newPlanner() *rtpPlanner {
	return &rtpPlanner{rule: r, numbers: stream.NewTable(r.Numbering()), times: stream.NewTable(stream.Numbering{})}
}

func (p *rtpPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if !ok {
		return isSenderReport(d.Payload)
	}
	if p.last = d.Time.UnixNano(); len(p.tallies) == 0 {
		p.first = p.last
	}
	timestamp, _ := p.rule.ReadTime(d.Payload)
	p.times.Observe(d, &timestamp)
	if f := p.numbers.Observe(d, &h); f != nil {
		if f.Index == len(p.tallies) {
			p.tallies = append(p.tallies, rtpTally{payloadType: d.Payload[1] & 0x7f})
		}
		start, end := rtpBody(d.Payload)
		p.tallies[f.Index].octets += uint64(max(end-start, 0))
	}
	return true
}

func (p *rtpPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	sources, strays, err := p.sources(meter)
	if err != nil {
		return nil, err
	}
	clock := p.shareTime(sources)
	if p.given != nil {
		clock = p.given
		for i := range sources {
			sources[i].ticks = clock.Ticks
		}
	}
	seconds := clock.Measured / 1e9
	if clock.Tick != nil {
		seconds, _ = clock.Seconds(clock.Ticks).Float64()
	}
	plan, reports := stream.NewSeriesPlan(p.rule, p.numbers), map[uint64][]stream.Edit{}
	for _, s := range sources {
		packets, octets := s.Span()+1, uint64(0)
		step := fmt.Sprintf("each pass adds %d to the sequence number and %d to the timestamp", packets, s.ticks)
		if s.rate != 0 {
			step += fmt.Sprintf(", at %d Hz", s.rate)
		}
		plan.Add(&s.Series, step, rtpNumber.Edit(packets), rtpTimestamp.Edit(s.ticks))
		for _, f := range s.Substreams {
			octets += p.tallies[f.Index].octets
		}
		reports[s.Substreams[0].Key.ID[0]] = []stream.Edit{reportTime.Edit(uint64(math.Round(seconds * (1 << 32)))), reportTimestamp.Edit(s.ticks),
			reportPackets.Edit(packets), reportOctets.Edit(stream.RoundedQuotient(octets*packets, s.Counts().Packets))}
	}
	result, err := plan.Finish(strays, clock)
	if err != nil {
		return nil, err
	}
	place := result.Place
	result.Place = func(edits []stream.Edit, index uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
		if isSenderReport(d.Payload) {
			return stream.Body, append(edits, reports[rtcpSSRC.Get(d.Payload)]...)
		}
		return place(edits, index, d)
	}
	return result, nil
}

// sources gives each the ticks that it covers itself. It also counts the packets of those that are no RTP.
func (p *rtpPlanner) sources(meter *stream.Meter) (sources []rtpSource, strays uint64, _ error) {
	var packets uint64
	for _, s := range p.numbers.Series(stream.JoinIfNoWorse) {
		packets += s.Counts().Packets
		if !s.RunsOn() && (p.rule.step == 0 || s.Distinct > 1) {
			strays += s.Counts().Packets
			continue
		}
		first := s.Substreams[0]
		times := &p.times.Substreams[first.Index].Sequence
		if len(s.Substreams) > 1 {
			times = &p.times.Substreams[first.Index].Family.Joined
		}
		measured, spread := meter.TimeOfCount(first.Key)
		source := rtpSource{Series: s, ticks: times.Span() + p.rule.step, measured: measured}
		if p.rule.step == 0 {
			if times.Distinct == 1 {
				return nil, 0, fmt.Errorf("%s: all packets have one timestamp; pass rtp:step=N, the ticks from one to the next", p.numbers.Name(&s))
			}
			source.ticks = ticksCovered(times)
		}
		source.rate = p.clockRate(p.tallies[first.Index].payloadType, measured, spread)
		sources = append(sources, source)
	}
	switch {
	case packets == 1 && strays == 1:
		return nil, 0, errors.New("one packet shows no step; pass rtp:step=N, the ticks from one timestamp to the next")
	case 2*strays > packets || len(sources) == 0:
		return nil, 0, errors.New("the payloads are not RTP, as their sequence numbers do not count up; `udpreplay info` suggests a rule")
	}
	return sources, strays, nil
}

// ticksCovered is the span of the timestamps, and one frame more. A frame need not last
// a whole number of ticks: at 59.94 Hz it has 1501.5. So its length is taken to be the
// simplest fraction that the span allows.
func ticksCovered(times *stream.Sequence) uint64 {
	span, steps := times.Span(), times.Distinct-1
	if times.Even() {
		return span + times.Stride
	}
	for below := uint64(1); ; below++ { // it ends at the latest when below is steps
		if above := stream.RoundedQuotient(span*below, steps); stream.Magnitude(int64(above*steps-span*below)) < below {
			return stream.RoundedQuotient(above*times.Distinct, below)
		}
	}
}

func (p *rtpPlanner) clockRate(payloadType byte, measured, spread float64) uint64 {
	if p.rule.rate != 0 {
		return p.rule.rate
	}
	if rate, static := staticClockRates[payloadType]; static {
		return rate
	}
	for _, rate := range usualClockRates {
		if math.Abs(float64(rate)*measured/1e9-1) < min(0.002+4*spread, 0.03) {
			return rate
		}
	}
	return 0
}

// shareTime gives all sources the time of the longest, as a whole number of every clock's ticks.
func (p *rtpPlanner) shareTime(sources []rtpSource) *stream.Clock {
	var (
		common   uint64  // divides every known rate
		longest  float64 // in seconds
		measured float64 // the ns that this took in the capture
	)
	for _, s := range sources {
		seconds := float64(s.ticks) * s.measured / 1e9
		if common = stream.GCD(common, s.rate); s.rate != 0 {
			seconds = float64(s.ticks) / float64(s.rate)
		}
		if seconds > longest {
			longest, measured = seconds, float64(s.ticks)*s.measured
		}
	}
	// Sources that follow one another take longer together than any does alone.
	if whole := float64(p.last - p.first); len(sources) > 1 && measured > 0 && whole > 1.1*measured {
		longest, measured = longest*whole/measured, whole
	}
	clock := &stream.Clock{Measured: measured}
	if common != 0 {
		clock.Tick, clock.Ticks = big.NewRat(1, int64(common)), uint64(math.Ceil(longest*float64(common)-1e-6))
		longest = float64(clock.Ticks) / float64(common)
	}
	for i := range sources {
		if s := &sources[i]; s.rate != 0 {
			s.ticks = clock.Ticks * (s.rate / common)
		} else if s.measured > 0 {
			s.ticks = max(s.ticks, uint64(math.Round(longest*1e9/s.measured)))
		}
	}
	return clock
}
