package sweep

import (
	"fmt"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

const (
	// A trial cannot pass if foreign packets exceed this share and, unless it is a burst, this number.
	foreignShare, foreignPackets = 0.001, 10
	// A paced burst may end so much late, but by no more than this share of its length.
	burstDelay, burstDelayShare = 200 * time.Microsecond, 0.1
)

// judge gives a trial its verdict, and the load that it proves.
func (e *evidence) judge(t *Trial) error {
	lossy := t.Loss() > e.MaxLoss
	switch sent := t.Sent; {
	case lossy && (sent.InterfaceDrops > 0 || len(sent.Behind) > 0):
		t.Verdict = Short
	case lossy && e.catchingUpExplains(*t):
		t.Verdict = Uneven
	case lossy && t.ByLossCounter() && t.AllLost() == 0:
		t.Verdict = Stalled
	case lossy: // foreign packets or a slow sender could only have lessened it
		t.Verdict = Lossy
	case (t.Foreign > foreignPackets || e.FindsBurst) && float64(t.Foreign) > max(foreignShare, e.MaxLoss)*float64(sent.Packets):
		return fmt.Errorf("the counter rose by %d for %s sent, and about %d of those came from elsewhere, which would hide loss: "+
			"count only this stream's packets, each once, give --counter-unit, or raise --settle if the counter lags",
			t.Counted, units.Count(sent.Packets, "packet"), t.Foreign)
	case e.FindsBurst && e.letReceiverDrain(*t):
		t.Verdict = Short
	case e.keptLoad(*t):
		t.Verdict, t.Proves = Passed, t.Asked
	default:
		t.Verdict, t.Proves = Short, e.reached(*t)
	}
	return nil
}

// letReceiverDrain reports whether a burst was slower than asked, or than one that failed.
func (e *evidence) letReceiverDrain(t Trial) bool {
	due := t.Sent.Scheduled.Seconds()
	allowed := due*(1+max(0.01, e.Precision)) + min(burstDelay.Seconds(), burstDelayShare*due)
	return due > 0 && t.Sent.Elapsed.Seconds() > allowed ||
		slices.ContainsFunc(e.trials, func(earlier Trial) bool { return earlier.outpaces(t) })
}

func (p *Plan) keptLoad(t Trial) bool {
	if p.FindsBurst {
		return p.reached(t) == t.Asked
	}
	if missesGoal := p.exactly(t) < p.goal && p.goal <= t.Asked; missesGoal && p.isFull(t) {
		return false
	}
	return !t.Sent.FellShort() && p.reached(t) >= t.Asked*(1-p.Precision)
}

// exactly is the load that a trial without loss may be quoted at. A trial may pass a little
// under its asked load, but that counts as offered only if it is missed by a hair.
func (p *Plan) exactly(t Trial) float64 {
	hair := time.Duration(p.Precision/10*float64(t.Sent.Elapsed)) + time.Millisecond
	if t.Sent.Elapsed-t.Sent.Scheduled <= hair && !t.Sent.FellShort() && !p.FindsBurst {
		return t.Asked
	}
	return p.reached(t)
}

// catchingUpExplains reports whether a receiver that takes the asked rate could have lost
// so much. It keeps at least one packet in CatchUp, but a lost packet may spoil a whole heap.
func (p *Plan) catchingUpExplains(t Trial) bool {
	if t.Sent.LongestLag == 0 || t.CatchUp <= 1 {
		return false
	}
	return t.CounterUnit != counter.Packets || t.ByLossCounter() || t.Loss()-p.MaxLoss <= 1-1/t.CatchUp
}

// tooBrief reports whether a counter that rises in chunks may only have had too few in a trial.
func (p *Plan) tooBrief(t Trial) bool { return t.Verdict == Stalled && !p.isFull(t) }

// A weight is what a trial says of the receiver. The values are classes in the report.
type weight string

const (
	taken    weight = "taken"
	notTaken weight = "not-taken"
	unproven weight = "unproven"
)

func (r Result) weigh(t Trial) weight {
	p := &r.Plan
	switch {
	case !p.isFull(t) && r.Limit != "" && p.left(t, t.Proves).In(p.Unit) > r.Lossless.In(p.Unit)*(1+p.Precision):
		return unproven // it may have fitted in a buffer
	case t.Proves > 0:
		return taken
	case t.failed() && !p.tooBrief(t) && r.counterProblem() == "":
		return notTaken
	}
	return unproven
}
