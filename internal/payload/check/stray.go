package check

import (
	"cmp"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A corrupted header can name a source that does not exist. Such a stray shares its flow
// with a real source, has far fewer packets than that, and never sends steadily.
// These say how many times as many packets the real one has, at least: beside a stray of
// one or two counts whose size could be one of its own, and beside any other.
const loneStrayRatio, strayRatio = 8, 256

// A busiest is the source with most packets on some flow.
type busiest struct {
	heard  uint64
	onFlow *Substream
}

func (s *Series) isStrayBeside(b busiest) bool {
	lone := cmp.Or(s.originals+s.Duplicated, s.heard) < 3
	if lone && (b.onFlow.sizesVary || b.onFlow.Size == s.Substreams[0].Size) {
		return s.heard*loneStrayRatio <= b.heard
	}
	return s.heard*strayRatio <= b.heard && (s.originals < 3 || !s.Steady())
}

// isRepair reports whether a substream only sends some of another's packets again.
func (t *Table) isRepair(f *Substream) bool {
	if t.OriginalOf == nil || f.originals > 1 && f.Span() < 2*f.Distinct {
		return false
	}
	original := t.byKey[Key{f.Key.Flow, t.OriginalOf(f.Key.ID), f.Key.group}]
	if original == nil || original == f || original.laps.ticks <= 0 {
		return false
	}
	// Its latest packet must have the count that the original has at that time.
	ticks, _ := f.laps.time.Since(&original.laps.time)
	behind := stream.Difference(f.laps.count, original.laps.count, f.Bits)
	miss := ticks*original.laps.counts/original.laps.ticks - float64(behind)
	return behind <= 0 && max(miss, -miss) <= 1+2*original.laps.slack
}

// CheckedSeries lists the sources that a check reports on. It leaves out strays and repairs.
func (t *Table) CheckedSeries() []Series {
	sources, most := t.Series(JoinIfNoWorse), map[frame.Flow]busiest{}
	for _, s := range sources {
		for _, f := range s.Substreams {
			if s.heard >= most[f.Key.Flow].heard {
				most[f.Key.Flow] = busiest{s.heard, f}
			}
		}
	}
	sources = slices.DeleteFunc(sources, func(s Series) bool {
		isReal := func(f *Substream) bool { return !s.isStrayBeside(most[f.Key.Flow]) && !t.isRepair(f) }
		return !slices.ContainsFunc(s.Substreams, isReal)
	})
	if t.SharesClock && len(sources) > 1 {
		t.compareWithPeers(sources)
	}
	return sources
}
