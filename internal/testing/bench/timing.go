package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/replay"
)

const pacedSize = 1024 // bytes of payload

// irregular has gaps of 10 µs and more, 50 µs on average. They are whole
// microseconds, since some peers read no finer times from a capture.
func irregular(length time.Duration) (due schedule, datagrams int) {
	draw := rand.New(rand.NewPCG(1, 1))
	var times []time.Duration
	for at := time.Duration(0); at < length; at += time.Duration(10+40*draw.ExpFloat64()) * time.Microsecond {
		times = append(times, at)
	}
	// A faulty peer may send any number.
	return func(n int) time.Duration { return times[min(max(n, 0), len(times)-1)] }, len(times)
}

// steadyJob is one pass of numbered datagrams at pps.
func (l *lab) steadyJob(pps int, length time.Duration) job {
	datagrams := int(length.Seconds() * float64(pps))
	return job{kind: paced, pps: pps, passes: 1, capture: l.numbered(datagrams, pacedSize, 1, steady(pps))}
}

func measurePacing(l *lab) {
	length, realtime := l.length(time.Second), l.ours.with("--realtime")
	recordedTimes, datagrams := irregular(length)
	var medians []group
	for _, c := range []struct {
		name string
		due  schedule
		job  job
	}{
		{"10k pps", steady(10_000), l.steadyJob(10_000, 3*length)},
		{"100k pps", steady(100_000), l.steadyJob(100_000, length)},
		{"recorded times", recordedTimes, job{kind: recorded, passes: 1, capture: l.numbered(datagrams, pacedSize, 1, recordedTimes)}},
	} {
		what := "gap error at " + c.name
		results := l.compare("The "+what, slices.Insert(l.field(c.job.kind), 1, realtime),
			c.job, probe{times: true}, func(d delivery) []float64 {
				errors := gapErrors(d.arrivals, c.due)
				return []float64{quantile(errors, 0.5), quantile(errors, 0.99), quantile(errors, 0.999)}
			})
		l.report.figure("Median "+what+" (µs)", results[0])
		l.report.figure("99th percentile of the "+what+" (µs)", results[1])
		l.report.figure("99.9th percentile of the "+what+" (µs)", results[2])
		if c.job.pps == 10_000 {
			l.report.target("99.9th percentile of the "+what+", `--realtime`",
				results[2].pairedRatio(1, l.tcpreplay.name), " × tcpreplay's", atMost(1))
		}
		l.report.target("Median "+what, results[0].ratio(l.tcpreplay.name), " × tcpreplay's", atMost(0.5))
		medians = append(medians, group{c.name, results[0]})
	}
	l.drawGapErrors(medians)
}

func measureAccuracy(l *lab) {
	field, timed := []contender{l.ours}, probe{times: true}
	for _, c := range []struct {
		size     int
		percents []float64
	}{{64, []float64{80}}, {1400, []float64{10, 25, 50, 80}}, {8192, []float64{80}}} {
		file := l.loop(c.size, 1)
		what := fmt.Sprintf("Flat-out rate with arrivals timed, %d bytes", c.size)
		top := l.flatOut(what, field, job{kind: flat, capture: file}, timed)
		l.report.figure(what+" (Mpps)", top)
		for _, percent := range c.percents {
			pps := math.Round(top[0].median() * 1e6 * percent / 100)
			what := fmt.Sprintf("Asked against delivered rate, %d bytes, %g%% of flat out", c.size, percent)
			j := job{kind: paced, capture: file, pps: int(pps), passes: file.passesFor(l.length(time.Second), pps)}
			errors := l.compare(what, field, j, timed, func(d delivery) []float64 {
				off := 100 * (meanRate(d.arrivals)/pps - 1)
				return []float64{off, math.Abs(off)}
			})
			l.report.figure(fmt.Sprintf("%s (%% over %d pps)", what, j.pps), errors[0])
			l.report.target(what, errors[1][0].median(), "% off", atMost(0.1))
		}
	}
}

func measureStall(l *lab) {
	const (
		what          = "Highest rate over 20 ms after a 50 ms stall"
		pps           = 20_000
		stall, window = 50 * time.Millisecond, 20 * time.Millisecond
		perWindow     = float64(pps * window / time.Second)
	)
	// At the default limit, catching up takes 1.25 s. The run covers its end.
	j := l.steadyJob(pps, l.length(1600*time.Millisecond))
	stop := probe{times: true, during: func(sender *os.Process) {
		time.Sleep(l.length(100 * time.Millisecond))
		_ = sender.Signal(syscall.SIGSTOP) // if this fails, no stall shows
		time.Sleep(stall)
		_ = sender.Signal(syscall.SIGCONT)
	}}
	rates := l.inTurn(what, l.field(paced), func(c contender) (outcome, error) {
		d, err := l.deliver(c, j, stop)
		after := afterSilence(d.arrivals, stall*4/5)
		if err == nil && after == nil {
			err = fmt.Errorf("no stall of %v showed at the receiver", stall)
		}
		return outcome{[]float64{float64(mostWithin(after, window)) / perWindow}, j.datagrams(), d.count}, err
	})[0]
	l.report.figure(what+" (× the asked 20k pps)", rates)
	// A window holds whole packets, so it may have one more than its share.
	l.report.target(what+" (the catch-up limit, and one packet)", rates[0].median(), " × the asked rate",
		atMost((replay.DefaultCatchUp*perWindow+1)/perWindow))
}

// cpuShare is the share of a core that all threads of a process use in the time
// to come. It is NaN if the process ends first.
func cpuShare(process *os.Process, span time.Duration) float64 {
	clock := int32(^process.Pid<<3 | 2) // as clock_getcpuclockid makes it
	var before, after unix.Timespec
	start, err := time.Now(), unix.ClockGettime(clock, &before)
	time.Sleep(span)
	if err != nil || unix.ClockGettime(clock, &after) != nil {
		return math.NaN()
	}
	return float64(after.Nano()-before.Nano()) / float64(time.Since(start))
}

// measureCPU looks only at the time in which datagrams flow.
func measureCPU(l *lab) {
	const what = "CPU at 100 pps"
	field := l.field(paced)
	field[slices.Index(field, l.tcpreplay)] = l.tcpreplay.with("--timer nano") // the one that sleeps
	length, share := l.length(time.Second), 0.0
	watch := probe{during: func(sender *os.Process) { share = cpuShare(sender, length*4/5) }}
	shares := l.compare(what, field, l.steadyJob(100, length+100*time.Millisecond), watch, func(delivery) []float64 {
		return []float64{100 * share}
	})[0]
	l.report.figure(what+" (% of a core)", shares)
	l.report.target(what, shares[0].median(), "% of a core", atMost(5))
}
