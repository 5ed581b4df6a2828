package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/replay"
)

const (
	finestPrecision = 0.0001
	shortestTrial   = 10 * time.Millisecond
)

func sweepCommand() *command {
	return &command{
		name:     "sweep",
		operands: "CAPTURE... | SIZE",
		summary:  "Find the highest rate that a receiver takes without loss.",
		examples: []string{
			"udpreplay sweep --counter-url http://localhost:9100/metrics --metric udpreplay_recv_packets_total 1400",
			"udpreplay sweep --host rx --port 7148 --max-mbps 40k --counter-cmd 'ssh rx cat /run/packets' capture.pcap",
			"udpreplay sweep --use-destination --advance spead --counter-cmd ./count --plot sweep.svg capture.pcap",
		},
		define: func(flags *flagSet) action {
			s := &sweepFlags{trial: 5 * time.Second, plan: sweep.Plan{Precision: 0.01},
				rig: sweep.Rig{Settle: 250 * time.Millisecond, Timeout: 10 * time.Second}}
			s.define(flags)
			return s.sweep
		},
	}
}

type sweepFlags struct {
	senderFlags
	plan  sweep.Plan
	rig   sweep.Rig
	trial time.Duration

	counterURL     *url.URL
	metric         sweep.Selector
	counterCommand string

	requiredPPS float64
	plot        string
}

func (s *sweepFlags) define(flags *flagSet) {
	search := flags.group("Search")
	search.Var(parsed(&s.plan.Min, parsePositiveRate), "min-pps", "lowest `RATE` to try (default: 100 packets a trial)")
	search.Var(parsed(&s.plan.Max, parsePositiveRate), "max-pps", "highest `RATE` to try (default: flat out)")
	search.Var(parsed(&s.plan.Min, parsePositiveRate), "min-mbps", "lowest `RATE` to try, in million bits of payload a second")
	search.Var(parsed(&s.plan.Max, parsePositiveRate), "max-mbps", "highest `RATE` to try, in million bits of payload a second")
	search.Var(durationValue(&s.trial), "trial", "send for this `TIME` at each rate (default 5s)")
	search.Var(shareValue(&s.plan.Precision), "precision", "narrow the answer to this `SHARE` (default 1%)")
	search.Var(shareValue(&s.plan.MaxLoss), "max-loss", "let a trial lose this `SHARE` of its packets (default 0)")

	counter := flags.group("The receiver's total of packets")
	counter.Var(parsed(&s.counterURL, sweep.ParseURL), "counter-url", "read it from the Prometheus page at `URL`")
	counter.Var(parsed(&s.metric, sweep.ParseSelector), "metric", "as the sum of the series `NAME` or NAME{LABEL=\"VALUE\"}")
	counter.StringVar(&s.counterCommand, "counter-cmd", "", "or run the shell command `CMD`, which prints it")
	counter.Var(durationValue(&s.rig.Settle), "settle", "read it this `TIME` after a trial (default 250ms)")
	counter.Var(durationValue(&s.rig.Timeout), "counter-timeout", "fail if a reading takes this `TIME` (default 10s)")

	s.senderFlags.define(flags)

	output := flags.group("Output")
	output.StringVar(&s.plot, "plot", "", "draw the trials in the SVG `FILE`")
	output.Var(parsed(&s.requiredPPS, parsePositiveRate), "require-pps", "exit 3 if the answer is below this `RATE`")
}

func parsePositiveRate(text string) (float64, error) {
	rate, err := units.ParseRate(text)
	if err != nil || rate == 0 {
		return 0, errors.New("want a number above 0, such as 1e6, 2.5M or 100k")
	}
	return rate, nil
}

// resolvePlan checks and completes what senderFlags leave to the command.
func (s *sweepFlags) resolvePlan() error {
	f, plan := s.flags, &s.plan
	if f.given("min-mbps", "max-mbps") {
		plan.Unit = sweep.Mbps
	} else {
		plan.Goal = s.requiredPPS
	}
	switch {
	case f.given("counter-url") == f.given("counter-cmd"):
		return usagef("say where the receiver's total of packets is: either --counter-url with --metric, or --counter-cmd")
	case f.given("counter-url") != f.given("metric"):
		return usagef("--counter-url and --metric go together")
	case f.given("counter-cmd") && strings.TrimSpace(s.counterCommand) == "":
		return usagef("--counter-cmd is empty")
	case s.rig.Timeout == 0:
		return usagef("--counter-timeout takes a time above 0")
	case plan.Unit == sweep.Mbps && f.given("min-pps", "max-pps"):
		return usagef("give the range in one unit: --min-pps and --max-pps, or --min-mbps and --max-mbps")
	case plan.Max > 0 && plan.Min > plan.Max:
		return usagef("the lowest rate is above the highest")
	case plan.Max > 0 && plan.Goal > plan.Max:
		return usagef("--require-pps is above --max-pps, so it could never be met")
	case plan.Max == 0 && s.hardwarePacing:
		return usagef("--hw-pacing needs --max-pps or --max-mbps")
	case s.trial < shortestTrial:
		return usagef("--trial takes a time of at least %v", shortestTrial)
	case plan.Precision < finestPrecision || plan.Precision == 1:
		return usagef("--precision takes a share from %s to below 100%%, such as 1%%", sweep.Percent(finestPrecision))
	case plan.MaxLoss == 1 || s.run.Faults.Drop == 1:
		return usagef("--max-loss and --drop take a share below 100%%, such as 0.1%%")
	case f.given("plot"):
		return checkPlot(s.plot)
	}
	return nil
}

