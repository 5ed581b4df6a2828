package timing

import (
	"math"
	"math/bits"
)

// A gapHistogram has 16 buckets for each power of two of nanoseconds.
type gapHistogram [64 * 16]struct{ count, sum, longest float64 }

func (h *gapHistogram) add(gap int64) {
	shift := max(bits.Len64(uint64(gap))-5, 0)
	b := &h[16*shift+int(gap>>shift)]
	b.count, b.sum, b.longest = b.count+1, b.sum+float64(gap), max(b.longest, float64(gap))
}

// capFor is a length to which the longest gaps can be cut so that they, and one more gap
// of that length, take no more than total.
func (h *gapHistogram) capFor(total float64) float64 {
	longer := 1.0
	for _, b := range h {
		longer += b.count
	}
	for _, b := range h {
		if b.count > 0 && b.sum+b.longest*(longer-b.count) > total {
			return max(total/longer, (total-b.sum)/(longer-b.count))
		}
		total, longer = total-b.sum, longer-b.count
	}
	return math.Inf(1)
}
