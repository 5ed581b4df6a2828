package stream

import (
	"fmt"
	"strconv"

	"github.com/udpreplay/udpreplay/pcap"
)

const (
	maxPayload = 65527 // the longest that UDP's length field allows
	mostMerged = 128   // datagrams in one record, as Linux's offloads merge them
)

// ParseSplit reads spead, vdif or a size in bytes. The function that it returns
// gives the length of the first datagram in a merged payload: all of it if it
// does not parse, and never 0 unless the payload is empty.
func ParseSplit(text string) (func(payload []byte) int, error) {
	switch text {
	case "spead":
		return spead{}.firstLength, nil
	case "vdif":
		return vdif{}.firstLength, nil
	}
	var size uint64
	if positive(&size, maxPayload)(text) != nil {
		return nil, fmt.Errorf("want spead, vdif or a size from 1 to %d bytes", maxPayload)
	}
	return func(payload []byte) int { return min(len(payload), int(size)) }, nil
}

// splitValue is what ParseSplit needs for datagrams of that format and size.
func splitValue(f splitter, size int) string {
	switch f.(type) {
	case spead:
		return "spead"
	case vdif:
		return "vdif"
	}
	return strconv.Itoa(size)
}

var splitters = []splitter{spead{}, vdif{}, codif{}, psr{}}

// A MergeDetector notices records that hold several datagrams, as offloads make
// them. It looks at the first few thousand payloads and then at one in 64, so
// it costs next to nothing. The zero value is ready.
type MergeDetector struct {
	seen  uint64
	split string // once a format with a magic number has shown it

	// VDIF has none, so any payload may look merged by chance. Most must fit it.
	vdifMerged, vdifSingle, looked int

	// For unknown formats, the evidence is in the large payloads of one flow.
	flow           flowKey
	unit, longest  int // every size is a multiple of unit
	sizes          [3]int
	alike, unalike int // payloads whose start does, and does not, recur at each unit
}

// Observe takes the next datagram.
func (m *MergeDetector) Observe(d *pcap.Datagram) {
	m.seen++
	if m.split != "" || m.seen > 4096 && m.seen%64 != 0 {
		return
	}
	m.looked++
	for _, f := range splitters {
		size := f.firstLength(d.Payload)
		switch v, isVDIF := f.(vdif); {
		case isVDIF && size < len(d.Payload) && len(d.Payload)%size == 0:
			m.vdifMerged++
		case isVDIF && v.recognises(d.Payload):
			m.vdifSingle++
		case !isVDIF && size < len(d.Payload):
			m.split = splitValue(f, size)
			return
		}
	}
	if m.seen <= 256 {
		if size := (rtp{}).mergedSize(d.Payload); size < len(d.Payload) {
			m.split = strconv.Itoa(size)
			return
		}
	}
	m.weigh(d)
}

// Split returns the value for ParseSplit, or "" if nothing looks merged.
func (m *MergeDetector) Split() string {
	if m.split == "" && m.vdifMerged > 0 && 2*(m.vdifMerged+m.vdifSingle) > m.looked {
		return splitValue(vdif{}, 0)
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
	key, size := flowKey{src: d.Src, dst: d.Dst}, len(d.Payload)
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
	if unit := int(gcd(uint64(m.unit), uint64(size))); unit != m.unit {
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

// MergedWarning tells a user of merged records, and of the value for ParseSplit.
func MergedWarning(split string) string {
	return "the capture looks merged by offload, with several datagrams in one record; --split " + split + " cuts them apart"
}
