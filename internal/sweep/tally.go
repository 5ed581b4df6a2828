package sweep

import (
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// Beside loss counters, the count of what was received has only to keep up, since a receiver
// may hold its last chunks open. These are shares of the expected rise.
const (
	leastShare = 0.95
	mostShare  = 1.5
)

// explained are the units that can be told from what was sent.
var explained = []counter.Unit{counter.Packets, counter.Heaps, counter.Bytes}

// A tally turns the counters' rise into packets received.
type tally struct {
	unit counter.Unit
	// exact says that all must be counted even beside loss counters, which miss the end of a burst.
	exact bool
	// unexplained are the trials without loss that fit no unit.
	unexplained []Trial
}

// learn takes the unit from a trial without loss, if what was sent explains the counter's rise.
func (y *tally) learn(t Trial) error {
	if y.unit != (counter.Unit{}) || t.AllLost() > 0 || t.Counted == 0 {
		return nil
	}
	for _, unit := range explained {
		if math.Abs(float64(t.Counted)/unit.Expected(t.Sent.Stats)-1) <= 1-leastShare {
			y.unit = unit
			return nil
		}
	}
	// A receiver that falls behind unawares counts more of a lower load.
	for _, earlier := range y.unexplained {
		alike := math.Abs(packetsPerCount(t)/packetsPerCount(earlier)-1) <= 1-leastShare
		if alike && max(t.Asked, earlier.Asked) >= 2*min(t.Asked, earlier.Asked) {
			return unexplainedUnit(t)
		}
	}
	y.unexplained = append(y.unexplained, t)
	return nil
}

func packetsPerCount(t Trial) float64 { return float64(t.Sent.Packets) / float64(t.Counted) }

func unexplainedUnit(t Trial) error {
	return fmt.Errorf("the counter rose by %d for %s, which is not their number, their heaps or their bytes: "+
		"name the counters of all receivers, or give --counter-unit", t.Counted, units.Count(t.Sent.Packets, "packet"))
}

// lacking is how far a run's count is below the expected one.
func (y *tally) lacking(t Trial) float64 {
	return max(y.unit.Expected(t.Sent.Stats)-float64(t.Counted), 0)
}

// count fills in Share and Received.
func (y *tally) count(t *Trial) {
	counted := float64(t.Counted) + t.Excused
	t.CounterUnit, t.Received = y.unit, y.unit.InPackets(counted, t.Sent.Stats)
	if expected := y.unit.Expected(t.Sent.Stats); expected > 0 {
		t.Share = counted / expected
	}
	switch {
	case y.unit == counter.Unit{}: // it cannot pass yet, and its loss is the least that any unit gives
		for _, unit := range explained {
			if counted <= unit.Expected(t.Sent.Stats)*(2-leastShare) {
				t.Received = max(t.Received, min(unit.InPackets(counted, t.Sent.Stats), t.Sent.Packets-1))
			}
		}
	case !t.ByLossCounter():
		t.Foreign = max(t.Foreign, t.Received-min(t.Received, t.Sent.Packets))
	case t.AllLost() > 0 || len(t.Idle) > 0:
		t.Received = min(t.Received, t.Sent.Packets-1)
	case y.exact:
		t.Foreign = t.Received - min(t.Received, t.Sent.Packets)
	case t.Share >= leastShare:
		t.Received = t.Sent.Packets
	}
}

// check refuses a trial that shows no loss, if by the counter's unit it could not have.
func (y *tally) check(t Trial) error {
	switch expected := y.unit.Expected(t.Sent.Stats); {
	case t.Missing() > 0:
	case y.unit.TooCoarse(t.Sent.Stats):
		return fmt.Errorf("a trial of %s raises the counter by only %.3g, which is too coarse to show loss: raise --trial or the rate",
			units.Count(t.Sent.Packets, "packet"), expected)
	case t.ByLossCounter() && t.Share > mostShare:
		return fmt.Errorf("the counter rose by %d where %.0f %s were sent, which would hide a stall: "+
			"check --counter-unit, count only this stream, or raise --trial if it rises in large chunks", t.Counted, expected, y.unit)
	}
	return nil
}
