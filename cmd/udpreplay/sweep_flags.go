package main

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
)

const (
	finestPrecision = 0.0001
	shortestTrial   = 10 * time.Millisecond
)

type sweepFlags struct {
	senderFlags
	plan sweep.Plan
	rig  sweep.Rig

	counterURL                  *url.URL
	metric                      sweep.Selector
	lossMetrics                 []sweep.Selector
	counterCommand, lossCommand string

	required     sweep.Rate
	plot, report string
}

func (s *sweepFlags) define(flags *flagSet) {
	search := flags.group("Search")
	search.Var(parsed(&s.plan.Min, parsePositiveRate), "min-pps", "lowest `RATE` to try, in packets a second")
	search.Var(parsed(&s.plan.Max, parsePositiveRate), "max-pps", "highest `RATE` to try, in packets a second (default: as fast as possible)")
	search.Var(parsed(&s.plan.Min, parsePositiveRate), "min-mbps", "lowest `RATE`, in Mb/s of payload")
	search.Var(parsed(&s.plan.Max, parsePositiveRate), "max-mbps", "highest `RATE`, in Mb/s of payload")
	search.Var(parsed(&s.plan.Min, parsePositiveRate), "min-speed", "lowest rate, as a `FACTOR` of the stream's own")
	search.Var(parsed(&s.plan.Max, parsePositiveRate), "max-speed", "highest rate, as a `FACTOR` of the stream's own")
	search.Var(durationValue(&s.rig.Length), "trial", "send for `TIME` at each rate (default 5s)")
	search.Var(durationValue(&s.rig.Warmup), "warmup", "send for `TIME` before counting starts (default 0; with a loss counter, a fifth of a trial)")
	search.Var(shareValue(&s.plan.Precision), "precision", "find the rate to within this `SHARE` (default 1%)")
	search.Var(shareValue(&s.plan.MaxLoss), "max-loss", "let a trial lose this `SHARE` of its packets (default 0)")

	counter := flags.group("The receiver's counters")
	counter.Var(parsed(&s.counterURL, sweep.ParseURL), "counter-url", "read the counters from the Prometheus page at `URL`")
	counter.Var(parsed(&s.metric, sweep.ParseSelector), "metric", "`NAME` of the metric that counts what was received; labels may follow")
	counter.StringVar(&s.counterCommand, "counter-cmd", "", "get that count from the shell command `CMD` instead")
	counter.Var(parsed(&s.rig.CounterUnit, sweep.ParseCounterUnit), "counter-unit", "the `UNIT` of that count: packets (default), heaps, bytes, or a number of packets")
	counter.Var(repeated(&s.lossMetrics, sweep.ParseSelector), "loss-metric", "`NAME` of a metric that counts loss, and must not rise; repeatable")
	counter.StringVar(&s.lossCommand, "loss-cmd", "", "get the loss count from the shell command `CMD` instead")
	counter.Var(durationValue(&s.rig.Settle), "settle", "read the counters `TIME` after a trial (default 250ms)")
	counter.Var(durationValue(&s.rig.Timeout), "counter-timeout", "fail if reading a counter takes `TIME` (default 10s)")

	s.senderFlags.define(flags)

	output := flags.group("Output")
	output.StringVar(&s.plot, "plot", "", "plot the trials in the SVG `FILE`")
	output.StringVar(&s.report, "report", "", "write a report to the HTML `FILE`")
	output.Var(parsed(&s.required.PPS, parsePositiveRate), "require-pps", "exit 3 if the result is below `RATE` packets a second")
	output.Var(parsed(&s.required.Mbps, parsePositiveRate), "require-mbps", "exit 3 if the result is below `RATE` Mb/s of payload")
}

func parsePositiveRate(text string) (float64, error) {
	rate, err := units.ParseRate(text)
	if err != nil || rate == 0 {
		return 0, errors.New("want a number above 0, such as 1e6, 2.5M or 100k")
	}
	return rate, nil
}

func (s *sweepFlags) hasLossCounter() bool { return s.flags.given("loss-metric", "loss-cmd") }

