package stream

import (
	"cmp"
	"maps"
	"slices"
)

// An extent is the time that a source covers, in ticks that all share.
type extent struct {
	first, last int64
	stride      uint64
	clock       uint64 // extents on different clocks have nothing to do with each other

	// What align decides: the source keeps [start, start+span), and advances by span.
	start int64
	span  uint64
	brief bool // it covers too little to have a say, and so has a gap in each pass
}

func (e *extent) length() uint64 { return uint64(e.last-e.first) + e.stride }

// earliest and limit bound the windows in which the extent has no gap.
func (e *extent) earliest() int64 { return e.first - int64(e.stride) + 1 }
func (e *extent) limit() int64    { return e.last + int64(e.stride) }

func (e *extent) keeps(tick int64) bool { return tick >= e.start && uint64(tick-e.start) < e.span }

// align cuts ragged ends, so that sources advance by the same time, which is a
// whole number of every stride. Sources are taken to share a clock if their
// strides are equal or their times overlap.
func align(extents []*extent) {
	for _, onClock := range groupBy(extents, func(e *extent) uint64 { return e.clock }) {
		var sets [][]*extent
		for _, set := range groupByStride(onClock) {
			if i := slices.IndexFunc(sets, func(other []*extent) bool { return overlap(set, other) }); i >= 0 {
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

func groupByStride(extents []*extent) [][]*extent {
	return groupBy(extents, func(e *extent) uint64 { return e.stride })
}

// groupBy returns the groups in the order of their keys.
func groupBy[T any, K cmp.Ordered](items []T, key func(T) K) (groups [][]T) {
	byKey := map[K][]T{}
	for _, item := range items {
		byKey[key(item)] = append(byKey[key(item)], item)
	}
	for _, k := range slices.Sorted(maps.Keys(byKey)) {
		groups = append(groups, byKey[k])
	}
	return groups
}

func overlap(a, b []*extent) bool {
	return slices.ContainsFunc(a, func(e *extent) bool { return e.first <= b[0].last && b[0].first <= e.last })
}

// alignTogether cannot fail if all strides are equal.
func alignTogether(set []*extent) bool {
	slices.SortStableFunc(set, func(a, b *extent) int { return cmp.Compare(a.first, b.first) })
	longest := slices.MaxFunc(set, func(a, b *extent) int { return cmp.Compare(a.length(), b.length()) }).length()
	unit := uint64(1)
	for _, e := range set {
		if e.brief = e.length() < longest/4; !e.brief {
			unit = lcm(unit, e.stride)
		}
	}

	// Sources that run at the same time share a window. Those whose clocks are
	// set apart get another, of the same length.
	type window struct{ start, limit int64 }
	var windows []window
	member := make([]int, len(set))
	for i, e := range set {
		if e.brief {
			continue
		}
		own, last := window{e.earliest(), e.limit()}, len(windows)-1
		if last >= 0 {
			shared := window{max(own.start, windows[last].start), min(own.limit, windows[last].limit)}
			if shared.limit-shared.start >= int64(max(e.stride, longest/8)) {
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
		e.start, e.span = windows[member[i]].start, span
		if e.brief {
			e.start = e.first
		}
	}
	return span > 0
}

const briefNote = "; it covers little of the capture, so it has a gap in each pass"
