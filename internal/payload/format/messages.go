package format

import (
	"slices"
	"sort"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	// maxMessageGaps is how many of a source's latest gaps a late packet can fill.
	maxMessageGaps = 1024
	// A number that lies this far from the others counts only once the next packet confirms it.
	wildMessages = 1 << 24
)

// A messageCounter numbers messages, not packets: the counter has the number of a packet's
// first message, and a second field says how many it holds.
type messageCounter struct {
	counter
	count stream.Field
}

// A messageSource is the numbers that have come. A position is a number less the first one.
type messageSource struct {
	stream.Key
	stream.Counts
	origin      uint64
	low, end    int64 // positions
	gaps        []messageGap
	messages    uint64
	continuing  uint64 // packets that began where the highest before them ended
	afterWild   uint64
	holdingWild bool
}

type messageGap struct{ from, to int64 }

// messageSources serves both to plan and to check.
type messageSources struct {
	rule           messageCounter
	flows          firstFlows
	byKey          map[stream.Key]*messageSource
	order          []*messageSource
	overflow, wild uint64
}

func (m messageCounter) Read(payload []byte) (stream.Header, bool) {
	h, ok := m.counter.Read(payload)
	if !ok {
		return h, false
	}
	if count := m.count.Get(payload); count != m.count.Most() && count <= maxPayload { // all ones end a MoldUDP session
		h.Messages = uint16(count)
	}
	return h, true
}

func (m messageCounter) Numbering() stream.Numbering {
	numbering := m.counter.Numbering()
	numbering.Step, numbering.CountsMessages = 1, true
	return numbering
}

func (m messageCounter) NewChecker(arrivals *stream.Arrivals) stream.RuleChecker {
	return stream.NewCountChecker(m, arrivals)
}

func (m messageCounter) newSources(flows firstFlows) *messageSources {
	return &messageSources{rule: m, flows: flows, byKey: map[stream.Key]*messageSource{}}
}

func (t *messageSources) sourceOf(d *pcap.Datagram) stream.Key {
	return t.flows.keyOf(d, stream.Identity{t.rule.key.Get(d.Payload)})
}

func (t *messageSources) Observe(d *pcap.Datagram) bool {
	h, ok := t.rule.Read(d.Payload)
	if !ok {
		return false
	}
	count := t.rule.count.Get(d.Payload)
	if count == t.rule.count.Most() || count > maxPayload { // all ones end a MoldUDP session
		count = 0
	}
	key := t.sourceOf(d)
	s := t.byKey[key]
	if s == nil && len(t.order) == stream.MaxSubstreams {
		t.overflow++
		return true
	} else if s == nil {
		s = &messageSource{Key: key, origin: h.Count}
		t.byKey[key], t.order = s, append(t.order, s)
	}
	ahead := stream.Difference(h.Count, s.origin+uint64(s.end), h.Bits)
	confirmed := s.holdingWild && h.Count == s.afterWild && stream.Magnitude(s.end)|stream.Magnitude(ahead) < 1<<60
	if s.holdingWild = stream.Magnitude(ahead) > wildMessages && !confirmed; s.holdingWild {
		s.afterWild = stream.LowBits(h.Count+count, h.Bits)
		t.wild++
		return true
	}
	s.add(s.end+ahead, s.end+ahead+int64(count))
	return true
}

func (s *messageSource) add(from, to int64) {
	if s.Packets++; from == s.end {
		s.continuing++
	}
	late := s.fill(from, to) + max(min(to, s.low)-from, 0)
	fresh := max(to-max(from, s.end), 0)
	switch s.messages += uint64(late + fresh); {
	case late > 0:
		s.Reordered++
	case fresh == 0 && to > from:
		s.Duplicated++
	}
	if from > s.end {
		s.gaps = append(s.gaps, messageGap{s.end, from})
	} else if to < s.low && to > from {
		s.gaps = slices.Insert(s.gaps, 0, messageGap{to, s.low})
	}
	if s.end = max(s.end, to); to > from {
		s.low = min(s.low, from)
	}
	if len(s.gaps) > maxMessageGaps+maxMessageGaps/4 {
		s.gaps = slices.Delete(s.gaps, 0, maxMessageGaps/4)
	}
}

// fill takes a range out of the gaps, and returns how many messages they lose.
func (s *messageSource) fill(from, to int64) (filled int64) {
	i := sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].to > from })
	for from < to && i < len(s.gaps) && s.gaps[i].from < to {
		gap := s.gaps[i]
		filled += min(gap.to, to) - max(gap.from, from)
		s.gaps = slices.Delete(s.gaps, i, i+1)
		for _, rest := range [...]messageGap{{gap.from, from}, {to, gap.to}} {
			if rest.from < rest.to {
				s.gaps = slices.Insert(s.gaps, i, rest)
				i++
			}
		}
	}
	return filled
}

func (t *messageSources) name(s *messageSource) string {
	if label := t.rule.Numbering().Label; label != nil {
		return stream.FlowName(s.Flow) + label(s.ID)
	}
	return stream.FlowName(s.Flow)
}

func (t *messageSources) Report(visit func(stream.Counts, func() (name, note string))) {
	for _, s := range t.order {
		counts := s.Counts
		counts.Missing = stream.Excess(uint64(s.end-s.low), s.messages)
		perPacket := max(float64(s.messages)/float64(s.Packets-s.Duplicated), 1)
		counts.MissingPackets = max(uint64(float64(counts.Missing)/perPacket+0.5), uint64(len(s.gaps)))
		visit(counts, func() (string, string) { return t.name(s), "" })
	}
}

func (t *messageSources) Unchecked() uint64 { return t.overflow + t.wild }
