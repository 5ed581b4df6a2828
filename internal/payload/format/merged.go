package format

import (
	"encoding/binary"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

var allRules = All()

// SegmentSize is for a payload whose headers prove that offload merged it: it is datagrams of one
// format and that size, of which the last may be shorter. For any other payload it is 0.
func SegmentSize(payload []byte) int {
	for i, rule := range allRules {
		size, known := len(payload), &traits()[i]
		if f, splits := rule.Format.(stream.Splitter); splits {
			size = f.FirstLength(payload)
		} else if known.SearchFirstLength != nil {
			size = known.SearchFirstLength(payload)
		}
		if size < len(payload) && areSegments(rule.Format, known.Follows, payload, size) {
			return size
		}
	}
	return 0
}

func areSegments(f stream.Format, follows func(previous, next []byte) bool, payload []byte, size int) bool {
	splitter, splits := f.(stream.Splitter)
	var previous []byte
	for segment := range slices.Chunk(payload, size) {
		switch {
		case !f.Recognises(segment), splits && splitter.FirstLength(segment) < len(segment):
			return false
		case follows != nil && previous != nil && !follows(previous, segment):
			return false
		}
		previous = segment
	}
	return true
}

// follows wants another frame of the same station and layout, within a second. Short records of
// other data can fit that by chance, and real frames are long.
func (v vdif) follows(previous, next []byte) bool {
	const shortestFrame, threadBits = 256, 0x3ff << 48
	a, _ := v.Read(previous)
	b, _ := v.Read(next)
	layouts := binary.LittleEndian.Uint64(previous[a.Start+8:]) ^ binary.LittleEndian.Uint64(next[b.Start+8:])
	seconds := int64(b.Count>>vdifFrameBits) - int64(a.Count>>vdifFrameBits)
	return len(next) >= shortestFrame && layouts&^threadBits == 0 && stream.Magnitude(seconds) <= 1 && (a.ID != b.ID || a.Count != b.Count)
}

func (r rtp) follows(previous, next []byte) bool {
	a, _ := r.Read(previous)
	b, _ := r.Read(next)
	return a.ID == b.ID && stream.Difference(b.Count, a.Count, 16) == 1
}
