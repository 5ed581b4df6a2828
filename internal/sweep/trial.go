// Package sweep finds the highest rate that a receiver takes without loss, in the manner of
// RFC 2544, or the largest burst, in that of RFC 9004. Either is called the load.
//
// Search chooses the trials, a Rig makes them, and a Result says what they prove.
package sweep

import (
	"fmt"
	"strconv"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/replay"
)

// A Unit is what a sweep's loads count.
type Unit int

// The units.
const (
	PPS   Unit = iota
	Mbps       // of UDP payload
	Speed      // times the stream's own rate
	Burst      // packets back to back
)

// Format writes a load in this unit.
func (u Unit) Format(load float64) string {
	switch u {
	case Mbps:
		return units.Rate(load*1e6, "b/s")
	case Speed:
		return strconv.FormatFloat(load, 'g', 4, 64) + "x"
	case Burst:
		return units.Count(uint64(load), "packet")
	}
	return units.Rate(load, "pps")
}

// A Load is one load in each unit. Speed is 0 if the stream has no rate of its own.
// If Burst is not 0, the others give the rate within the burst.
type Load struct{ PPS, Mbps, Speed, Burst float64 }

// In picks one of them.
func (l Load) In(unit Unit) float64 {
	return [...]float64{PPS: l.PPS, Mbps: l.Mbps, Speed: l.Speed, Burst: l.Burst}[unit]
}

func (l Load) String() string {
	rate := PPS.Format(l.PPS) + " (" + Mbps.Format(l.Mbps) + ")"
	if l.Burst > 0 {
		return fmt.Sprintf("%s at %s", Burst.Format(l.Burst), rate)
	}
	return rate
}

func (l Load) times(factor float64) Load {
	return Load{l.PPS * factor, l.Mbps * factor, l.Speed * factor, l.Burst * factor}
}

// A Verdict is what a trial showed. The values are those of the JSON output.
type Verdict string

// The verdicts.
const (
	Passed Verdict = "pass"
	Lossy  Verdict = "loss"
	// Stalled means that no loss counter rose, but the count of what was received fell behind.
	Stalled Verdict = "stalled"
	// Short means that the senders put out less than was asked for: they were too slow, or
	// their interfaces dropped packets. Without loss it still proves what it did offer.
	Short Verdict = "short"
	// Uneven means loss that the sender may have caused, by catching up after a stall.
	Uneven Verdict = "uneven"
)

// An Order says what trial to make.
type Order struct {
	Asked   float64       // in the sweep's unit
	Length  time.Duration // without the warm-up
	CatchUp float64       // as in replay.Run
}

// Sent is what all senders did in a run.
type Sent struct {
	replay.Stats
	// Behind names those of several hosts that fell short, or ended before the others.
	Behind []string
}

// A Trial is one run at one load, with its warm-up, and what the receiver got of it.
type Trial struct {
	Order
	Sent Sent
	// Rise has no loss from the warm-up.
	counter.Rise
	CounterUnit counter.Unit
	// Excused is what the counter lacks because of the warm-up, in its own unit.
	Excused float64
	// Share is the counter's rise with that, as a share of what was expected.
	Share float64
	// Received is the same in packets. Where loss counters judge the trial, it is all that was
	// sent, or an estimate if the trial fails.
	Received uint64
	// Foreign is how many of those are known or estimated not to be this trial's.
	// As much loss may be hidden.
	Foreign uint64

	Verdict Verdict
	// Proves is the load that it shows the receiver to take: at most Asked, and 0 after loss or for a slow burst.
	Proves   float64
	Confirms bool // a trial as long has proved its load before
}

// ByLossCounter reports whether loss counters judge it.
func (t Trial) ByLossCounter() bool { return len(t.Lost) > 0 }

// Missing is the number of packets that left and were not counted.
func (t Trial) Missing() uint64 { return t.Sent.Packets - min(t.Received, t.Sent.Packets) }

// Loss is their share.
func (t Trial) Loss() float64 { return float64(t.Missing()) / float64(t.Sent.Packets) }

// failed reports whether the trial holds its load against the receiver.
func (t Trial) failed() bool { return t.Verdict == Lossy || t.Verdict == Stalled }

// outpaces reports whether this burst shows that another came through only because it was slower.
func (t Trial) outpaces(other Trial) bool {
	const clearlyFaster, comparableSize = 1.1, 2
	return t.failed() && t.Received < other.Sent.Packets && t.Sent.Packets <= comparableSize*other.Sent.Packets &&
		t.Sent.PPS() > clearlyFaster*other.Sent.PPS()
}

// spoiled is the number of packets that a receiver may rightly refuse.
func (t Trial) spoiled() uint64 { return t.Sent.Duplicated + t.Sent.Corrupted }

// places is the number of packets in the part of the schedule that was played, faults or not.
func (t Trial) places() float64 { return float64(t.Sent.Packets + t.Sent.Dropped - t.Sent.Duplicated) }
