package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/udpreplay/udpreplay/pcap"
)

const (
	psrHeaderSize, psrMagic = 96, 0xBEADFEED
	psrTimeOffset           = 8 // attoseconds in 8 bytes, then seconds in 4
	attosecondsPerSecond    = 1_000_000_000_000_000_000
)

// psr is what the SKA's beamformers send to pulsar timing and search. Nothing
// in a packet tells the revision that has attoseconds and seconds from the one
// that counts samples, so the time advances only if the rule names the first.
type psr struct {
	attoseconds bool
	step        uint64 // attoseconds from one packet to the next; 0 to infer it
}

func parsePSR(options string) (format, error) {
	var p psr
	err := optionSet{
		"attoseconds": func(value string) error {
			if p.attoseconds = true; value != "" {
				return errors.New("takes no value")
			}
			return nil
		},
		"step": positive(&p.step, math.MaxUint64),
	}.parse(options)
	if err == nil && p.step != 0 && !p.attoseconds {
		err = errors.New("step is for the time fields: write psr:attoseconds,step=N")
	}
	return p, err
}

func (psr) String() string { return "PSR" }

func (psr) recognises(payload []byte) bool {
	return len(payload) >= psrHeaderSize && binary.LittleEndian.Uint32(payload[60:]) == psrMagic
}

func (p psr) read(payload []byte) (header, bool) {
	if !p.recognises(payload) {
		return header{}, false
	}
	beam, channel, destination := binary.LittleEndian.Uint16(payload[58:]), binary.LittleEndian.Uint32(payload[48:]), payload[64]
	return header{
		id:    identity{uint64(beam), uint64(channel), uint64(destination)},
		count: binary.LittleEndian.Uint64(payload), bits: 64,
	}, true
}

func (p psr) appendFields(fields []area, _ []byte) []area {
	if p.attoseconds {
		return append(fields, area{0, psrTimeOffset + 12})
	}
	return append(fields, area{0, 8})
}

// firstLength tries each size that divides the payload: the header states none.
func (p psr) firstLength(payload []byte) int {
	if !p.recognises(payload) {
		return len(payload)
	}
	for parts := min(len(payload)/psrHeaderSize, mostMerged); parts > 1; parts-- {
		if size := len(payload) / parts; size*parts == len(payload) && p.recognises(payload[size:]) {
			return size
		}
	}
	return len(payload)
}

func (psr) numbering() numbering {
	return numbering{step: 1, label: func(id identity) string { return fmt.Sprintf(" beam %d channel %d", id[0], id[1]) }}
}

func advancePSRTime(e *edit, field []byte, passes uint64) {
	attoseconds, seconds := e.carry(binary.LittleEndian.Uint64(field), passes)
	binary.LittleEndian.PutUint64(field, attoseconds)
	addLittleEndian(field[8:], seconds)
}

func (p psr) newChecker() checker { return newNumberedChecker(p) }
func (p psr) newPlanner() planner { return &psrPlanner{framePlanner: newFramePlanner(p), rule: p} }

type psrTime struct{ seconds, attoseconds uint64 }

type psrPlanner struct {
	framePlanner
	rule     psr
	times    []ends[psrTime]
	notATime bool
}

func (p *psrPlanner) observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.format.read(d.Payload)
	if !ok {
		return false
	}
	if f := p.table.observe(d, &h); f != nil {
		field := d.Payload[psrTimeOffset:]
		at := psrTime{uint64(binary.LittleEndian.Uint32(field[8:])), binary.LittleEndian.Uint64(field)}
		p.times = noteEnds(p.times, f, h.count, at)
		p.notATime = p.notATime || at.attoseconds >= attosecondsPerSecond
	}
	return true
}

func (p *psrPlanner) plan() (*rulePlan, error) {
	if p.rule.attoseconds && p.notATime {
		return nil, errors.New("bytes 8 to 15 are not attoseconds, so this is another revision; pass psr, which advances only the sequence number")
	}
	threads, err := p.threads()
	if err != nil {
		return nil, err
	}
	longest := map[uint64]*thread{} // by clock: it measures the packet interval best
	for _, t := range threads {
		if best := longest[t.window.clock]; best == nil || t.span() > best.span() {
			longest[t.window.clock] = t
		}
	}
	for _, t := range threads {
		t.edits[0] = edit{kind: littleEndianEdit, width: 8, step: t.frames()}
		t.step = fmt.Sprintf("each pass adds %d to the sequence number", t.frames())
		if !p.rule.attoseconds {
			t.step += "; the time stays (see psr:attoseconds)"
			continue
		}
		if t.edits[1], err = p.timeEdit(longest[t.window.clock], t.frames()); err != nil {
			return nil, err
		}
		t.step += fmt.Sprintf(" and %d.%018d s to the time", t.edits[1].step, t.edits[1].fraction)
	}
	return p.finish(threads), nil
}

// timeEdit adds the time that so many of the thread's packets take.
func (p *psrPlanner) timeEdit(t *thread, packets uint64) (edit, error) {
	number := func(n uint64) *big.Int { return new(big.Int).SetUint64(n) }
	elapsed, intervals := number(p.rule.step), uint64(1)
	if p.rule.step == 0 {
		times := endsOf(p.times, &t.source)
		elapsed.Mul(big.NewInt(difference(times.high.seconds, times.low.seconds, 32)), number(attosecondsPerSecond))
		elapsed.Add(elapsed, big.NewInt(int64(times.high.attoseconds-times.low.attoseconds)))
		intervals = t.span()
	}
	if intervals == 0 || elapsed.Sign() <= 0 {
		return edit{}, fmt.Errorf("%s: the time does not move in the capture; pass psr:attoseconds,step=N, the attoseconds between packets", p.table.name(&t.source))
	}
	elapsed.Mul(elapsed, number(packets)).Add(elapsed, number(intervals/2)).Div(elapsed, number(intervals))
	seconds, fraction := elapsed.DivMod(elapsed, number(attosecondsPerSecond), new(big.Int))
	return edit{kind: psrTimeEdit, offset: psrTimeOffset, width: 12, period: 1,
		step: seconds.Uint64(), fraction: fraction.Uint64(), modulus: attosecondsPerSecond}, nil
}
