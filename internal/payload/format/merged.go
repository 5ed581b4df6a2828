package format

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// SegmentSize is for a payload whose headers prove that offload merged it: it is datagrams of one
// format and that size, of which the last may be shorter. For any other payload it is 0.
func SegmentSize(payload []byte) int {
	for all, i := known(), 0; i < len(all); i++ {
		size, rule := len(payload), &all[i]
		if f, splits := rule.Format.(stream.Splitter); splits {
			size = f.FirstLength(payload)
		} else if rule.SearchFirstLength != nil {
			size = rule.SearchFirstLength(payload)
		}
		if size < len(payload) && areSegments(rule.Format, rule.Follows, payload, size) {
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

func (r rtp) follows(previous, next []byte) bool {
	a, _ := r.Read(previous)
	b, _ := r.Read(next)
	return a.ID == b.ID && stream.Difference(b.Count, a.Count, 16) == 1
}
