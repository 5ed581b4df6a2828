package format

import (
	"cmp"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// mostRiseSizes limits the sizes that are counted. A new one then takes the place of the rarest.
const mostRiseSizes = 16

// counterMoves sums up how a number moves from each packet to the next.
type counterMoves struct {
	latest              uint64
	rises, shortestRise uint64
	sizes               []riseSize
	// longest is the longest move, up or down. Of the moves that are about as long, netFalls
	// is how many more went down than up, and the other two are the latest that went down.
	longest          uint64
	netFalls         int
	fellFrom, fellTo uint64
}

type riseSize struct{ size, times uint64 }

func rarer(a, b riseSize) int { return cmp.Compare(a.times, b.times) }

func (m *counterMoves) add(count uint64, bits uint8) {
	move, from := stream.Difference(count, m.latest, bits), m.latest
	size := stream.Magnitude(move)
	m.latest = count
	if move > 0 {
		m.addRise(size)
	}
	if size/2 >= m.longest {
		m.netFalls = 0
	}
	m.longest = max(m.longest, size)
	switch {
	case size <= m.longest/2:
	case move > 0:
		m.netFalls--
	default:
		m.netFalls++
		m.fellFrom, m.fellTo = from, count
	}
}

func (m *counterMoves) addRise(size uint64) {
	m.rises, m.shortestRise = m.rises+1, min(cmp.Or(m.shortestRise, size), size)
	for i := range m.sizes {
		if m.sizes[i].size == size {
			m.sizes[i].times++
			return
		}
	}
	if len(m.sizes) < mostRiseSizes {
		m.sizes = append(m.sizes, riseSize{size, 1})
		return
	}
	m.sizes[slices.Index(m.sizes, slices.MinFunc(m.sizes, rarer))] = riseSize{size, 1}
}

// usualRise is the mean of the steps that differ only by rounding, if about nine in ten do,
// they cover most of the span, and no other is far shorter. Otherwise it is 0.
func (m *counterMoves) usualRise(span uint64) uint64 {
	const leastRounded = 8 // below this, a step that is one longer is more likely a loss
	if m.rises == 0 {
		return 0
	}
	commonest := slices.MaxFunc(m.sizes, rarer).size
	var times uint64
	var excess int64
	for _, r := range m.sizes {
		if off := int64(r.size - commonest); off == 0 || stream.Magnitude(off) == 1 && commonest >= leastRounded {
			times, excess = times+r.times, excess+off*int64(r.times)
		}
	}
	if m.rises-times > (m.rises+4)/8 || times < 2 || m.shortestRise < commonest/2 || times < (span-span/4)/commonest {
		return 0
	}
	return commonest - 1 + stream.RoundedQuotient(uint64(excess+int64(times)), times)
}

// wraps reports whether the number fell through most of its span, and went on from there.
func (m *counterMoves) wraps(span uint64) bool {
	return m.netFalls > 0 && m.rises > 1 && m.longest > span-span/4
}
