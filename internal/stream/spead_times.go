package stream

import (
	"cmp"
	"fmt"
)

// A timeWindow is the timestamps that a SPEAD source keeps.
type timeWindow struct {
	extent
	reference uint64 // the timestamp at tick 0
	bits      uint8
}

func (w *timeWindow) tick(timestamp uint64) int64 { return difference(timestamp, w.reference, w.bits) }

// laneTimes is what a lane knows of its timestamps.
type laneTimes struct {
	flow         *flow
	endHeaps     ends[uint64] // how many have the lowest timestamp, and the highest
	forgotten    ends[uint64] // the timestamps of heaps too far from the capture's ends to trim
	hasForgotten bool
	window       *timeWindow
}

func (l *lane) addTime(times *flowTable, timestamp uint64) {
	if l.flow == nil {
		l.flow = times.find(l.key, l.bits)
	}
	f := l.flow
	low, high := f.low, f.high
	times.add(f, timestamp)
	if f.low != low {
		l.endHeaps.low = 0
	}
	if f.high != high {
		l.endHeaps.high = 0
	}
	if timestamp == f.count(f.low) {
		l.endHeaps.low++
	}
	if timestamp == f.count(f.high) {
		l.endHeaps.high++
	}
}

func (l *lane) forget(timestamp uint64) {
	if !l.hasForgotten || difference(timestamp, l.forgotten.low, l.bits) < 0 {
		l.forgotten.low = timestamp
	}
	if !l.hasForgotten || difference(timestamp, l.forgotten.high, l.bits) > 0 {
		l.forgotten.high = timestamp
	}
	l.hasForgotten = true
}

// wholeSteps moves the ends past a first or last timestamp that has only some
// of its heaps.
func (l *lane) wholeSteps(low, high int64) (int64, int64) {
	f := l.flow
	usual := max(l.endHeaps.low, l.endHeaps.high)
	if f.distinct > 2 {
		usual = roundedQuotient(excess(f.packets, l.endHeaps.low+l.endHeaps.high), f.distinct-2)
	}
	if low == f.low && low < high && l.endHeaps.low < usual {
		low += int64(f.stride)
	}
	if high == f.high && low < high && l.endHeaps.high < usual {
		high -= int64(f.stride)
	}
	return low, high
}

func (p *speadPlanner) laneOf(f *flow) *lane { return p.lanes[p.heaps.timed[f.key].index] }

// alignTimes gives each lane that has timestamps its window.
func (p *speadPlanner) alignTimes() ([]source, error) {
	// Groups that are dealt heaps in turn stay apart. A pass is then whole
	// rounds, and each timestamp still goes to the group that expects it.
	sources := p.times.sources(func(joined source, apart uint64) bool { return joined.missing < apart })
	var (
		extents     []*extent
		usualStride uint64
	)
	for _, s := range sources {
		if s.even() && (usualStride == 0 || s.stride < usualStride) {
			usualStride = s.stride
		}
	}
	for _, s := range sources {
		w := &timeWindow{reference: sources[0].origin, bits: s.bits}
		switch {
		case p.rule.step != 0:
			w.stride = p.rule.step
		case s.even():
			w.stride = s.stride
		case usualStride != 0 && s.stride%usualStride == 0: // it has one heap, or lost many
			w.stride = usualStride
		default:
			fault := "timestamps move in uneven steps"
			if s.distinct == 1 {
				fault = "all whole heaps have one timestamp"
			}
			return nil, fmt.Errorf("%s: %s; pass %s, the step from one timestamp to the next", p.times.name(&s), fault, p.rule.stepOption())
		}
		low, high := p.times.unshuffled(&s)
		if len(s.flows) == 1 {
			low, high = p.laneOf(s.flows[0]).wholeSteps(low, high)
		}
		w.first = w.tick(s.count(low))
		w.last = w.first + high - low
		extents = append(extents, &w.extent)
		for _, f := range s.flows {
			p.laneOf(f).window = w
			p.result.windows[f.key] = w
			link := linkKey(f.key.src, f.key.dst)
			p.result.linkWindows[link] = cmp.Or(p.result.linkWindows[link], w)
		}
	}
	align(extents)
	return sources, nil
}

func (s spead) stepOption() string {
	if s.named {
		return fmt.Sprintf("spead:item=%#x,step=N", s.item)
	}
	return "spead:step=N"
}
