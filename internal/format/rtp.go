package format

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

const rtpHeaderSize = 12

// rtp is the Real-time Transport Protocol.
type rtp struct{ step uint64 } // from one timestamp to the next; 0 to infer it

func parseRTP(options string) (stream.Format, error) {
	var r rtp
	err := stream.Options{"step": stream.Positive(&r.step, math.MaxInt32)}.Parse(options)
	return r, err
}

func (rtp) String() string { return "RTP" }

// Recognises lets a quarter of random payloads pass. Only a source's sequence
// numbers show that it is RTP.
func (rtp) Recognises(payload []byte) bool {
	if len(payload) < rtpHeaderSize || payload[0]>>6 != 2 {
		return false
	}
	isRTCP := payload[1] >= 192 && payload[1] <= 223
	return !isRTCP && len(payload) >= rtpHeaderSize+4*int(payload[0]&15)
}

func (r rtp) Read(payload []byte) (stream.Header, bool) {
	if !r.Recognises(payload) {
		return stream.Header{}, false
	}
	ssrc := binary.BigEndian.Uint32(payload[8:])
	return stream.Header{ID: stream.Identity{uint64(ssrc)}, Count: uint64(binary.BigEndian.Uint16(payload[2:])), Bits: 16}, true
}

func (rtp) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	return append(fields, stream.Range{From: 2, To: 8})
}

// SearchFirstLength looks for the source's next packet within the payload.
func (r rtp) SearchFirstLength(payload []byte) int {
	h, ok := r.Read(payload)
	if !ok {
		return len(payload)
	}
	if at := bytes.Index(payload[rtpHeaderSize:], payload[8:rtpHeaderSize]); at >= 8 {
		size := rtpHeaderSize + at - 8
		if next, ok := r.Read(payload[size:]); ok && stream.Difference(next.Count, h.Count, 16) == 1 {
			return size
		}
	}
	return len(payload)
}

func (rtp) Numbering() stream.Numbering {
	return stream.Numbering{Step: 1, MustRunOn: true, Label: func(id stream.Identity) string { return fmt.Sprintf(" SSRC 0x%08x", id[0]) }}
}

func (r rtp) NewChecker() stream.RuleChecker { return stream.NewNumberedChecker(r) }

func (r rtp) NewPlanner() stream.RulePlanner {
	return &rtpPlanner{rule: r, numbers: stream.NewTable(r.Numbering()), times: stream.NewTable(stream.Numbering{})}
}

// An rtpPlanner has the same substreams in both its tables.
type rtpPlanner struct {
	rule           rtp
	numbers, times *stream.Table
}

func (p *rtpPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.Read(d.Payload)
	if ok {
		p.numbers.Observe(d, &h)
		p.times.Observe(d, &stream.Header{ID: h.ID, Count: uint64(binary.BigEndian.Uint32(d.Payload[4:])), Bits: 32})
	}
	return ok
}

func (p *rtpPlanner) Plan() (*stream.RulePlan, error) {
	plan := stream.NewSeriesPlan(p.rule, p.numbers)
	var packets, strays uint64
	for _, s := range p.numbers.Series(stream.JoinIfNoWorse) {
		packets += s.Counts().Packets
		if !s.RunsOn() && (p.rule.step == 0 || s.Distinct > 1) {
			strays += s.Counts().Packets
			continue
		}
		times := &p.times.Substreams[s.Substreams[0].Index].Sequence
		if len(s.Substreams) > 1 {
			times = &p.times.Substreams[s.Substreams[0].Index].Family.Joined
		}
		stride := p.rule.step
		switch {
		case stride != 0:
		case times.Even():
			stride = times.Stride
		case times.Distinct > 1: // a frame need not last a whole number of ticks
			stride = stream.RoundedQuotient(times.Span(), times.Distinct-1)
		default:
			return nil, fmt.Errorf("%s: all packets have one timestamp; pass rtp:step=N, the ticks from one to the next", p.numbers.Name(&s))
		}
		numberStep, timeStep := s.Span()+1, times.Span()+stride
		plan.Add(&s, fmt.Sprintf("each pass adds %d to the sequence number and %d to the timestamp", numberStep, timeStep),
			stream.Edit{Encoding: stream.BigEndian, Offset: 2, Width: 2, Step: numberStep}, stream.Edit{Encoding: stream.BigEndian, Offset: 4, Width: 4, Step: timeStep})
	}
	switch {
	case packets == 1 && strays == 1:
		return nil, errors.New("one packet shows no step; pass rtp:step=N, the ticks from one timestamp to the next")
	case 2*strays > packets:
		return nil, errors.New("the payloads are not RTP, as their sequence numbers do not count up; `udpreplay info` suggests a rule")
	}
	return plan.Finish(strays)
}
