// Package sweep finds the highest rate that a receiver takes without loss, in
// the manner of RFC 2544.
package sweep

import (
	"strconv"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

// A Unit is what a sweep's rates count.
type Unit int

// The units.
const (
	PPS   Unit = iota
	Mbps       // of UDP payload
	Speed      // times the stream's own rate
)

// Format writes a rate in this unit.
func (u Unit) Format(rate float64) string {
	switch u {
	case Mbps:
		return units.Rate(rate*1e6, "b/s")
	case Speed:
		return strconv.FormatFloat(rate, 'g', 4, 64) + "x"
	}
	return units.Rate(rate, "pps")
}

// A Rate is one rate in each unit. Its Speed is 0 if the stream has no rate of its own.
type Rate struct{ PPS, Mbps, Speed float64 }

// In picks one of them.
func (r Rate) In(unit Unit) float64 {
	return [...]float64{PPS: r.PPS, Mbps: r.Mbps, Speed: r.Speed}[unit]
}

func (r Rate) String() string { return PPS.Format(r.PPS) + " (" + Mbps.Format(r.Mbps) + ")" }

// A Verdict is what a trial showed. The values are those of the JSON output.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "pass"
	Lossy  Verdict = "loss"
	// Short means that the sending host put out less than the rate asked for:
	// it was too slow, or its interface dropped packets.
	Short Verdict = "short"
	// Stalled means that no loss counter rose, but the ordinary one did not keep pace.
	Stalled Verdict = "stalled"
)

// A Trial is one run at one rate, and what the receiver got of it.
type Trial struct {
	Asked  float64 // in the sweep's unit; 0 is flat out
	Sent   replay.Stats
	OwnPPS float64 // the stream's own rate, or 0
	// Counted is the counter's rise, and Received the same in packets.
	Counted, Received uint64
	// Coarse says that the counter does not count single packets.
	Coarse bool
	// ByLossCounter says that loss counters judge it. LossCounted is their rise, and Pace
	// that of the ordinary counter as a share of what was to be expected.
	ByLossCounter bool
	LossCounted   uint64
	Pace          float64
	// Foreign is how many of those are known or estimated not to be this trial's.
	// As much loss may be hidden.
	Foreign uint64

	Verdict  Verdict
	Confirms bool // it repeats a trial that passed
}

// Lost is the number of packets that left and were not counted.
func (t Trial) Lost() uint64 { return t.Sent.Packets - min(t.Received, t.Sent.Packets) }

// Loss is their share.
func (t Trial) Loss() float64 { return float64(t.Lost()) / float64(t.Sent.Packets) }

// Offered is the mean rate at which packets left.
func (t Trial) Offered() Rate {
	rate := Rate{PPS: t.Sent.PPS(), Mbps: t.Sent.Mbps()}
	if t.OwnPPS > 0 {
		rate.Speed = rate.PPS / t.OwnPPS
	}
	return rate
}

func (r Rate) times(factor float64) Rate {
	return Rate{r.PPS * factor, r.Mbps * factor, r.Speed * factor}
}

// Delivered takes the lost packets to be of the mean size.
func (t Trial) Delivered() Rate { return t.Offered().times(1 - t.Loss()) }

// proven is the rate that a trial which passed stands for: the one asked for,
// less what was dropped on purpose and plus what was doubled.
func (t Trial) proven(unit Unit) Rate {
	packets := float64(t.Sent.Packets)
	rate := t.Asked * (packets / float64(t.Sent.Packets+t.Sent.Dropped-t.Sent.Duplicated))
	megabitsEach := float64(t.Sent.Bytes) / packets * 8 / 1e6
	proven := Rate{PPS: rate, Mbps: rate * megabitsEach}
	switch unit {
	case Mbps:
		proven = Rate{PPS: rate / megabitsEach, Mbps: rate}
	case Speed:
		return Rate{rate * t.OwnPPS, rate * t.OwnPPS * megabitsEach, rate}
	}
	if t.OwnPPS > 0 {
		proven.Speed = proven.PPS / t.OwnPPS
	}
	return proven
}

// reached is the rate at which the sender got through its schedule, faults or not.
func (t Trial) reached(unit Unit) float64 {
	return t.Offered().In(unit) * float64(t.Sent.Packets+t.Sent.Dropped-t.Sent.Duplicated) / float64(t.Sent.Packets)
}

// carried is what is known to have got past the sending host's interface, of the rate reached.
func (t Trial) carried(unit Unit) float64 {
	if t.Sent.InterfaceDrops > 0 {
		return t.reached(unit) * (1 - t.Loss())
	}
	return t.reached(unit)
}
