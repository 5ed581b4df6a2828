package sweep

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// Percent writes a share to three digits, however small it is.
func Percent(share float64) string { return decimal(100*share, 3) + "%" }

func (r Result) noun() string {
	if r.Plan.FindsBurst {
		return "burst"
	}
	return "rate"
}

func (r Result) requirement() string {
	var parts []string
	for _, unit := range []Unit{PPS, Mbps} {
		if required := r.Plan.Required.In(unit); required > 0 {
			parts = append(parts, unit.Format(required))
		}
	}
	return strings.Join(parts, " and ")
}

func (r Result) format(load Load) string { return r.Plan.Unit.Format(load.In(r.Plan.Unit)) }

// Headline gives the answer.
func (r Result) Headline() string {
	quality := "without loss"
	if r.Plan.MaxLoss > 0 {
		quality = "with at most " + Percent(r.Plan.MaxLoss) + " loss"
	}
	switch {
	case r.Lossless.PPS == 0 && r.Limit == "":
		return "No " + r.noun() + " was confirmed"
	case r.Lossless.PPS == 0:
		return "Found no " + r.noun() + " " + quality
	case r.Plan.FindsBurst:
		return fmt.Sprintf("Largest burst %s: %s", quality, r.Lossless)
	}
	return fmt.Sprintf("Highest rate %s: %s", quality, r.Lossless)
}

// Explanation says in a few sentences what limited the answer, and how sure it is.
func (r Result) Explanation() string {
	sentences := []string{r.interval()}
	add := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if r.Limit == BySender {
		add("%s", r.senderProblem())
	}
	if r.Limit != ByReceiver && r.Lossy.PPS > 0 {
		add("The receiver is known to fail at %s.", r.format(r.Lossy))
	}
	if len(r.Lapses) > 0 {
		add("The receiver fails now and then: it did so in %s at or below the answer, as low as %s.",
			units.Count(len(r.Lapses), "trial"), r.format(r.Lapses[0]))
	} else if r.Unsteady {
		add("Above the answer, the receiver passes some trials and fails others.")
	}
	if r.Uncounted > 0 {
		add("The counter never showed %s of what was sent, so the answer leaves that out.", Percent(r.Uncounted))
	}
	if foreign := r.Foreign(); foreign > 0 {
		add("The counter also took in other traffic, up to %s a trial, which may hide as much loss.", units.Count(foreign, "packet"))
	}
	if r.hasOwnMargin() {
		own := fmt.Sprintf("The answer is %.4g times the stream's own %s", r.Lossless.Speed, PPS.Format(r.Plan.OwnPPS))
		if !r.hasRequirement() {
			own += fmt.Sprintf(", a margin of %+.1f%%", 100*(r.Lossless.Speed-1))
		}
		add("%s.", own)
	}
	if r.hasRequirement() && r.Confirmed {
		add("The margin over the requirement is %+.1f%%.", 100*(r.overRequired(r.Lossless)-1))
	}
	return strings.Join(sentences, " ")
}

func (r Result) interval() string {
	switch {
	case r.Limit == "":
		return "The sweep did not finish. " + r.progress()
	case r.Finding() == LimitFound:
		return fmt.Sprintf("Repeated trials confirm it. The receiver was the limit, which lies between %s and %s.", r.format(r.Lossless),
			r.format(r.Lossy))
	case r.Confirmed && r.Limit == ByMax:
		return "Repeated trials confirm it. It is the top of the range, so the receiver may take more."
	case r.Confirmed:
		return "Repeated trials confirm it. The sender was the limit, so the receiver may take more."
	case r.Limit == BySender:
		return "The sender was the limit: it could not test even " + r.Plan.Unit.Format(r.Trials[len(r.Trials)-1].Asked) + "."
	case r.counterProblem() != "":
		return r.counterProblem()
	case slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Passed && r.Plan.isFull(t) }):
		return "The receiver both passed and failed, down to the bottom of the range."
	case r.Trials[len(r.Trials)-1].Verdict == Stalled:
		return "The counter fell behind even at " + r.format(r.Lossy) +
			". If it rises only in large steps, raise --trial or the lowest rate."
	}
	return "The receiver lost packets even at " + r.format(r.Lossy) + ", the bottom of the range."
}

// progress says what an unfinished sweep has shown.
func (r Result) progress() string {
	if r.Lossless.PPS > 0 {
		return "This " + r.noun() + " is unconfirmed, and a higher one may pass."
	}
	var best float64
	for _, t := range r.Trials {
		best = max(best, t.Proves)
	}
	if best == 0 {
		return "No trial had passed yet."
	}
	return "Trials had passed at up to " + r.Plan.Unit.Format(best) + ", but too briefly or unsteadily to count."
}

func (r Result) senderProblem() string {
	var behind []string
	for _, t := range r.Trials {
		behind = append(behind, t.Sent.Behind...)
	}
	slices.Sort(behind)
	behind = slices.Compact(behind)
	switch {
	case slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Short && t.Sent.InterfaceDrops > 0 }):
		return "The sending interface dropped packets, so loss in those trials is not held against the receiver."
	case slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Verdict == Uneven && t.Asked > r.Lossless.In(r.Plan.Unit) }):
		return "It stalled and caught up in bursts, as on a busy host, so loss in those trials proves nothing: try --cpu or --realtime."
	case len(behind) > 0:
		return "These hosts fell short: " + strings.Join(behind, ", ") + "."
	}
	return "It could not send faster: try --cpu, --threads, --ibv or --launch."
}

// counterProblem tells if the counter, and not the receiver, is the likely reason that nothing passed.
func (r Result) counterProblem() string {
	if r.Confirmed || len(r.Trials) == 0 {
		return ""
	}
	last := r.Trials[len(r.Trials)-1]
	switch share := r.lostAtEveryRate(); {
	case !slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Counted > t.Foreign || t.AllLost() > 0 }):
		return "The counter showed none of the packets: check the destination and the counter."
	case last.Counted > 0 && len(last.Idle) > 0:
		return "Nothing was counted by " + strings.Join(last.Idle, " and ") + ": check that it gets a part of the stream."
	case last.CounterUnit == counter.Unit{} && last.AllLost() == 0:
		return "The sweep cannot check this counter: " + unexplainedUnit(last).Error() + "."
	case share > 0:
		return fmt.Sprintf("The same share, %s, was lost at every rate, so the counter's unit is the likely cause: "+
			"it rose once for each %.4g packets. Give --counter-unit, or a loss counter.", Percent(share), 1/(1-share))
	}
	return ""
}

// lostAtEveryRate is the share that the slowest trials all lost, if those differ at least twofold in rate. It is otherwise 0.
func (r Result) lostAtEveryRate() float64 {
	trials := slices.SortedFunc(slices.Values(r.Trials), func(a, b Trial) int { return cmp.Compare(a.Asked, b.Asked) })
	slowest := trials[0]
	for _, t := range trials {
		alike := math.Abs((1-t.Loss())/(1-slowest.Loss())-1) < 0.1 && math.Abs(t.Loss()/slowest.Loss()-1) < 0.25
		if t.ByLossCounter() || !alike {
			break
		}
		if t.Asked >= 2*slowest.Asked {
			return t.Loss()
		}
	}
	return 0
}
