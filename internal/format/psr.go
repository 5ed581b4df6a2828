package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/stream"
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
	step        uint64 // attoseconds from one packet to the next; 0 to infer it
}

func parsePSR(options string) (stream.Format, error) {
	var p psr
	err := stream.Options{
		"attoseconds": func(value string) error {
			if p.attoseconds = true; value != "" {
				return errors.New("takes no value")
			}
			return nil
		},
		"step": stream.Positive(&p.step, math.MaxUint64),
	}.Parse(options)
	if err == nil && p.step != 0 && !p.attoseconds {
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

func (p *psrPlanner) Plan() (*stream.RulePlan, error) {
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
		e, err := p.timeEdit(longest[t.Window.Clock], t.Frames())
		if err != nil {
			return nil, err
		}
		t.Edits = append(t.Edits, e)
		t.Step += fmt.Sprintf(" and %d.%018d s to the time", e.Step, e.Fraction)
	}
	return p.Finish(threads), nil
}

// timeEdit adds the time that so many of the thread's packets take.
func (p *psrPlanner) timeEdit(t *stream.Thread, packets uint64) (stream.Edit, error) {
	number := func(n uint64) *big.Int { return new(big.Int).SetUint64(n) }
	elapsed, intervals := number(p.rule.step), uint64(1)
	if p.rule.step == 0 {
		times := stream.EndsOf(p.times, &t.Series)
		elapsed.Mul(big.NewInt(stream.Difference(times.High.seconds, times.Low.seconds, 32)), number(attosecondsPerSecond))
		elapsed.Add(elapsed, big.NewInt(int64(times.High.attoseconds-times.Low.attoseconds)))
		intervals = t.Span()
	}
	if intervals == 0 || elapsed.Sign() <= 0 {
		return stream.Edit{}, fmt.Errorf("%s: the time does not move in the capture; pass psr:attoseconds,step=N, the attoseconds between packets", p.Table.Name(&t.Series))
	}
	elapsed.Mul(elapsed, number(packets)).Add(elapsed, number(intervals/2)).Div(elapsed, number(intervals))
	seconds, fraction := elapsed.DivMod(elapsed, number(attosecondsPerSecond), new(big.Int))
	return stream.Edit{Encoding: psrTimeFields, Offset: psrTimeOffset, Width: 12, Period: 1,
		Step: seconds.Uint64(), Fraction: fraction.Uint64(), Modulus: attosecondsPerSecond}, nil
}
