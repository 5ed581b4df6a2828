package format

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	vdifSecondBits, vdifFrameBits = 30, 24
	vtpSize                       = 8 // the sequence number that VTP puts before a frame
)

// vdif is the VLBI Data Interchange Format: little-endian words, one frame in a datagram.
type vdif struct {
	fps uint64
	now bool // stamp it with the present
}

func parseVDIF(options string) (stream.Format, error) {
	var v vdif
	err := stream.Options{"fps": stream.Positive(&v.fps, 1<<vdifFrameBits), "now": stream.Switch(&v.now)}.Parse(options)
	return v, err
}

func (vdif) String() string    { return "VDIF" }
func (vdif) SplitName() string { return "vdif" }
func (vdif) HasNoMagicNumber() {}

// vdifLength is the length that a header at start claims for the datagram, or 0.
func vdifLength(payload []byte, start int) int {
	if len(payload) < start+16 {
		return 0
	}
	headerSize := 32
	if legacy := payload[start+3]&0x40 != 0; legacy {
		headerSize = 16
	}
	length := 8 * int(stream.LowBits(uint64(binary.LittleEndian.Uint32(payload[start+8:])), 24))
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

func (v vdif) Read(payload []byte) (stream.Header, bool) {
	start, ok := vdifStart(payload)
	if !ok {
		return stream.Header{}, false
	}
	frame := payload[start:]
	seconds := stream.LowBits(uint64(binary.LittleEndian.Uint32(frame)), vdifSecondBits)
	number := stream.LowBits(uint64(binary.LittleEndian.Uint32(frame[4:])), vdifFrameBits)
	station, thread := binary.LittleEndian.Uint16(frame[12:]), binary.LittleEndian.Uint16(frame[14:])&0x3ff
	return stream.Header{
		ID:    stream.Identity{uint64(station)<<16 | uint64(thread), uint64(start)},
		Count: seconds<<vdifFrameBits | number, Bits: vdifSecondBits + vdifFrameBits,
		Start: start, Rate: stream.FrameRate{Frames: v.fps},
	}, true
}

func (v vdif) ReadTime(payload []byte) (stream.Header, bool) { return v.Read(payload) }

func (vdif) SourceFields() []string { return []string{"station", "thread"} }

func (vdif) SourceField(payload []byte, name string) (stream.Field, bool) {
	start, ok := vdifStart(payload)
	if name == "station" {
		return stream.Field{Offset: start + 12, Width: 2, LittleEndian: true}, ok
	}
	return stream.Field{Offset: start + 14, Width: 2, LittleEndian: true, Bits: 10}, ok
}

func (vdif) SerialField(payload []byte) (stream.Field, bool) {
	start, _ := vdifStart(payload)
	return stream.Field{Width: vtpSize, LittleEndian: true}, start == vtpSize
}

func (vdif) HeaderSize(payload []byte) int {
	start, ok := vdifStart(payload)
	if !ok {
		return 0
	}
	legacy := int(payload[start+3] >> 6 & 1)
	return start + 32 - 16*legacy
}

func (v vdif) Describe(payload []byte, details *stream.Details) {
	start, _ := vdifStart(payload)
	frame := payload[start:]
	channels, bits, parts := uint64(1)<<(frame[11]&31), uint64(frame[15]>>2&31+1), uint64(frame[15]>>7+1)
	details.SamplesPerCount = float64(8*(len(payload)-v.HeaderSize(payload))) / float64(channels*bits*parts)
}

func (vdif) Recognises(payload []byte) bool {
	_, ok := vdifStart(payload)
	return ok
}

func (vdif) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	start, _ := vdifStart(payload)
	return append(fields, stream.Range{From: 0, To: uint64(start) + 8})
}

func (v vdif) FirstLength(payload []byte) int {
	for _, start := range [...]int{0, vtpSize} {
		length := vdifLength(payload, start)
		if length == 0 || length >= len(payload) || vdifLength(payload[length:], start) != length {
			continue
		}
		frame, next := payload[start:], payload[length+start:]
		sameEpoch, filler := frame[7] == next[7], bytes.Equal(frame[:8], frame[8:16])
		if sameEpoch && !filler && !v.Recognises(payload) {
			return length
		}
	}
	return len(payload)
}

func (vdif) Numbering() stream.Numbering {
	return stream.Numbering{Step: 1, FrameBits: vdifFrameBits, RateOption: "vdif:fps=N", Label: stationAndThread}
}

func stationAndThread(id stream.Identity) string {
	return fmt.Sprintf(" station %d thread %d", id[0]>>16, id[0]&0xffff)
}

var vdifTime = &stream.Encoding{Add: func(e *stream.Edit, field []byte, passes uint64) {
	const secondMask, frameMask = 1<<vdifSecondBits - 1, 1<<vdifFrameBits - 1
	first, second := binary.LittleEndian.Uint32(field), binary.LittleEndian.Uint32(field[4:])
	frame, seconds := e.Carry(uint64(second&frameMask), passes)
	binary.LittleEndian.PutUint32(field, first&^secondMask|(first+uint32(seconds))&secondMask)
	binary.LittleEndian.PutUint32(field[4:], second&^frameMask|uint32(frame))
}}