// checkPlot finds out now, and not after all trials, whether the file can be
// written. It leaves the file as it is.
func checkPlot(name string) error {
	if !strings.EqualFold(filepath.Ext(name), ".svg") {
		return usagef("--plot takes a file name that ends in .svg")
	}
	_, absent := os.Lstat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return usagef("--plot: %w", err)
	}
	if absent != nil {
		defer os.Remove(name)
	}
	return file.Close()
}

// trialRun is the run of a trial at that rate.
func (s *sweepFlags) trialRun(rate float64) replay.Run {
	run := s.run
	run.Duration, run.KeepOpen = s.trial, true
	if !s.hardwarePacing { // a card's error would be taken for the sender's limit
		run.Pacing = replay.PacingSoftware
	}
	if s.plan.Unit == sweep.Mbps {
		run.Mbps = rate
	} else {
		run.PPS = rate
	}
	return run
}

func (s *sweepFlags) sweep(ctx context.Context, out *console, operands []string) (err error) {
	if err := s.resolvePlan(); err != nil {
		return err
	}
	if s.plot != "" {
		if err := checkOutput("plot", s.plot, operands); err != nil {
			return err
		}
	}
	source, err := s.resolve(ctx, out, operands)
	if err != nil {
		return err
	}
	player, err := s.load(ctx, out, source, s.trialRun(s.plan.Max))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, player.Close()) }()
	switch contents := player.Contents(); {
	case contents.OnePass:
		return usagef("this pipe is larger than the memory, so it cannot be played in each trial: save it to a file, or use --limit")
	case contents.Bytes == 0 && s.plan.Unit == sweep.Mbps:
		return usagef("every payload is empty, so there is no bit rate: use --min-pps and --max-pps")
	}

	sender := &trialSender{sweepFlags: s, out: out, player: player}
	s.rig.Send, s.rig.Notify, s.rig.Counter = sender.send, s.config.Notify, sweep.CommandCounter(s.counterCommand)
	if s.counterURL != nil {
		s.rig.Counter = sweep.PrometheusCounter(s.counterURL, s.metric, func(notice string) { out.noticef("%s", notice) })
	}
	s.plan.OnTrial = func(number int, trial sweep.Trial) { printTrial(out, s.plan.Unit, number, trial) }
	result, err := sweep.Search(ctx, s.plan, s.rig.Measure)
	finishErr := sender.finish()
	if !sender.began {
		return err
	}
	printSweep(out, result, sender.total, player)
	var plotErr error
	if s.plot != "" && len(result.Trials) > 0 {
		plotErr = os.WriteFile(s.plot, result.Plot(s.subject(operands)), 0o666)
	}
	if interrupted(ctx, err) {
		return cmp.Or(finishErr, plotErr, err)
	}
	return cmp.Or(err, finishErr, plotErr, s.checkAnswer(result))
}

func (s *sweepFlags) checkAnswer(result sweep.Result) error {
	switch found := result.Lossless.PPS; {
	case found == 0:
		return shortfallf("no rate passed")
	case found < s.requiredPPS && result.Limit == sweep.BySender:
		return shortfallf("--require-pps: the sender was the limit, at %.7g of the %.7g pps required", found, s.requiredPPS)
	case found < s.requiredPPS:
		return shortfallf("--require-pps: %.7g pps passed, and %.7g are required", found, s.requiredPPS)
	}
	return nil
}

// subject says in the plot what each trial sent.
func (s *sweepFlags) subject(operands []string) string {
	name := filepath.Base(operands[0])
	if size, generated := generatedSize(operands); generated {
		name = "payloads of " + units.Count(size, "byte")
	} else if len(operands) > 1 {
		name += " and " + units.Count(len(operands)-1, "more file")
	} else if name == "-" {
		name = "standard input"
	}
	return fmt.Sprintf("%s, %v each", name, s.trial)
}
