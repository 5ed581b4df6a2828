package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	finestPrecision = 0.0001
	shortestTrial   = 10 * time.Millisecond
	// A trial at the lowest rate has at least so many packets and timestamps.
	leastPackets, leastSteps = 100, 8
	// A brief trial is this share of a full one, but no shorter than shortestBrief.
	briefShare, shortestBrief = 0.08, 100 * time.Millisecond
	// A search that has nothing else to go by starts at this rate, or with this burst.
	firstPPS, firstBurst = 1000, 16
	// A first burst at a given rate lasts so long, since a sender cannot time a much shorter one.
	firstBurstLength = 2 * time.Millisecond
)

// A Plan says what to search for. Check and Fit complete it.
type Plan struct {
	Unit Unit
	// Min and Max bound the rates, unless they are 0.
	Min, Max float64
	// FindsBurst makes it a search for the largest burst, which is sent at Max, or else flat out.
	FindsBurst     bool
	Length, Warmup time.Duration // of a full trial
	// Precision is how far above the answer a load must have failed, as a share of it.
	Precision float64
	MaxLoss   float64 // the share that a trial may lose
	Required  Load
	// Run is what all trials have in common. If it has a CatchUp, none goes above that.
	Run replay.Run

	// OwnPPS is the stream's own rate, or 0.
	OwnPPS       float64
	first, goal  float64 // the load to start at, and the one that meets the requirement, or 0
	onePPS       Load    // one packet a second
	leastPackets float64 // in any trial
	timedFaults  bool    // which only a full trial would meet
}

// Check refuses a plan that makes no sense, or under whose faults a trial could not be judged.
func (p *Plan) Check(faults []fault.Rule, receiver Receiver) error {
	const trialsPerDelay = 100 // a delay spreads a trial's packets over a longer time
	var delay time.Duration
	var spoils, duplicates bool
	for _, rule := range faults {
		delay += rule.Delay + rule.Jitter
		p.timedFaults = p.timedFaults || rule.NeedsRate()
		duplicates = duplicates || rule.Action == fault.Duplicate
		spoils = spoils || !slices.Contains([]fault.Action{fault.Duplicate, fault.Reorder, fault.Delay}, rule.Action)
	}
	switch {
	case p.Max > 0 && p.Min > p.Max:
		return errors.New("the lowest rate is above the highest")
	case p.Max > 0 && p.Required.In(p.Unit) > p.Max:
		return errors.New("the required rate is above the highest, so it could never be met")
	case p.FindsBurst && (p.Min > 0 || p.Warmup > 0 || p.Required != Load{} || p.timedFaults):
		return errors.New("--find burst takes no lowest or required rate, no warm-up, and no fault with a time or a delay")
	case receiver.HasLossCounters && spoils:
		return errors.New("a loss counter cannot tell the receiver's loss from packets that are dropped, corrupted or given a wrong clock " +
			"on purpose: leave out the fault, or the loss counter")
	case receiver.HasLossCounters && p.MaxLoss > 0:
		return errors.New("--max-loss cannot be combined with a loss counter, which must not rise at all")
	case receiver.Unit.IsGroup() && (spoils || duplicates):
		return fmt.Errorf("a counter of %s cannot be combined with faults: which of those they spoil is up to the receiver", receiver.Unit)
	case p.Length < shortestTrial:
		return fmt.Errorf("--trial takes a time of at least %v", shortestTrial)
	case p.Precision < finestPrecision || p.Precision == 1:
		return fmt.Errorf("--precision takes a share from %s to below 100%%, such as 1%%", Percent(finestPrecision))
	case p.MaxLoss == 1:
		return errors.New("--max-loss takes a share below 100%, such as 0.1%")
	case delay > p.Length/trialsPerDelay:
		return fmt.Errorf("delays of up to %v would lower the rate that a trial offers: they may be at most 1%% of --trial", delay)
	}
	if p.Run.Pacing != replay.PacingHardware { // a card's error would be taken for the sender's limit
		p.Run.Pacing = replay.PacingSoftware
	}
	p.Run.KeepOpen = true
	return nil
}

