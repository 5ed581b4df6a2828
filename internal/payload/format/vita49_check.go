package format

import (
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A vitaTrack numbers the packets of one stream. The count has only four bits, so the
// timestamps tell how often it has wrapped.
type vitaTrack struct {
	begun, counts   bool       // counts is false while the count has never changed
	first, last     vitaHeader // by number
	lowest, highest int64
	stride          float64 // the least ticks that one count was seen to take
}

func (t *vitaTrack) number(v vita49, h *vitaHeader) int64 {
	if !t.begun {
		t.begun, t.first, t.last = true, *h, *h
		return 0
	}
	step := int64((h.count - t.last.count) & 15)
	ticks, timed := v.between(&t.last, h)
	if t.counts = t.counts || step != 0; timed && step == 1 && ticks > 0 && (t.stride == 0 || ticks < 0.9*t.stride) {
		t.stride = ticks
	}
	byTime := math.Round(ticks / t.stride)
	switch fine := timed && h.fractionKind != noFraction; {
	case fine && t.stride > 0 && h.isData() && math.Abs(ticks/t.stride-byTime) < 0.125 && int64(byTime)&15 == step:
		step = int64(byTime)
	case timed && ticks > 0 && step == 0: // some senders leave the count at 0
		step = 1
	case timed && ticks > 0:
	case timed && ticks < 0, step > 12:
		step -= 16
	}
	number := t.highest + step
	if number > t.highest {
		t.highest, t.last = number, *h
	} else if number < t.lowest {
		t.lowest, t.first = number, *h
	}
	return number
}

// vitaTracks has a track for each substream of its table.
type vitaTracks struct {
	rule   vita49
	flows  firstFlows
	tracks []vitaTrack
	*stream.Table
}

func (v vita49) newTracks(flows firstFlows) *vitaTracks {
	return &vitaTracks{rule: v, flows: flows, Table: stream.NewTable(stream.Numbering{Step: 1, Label: vitaLabel})}
}

func (t *vitaTracks) Observe(d *pcap.Datagram) bool {
	h, ok := readVITA(d.Payload)
	if !ok {
		return false
	}
	if f := t.Find(t.flows.keyOf(d, h.identity(d.Payload)), 64); f != nil {
		if f.Index == len(t.tracks) {
			t.tracks = append(t.tracks, vitaTrack{})
		}
		t.Add(f, uint64(t.tracks[f.Index].number(t.rule, &h)))
	}
	return true
}

func (t *vitaTracks) Report(visit func(stream.Counts, func() (name, note string))) {
	for _, s := range t.Series(stream.JoinIfNoWorse) {
		visit(s.Counts(), func() (string, string) { return t.Name(&s), "" })
	}
}

func (t *vitaTracks) Unchecked() uint64 { return t.Overflow }
