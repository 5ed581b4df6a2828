package loop

import (
	"cmp"
	"maps"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// An Extent is the time that a source covers, in ticks that all share.
type Extent struct {
	First, Last int64
	Stride      uint64
	Clock       uint64 // extents on different clocks have nothing to do with each other

	// What align decides: the source keeps [start, start+span), and advances by span.
	start int64
	Span  uint64
	Brief bool // it is too short to limit the others, and so has a gap in each pass
}

func (e *Extent) length() uint64 { return uint64(e.Last-e.First) + e.Stride }

// earliest and limit bound the windows in which the extent has no gap.
func (e *Extent) earliest() int64 { return e.First - int64(e.Stride) + 1 }
func (e *Extent) limit() int64    { return e.Last + int64(e.Stride) }

func (e *Extent) Keeps(tick int64) bool { return tick >= e.start && uint64(tick-e.start) < e.Span }

// Align cuts ragged ends, so that sources advance by the same time, which is a
// whole number of every stride. Sources are taken to share a clock if their
// strides are equal or their times overlap.
func Align(extents []*Extent) {
	for _, onClock := range GroupBy(extents, func(e *Extent) uint64 { return e.Clock }) {
		var sets [][]*Extent
		for _, set := range groupByStride(onClock) {
			if i := slices.IndexFunc(sets, func(other []*Extent) bool { return overlap(set, other) }); i >= 0 {
				sets[i] = append(sets[i], set...)
			} else {
				sets = append(sets, set)
			}
		}
		for _, set := range sets {
			if !alignTogether(set) { // the capture is shorter than the strides' common multiple
				for _, alike := range groupByStride(set) {
					alignTogether(alike)
				}
			}
		}
	}
}

func groupByStride(extents []*Extent) [][]*Extent {
	return GroupBy(extents, func(e *Extent) uint64 { return e.Stride })
}

// GroupBy returns the groups in the order of their keys.
func GroupBy[T any, K cmp.Ordered](items []T, key func(T) K) (groups [][]T) {
	byKey := map[K][]T{}
	for _, item := range items {
		byKey[key(item)] = append(byKey[key(item)], item)
	}
	for _, k := range slices.Sorted(maps.Keys(byKey)) {
		groups = append(groups, byKey[k])
	}
	return groups
}

func overlap(a, b []*Extent) bool {
	return slices.ContainsFunc(a, func(e *Extent) bool { return e.First <= b[0].Last && b[0].First <= e.Last })
}

// alignTogether cannot fail if all strides are equal.
func alignTogether(set []*Extent) bool {
	slices.SortStableFunc(set, func(a, b *Extent) int { return cmp.Compare(a.First, b.First) })
	longest := slices.MaxFunc(set, func(a, b *Extent) int { return cmp.Compare(a.length(), b.length()) }).length()
	unit := uint64(1)
	for _, e := range set {
		e.Brief = e.length() < longest/4
		if !e.Brief {
			unit = stream.LCM(unit, e.Stride)
		}
	}

	// Sources that run at the same time share a window. Those whose clocks are
	// offset get another window, of the same length.
	type window struct{ start, limit int64 }
	var windows []window
	member := make([]int, len(set))
	for i, e := range set {
		if e.Brief {
			continue
		}
		own, last := window{e.earliest(), e.limit()}, len(windows)-1
		if last >= 0 {
			shared := window{max(own.start, windows[last].start), min(own.limit, windows[last].limit)}
			if shared.limit-shared.start >= int64(max(e.Stride, longest/8)) {
				windows[last], member[i] = shared, last
				continue
			}
		}
		windows, member[i] = append(windows, own), last+1
	}
	span := longest
	for _, w := range windows {
		span = min(span, uint64(w.limit-w.start))
	}
	span -= span % unit
	for i, e := range set {
		e.start, e.Span = windows[member[i]].start, span
		if e.Brief {
			e.start = e.First
		}
	}
	return span > 0
}

const BriefNote = "; it covers little of the capture, so it has a gap in each pass"
