package stream

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
)

// A corrupted header can name a source that does not exist. Such a stray shares its flow
// with a real source, has far fewer packets than that, and never sends steadily.

// strayRatio is how many times as many packets the real one has, at least.
const strayRatio = 256

// strays says of each substream whether it is one.
func (t *Table) strays() []bool {
	most, strays := map[frame.Flow]uint64{}, make([]bool, len(t.Substreams))
	for _, f := range t.Substreams {
		most[f.Key.Flow] = max(most[f.Key.Flow], f.Packets)
	}
	for i, f := range t.Substreams {
		strays[i] = f.Packets*strayRatio <= most[f.Key.Flow] && (f.Distinct < 3 || !f.Steady())
	}
	return strays
}

// CheckedSeries lists the sources that a check reports on. It leaves out strays.
func (t *Table) CheckedSeries() []Series {
	strays := t.strays()
	return slices.DeleteFunc(t.Series(JoinIfNoWorse), func(s Series) bool {
		return !slices.ContainsFunc(s.Substreams, func(f *Substream) bool { return !strays[f.Index] })
	})
}

// Unchecked counts the packets that are in none of those, or have a wild count.
func (t *Table) Unchecked() uint64 {
	packets, sources := t.Overflow, t.Substreams
	if slices.Contains(t.strays(), true) {
		sources = nil
		for _, s := range t.CheckedSeries() {
			sources = append(sources, s.Substreams...)
		}
	}
	for _, f := range t.Substreams {
		packets += f.Packets
	}
	for _, f := range sources {
		packets -= f.Packets - f.Wild()
	}
	return packets
}
