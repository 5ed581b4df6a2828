package stream

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	vdifSecondBits, vdifFrameBits = 30, 24
	vtpSize                       = 8 // the sequence number that VTP puts before a frame
)

// vdif is the VLBI Data Interchange Format: little-endian words, one frame in a datagram.
type vdif struct{ fps uint64 }

func parseVDIF(options string) (format, error) {
	var v vdif
	err := optionSet{"fps": positive(&v.fps, 1<<vdifFrameBits)}.parse(options)
	return v, err
}

func (vdif) String() string { return "VDIF" }

// vdifLength is the length that a header at start claims for the datagram, or 0.
func vdifLength(payload []byte, start int) int {
	if len(payload) < start+16 {
		return 0
	}
	headerSize := 32
	if legacy := payload[start+3]&0x40 != 0; legacy {
		headerSize = 16
	}
	length := 8 * int(lowBits(uint64(binary.LittleEndian.Uint32(payload[start+8:])), 24))
	if length <= headerSize {
		return 0
	}
	return start + length
}

// vdifStart has no magic number to go by: the length field must fit, with or
// without VTP. Both fit for one second in 194 days, when the seconds read as a
// length. Byte 7 then decides: it is an epoch, or the top of a VTP counter.
func vdifStart(payload []byte) (start int, ok bool) {
	if len(payload) == 0 {
		return 0, false
	}
	plain := vdifLength(payload, 0) == len(payload)
	if vdifLength(payload, vtpSize) == len(payload) && (!plain || payload[7] == 0 || payload[7] > 63) {
		return vtpSize, true
	}
	return 0, plain
}

func (v vdif) read(payload []byte) (header, bool) {
	start, ok := vdifStart(payload)
	if !ok {
		return header{}, false
	}
	frame := payload[start:]
	seconds := lowBits(uint64(binary.LittleEndian.Uint32(frame)), vdifSecondBits)
	number := lowBits(uint64(binary.LittleEndian.Uint32(frame[4:])), vdifFrameBits)
	station, thread := binary.LittleEndian.Uint16(frame[12:]), binary.LittleEndian.Uint16(frame[14:])&0x3ff
	return header{
		id:    identity{uint64(station)<<16 | uint64(thread), uint64(start)},
		count: seconds<<vdifFrameBits | number, bits: vdifSecondBits + vdifFrameBits,
		start: start, rate: frameRate{frames: v.fps},
	}, true
}

func (vdif) recognises(payload []byte) bool {
	_, ok := vdifStart(payload)
	return ok
}

func (vdif) appendFields(fields []area, payload []byte) []area {
	start, _ := vdifStart(payload)
	return append(fields, area{0, uint64(start) + 8})
}

func (v vdif) firstLength(payload []byte) int {
	for _, start := range [...]int{0, vtpSize} {
		length := vdifLength(payload, start)
		if length == 0 || length >= len(payload) || vdifLength(payload[length:], start) != length {
			continue
		}
		frame, next := payload[start:], payload[length+start:]
		sameEpoch, filler := frame[7] == next[7], bytes.Equal(frame[:8], frame[8:16])
		if sameEpoch && !filler && !v.recognises(payload) {
			return length
		}
	}
	return len(payload)
}

func (vdif) numbering() numbering {
	return numbering{step: 1, frameBits: vdifFrameBits, rateOption: "vdif:fps=N", label: stationAndThread}
}

func stationAndThread(id identity) string {
	return fmt.Sprintf(" station %d thread %d", id[0]>>16, id[0]&0xffff)
}

func advanceVDIFTime(e *edit, field []byte, passes uint64) {
	const secondMask, frameMask = 1<<vdifSecondBits - 1, 1<<vdifFrameBits - 1
	first, second := binary.LittleEndian.Uint32(field), binary.LittleEndian.Uint32(field[4:])
	frame, seconds := e.carry(uint64(second&frameMask), passes)
	binary.LittleEndian.PutUint32(field, first&^secondMask|(first+uint32(seconds))&secondMask)
	binary.LittleEndian.PutUint32(field[4:], second&^frameMask|uint32(frame))
}

