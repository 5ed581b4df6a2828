package stream

import (
	"strconv"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/pcap"
)

// splitValue is what --split needs for datagrams of that format and size.
func splitValue(f Splitter, size int) string {
	if named, ok := f.(NamedSplitter); ok {
		return named.SplitName()
	}
	return strconv.Itoa(size)
}

// A mergeWitness is a format that can tell where a datagram ends.
type mergeWitness struct {
	Splitter
	format  Format
	guessed bool
	// Payloads of a Guessed format may look merged by chance, so most must fit it.
	merged, single, size int
}

// A MergeDetector notices records that hold several datagrams, as offloads make
// them. It looks at the first few thousand payloads and then at one in 64, so
// it costs next to nothing.
type MergeDetector struct {
	seen  uint64
	split string // once a format with a magic number has shown it

	witnesses []mergeWitness
	searchers []MergeSearcher
	looked    int

	// For unknown formats, the evidence is in the large payloads of one flow.
	flow           frame.Flow
	unit, longest  int // every size is a multiple of unit
	sizes          [3]int
	alike, unalike int // payloads whose start does, and does not, recur at each unit
}

// NewMergeDetector knows the formats of the rules.
func NewMergeDetector(rules []Rule) *MergeDetector {
	m := new(MergeDetector)
	for _, rule := range rules {
		switch f := rule.Format.(type) {
		case Splitter:
			_, guessed := f.(Guessed)
			m.witnesses = append(m.witnesses, mergeWitness{Splitter: f, format: rule.Format, guessed: guessed})
		case MergeSearcher:
			m.searchers = append(m.searchers, f)
		}
	}
	return m
}

// Observe takes the next datagram.
func (m *MergeDetector) Observe(d *pcap.Datagram) {
	m.seen++
	if m.split != "" || m.seen > 4096 && m.seen%64 != 0 {
		return
	}
	m.looked++
	for i := range m.witnesses {
		w := &m.witnesses[i]
		switch size := w.FirstLength(d.Payload); {
		case w.guessed && size < len(d.Payload) && len(d.Payload)%size == 0:
			w.merged, w.size = w.merged+1, size
		case w.guessed && w.format.Recognises(d.Payload):
			w.single++
		case !w.guessed && size < len(d.Payload):
			m.split = splitValue(w.Splitter, size)
			return
		}
	}
	for i := 0; i < len(m.searchers) && m.seen <= 256; i++ {
		if size := m.searchers[i].SearchFirstLength(d.Payload); size < len(d.Payload) {
			m.split = strconv.Itoa(size)
			return
		}
	}
	m.weigh(d)
}

// Split returns the value for --split, or "" if nothing looks merged.
func (m *MergeDetector) Split() string {
	for _, w := range m.witnesses {
		if m.split == "" && w.merged > 0 && 2*(w.merged+w.single) > m.looked {
			return splitValue(w.Splitter, w.size)
		}
	}
	// Sensors send large datagrams with repeating blocks too, but of one size.
	if m.split == "" && m.sizes[len(m.sizes)-1] != 0 && m.longest > jumboPayload &&
		m.unit >= smallestUnit && m.unit <= jumboPayload && m.alike >= 2 && m.alike > 4*m.unalike {
		return strconv.Itoa(m.unit)
	}
	return m.split
}

const smallestUnit, jumboPayload = 256, 9000

func (m *MergeDetector) weigh(d *pcap.Datagram) {
	key, size := frame.Flow{Src: d.Src, Dst: d.Dst}, len(d.Payload)
	if size > jumboPayload && m.longest == 0 {
		m.flow = key
	} else if size < smallestUnit || m.longest == 0 || key != m.flow {
		return
	}
	m.longest = max(m.longest, size)
	for i, known := range m.sizes {
		if known == 0 || known == size {
			m.sizes[i] = size
			break
		}
	}
	if unit := int(GCD(uint64(m.unit), uint64(size))); unit != m.unit {
		m.unit, m.alike, m.unalike = unit, 0, 0
	}
	if m.unit < smallestUnit || size == m.unit {
		return
	}
	// A header recurs at the unit. Constant filler would also recur just beside it.
	atUnit, beside := likeness(d.Payload, d.Payload[m.unit:]), likeness(d.Payload, d.Payload[m.unit+m.unit/2+1:])
	if atUnit >= 4 && atUnit > beside {
		m.alike++
	} else {
		m.unalike++
	}
}

// likeness counts how many of the first 16 bytes are equal.
func likeness(a, b []byte) (equal int) {
	for i := range 16 {
		if a[i] == b[i] {
			equal++
		}
	}
	return equal
}

// MergedWarning tells a user of merged records, and of the value for --split.
func MergedWarning(split string) string {
	return "the capture looks merged by offload, with several datagrams in one record; --split " + split + " cuts them apart"
}
