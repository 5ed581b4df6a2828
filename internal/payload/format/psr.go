package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	psrHeaderSize, psrMagic = 96, 0xBEADFEED
	pssMagic                = 25146554 // which the pulsar search has in its place
	psrTimeOffset           = 8        // attoseconds in 8 bytes, then seconds in 4
	mostMerged              = 128      // datagrams in one record, as Linux's offloads merge them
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

func parsePSR(options string) (loop.Loopable, error) {
	var p psr
	err := stream.Options{"attoseconds": stream.Switch(&p.attoseconds), "now": stream.Switch(&p.now),
		"step": stream.Positive(&p.step, math.MaxUint64)}.Parse(options)
	p.attoseconds = p.attoseconds || p.now
	if err == nil && p.step != 0 && !p.attoseconds {
		err = errors.New("step is for the time fields: write psr:attoseconds,step=N")
	}
	return p, err
}

func (psr) String() string { return "PSR" }

func (psr) Recognises(payload []byte) bool {
	if len(payload) < psrHeaderSize {
		return false
	}
	magic := binary.LittleEndian.Uint32(payload[60:])
	return magic == psrMagic || magic == pssMagic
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

func (p psr) Traits() stream.Traits {
	return stream.Traits{
		SourceFields: []stream.SourceField{
			{Name: "beam", Find: fixedField(p, stream.Field{Offset: 58, Width: 2, LittleEndian: true})},
			{Name: "channel", Find: fixedField(p, stream.Field{Offset: 48, Width: 4, LittleEndian: true}), Follow: p.followChannel},
		},
		HasMagic: true, TimeOf: p.timeOf,
		HeaderSize: fixedHeader(p, psrHeaderSize),
		Describe: func(payload []byte, details *stream.Details) {
			details.SamplesPerCount = float64(binary.LittleEndian.Uint16(payload[56:]))
		},
	}
}

// followChannel moves the first frequency with the first channel.
func (p psr) followChannel(payload []byte, change uint64) {
	if p.Recognises(payload) {
		spacing := uint64(binary.LittleEndian.Uint32(payload[20:]))
		loop.AddLittleEndian(payload[24:32], change*spacing)
	}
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
	return stream.Numbering{
		CountName: "sequence number", Step: 1, SharesClock: true,
		Label: func(id stream.Identity) string { return fmt.Sprintf(" beam %d channel %d", id[0], id[1]) },
	}
}

var psrTimeFields = &loop.Encoding{Add: func(e *loop.Edit, field []byte, passes uint64) {
	attoseconds, seconds := e.Carry(binary.LittleEndian.Uint64(field), passes)
	binary.LittleEndian.PutUint64(field, attoseconds)
	loop.AddLittleEndian(field[8:], seconds)
}}

func (p psr) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(p, arrivals)
}