var vdifLayout = timeLayout{vdifTime, stream.Field{Width: 4, LittleEndian: true, Bits: vdifSecondBits}, stream.Field{Offset: 7, Width: 1, Bits: 6}}

func (v vdif) NewChecker() stream.RuleChecker { return stream.NewNumberedChecker(v) }

func (v vdif) NewPlanner() stream.RulePlanner {
	return &vdifPlanner{FramePlanner: stream.NewFramePlanner(v), now: v.now, vtp: stream.NewTable(stream.Numbering{Step: 1})}
}

type vdifPlanner struct {
	stream.FramePlanner
	now     bool
	vtp     *stream.Table
	vtpEnds []stream.Ends[uint64]
}

func (p *vdifPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	if f := p.Table.Observe(d, &h); f != nil {
		number := binary.LittleEndian.Uint64(d.Payload)
		p.vtpEnds = stream.NoteEnds(p.vtpEnds, f, h.Count, number)
		if h.Start == vtpSize {
			p.vtp.Observe(d, &stream.Header{Count: number, Bits: 64})
		}
	}
	return true
}

func (p *vdifPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	threads, err := p.Threads()
	if err != nil {
		return nil, err
	}
	counters := p.vtp.Series(stream.JoinIfNoWorse)
	counterOf := map[stream.Key]int{}
	for i, counter := range counters {
		for _, f := range counter.Substreams {
			counterOf[f.Key] = i
		}
	}
	sharing := make([][]*stream.Thread, len(counters))
	for _, t := range threads {
		t.Edits = []stream.Edit{t.TimeEdit(vdifTime, t.Window.Span)}
		t.Step = fmt.Sprintf("each pass adds %s, at %d a second", units.Count(t.Frames(), "frame"), t.Rate.Frames)
		if f := t.Substreams[0]; f.Start == vtpSize {
			i := counterOf[stream.Key{Flow: f.Key.Flow}]
			sharing[i] = append(sharing[i], t)
		}
	}
	for i, threads := range sharing {
		if p.lostEndOfSecond(threads) {
			return nil, fmt.Errorf("%s: the frame rate is not known, as the VTP counter shows that the last frames of a second were lost; pass %s",
				p.Table.Name(&threads[0].Series), p.Table.RateOption)
		}
		step := p.vtpStep(&counters[i], threads)
		for _, t := range threads {
			t.Edits = append(t.Edits, stream.Edit{Encoding: stream.LittleEndian, Width: vtpSize, Step: step})
			t.Step += fmt.Sprintf(", and %d to the VTP counter", step)
			if p.now { // so that it does not fall back from one run to the next
				perUnit := (step*p.Shared.Unit + t.Window.Span - 1) / t.Window.Span
				t.Edits = append(t.Edits, stream.Edit{When: stream.EachUnit, Encoding: stream.LittleEndian, Width: vtpSize, Step: perUnit})
			}
		}
	}
	plan := p.Finish(threads, meter)
	if p.now {
		err = vdifLayout.stampPresent(&p.FramePlanner, threads, plan.Clock)
	}
	return plan, err
}

// lostEndOfSecond reports whether threads that share a VTP counter were inferred
// too low a rate: it counts a few more frames of each than that rate has room
// for. A thread that was not captured would make it many more.
func (p *vdifPlanner) lostEndOfSecond(threads []*stream.Thread) bool {
	for _, t := range threads {
		frames, vtp := p.Table.StepsBetween(&t.Series, t.Low, t.High), stream.EndsOf(p.vtpEnds, &t.Series)
		surplus := stream.Excess(vtp.High-vtp.Low, frames*uint64(len(threads)))
		if t.Substreams[0].Rate.Frames != 0 || !p.Table.CrossesPeriod(t.Sequence) || surplus < uint64(len(threads)) || surplus > frames/2 {
			return false
		}
	}
	return len(threads) > 0
}

// vtpStep is how far a live sender's counter moves in the time of one pass.
func (p *vdifPlanner) vtpStep(counter *stream.Series, threads []*stream.Thread) uint64 {
	var kept, lost, counted, elapsed uint64
	for _, t := range threads {
		frames := p.Table.StepsBetween(&t.Series, t.Low, t.High)
		kept += min(frames+1, t.Frames())
		lost += t.Missing + 1
		vtp := stream.EndsOf(p.vtpEnds, &t.Series)
		counted += vtp.High - vtp.Low
		elapsed += frames
	}
	if elapsed == 0 || counter.Missing <= lost && counter.Duplicated <= counter.Distinct/8 {
		return kept
	}
	// The counter also numbers threads that were not captured, or each has its own.
	return max(stream.RoundedQuotient(counted, elapsed), 1) * threads[0].Frames()
}
