package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/launch"
	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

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
			"udpreplay sweep --use-destination --advance spead --counter-cmd ./heaps --loss-cmd ./missing --report sweep.html capture.pcap",
		},
		define: func(flags *flagSet) action {
			s := &sweepFlags{
				plan:     sweep.Plan{Precision: 0.01, Length: 5 * time.Second},
				receiver: sweep.Receiver{Settle: 250 * time.Millisecond},
				counters: counter.Settings{Timeout: 10 * time.Second},
			}
			s.define(flags)
			return s.sweep
		},
	}
}

func (s *sweepFlags) sweep(ctx context.Context, out *console, operands []string) (err error) {
	if err := cmp.Or(s.resolveReceiver(out), s.resolvePlan(), s.checkOutputs(operands)); err != nil {
		return err
	}
	defer s.warnOfOldFiles(out)
	senders, err := s.openSenders(ctx, out, operands)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, senders.Close()) }()
	if err := s.plan.Fit(senders.loaded.Contents, s.receiver.Unit); err != nil {
		return usageError{err}
	}
	page := s.newPage(senders.loaded, operands)
	rig := sweep.NewRig(&s.plan, senders.send, s.receiver)
	page.Result, err = sweep.Search(ctx, s.plan, rig.Measure, func(number int, trial sweep.Trial) { s.printTrial(out, number, trial) })
	closing, finishErr := finishStream(out, senders)
	senders.add(closing)
	if !senders.began {
		return err
	}
	var fellShort error
	switch failure := cmp.Or(err, finishErr); {
	case interrupted(ctx, failure):
		page.Ending = "It was interrupted after " + units.Count(len(page.Trials), "trial")
	case failure != nil:
		page.Ending = "It ended with an error: " + failure.Error()
		page.Result = sweep.Result{Plan: s.plan, Trials: page.Trials, Void: true}
	case page.Shortfall() != nil:
		fellShort = shortfall{page.Shortfall()}
	}
	if hosts := senders.hosts(); len(hosts) > 0 {
		page.Hosts = hostTable(hosts)
		printHosts(out, hosts)
	}
	s.printSweep(out, page, senders)
	fileErr := s.writeFiles(page)
	if interrupted(ctx, err) {
		return cmp.Or(finishErr, fileErr, err)
	}
	return cmp.Or(err, finishErr, fileErr, fellShort)
}

// newPage has all of the report that is known before the trials.
func (s *sweepFlags) newPage(loaded launch.Loaded, operands []string) sweep.Page {
	host, _ := os.Hostname()
	return sweep.Page{
		Setup: sweep.Setup{
			Date: time.Now().UTC().Format(time.RFC3339), Version: version(), Host: host, Destinations: loaded.Contents.Destinations,
			Interfaces: append([]string{}, loaded.Contents.Interfaces...), Command: s.publicCommand(operands), Captures: loaded.Captures,
		},
		Notes: s.notes, Subject: describeSubject(operands), Backend: backendNames[loaded.Mode],
		Contents: loaded.Contents, LossNames: s.counters.LossNames(),
	}
}

func (s *sweepFlags) writeFiles(page sweep.Page) error {
	var plotErr error
	if s.plot != "" && len(page.Trials) > 0 {
		plotErr = s.writeFile(s.plot, page.Plot(page.Subject))
	}
	if s.report == "" {
		return plotErr
	}
	html, err := page.HTML(escape)
	if err == nil {
		err = s.writeFile(s.report, html)
	}
	return cmp.Or(plotErr, err)
}

func (s *sweepFlags) writeFile(name string, contents []byte) error {
	s.written = append(s.written, name)
	return os.WriteFile(name, contents, 0o666)
}

// warnOfOldFiles keeps an earlier verdict from being taken for that of a sweep which failed before it had one.
func (s *sweepFlags) warnOfOldFiles(out *console) {
	for _, name := range []string{s.report, s.plot} {
		if _, err := os.Stat(name); err == nil && !slices.Contains(s.written, name) {
			out.warnf("%s was not written, and still shows an earlier sweep", name)
		}
	}
}

// publicCommand is the command line without the user's shell commands, and with only the public part of each URL.
func (s *sweepFlags) publicCommand(operands []string) string {
	line := "udpreplay sweep"
	for _, flag := range s.flags.typed() {
		switch flag.Name {
		case "counter-cmd", "loss-cmd", "before-trial", "launch":
			flag.value = "(not shown)"
		case "counter-url":
			flag.value = counter.PublicURL(flag.value)
		}
		for _, word := range flag.words() {
			line += " " + shellQuote(word)
		}
	}
	for _, operand := range operands {
		line += " " + shellQuote(operand)
	}
	return line
}

// describeSubject says in the plot what each trial sent.
func describeSubject(operands []string) string {
	name := filepath.Base(operands[0])
	switch size, generated := generatedSize(operands); {
	case generated:
		return "payloads of " + units.Count(size, "byte")
	case len(operands) > 1:
		return name + " and " + units.Count(len(operands)-1, "more file")
	case name == "-":
		return "standard input"
	}
	return name
}
