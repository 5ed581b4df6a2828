package stream

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

const codifHeaderSize, codifSync = 64, 0xFEEDCAFE

// codif is the CSIRO Oversampled Data Interchange Format. Its frame numbers
// return to 0 after a period of whole seconds.
type codif struct{ frames, period uint64 } // these overrule the header

func parseCODIF(options string) (format, error) {
	var c codif
	err := optionSet{"frames": positive(&c.frames, 1<<30), "period": positive(&c.period, math.MaxUint16)}.parse(options)
	return c, err
}

func (codif) String() string { return "CODIF" }

func (codif) recognises(payload []byte) bool {
	return len(payload) >= codifHeaderSize && binary.LittleEndian.Uint32(payload[40:]) == codifSync
}

func codifDataBytes(payload []byte) uint64 {
	return 8 * uint64(binary.LittleEndian.Uint32(payload[28:]))
}

func (c codif) read(payload []byte) (header, bool) {
	if !c.recognises(payload) {
		return header{}, false
	}
	u16 := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint16(payload[offset:])) }
	thread, group, secondary, station := u16(16), u16(18), u16(20), u16(22)
	h := header{
		id: identity{station<<16 | thread, secondary},
		// Some senders number a thread's frames across its groups.
		lane:  uint16(group),
		count: binary.LittleEndian.Uint64(payload), bits: 64,
		rate: frameRate{frames: c.frames, seconds: cmp.Or(c.period, u16(14))},
	}
	sampleBits := uint64(payload[9]) * u16(24)
	if isComplex := payload[10]&4 != 0; isComplex {
		sampleBits *= 2
	}
	if c.frames == 0 && sampleBits != 0 {
		perFrame, perPeriod := 8*codifDataBytes(payload)/sampleBits, binary.LittleEndian.Uint64(payload[32:])
		if perFrame != 0 && perPeriod%perFrame == 0 && perPeriod/perFrame <= math.MaxUint32 {
			h.rate.frames = perPeriod / perFrame
		}
	}
	return h, true
}

func (codif) appendFields(fields []area, _ []byte) []area { return append(fields, area{0, 8}) }

func (c codif) firstLength(payload []byte) int {
	if c.recognises(payload) {
		if length := codifHeaderSize + codifDataBytes(payload); length < uint64(len(payload)) && c.recognises(payload[length:]) {
			return int(length)
		}
	}
	return len(payload)
}

func (codif) numbering() numbering {
	return numbering{step: 1, frameBits: 32, rateOption: "codif:frames=N,period=SECONDS", label: stationAndThread}
}

func advanceCODIFTime(e *edit, field []byte, passes uint64) {
	frame, seconds := e.carry(uint64(binary.LittleEndian.Uint32(field)), passes)
	binary.LittleEndian.PutUint32(field, uint32(frame))
	addLittleEndian(field[4:], seconds)
}

func (c codif) newChecker() checker { return newNumberedChecker(c) }
func (c codif) newPlanner() planner { return &codifPlanner{newFramePlanner(c)} }

type codifPlanner struct{ framePlanner }

func (p *codifPlanner) observe(_ uint64, d *pcap.Datagram) bool {
	h, ok := p.format.read(d.Payload)
	if ok {
		p.table.observe(d, &h)
	}
	return ok
}

func (p *codifPlanner) plan() (*rulePlan, error) {
	threads, err := p.threads()
	if err != nil {
		return nil, err
	}
	for _, t := range threads {
		t.edits[0] = t.timeEdit(codifTimeEdit)
		t.step = fmt.Sprintf("each pass adds %s, at %d in %d s", units.Count(t.frames(), "frame"), t.rate.frames, t.rate.seconds)
	}
	return p.finish(threads), nil
}
