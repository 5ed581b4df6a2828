package identify

import (
	"strconv"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A mergeWitness is a format that can tell where a datagram ends.
type mergeWitness struct {
	stream.Splitter
	hasMagic bool
	// Payloads of a format without that may look merged by chance, so most must fit it.
	merged, single, size int
}

// A MergeDetector notices records that seem to hold several datagrams, and were not split
// while reading. It looks at the first 256 payloads and then at one in 64, so
// it costs next to nothing.
type MergeDetector struct {
	seen  uint64
	split string // once a format with a magic number has shown it

	witnesses []mergeWitness
	searchers []func(payload []byte) int
	looked    int
}

// NewMergeDetector knows the formats of the rules.
func NewMergeDetector(rules []stream.Rule) *MergeDetector {
	m := new(MergeDetector)
	for _, rule := range rules {
		traits := rule.Format.Traits()
		if f, splits := rule.Format.(stream.Splitter); splits {
			m.witnesses = append(m.witnesses, mergeWitness{Splitter: f, hasMagic: traits.HasMagic})
		} else if traits.SearchFirstLength != nil {
			m.searchers = append(m.searchers, traits.SearchFirstLength)
		}
	}
	return m
}

// Observe takes the next datagram.
func (m *MergeDetector) Observe(d *pcap.Datagram) {
	m.seen++
	if m.seen <= 256 || m.seen%64 == 0 {
		m.look(d)
	}
}

func (m *MergeDetector) look(d *pcap.Datagram) {
	if m.split != "" {
		return
	}
	m.looked++
	for i := range m.witnesses {
		w := &m.witnesses[i]
		switch size := w.FirstLength(d.Payload); {
		case !w.hasMagic && size < len(d.Payload) && len(d.Payload)%size == 0:
			w.merged, w.size = w.merged+1, size
		case !w.hasMagic && w.Recognises(d.Payload):
			w.single++
		case w.hasMagic && size < len(d.Payload):
			m.split = stream.SplitValue(w.Splitter, size)
			return
		}
	}
	for i := 0; i < len(m.searchers) && m.seen <= 256; i++ {
		if size := m.searchers[i](d.Payload); size < len(d.Payload) {
			m.split = strconv.Itoa(size)
			return
		}
	}
}

// Split returns the value for --split, or "" if nothing looks merged.
func (m *MergeDetector) Split() string {
	for _, w := range m.witnesses {
		if m.split == "" && w.merged > 0 && 2*(w.merged+w.single) > m.looked {
			return stream.SplitValue(w.Splitter, w.size)
		}
	}
	return m.split
}

// MergedWarning tells a user of merged records, and of the value for --split.
func MergedWarning(split string) string {
	return "the capture looks merged by offload, with several datagrams in one record; --split " + split + " cuts them apart"
}
