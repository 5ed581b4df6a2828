package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	psrHeaderSize, psrMagic = 96, 0xBEADFEED
	psrTimeOffset           = 8   // attoseconds in 8 bytes, then seconds in 4
	mostMerged              = 128 // datagrams in one record, as Linux's offloads merge them
	attosecondsPerSecond    = 1_000_000_000_000_000_000
)

// psr is what the SKA's beamformers send to pulsar timing and search. Nothing
// in a packet tells the revision that has attoseconds and seconds from the one
// that counts samples, so the time advances only if the rule names the first.
type psr struct {
	attoseconds bool
	now         bool   // stamp it with the present
	step        uint64 // attoseconds from one packet to the next; 0 to infer it
}

func parsePSR(options string) (stream.Format, error) {
	var p psr
	err := stream.Options{"attoseconds": stream.Switch(&p.attoseconds), "now": stream.Switch(&p.now), "step": stream.Positive(&p.step, math.MaxUint64)}.Parse(options)
	if p.attoseconds = p.attoseconds || p.now; err == nil && p.step != 0 && !p.attoseconds {
		err = errors.New("step is for the time fields: write psr:attoseconds,step=N")
	}
	return p, err
}

func (psr) String() string { return "PSR" }

func (psr) Recognises(payload []byte) bool {
	return len(payload) >= psrHeaderSize && binary.LittleEndian.Uint32(payload[60:]) == psrMagic
}

func (p psr) Read(payload []byte) (stream.Header, bool) {
	if !p.Recognises(payload) {
		return stream.Header{}, false
	}
	beam, channel, destination := binary.LittleEndian.Uint16(payload[58:]), binary.LittleEndian.Uint32(payload[48:]), payload[64]
	return stream.Header{
		ID:    stream.Identity{uint64(beam), uint64(channel), uint64(destination)},
		Count: binary.LittleEndian.Uint64(payload), Bits: 64,
	}, true
}

func (p psr) ReadTime(payload []byte) (stream.Header, bool) { return p.Read(payload) }

func (psr) SourceFields() []string { return []string{"beam", "channel"} }

func (p psr) SourceField(payload []byte, name string) (stream.Field, bool) {
	if name == "beam" {
		return stream.Field{Offset: 58, Width: 2, LittleEndian: true}, p.Recognises(payload)
	}
	return stream.Field{Offset: 48, Width: 4, LittleEndian: true}, p.Recognises(payload)
}

// Follow moves the first frequency with the first channel.
func (p psr) Follow(payload []byte, name string, change uint64) {
	if name == "channel" && p.Recognises(payload) {
		spacing := uint64(binary.LittleEndian.Uint32(payload[20:]))
		stream.AddLittleEndian(payload[24:32], change*spacing)
	}
}

func (p psr) HeaderSize(payload []byte) int {
	if !p.Recognises(payload) {
		return 0
	}
	return psrHeaderSize
}

func (psr) Describe(payload []byte, details *stream.Details) {
	details.SamplesPerCount = float64(binary.LittleEndian.Uint16(payload[56:]))
}

func (p psr) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	if p.attoseconds {
		return append(fields, stream.Range{From: 0, To: psrTimeOffset + 12})
	}
	return append(fields, stream.Range{From: 0, To: 8})
}

// FirstLength tries each size that divides the payload: the header states none.
func (p psr) FirstLength(payload []byte) int {
	if !p.Recognises(payload) {
		return len(payload)
	}
	for parts := min(len(payload)/psrHeaderSize, mostMerged); parts > 1; parts-- {
		if size := len(payload) / parts; size*parts == len(payload) && p.Recognises(payload[size:]) {
			return size
		}
	}
	return len(payload)
}

func (psr) Numbering() stream.Numbering {
	return stream.Numbering{Step: 1, Label: func(id stream.Identity) string { return fmt.Sprintf(" beam %d channel %d", id[0], id[1]) }}
}

var psrTimeFields = &stream.Encoding{Add: func(e *stream.Edit, field []byte, passes uint64) {
	attoseconds, seconds := e.Carry(binary.LittleEndian.Uint64(field), passes)
	binary.LittleEndian.PutUint64(field, attoseconds)
	stream.AddLittleEndian(field[8:], seconds)
}}

func (p psr) NewChecker() stream.RuleChecker { return stream.NewNumberedChecker(p) }
func (p psr) NewPlanner() stream.RulePlanner {
	return &psrPlanner{FramePlanner: stream.NewFramePlanner(p), rule: p}
}

type psrTime struct{ seconds, attoseconds uint64 }

type psrPlanner struct {
	stream.FramePlanner
	rule     psr
	times    []stream.Ends[psrTime]
	notATime bool
}

