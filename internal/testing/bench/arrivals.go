package main

import (
	"math"
	"slices"
	"time"
)

// An arrival is one datagram, as c/sink.c writes it.
type arrival struct {
	Number      int64
	Nanoseconds int64 // the kernel's wall clock
}

// quantile interpolates between the nearest values. Of none, it is NaN.
func quantile(values []float64, share float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	place := share * float64(len(sorted)-1)
	below, above := sorted[int(place)], sorted[int(math.Ceil(place))]
	return below + (above-below)*(place-math.Floor(place))
}

// gapErrors gives, in microseconds, how far each gap is from that of the schedule.
func gapErrors(arrivals []arrival, due schedule) (errors []float64) {
	for i := 1; i < len(arrivals); i++ {
		before, after := arrivals[i-1], arrivals[i]
		asked := due(int(after.Number)) - due(int(before.Number))
		errors = append(errors, math.Abs(float64(after.Nanoseconds-before.Nanoseconds-asked.Nanoseconds()))/1e3)
	}
	return errors
}

// meanRate runs from the first arrival to the last, so every loss and delay shows.
func meanRate(arrivals []arrival) float64 {
	gaps := len(arrivals) - 1
	return float64(gaps) * 1e9 / float64(arrivals[gaps].Nanoseconds-arrivals[0].Nanoseconds)
}

// mostWithin is the highest number of arrivals in any half-open window.
func mostWithin(arrivals []arrival, window time.Duration) (most int) {
	first := 0
	for last, a := range arrivals {
		for a.Nanoseconds-arrivals[first].Nanoseconds >= window.Nanoseconds() {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// afterSilence returns what follows the first gap of at least this length.
func afterSilence(arrivals []arrival, silence time.Duration) []arrival {
	for i := 1; i < len(arrivals); i++ {
		if arrivals[i].Nanoseconds-arrivals[i-1].Nanoseconds >= silence.Nanoseconds() {
			return arrivals[i:]
		}
	}
	return nil
}
