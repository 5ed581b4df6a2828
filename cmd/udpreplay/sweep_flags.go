package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/replay"
)

type sweepFlags struct {
	senderFlags
	plan        sweep.Plan
	receiver    sweep.Receiver
	counters    counter.Settings
	beforeTrial string

	plot, report string
	written      []string // the files that this sweep has written
	notes        []sweep.Fact
}

func (s *sweepFlags) define(flags *flagSet) {
	plan, counters := &s.plan, &s.counters
	search := flags.group("Search")
	search.Var(positive(&plan.Min, units.ParsePPS), "min-pps", "lowest `RATE` to try, in packets a second")
	search.Var(positive(&plan.Max, units.ParsePPS), "max-pps", "highest `RATE` to try, in packets a second (default: no limit)")
	search.Var(positive(&plan.Min, units.ParseMbps), "min-mbps", "lowest `RATE`, in Mb/s of payload")
	search.Var(positive(&plan.Max, units.ParseMbps), "max-mbps", "highest `RATE`, in Mb/s of payload")
	search.Var(positive(&plan.Min, units.ParseRate), "min-speed", "lowest rate, as a `FACTOR` of the stream's own")
	search.Var(positive(&plan.Max, units.ParseRate), "max-speed", "highest rate, as a `FACTOR` of the stream's own")
	search.Var(wordValue(&plan.FindsBurst, map[string]bool{"rate": false, "burst": true}), "find",
		"`WHAT` to find: rate (default), or burst, the most packets that are taken back to back")
	search.Var(durationValue(&plan.Length), "trial", "send for `TIME` to confirm a rate (default 5s)")
	search.Var(durationValue(&plan.Warmup), "warmup",
		"send for `TIME` before loss counts (default 0; with a loss counter, a fifth of a trial)")
	search.Var(shareValue(&plan.Precision), "precision", "find the rate to within this `SHARE` (default 1%)")
	search.Var(shareValue(&plan.MaxLoss), "max-loss", "let a trial lose this `SHARE` of its packets (default 0)")
	search.StringVar(&s.beforeTrial, "before-trial", "", "run the shell command `CMD` before each trial; it may restart the receiver")

	// URLs are parsed later, because a flag's error would quote their secrets.
	receiver := flags.group("The receiver's counters")
	receiver.StringArrayVar(&counters.URLs, "counter-url", nil, "read the counters from the Prometheus page at `URL`; repeatable")
	receiver.Var(repeated(&counters.Metrics, counter.ParseSelector), "metric",
		"`NAME` of a metric that counts what was received; labels may follow; repeatable")
	receiver.StringArrayVar(&counters.Commands, "counter-cmd", nil, "get such a count from the shell command `CMD`; repeatable")
	receiver.Var(parsed(&s.receiver.Unit, counter.ParseUnit), "counter-unit",
		"the `UNIT` of those counts: packets (default), heaps, bytes, or a number of packets")
	receiver.Var(repeated(&counters.LossMetrics, counter.ParseSelector), "loss-metric",
		"`NAME` of a metric that counts loss, and must not rise; repeatable")
	receiver.StringArrayVar(&counters.LossCommands, "loss-cmd", nil, "get such a count from the shell command `CMD`; repeatable")
	receiver.Var(durationValue(&s.receiver.Settle), "settle", "read the counters `TIME` after a trial (default 250ms)")
	receiver.Var(lengthValue(&counters.Timeout, time.Nanosecond), "counter-timeout", "fail if reading a counter takes `TIME` (default 10s)")

	s.senderFlags.define(flags)

	output := flags.group("Output")
	output.StringVar(&s.plot, "plot", "", "plot the trials in the SVG `FILE`")
	output.StringVar(&s.report, "report", "", "write a report to the HTML `FILE`")
	output.Var(repeated(&s.notes, s.parseNote), "note", "record `KEY=VALUE` in the report, such as operator=Ann; repeatable")
	output.Var(positive(&plan.Required.PPS, units.ParsePPS), "require-pps", "exit 3 if the result is below `RATE` packets a second")
	output.Var(positive(&plan.Required.Mbps, units.ParseMbps), "require-mbps", "exit 3 if the result is below `RATE` Mb/s of payload")
}

