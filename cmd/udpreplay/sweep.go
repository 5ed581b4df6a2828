package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/replay"
)

// leastSteps is how many timestamps a trial at the lowest rate has by default.
const leastSteps = 8

func sweepCommand() *command {
	return &command{
		name:     "sweep",
		operands: "CAPTURE... | SIZE",
		summary:  "Find the highest rate that a receiver takes without loss.",
		common: []string{"max-pps", "max-mbps", "max-speed", "trial", "counter-url", "metric", "counter-cmd", "loss-metric",
			"host", "port", "use-destination", "interface", "ibv", "advance", "report", "require-pps"},
		examples: []string{
			"udpreplay sweep --counter-url http://localhost:9100/metrics --metric udpreplay_recv_packets_total 1400",
			"udpreplay sweep --host rx --port 7148 --max-mbps 40k --counter-cmd 'ssh rx cat /run/packets' capture.pcap",
			"udpreplay sweep --use-destination --advance spead --max-speed 2 --counter-cmd ./heaps --loss-cmd ./missing --report sweep.html capture.pcap",
		},
		define: func(flags *flagSet) action {
			s := &sweepFlags{plan: sweep.Plan{Precision: 0.01},
				rig: sweep.Rig{Length: 5 * time.Second, Settle: 250 * time.Millisecond, Timeout: 10 * time.Second}}
			s.define(flags)
			return s.sweep
		},
	}
}

// trialRun is the run of a trial at that rate.
func (s *sweepFlags) trialRun(rate float64, length time.Duration) replay.Run {
	run := s.run
	run.Duration, run.KeepOpen = length, true
	if !s.hardwarePacing { // a card's error would be taken for the sender's limit
		run.Pacing = replay.PacingSoftware
	}
	switch s.plan.Unit {
	case sweep.Mbps:
		run.Mbps = rate
	case sweep.Speed:
		run.Speed = rate
	default:
		run.PPS = rate
	}
	return run
}

// fitToContents checks and completes what depends on the capture.
func (s *sweepFlags) fitToContents(contents replay.Contents) error {
	switch {
	case contents.OnePass:
		return usagef("this pipe is larger than the memory, so it cannot be played in each trial: save it to a file, or use --limit")
	case contents.Bytes == 0 && (s.plan.Unit == sweep.Mbps || s.required.Mbps > 0):
		return usagef("every payload is empty, so there is no bit rate: use --min-pps and --max-pps")
	case contents.PPS == 0 && s.plan.Unit == sweep.Speed:
		return usagef("these packets have no rate of their own: use --min-pps and --max-pps")
	case contents.Heaps == 0 && s.rig.CounterUnit.IsHeaps():
		return usagef("these packets are not SPEAD: give --counter-unit a number of packets")
	}
	megabitsEach, goalPPS := float64(contents.Bytes)/float64(contents.Packets)*8/1e6, s.required.PPS
	if s.required.Mbps > 0 {
		goalPPS = max(goalPPS, s.required.Mbps/megabitsEach)
	}
	// A little more, so that converting it back cannot give less than was required.
	goal := sweep.Rate{PPS: goalPPS, Mbps: goalPPS * megabitsEach, Speed: goalPPS / cmp.Or(contents.PPS, 1)}.In(s.plan.Unit)
	if s.plan.Goal = s.required.In(s.plan.Unit); goal > s.plan.Goal*(1+1e-9) {
		s.plan.Goal = goal * (1 + 1e-6)
	}
	s.plan.LeastPackets = max(sweep.LeastPackets, leastSteps*contents.Packets/contents.Steps, s.rig.CounterUnit.LeastPackets())
	s.rig.LeastPackets, s.rig.OwnPPS = s.plan.LeastPackets, contents.PPS
	return nil
}

func (s *sweepFlags) connectCounters(out *console) {
	rig := &s.rig
	rig.Notify, rig.Log = s.config.Notify, func(line string) { out.noticef("%s", line) }
	if rig.Counter = sweep.CommandCounter(s.counterCommand); s.flags.given("metric") {
		rig.Counter = sweep.PrometheusCounter(s.counterURL, s.metric, rig.Log)
	}
	for _, metric := range s.lossMetrics {
		rig.LossCounters = append(rig.LossCounters, sweep.PrometheusCounter(s.counterURL, metric, rig.Log))
	}
	if s.lossCommand != "" {
		rig.LossCounters = append(rig.LossCounters, sweep.CommandCounter(s.lossCommand))
	}
}

func (s *sweepFlags) sweep(ctx context.Context, out *console, operands []string) (err error) {
	if err := s.resolvePlan(operands); err != nil {
		return err
	}
	source, err := s.resolve(ctx, out, operands)
	if err != nil {
		return err
	}
	player, err := s.load(ctx, out, source, s.trialRun(s.plan.Max, s.rig.Length), false)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, player.Close()) }()
	if err := s.fitToContents(player.Contents()); err != nil {
		return err
	}
	var setup sweepSetup
	if out.json || s.report != "" {
		if setup, err = describeSetup(ctx, operands, player); err != nil {
			return err
		}
	}

	sender := &trialSender{sweepFlags: s, out: out, player: player}
	s.rig.Send = sender.send
	s.connectCounters(out)
	s.plan.OnTrial = func(number int, trial sweep.Trial) { s.printTrial(out, number, trial) }
	result, err := sweep.Search(ctx, s.plan, s.rig.Measure)
	finishErr := sender.finish()
	if !sender.began {
		return err
	}
	outcome := cmp.Or(err, finishErr, s.checkAnswer(result))
	s.printSweep(out, result, sender.total, setup, player, outcome == nil)
	var fileErr error
	if s.plot != "" && len(result.Trials) > 0 {
		fileErr = os.WriteFile(s.plot, result.Plot(s.subject(operands)), 0o666)
	}
	if s.report != "" {
		page, err := s.page(result, setup, player, operands, outcome).HTML()
		fileErr = cmp.Or(fileErr, err, os.WriteFile(s.report, page, 0o666))
	}
	if interrupted(ctx, err) {
		return cmp.Or(finishErr, fileErr, err)
	}
	return cmp.Or(err, finishErr, fileErr, outcome)
}

func (s *sweepFlags) checkAnswer(result sweep.Result) error {
	if result.Lossless.PPS == 0 {
		return shortfallf("no rate passed")
	}
	for unit, names := range [...]struct{ flag, unit string }{sweep.PPS: {"require-pps", "pps"}, sweep.Mbps: {"require-mbps", "Mb/s"}} {
		switch found, required := result.Lossless.In(sweep.Unit(unit)), s.required.In(sweep.Unit(unit)); {
		case found >= required:
		case result.Limit == sweep.BySender:
			return shortfallf("--%s: the sender was the limit, at %.7g of the %.7g %s required", names.flag, found, required, names.unit)
		default:
			return shortfallf("--%s: %.7g %s passed, and %.7g are required", names.flag, found, names.unit, required)
		}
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
	return fmt.Sprintf("%s, %v each", name, s.rig.Length)
}
