package check

import (
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// laps works out from timestamps how often a narrow count has wrapped.
type laps struct {
	// These are of the packet with the highest position.
	time    stream.Timestamp
	count   uint64
	arrival int64

	// These add up the steps on which count and time agreed, and so give the count's rate.
	counts, ticks, nanoseconds float64
	slack                      float64 // the most by which the rate has missed such a step, in counts
	usualTicks                 float64 // of the latest, if that was of one count; else NaN

	moves   bool // some senders leave the count at 0
	doubted bool // the time has once suggested laps that nothing confirmed
}

// isNarrow reports whether a packet's position takes more than its count.
func (s *Sequence) isNarrow(h *stream.Header) bool {
	return h.Time.Bits != 0 || s.Bits < 8 && h.Bits != 0
}

func (l *laps) begin(h *stream.Header, arrival int64) {
	*l = laps{time: h.Time, count: h.Count, arrival: arrival, usualTicks: math.NaN()}
}

// step says how far a packet lies beyond the highest one so far.
func (l *laps) step(h *stream.Header, arrival int64) int64 {
	ticks, known := h.Time.Since(&l.time)
	step := stream.Difference(h.Count, l.count, h.Bits)
	l.moves = l.moves || step != 0
	agreed := step == 1 && ticks == l.usualTicks
	if !agreed {
		step, agreed = l.byTime(h, byOrder(h, step, ticks), ticks, arrival, known && h.Time.Paces)
	}
	if step <= 0 {
		return step
	}
	if agreed {
		l.counts += float64(step)
		l.ticks += ticks
		l.nanoseconds += float64(arrival - l.arrival)
	}
	if agreed && step == 1 {
		l.usualTicks = ticks
	}
	l.time, l.count, l.arrival = h.Time, h.Count, arrival
	return step
}

// byOrder chooses between the two ways round.
func byOrder(h *stream.Header, shorter int64, ticks float64) int64 {
	lap := int64(1) << h.Bits
	forward := shorter & (lap - 1)
	switch {
	case h.Time.Orders && ticks > 0:
		return max(forward, 1)
	case h.Time.Orders && ticks < 0:
		return forward - lap
	case h.Bits < 8 && forward <= lap*3/4: // with so few counts, loss is likelier than lateness
		return forward
	}
	return shorter
}

// byTime adds the whole laps that the time shows. A sender may also pause, or set its clock,
// so it takes evidence: the count lands where the time says, or the packet came as late as that.
func (l *laps) byTime(h *stream.Header, step int64, ticks float64, arrival int64, paced bool) (_ int64, agreed bool) {
	if !paced || l.ticks <= 0 {
		return step, paced
	}
	lap := 1.0
	if l.moves {
		lap = float64(int64(1) << h.Bits)
	}
	expected := ticks * l.counts / l.ticks
	wraps := math.Round((expected - float64(step)) / lap)
	wrapped := float64(step) + wraps*lap
	miss := math.Abs(expected - wrapped)
	if wraps == 0 {
		l.slack = max(l.slack, miss)
		return step, true
	}
	// A count that just goes on is mostly a pause, and so it must land all the more exactly.
	tolerance, loosest := 0.125+l.slack*(1+2*math.Abs(expected)/l.counts), lap/8
	if step == 1 {
		loosest = max(lap/256, 0.25)
	}
	if miss <= tolerance && tolerance <= loosest && math.Abs(wrapped) < 1<<40 {
		return int64(wrapped), true
	}
	l.doubted = true
	byArrival := float64(arrival-l.arrival) * l.counts / l.nanoseconds
	if step != 1 && wraps > 0 && math.Abs(byArrival/expected-1) < 0.25 {
		return int64(wrapped), false
	}
	return step, false
}