func positive(target *float64, parse func(string) (float64, error)) pflag.Value {
	return parsed(target, func(text string) (float64, error) {
		rate, err := parse(text)
		if err == nil && rate == 0 {
			err = errors.New("want a number above 0")
		}
		return rate, err
	})
}

func (s *sweepFlags) parseNote(text string) (sweep.Fact, error) {
	key, value, found := strings.Cut(text, "=")
	note := sweep.Fact{Name: strings.TrimSpace(key), Value: strings.TrimSpace(value)}
	switch {
	case !found || note.Name == "":
		return note, errors.New("want KEY=VALUE, such as operator=Ann")
	case slices.ContainsFunc(s.notes, func(earlier sweep.Fact) bool { return earlier.Name == note.Name }):
		return note, errors.New("another note has that key")
	}
	return note, nil
}

// resolveReceiver checks the flags that say how trials are judged.
func (s *sweepFlags) resolveReceiver(out *console) error {
	f, receiver := s.flags, &s.receiver
	receiver.HasLossCounters = f.given("loss-metric", "loss-cmd")
	switch {
	case !f.given("metric", "counter-cmd"):
		return usagef("say how to read the receiver's packet count: --counter-url with --metric, or --counter-cmd")
	case f.given("counter-url") != f.given("metric", "loss-metric"):
		return usagef("--metric and --loss-metric need --counter-url, which needs one of them")
	}
	s.counters.Notify = func(notice string) { out.noticef("%s", notice) }
	counters, err := counter.New(s.counters)
	if err != nil {
		return usageError{err}
	}
	receiver.Read, receiver.Timeout = counters.Read, s.counters.Timeout
	receiver.Warn = func(warning string) { out.warnf("%s", warning) }
	if f.given("before-trial") {
		receiver.Prepare = s.plan.BeforeTrial(s.beforeTrial)
	}
	return nil
}

// resolvePlan takes from the flags what the plan cannot tell from their values.
func (s *sweepFlags) resolvePlan() error {
	f, plan, ranges := s.flags, &s.plan, 0
	for unit, name := range [...]string{sweep.PPS: "pps", sweep.Mbps: "mbps", sweep.Speed: "speed"} {
		if f.given("min-"+name, "max-"+name) {
			plan.Unit = sweep.Unit(unit)
			ranges++
		}
	}
	if s.receiver.HasLossCounters && !f.given("warmup") && !plan.FindsBurst {
		plan.Warmup = plan.Length / 5 // it brings out the loss that a receiver still holds of the trial before
	}
	switch {
	case ranges > 1:
		return usagef("give the range in one unit: --min-pps and --max-pps, --min-mbps and --max-mbps, or --min-speed and --max-speed")
	case s.hardwarePacing && (plan.Max == 0 || plan.Unit == sweep.Speed):
		return usagef("--hw-pacing needs --max-pps or --max-mbps")
	case f.given("shard-by") && !f.given("launch"):
		return usagef("--shard-by needs --launch")
	case plan.FindsBurst && f.given("launch"):
		return usagef("--find burst cannot be combined with --launch: hosts do not start closely enough together to make one burst")
	case s.shorthands.Drop == 1:
		return usagef("--drop takes a share below 100%%, such as 0.1%%")
	}
	plan.Run = s.run
	plan.Run.Shard.ByFlow = s.shardBy == "flow"
	if s.hardwarePacing {
		plan.Run.Pacing = replay.PacingHardware
	}
	shorthands, err := fault.ExclusiveRules(s.shorthands.Drop, s.shorthands.Duplicate, s.shorthands.Reorder)
	rules, _ := fault.ParseRules(append(shorthands, s.config.FaultRules...)) // each flag has been parsed
	if err := cmp.Or(err, plan.Check(rules, s.receiver)); err != nil {
		return usageError{err}
	}
	return nil
}

func (s *sweepFlags) checkOutputs(operands []string) error {
	return cmp.Or(s.checkFile("plot", s.plot, ".svg", operands), s.checkFile("report", s.report, ".html", operands))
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