func (v vdif) newChecker() checker { return newNumberedChecker(v) }

func (v vdif) newPlanner() planner {
	return &vdifPlanner{framePlanner: newFramePlanner(v), vtp: newFlowTable(numbering{step: 1})}
}

type vdifPlanner struct {
	framePlanner
	vtp     *flowTable
	vtpEnds []ends[uint64]
}

func (p *vdifPlanner) observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.format.read(d.Payload)
	if !ok {
		return false
	}
	if f := p.table.observe(d, &h); f != nil {
		number := binary.LittleEndian.Uint64(d.Payload)
		p.vtpEnds = noteEnds(p.vtpEnds, f, h.count, number)
		if h.start == vtpSize {
			p.vtp.observe(d, &header{count: number, bits: 64})
		}
	}
	return true
}

func (p *vdifPlanner) plan() (*rulePlan, error) {
	threads, err := p.threads()
	if err != nil {
		return nil, err
	}
	counters := p.vtp.sources(joinIfNoWorse)
	counterOf := map[flowKey]int{}
	for i, counter := range counters {
		for _, f := range counter.flows {
			counterOf[f.key] = i
		}
	}
	sharing := make([][]*thread, len(counters))
	for _, t := range threads {
		t.edits[0] = t.timeEdit(vdifTimeEdit)
		t.step = fmt.Sprintf("each pass adds %s, at %d a second", units.Count(t.frames(), "frame"), t.rate.frames)
		if f := t.flows[0]; f.start == vtpSize {
			i := counterOf[flowKey{src: f.key.src, dst: f.key.dst}]
			sharing[i] = append(sharing[i], t)
		}
	}
	for i, threads := range sharing {
		if p.lostEndOfSecond(threads) {
			return nil, fmt.Errorf("%s: the frame rate is not known, as the VTP counter shows that the last frames of a second were lost; pass %s",
				p.table.name(&threads[0].source), p.table.rateOption)
		}
		step := p.vtpStep(&counters[i], threads)
		for _, t := range threads {
			t.edits[1] = edit{kind: littleEndianEdit, width: vtpSize, step: step}
			t.step += fmt.Sprintf(", and %d to the VTP counter", step)
		}
	}
	return p.finish(threads), nil
}

// lostEndOfSecond reports whether threads that share a VTP counter were inferred
// too low a rate: it counts a few more frames of each than that rate has room
// for. A thread that was not captured would make it many more.
func (p *vdifPlanner) lostEndOfSecond(threads []*thread) bool {
	for _, t := range threads {
		frames, vtp := p.table.stepsBetween(&t.source, t.low, t.high), endsOf(p.vtpEnds, &t.source)
		surplus := excess(vtp.high-vtp.low, frames*uint64(len(threads)))
		if t.flows[0].rate.frames != 0 || !p.table.crossesPeriod(t.sequence) || surplus < uint64(len(threads)) || surplus > frames/2 {
			return false
		}
	}
	return len(threads) > 0
}

// vtpStep is how far a live sender's counter moves in the time of one pass.
func (p *vdifPlanner) vtpStep(counter *source, threads []*thread) uint64 {
	var kept, lost, counted, elapsed uint64
	for _, t := range threads {
		frames := p.table.stepsBetween(&t.source, t.low, t.high)
		kept += min(frames+1, t.frames())
		lost += t.missing + 1
		vtp := endsOf(p.vtpEnds, &t.source)
		counted += vtp.high - vtp.low
		elapsed += frames
	}
	if elapsed == 0 || counter.missing <= lost && counter.duplicated <= counter.distinct/8 {
		return kept
	}
	// The counter also numbers threads that were not captured, or each has its own.
	return max(roundedQuotient(counted, elapsed), 1) * threads[0].frames()
}
