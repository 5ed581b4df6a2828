package spead

import (
	"cmp"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A timeWindow is the timestamps that a SPEAD source keeps.
type timeWindow struct {
	loop.Extent
	reference uint64 // the timestamp at tick 0
	bits      uint8
}

func (w *timeWindow) tick(timestamp uint64) int64 {
	return stream.Difference(timestamp, w.reference, w.bits)
}

// seriesTimes is what a series knows of its timestamps.
type seriesTimes struct {
	substream    *check.Substream
	endHeaps     loop.Ends[uint64] // how many have the lowest timestamp, and the highest
	forgotten    loop.Ends[uint64] // the timestamps of heaps too far from the capture's ends to trim
	hasForgotten bool
	window       *timeWindow
}

func (l *heapSeries) addTime(times *check.Table, timestamp uint64) {
	if l.substream == nil {
		l.substream = times.Find(l.key, l.bits)
	}
	f := l.substream
	low, high := f.Low, f.High
	times.Add(f, timestamp)
	if f.Low != low {
		l.endHeaps.Low = 0
	}
	if f.High != high {
		l.endHeaps.High = 0
	}
	if timestamp == f.Count(f.Low) {
		l.endHeaps.Low++
	}
	if timestamp == f.Count(f.High) {
		l.endHeaps.High++
	}
}

func (l *heapSeries) forget(timestamp uint64) {
	if !l.hasForgotten || stream.Difference(timestamp, l.forgotten.Low, l.bits) < 0 {
		l.forgotten.Low = timestamp
	}
	if !l.hasForgotten || stream.Difference(timestamp, l.forgotten.High, l.bits) > 0 {
		l.forgotten.High = timestamp
	}
	l.hasForgotten = true
}

// wholeSteps moves the ends past a first or last timestamp that has only some
// of its heaps.
func (l *heapSeries) wholeSteps(low, high int64) (int64, int64) {
	f := l.substream
	usual := max(l.endHeaps.Low, l.endHeaps.High)
	if f.Distinct > 2 {
		usual = stream.RoundedQuotient(stream.SaturatingSub(f.Packets, l.endHeaps.Low+l.endHeaps.High), f.Distinct-2)
	}
	if low == f.Low && low < high && l.endHeaps.Low < usual {
		low += int64(f.Stride)
	}
	if high == f.High && low < high && l.endHeaps.High < usual {
		high -= int64(f.Stride)
	}
	return low, high
}

func (p *planner) seriesOf(f *check.Substream) *heapSeries {
	return p.series[p.heaps.timed[f.Key].index]
}

// alignTimes gives each series that has timestamps its window.
func (p *planner) alignTimes() ([]check.Series, error) {
	// Groups that are dealt heaps in turn stay apart. A pass is then whole
	// rounds, and each timestamp still goes to the group that expects it.
	sources := p.times.Series(func(joined check.Series, apart uint64) bool { return joined.Missing < apart })
	var (
		extents     []*loop.Extent
		usualStride uint64
	)
	for _, s := range sources {
		if s.Even() && (usualStride == 0 || s.Stride < usualStride) {
			usualStride = s.Stride
		}
	}
	for _, s := range sources {
		w := &timeWindow{reference: sources[0].Origin, bits: s.Bits}
		switch {
		case p.rule.step != 0:
			w.Stride = p.rule.step
		case s.Even():
			w.Stride = s.Stride
		case usualStride != 0 && s.Stride%usualStride == 0: // it has one heap, or lost many
			w.Stride = usualStride
		default:
			fault := "timestamps move in uneven steps"
			if s.Distinct == 1 {
				fault = "all whole heaps have one timestamp"
			}
			return nil, fmt.Errorf("%s: %s; pass %s, the step from one timestamp to the next", p.times.Name(&s), fault, p.rule.stepOption())
		}
		low, high := p.times.Unshuffled(&s)
		if len(s.Substreams) == 1 {
			low, high = p.seriesOf(s.Substreams[0]).wholeSteps(low, high)
		}
		w.First = w.tick(s.Count(low))
		w.Last = w.First + high - low
		extents = append(extents, &w.Extent)
		for _, f := range s.Substreams {
			p.seriesOf(f).window = w
			p.result.windows[f.Key] = w
			hostFlow := withoutSourcePort(f.Key.Flow)
			p.result.hostWindows[hostFlow] = cmp.Or(p.result.hostWindows[hostFlow], w)
		}
	}
	loop.Align(extents)
	return sources, nil
}

func (s format) stepOption() string {
	if s.named {
		return fmt.Sprintf("spead:item=%#x,step=N", s.item)
	}
	return "spead:step=N"
}