// Fit checks and completes what depends on the capture.
func (p *Plan) Fit(contents replay.Contents, counts counter.Unit) error {
	switch {
	case contents.OnePass:
		return errors.New("this pipe is larger than the memory, so it cannot be played in each trial: save it to a file, or use --limit")
	case contents.Bytes == 0 && (p.Unit == Mbps || p.Required.Mbps > 0):
		return errors.New("every payload is empty, so there is no bit rate: use --min-pps and --max-pps")
	case contents.PPS == 0 && p.Unit == Speed:
		return errors.New("these packets have no rate of their own: use --min-pps and --max-pps")
	case contents.Heaps == 0 && counts == counter.Heaps:
		return errors.New("these packets are not SPEAD: give --counter-unit a number of packets")
	}
	p.OwnPPS, p.onePPS = contents.PPS, Load{PPS: 1, Mbps: float64(contents.Bytes) / float64(contents.Packets) * 8 / 1e6}
	if p.OwnPPS > 0 {
		p.onePPS.Speed = 1 / p.OwnPPS
	}
	if p.FindsBurst {
		p.Run = p.runAt(p.Max)
		p.first = max(firstBurst, math.Round(p.Max/p.onePPS.In(p.Unit)*firstBurstLength.Seconds()))
		p.Unit, p.Min, p.Max = Burst, 1, 0
		if counts.TooCoarse(replay.Stats{Packets: firstBurst}) {
			p.Min = float64(counts.LeastPackets())
		}
		p.first = max(p.Min, p.first)
		return nil
	}
	perPPS := p.onePPS.In(p.Unit)
	p.leastPackets = float64(max(leastPackets, leastSteps*contents.Packets/contents.Steps, counts.LeastPackets()))
	if p.Min == 0 {
		p.Min = min(p.tidy(p.leastPackets/p.Length.Seconds()*perPPS), cmp.Or(p.Max/10, math.Inf(1)))
	}
	p.goal = p.Required.In(p.Unit)
	// A little more than a converted requirement, so that converting it back cannot give less.
	if converted := max(p.Required.PPS, p.Required.Mbps/cmp.Or(p.onePPS.Mbps, 1)) * perPPS; converted > p.goal*(1+1e-9) {
		p.goal = converted * (1 + 1e-6)
	}
	p.first = max(p.Min, cmp.Or(p.Max, p.goal, p.tidy(max(contents.PPS, firstPPS)*perPPS)))
	return nil
}

// Example is a run like those of the trials, by which settings can be checked before a long load.
func (p *Plan) Example() replay.Run {
	return p.runOf(Order{Asked: cmp.Or(p.Max, 1), Length: p.Length}, 0)
}

// runOf is the run that carries out an order, after so long a warm-up.
func (p *Plan) runOf(order Order, warmup time.Duration) replay.Run {
	run := p.runAt(order.Asked)
	run.Duration, run.CatchUp = warmup+order.Length, order.CatchUp
	return run
}

func (p *Plan) runAt(load float64) replay.Run {
	run := p.Run
	switch p.Unit {
	case PPS:
		run.PPS = load
	case Mbps:
		run.Mbps = load
	case Speed:
		run.Speed = load
	case Burst:
		run.Packets = uint64(load)
	}
	return run
}

// briefLength is the length of a trial that only shows where to look.
func (p *Plan) briefLength(load float64) time.Duration {
	if p.FindsBurst {
		return p.Length
	}
	seconds := max(p.Length.Seconds()*briefShare, shortestBrief.Seconds(), p.leastPackets*p.onePPS.In(p.Unit)/load)
	if seconds > p.Length.Seconds()/2 {
		return p.Length
	}
	return time.Duration(math.Round(seconds*1e3)) * time.Millisecond
}

func (p *Plan) isFull(t Trial) bool { return t.Length == p.Length }

// widest is the widest interval, as a factor, that still locates a limit where stalls hide its exact place.
func (p *Plan) widest() float64 { return 1 + max(0.05, p.Precision) }

// tidy drops the digits that lie well below the precision.
func (p *Plan) tidy(load float64) float64 {
	if p.FindsBurst {
		return math.Round(load)
	}
	digits := max(4, 3+int(math.Ceil(-math.Log10(p.Precision))))
	load, _ = strconv.ParseFloat(strconv.FormatFloat(load, 'g', digits, 64), 64)
	return load
}

// reached is the load at which the senders got through their schedule, faults or not.
func (p *Plan) reached(t Trial) float64 {
	if p.FindsBurst {
		return min(t.places(), t.Asked)
	}
	return t.Asked * min(t.Sent.Scheduled.Seconds()/t.Sent.Elapsed.Seconds(), 1)
}

// Offered is what left in a trial, as a mean over its time.
func (p *Plan) Offered(t Trial) Load {
	load := Load{PPS: t.Sent.PPS(), Mbps: t.Sent.Mbps()}
	if p.OwnPPS > 0 {
		load.Speed = load.PPS / p.OwnPPS
	}
	if p.FindsBurst {
		load.Burst = float64(t.Sent.Packets)
	}
	return load
}

// Delivered takes the lost packets to be of the mean size.
func (p *Plan) Delivered(t Trial) Load { return p.Offered(t).times(1 - t.Loss()) }

// left is what left in a trial whose schedule went at that load. It is exactly that load, unless faults took or added some.
func (p *Plan) left(t Trial, load float64) Load {
	offered := p.Offered(t)
	if p.FindsBurst {
		return offered
	}
	switch {
	case p.Unit != Mbps:
		load *= float64(t.Sent.Packets) / t.places()
	case t.Sent.Dropped+t.Sent.Duplicated+t.Sent.Corrupted > 0:
		load *= offered.Mbps / p.reached(t)
	}
	left := offered.times(load / offered.In(p.Unit))
	*[...]*float64{PPS: &left.PPS, Mbps: &left.Mbps, Speed: &left.Speed}[p.Unit] = load
	return left
}