func (p *psrPlanner) Observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.Format.Read(d.Payload)
	if !ok {
		return false
	}
	if f := p.Table.Observe(d, &h); f != nil {
		field := d.Payload[psrTimeOffset:]
		at := psrTime{uint64(binary.LittleEndian.Uint32(field[8:])), binary.LittleEndian.Uint64(field)}
		p.times = stream.NoteEnds(p.times, f, h.Count, at)
		p.notATime = p.notATime || at.attoseconds >= attosecondsPerSecond
	}
	return true
}

func (p *psrPlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	if p.rule.attoseconds && p.notATime {
		return nil, errors.New("bytes 8 to 15 are not attoseconds, so this is another revision; pass psr, which advances only the sequence number")
	}
	threads, err := p.Threads()
	if err != nil {
		return nil, err
	}
	longest := map[uint64]*stream.Thread{} // by clock: it measures the packet interval best
	for _, t := range threads {
		if best := longest[t.Window.Clock]; best == nil || t.Span() > best.Span() {
			longest[t.Window.Clock] = t
		}
	}
	for _, t := range threads {
		t.Edits = []stream.Edit{{Encoding: stream.LittleEndian, Width: 8, Step: t.Frames()}}
		t.Step = fmt.Sprintf("each pass adds %d to the sequence number", t.Frames())
		if !p.rule.attoseconds {
			t.Step += "; the time stays (see psr:attoseconds)"
			continue
		}
		interval, err := p.interval(longest[t.Window.Clock])
		if err != nil {
			return nil, err
		}
		e := psrTimeEdit(interval, t.Frames())
		t.Edits = append(t.Edits, e)
		t.Step += fmt.Sprintf(" and %d.%018d s to the time", e.Step, e.Fraction)
	}
	plan := p.Finish(threads, meter)
	switch {
	case p.rule.now && (len(longest) > 1 || !p.Shared.Together):
		return nil, stream.ErrClocksDiffer
	case p.rule.attoseconds && len(longest) == 1:
		lead := longest[threads[0].Window.Clock]
		interval, _ := p.interval(lead) // it has passed above
		if plan.Clock.Tick = new(big.Rat).Quo(interval, big.NewRat(attosecondsPerSecond, 1)); p.rule.now {
			p.stampPresent(plan.Clock, threads, lead, interval)
		}
	}
	return plan, nil
}

// interval is the attoseconds from one of the thread's packets to the next.
func (p *psrPlanner) interval(t *stream.Thread) (*big.Rat, error) {
	if p.rule.step != 0 {
		return stream.Fraction(p.rule.step, 1), nil
	}
	times := stream.EndsOf(p.times, &t.Series)
	elapsed := big.NewInt(stream.Difference(times.High.seconds, times.Low.seconds, 32))
	elapsed.Mul(elapsed, big.NewInt(attosecondsPerSecond)).Add(elapsed, big.NewInt(int64(times.High.attoseconds-times.Low.attoseconds)))
	if t.Span() == 0 || elapsed.Sign() <= 0 {
		return nil, fmt.Errorf("%s: the time does not move in the capture; pass psr:attoseconds,step=N, the attoseconds between packets", p.Table.Name(&t.Series))
	}
	interval := new(big.Rat).SetFrac(elapsed, new(big.Int).SetUint64(t.Span()))
	if p.rule.now { // a fraction would be rounded in each of very many units
		interval.SetInt(stream.Ceiling(interval))
	}
	return interval, nil
}

// psrTimeEdit adds the time that so many packets take.
func psrTimeEdit(interval *big.Rat, packets uint64) stream.Edit {
	exact := new(big.Rat).Mul(interval, stream.Fraction(packets, 1))
	exact.Add(exact, big.NewRat(1, 2))
	seconds, fraction := new(big.Int).DivMod(new(big.Int).Div(exact.Num(), exact.Denom()), big.NewInt(attosecondsPerSecond), new(big.Int))
	return stream.Edit{Encoding: psrTimeFields, Offset: psrTimeOffset, Width: 12, Period: 1,
		Step: seconds.Uint64(), Fraction: fraction.Uint64(), Modulus: attosecondsPerSecond}
}

// stampPresent moves the stream on by whole packets, as if its scan had lasted until now.
// The seconds are taken to be Unix time.
func (p *psrPlanner) stampPresent(clock *stream.Clock, threads []*stream.Thread, lead *stream.Thread, interval *big.Rat) {
	low, packets := stream.EndsOf(p.times, &lead.Series).Low, stream.Difference(lead.CountAt(p.Shared.First), lead.Count(lead.Low), 64)
	first := new(big.Rat).Mul(clock.Tick, big.NewRat(packets, 1))
	first.Add(first, stream.Fraction(low.seconds, 1)).Add(first, stream.Fraction(low.attoseconds, attosecondsPerSecond))
	clock.Stamped, clock.Epoch = true, func(time.Time) *big.Rat { return first }
	for _, t := range threads {
		t.Edits = append(t.Edits, stream.Edit{When: stream.EachUnit, Encoding: stream.LittleEndian, Width: 8, Step: 1}, psrTimeEdit(interval, 1).On(stream.EachUnit))
	}
}
