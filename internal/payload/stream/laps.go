package stream

import "math"

// A Timestamp is the time in a packet whose count is so narrow that an outage may wrap it.
// The zero Timestamp is none.
type Timestamp struct {
	Ticks uint64
	// PerSecond is set if Ticks returns to 0 at each of Seconds. It is UnknownRate if it is not known.
	PerSecond uint64
	Seconds   uint32
	Bits      uint8 // Ticks wraps at this width
	// Paces says that the count keeps to a steady rate in this time, and Orders that a later
	// count never has an earlier time.
	Paces, Orders bool
}

// UnknownRate stands for a number of ticks in a second that nothing has stated.
const UnknownRate = math.MaxUint64

// Since gives the ticks from an earlier timestamp, if the two show that.
func (t *Timestamp) Since(earlier *Timestamp) (ticks float64, known bool) {
	ticks = float64(Difference(t.Ticks, earlier.Ticks, t.Bits))
	seconds := int32(t.Seconds - earlier.Seconds)
	if t.PerSecond == 0 || seconds == 0 {
		return ticks, t.Bits != 0
	}
	return float64(seconds)*float64(t.PerSecond) + ticks, t.PerSecond != UnknownRate
}

// laps works out from timestamps how often a narrow count has wrapped.
type laps struct {
	// These are of the packet with the highest position.
	time    Timestamp
	count   uint64
	arrival int64

	// These add up the steps on which count and time agreed, and so give the count's rate.
	counts, ticks, nanoseconds float64
	slack                      float64 // the most by which the rate has missed such a step, in counts
	usualTicks                 float64 // of the latest, if that was of one count; else NaN

	moves   bool // some senders leave the count at 0
	doubted bool // the time has once suggested laps that nothing confirmed
}

func (l *laps) begin(h *Header, arrival int64) {
	*l = laps{time: h.Time, count: h.Count, arrival: arrival, usualTicks: math.NaN()}
}

// step says how far a packet lies beyond the highest one so far.
func (l *laps) step(h *Header, arrival int64) int64 {
	ticks, known := h.Time.Since(&l.time)
	step := Difference(h.Count, l.count, h.Bits)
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
func byOrder(h *Header, shorter int64, ticks float64) int64 {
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
func (l *laps) byTime(h *Header, step int64, ticks float64, arrival int64, paced bool) (_ int64, agreed bool) {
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
