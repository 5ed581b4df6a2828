package sweep

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/launch"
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
	if r.Limit == "" {
		quality += " so far"
	}
	switch {
	case r.receiverFailed():
		return "Found no " + r.noun() + " " + quality
	case r.Lossless.PPS == 0:
		return "No " + r.noun() + " was confirmed"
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
	if behind := r.ceiling.Sent.Behind; r.Limit == BySender && len(behind) > 0 {
		add("These hosts fell short: %s.", launch.List(behind))
	}
	if problem := r.counterProblem(); problem != "" {
		add("%s", problem)
	} else if r.Confirmed && r.ceiling.Verdict == Stalled {
		add("At that point no loss counter rose, but the count fell behind, as it also does if it rises only in large steps.")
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
			own += ", a margin of " + r.margin(r.Lossless.Speed)
		}
		add("%s.", own)
	}
	if r.hasRequirement() && r.Confirmed {
		add("The margin over the requirement is %s.", r.margin(r.overRequired(r.Lossless)))
	}
	return strings.TrimSpace(strings.Join(sentences, " "))
}

// margin writes how far a factor is above 1. It never rounds a shortfall away.
func (r Result) margin(factor float64) string {
	text := fmt.Sprintf("%+.1f%%", 100*(factor-1))
	if text == "-0.0%" {
		text = Percent(factor - 1)
	}
	if r.Finding() == AtLeast {
		return "at least " + text
	}
	return text
}

func (r Result) interval() string {
	const confirmed = "Repeated trials confirm it. "
	bottom := r.Plan.Unit.Format(r.Plan.Min) + ", the bottom of the range."
	switch {
	case r.Void:
		return "An error ended the sweep, so none of its trials counts."
	case r.Limit == "" && len(r.Trials) == MaxTrials:
		return fmt.Sprintf("The sweep gave up after %d trials. %s", MaxTrials, r.progress())
	case r.Limit == "":
		return "The sweep did not finish. " + r.progress()
	case r.Finding() == LimitFound:
		return confirmed + "The receiver was the limit, which lies between " + r.format(r.Lossless) + " and " + r.format(r.Lossy) + "."
	case r.Confirmed && r.Limit == BySender:
		return confirmed + "The sender was the limit, so the receiver may take more."
	case r.Confirmed && r.Plan.FindsBurst:
		return confirmed + "No larger burst fits in --trial, so the receiver may take more."
	case r.Confirmed && r.wavered:
		return confirmed + "The receiver both passed and failed at the top of the range."
	case r.Confirmed:
		return confirmed + "It is the top of the range, so the receiver may take more."
	case r.Limit == BySender:
		return "The sender was the limit: it could not confirm even " + bottom
	case r.counterProblem() != "":
		return ""
	case slices.ContainsFunc(r.Trials, func(t Trial) bool { return t.Proves > 0 && r.Plan.isFull(t) }):
		return "The receiver both passed and failed, down to " + bottom
	}
	return "The receiver lost packets even at " + bottom
}

// progress says what an unfinished sweep has shown.
func (r Result) progress() string {
	if r.Lossless.PPS > 0 {
		return "This " + r.noun() + " is unconfirmed, and the limit may be higher or lower."
	}
	var best float64
	for _, t := range r.Trials {
		if t.Proves > 0 {
			best = max(best, r.Plan.left(t, t.Proves).In(r.Plan.Unit))
		}
	}
	if best == 0 {
		return "No trial had passed yet."
	}
	return "Trials had passed at up to " + r.Plan.Unit.Format(best) + ", but too briefly or unsteadily to count."
}

// senderProblem tells what went wrong at the lowest load that did not pass.
func (r Result) senderProblem() string {
	const excused = ", so loss in those trials is not held against the receiver."
	switch t := r.ceiling; {
	case r.blamesFault:
		return "The counter may lack only the packets that were duplicated or corrupted on purpose" + excused
	case t.Sent.InterfaceDrops > 0:
		return "The sending interface dropped packets" + excused
	case t.Verdict == Uneven:
		return "It stalled and caught up in bursts, as on a busy host, so loss in those trials proves nothing: try --cpu or --realtime."
	case r.Plan.FindsBurst:
		return "Its bursts were too slow, which lets a receiver drain: give a lower maximum rate, or try --cpu or --realtime."
	case t.Sent.Advice != "":
		return "Asked for " + r.Plan.Unit.Format(t.Asked) + ", " + t.Sent.Advice + "."
	case t.Sent.Underruns > 0:
		return "It had to wait for the capture to be read: raise --memory."
	}
	return "It could not send faster: try --cpu, --threads, --ibv or more hosts with --launch."
}

// counterProblem tells if the counter, and not the receiver, is the likely reason that nothing passed.
func (r Result) counterProblem() string {
	const halfOrMore = 0.45 // of the packets are uncounted if each count stands for several
	if r.Lossless.PPS > 0 || len(r.Trials) == 0 || r.Void || r.blamesFault {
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
	case r.ceiling.Verdict == Stalled:
		return "No loss counter rose, but the count fell behind even at " + r.Plan.Unit.Format(r.ceiling.Asked) +
			". If it rises only in large steps, each trial must have many of those."
	case share > halfOrMore:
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
