package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/pcap"
)

const rtpHeaderSize = 12

// rtp is the Real-time Transport Protocol.
type rtp struct{ step uint64 } // from one timestamp to the next; 0 to infer it

func parseRTP(options string) (format, error) {
	var r rtp
	err := optionSet{"step": positive(&r.step, math.MaxInt32)}.parse(options)
	return r, err
}

func (rtp) String() string { return "RTP" }

// recognises lets a quarter of random payloads pass. Only a source's sequence
// numbers show that it is RTP: see runsOn.
func (rtp) recognises(payload []byte) bool {
	if len(payload) < rtpHeaderSize || payload[0]>>6 != 2 {
		return false
	}
	isRTCP := payload[1] >= 192 && payload[1] <= 223
	return !isRTCP && len(payload) >= rtpHeaderSize+4*int(payload[0]&15)
}

// runsOn reports whether a source's numbers count packets, though some be lost.
func runsOn(s *source) bool { return s.distinct > 1 && s.missing <= 4*s.distinct }

func (r rtp) read(payload []byte) (header, bool) {
	if !r.recognises(payload) {
		return header{}, false
	}
	ssrc := binary.BigEndian.Uint32(payload[8:])
	return header{id: identity{uint64(ssrc)}, count: uint64(binary.BigEndian.Uint16(payload[2:])), bits: 16}, true
}

func (rtp) appendFields(fields []area, _ []byte) []area { return append(fields, area{2, 8}) }

// mergedSize looks for the source's next packet within the payload. That reads
// all of it, so RTP is no splitter.
func (r rtp) mergedSize(payload []byte) int {
	h, ok := r.read(payload)
	if !ok {
		return len(payload)
	}
	if at := bytes.Index(payload[rtpHeaderSize:], payload[8:rtpHeaderSize]); at >= 8 {
		size := rtpHeaderSize + at - 8
		if next, ok := r.read(payload[size:]); ok && difference(next.count, h.count, 16) == 1 {
			return size
		}
	}
	return len(payload)
}

func (rtp) numbering() numbering {
	return numbering{step: 1, label: func(id identity) string { return fmt.Sprintf(" SSRC 0x%08x", id[0]) }}
}

func (r rtp) newChecker() checker { return newNumberedChecker(r) }

func (r rtp) newPlanner() planner {
	return &rtpPlanner{rule: r, numbers: newFlowTable(r.numbering()), times: newFlowTable(numbering{})}
}

// An rtpPlanner has the same flows in both its tables.
type rtpPlanner struct {
	rule           rtp
	numbers, times *flowTable
}

func (p *rtpPlanner) observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.read(d.Payload)
	if ok {
		p.numbers.observe(d, &h)
		p.times.observe(d, &header{id: h.id, count: uint64(binary.BigEndian.Uint32(d.Payload[4:])), bits: 32})
	}
	return ok
}

func (p *rtpPlanner) plan() (*rulePlan, error) {
	plan := newFlowPlan(p.rule, p.numbers)
	var packets, strays uint64
	for _, s := range p.numbers.sources(joinIfNoWorse) {
		packets += s.counts().Packets
		if !runsOn(&s) && (p.rule.step == 0 || s.distinct > 1) {
			strays += s.counts().Packets
			continue
		}
		times := &p.times.flows[s.flows[0].index].sequence
		if len(s.flows) > 1 {
			times = &p.times.flows[s.flows[0].index].family.joined
		}
		stride := p.rule.step
		switch {
		case stride != 0:
		case times.even():
			stride = times.stride
		case times.distinct > 1: // a frame need not last a whole number of ticks
			stride = roundedQuotient(times.span(), times.distinct-1)
		default:
			return nil, fmt.Errorf("%s: all packets have one timestamp; pass rtp:step=N, the ticks from one to the next", p.numbers.name(&s))
		}
		numberStep, timeStep := s.span()+1, times.span()+stride
		plan.add(&s, fmt.Sprintf("each pass adds %d to the sequence number and %d to the timestamp", numberStep, timeStep),
			[2]edit{{kind: bigEndianEdit, offset: 2, width: 2, step: numberStep}, {kind: bigEndianEdit, offset: 4, width: 4, step: timeStep}})
	}
	switch {
	case packets == 1 && strays == 1:
		return nil, errors.New("one packet shows no step; pass rtp:step=N, the ticks from one timestamp to the next")
	case 2*strays > packets:
		return nil, errors.New("the payloads are not RTP, as their sequence numbers do not count up; `udpreplay info` suggests a rule")
	}
	return plan.finish(strays)
}