// resolveCounters checks the flags that say how trials are judged.
func (s *sweepFlags) resolveCounters() error {
	f := s.flags
	switch {
	case f.given("metric") == f.given("counter-cmd") && !f.given("counter-url"), f.given("metric") && f.given("counter-cmd"):
		return usagef("say how to read the receiver's packet count: either --counter-url with --metric, or --counter-cmd")
	case f.given("counter-url") != f.given("metric", "loss-metric"), !f.given("metric", "counter-cmd"):
		return usagef("--counter-url and --metric need each other, and --loss-metric needs both")
	case f.given("counter-cmd") && strings.TrimSpace(s.counterCommand) == "":
		return usagef("--counter-cmd is empty")
	case f.given("loss-cmd") && strings.TrimSpace(s.lossCommand) == "":
		return usagef("--loss-cmd is empty")
	case s.rig.Timeout == 0:
		return usagef("--counter-timeout takes a time above 0")
	case s.hasLossCounter() && s.plan.MaxLoss > 0:
		return usagef("--max-loss cannot be combined with a loss counter, which must not rise at all")
	case s.rig.CounterUnit.IsHeaps() && f.given("drop", "duplicate", "fault"):
		return usagef("--counter-unit heaps cannot be combined with faults: which heaps they spoil is up to the receiver")
	}
	if s.hasLossCounter() && !f.given("warmup") { // it brings out the loss that a receiver still holds of the trial before
		s.rig.Warmup = s.rig.Length / 5
	}
	s.rig.LooksForChunks = f.given("counter-unit", "warmup")
	return nil
}

// resolvePlan checks and completes what senderFlags leave to the command.
func (s *sweepFlags) resolvePlan(operands []string) error {
	f, plan, ranges := s.flags, &s.plan, 0
	for unit, name := range [...]string{sweep.PPS: "pps", sweep.Mbps: "mbps", sweep.Speed: "speed"} {
		if f.given("min-"+name, "max-"+name) {
			plan.Unit, ranges = sweep.Unit(unit), ranges+1
		}
	}
	s.config.WholeSteps, s.rig.Unit = true, plan.Unit
	if err := s.resolveCounters(); err != nil {
		return err
	}
	switch {
	case ranges > 1:
		return usagef("give the range in one unit: --min-pps and --max-pps, --min-mbps and --max-mbps, or --min-speed and --max-speed")
	case plan.Max > 0 && plan.Min > plan.Max:
		return usagef("the lowest rate is above the highest")
	case plan.Max > 0 && s.required.In(plan.Unit) > plan.Max:
		return usagef("--require-%s is above --max-%[1]s, so it could never be met", map[sweep.Unit]string{sweep.PPS: "pps", sweep.Mbps: "mbps"}[plan.Unit])
	case s.hardwarePacing && (plan.Max == 0 || plan.Unit == sweep.Speed):
		return usagef("--hw-pacing needs --max-pps or --max-mbps")
	case s.rig.Length < shortestTrial:
		return usagef("--trial takes a time of at least %v", shortestTrial)
	case plan.Precision < finestPrecision || plan.Precision == 1:
		return usagef("--precision takes a share from %s to below 100%%, such as 1%%", sweep.Percent(finestPrecision))
	case plan.MaxLoss == 1 || s.shorthands.Drop == 1:
		return usagef("--max-loss and --drop take a share below 100%%, such as 0.1%%")
	}
	return cmp.Or(s.checkFaults(), s.checkFile("plot", s.plot, ".svg", operands), s.checkFile("report", s.report, ".html", operands))
}

// checkFaults refuses those under which a trial could not prove its rate.
func (s *sweepFlags) checkFaults() error {
	const trialsPerDelay = 100 // a delay spreads a trial's packets over a longer time
	rules, _ := fault.ParseRules(s.config.FaultRules)
	var delay time.Duration
	for _, rule := range rules {
		if delay += rule.Delay + rule.Jitter; rule.NeedsRate() && s.plan.Max == 0 {
			return usagef("a fault with a time or a delay needs a rate in every trial: give --max-pps, --max-mbps or --max-speed")
		}
	}
	if delay > s.rig.Length/trialsPerDelay {
		return usagef("delays of up to %v would lower the rate that a trial offers: they may be at most 1%% of --trial", delay)
	}
	return nil
}

// checkFile finds out now, and not after all trials, whether a flag's file can be
// written. It leaves the file as it is.
func (s *sweepFlags) checkFile(flag, name, extension string, operands []string) error {
	if !s.flags.given(flag) {
		return nil
	}
	if !strings.EqualFold(filepath.Ext(name), extension) {
		return usagef("--%s takes a file name that ends in %s", flag, extension)
	}
	if err := checkOutput(flag, name, operands); err != nil {
		return err
	}
	_, absent := os.Lstat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return usagef("--%s: %w", flag, err)
	}
	if absent != nil {
		defer os.Remove(name)
	}
	return file.Close()
}
