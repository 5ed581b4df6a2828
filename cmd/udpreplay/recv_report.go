package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/record"
	"github.com/udpreplay/udpreplay/internal/recv"
	"github.com/udpreplay/udpreplay/internal/units"
)

// recvFigures describe one second, or the whole run.
type recvFigures struct {
	Type    string  `json:"type"` // "interval" or "summary"
	Packets uint64  `json:"packets"`
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
	PPS     float64 `json:"pps"`
	Mbps    float64 `json:"mbps"`
	Dropped *uint64 `json:"dropped"` // null if the device does not count them
}

// newRecvFigures takes the rate from that many gaps between packets in span.
func newRecvFigures(kind string, totals recv.Totals, gaps uint64, traits recv.Traits) recvFigures {
	f := recvFigures{Type: kind, Packets: totals.Packets, Bytes: totals.Bytes, Seconds: totals.Span.Seconds()}
	if f.Packets > 0 && f.Seconds > 0 {
		f.PPS = float64(gaps) / f.Seconds
		f.Mbps = f.PPS * float64(f.Bytes) / float64(f.Packets) * 8 / 1e6
	}
	if !traits.DropsUnknown {
		f.Dropped = &totals.Dropped
	}
	return f
}

func (f recvFigures) rates() string {
	return units.Rate(f.PPS, "pps") + ", " + units.Rate(f.Mbps*1e6, "b/s")
}

func (f recvFigures) drops() string {
	if f.Dropped == nil {
		return "drops unknown"
	}
	return fmt.Sprintf("%d dropped", *f.Dropped)
}

// reportEachSecond also flushes the recording, if there is one, so that a
// slow stream shows in it. If that fails, it calls abort.
func reportEachSecond(out *console, receiver *recv.Receiver, traits recv.Traits, file *record.Writer, abort func()) (stop func()) {
	done := make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		var before recv.Totals
		for start, since := time.Now(), time.Now(); ; {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			now, totals := time.Now(), receiver.Totals()
			second := recv.Totals{Packets: totals.Packets - before.Packets, Bytes: totals.Bytes - before.Bytes, Span: now.Sub(since)}
			second.Dropped = totals.Dropped - before.Dropped
			before, since = totals, now
			if f := newRecvFigures("interval", second, second.Packets, traits); !out.quiet {
				out.printf("%5.0fs  %s, %s, %s\n", now.Sub(start).Seconds(), units.Count(f.Packets, "packet"), f.rates(), f.drops())
				out.printJSON(f)
			}
			if file != nil {
				var err error
				if receiver.Between(func() { err = file.Flush() }); err != nil {
					abort() // Close repeats the error
				}
			}
		}
	})
	return func() { close(done); reporting.Wait() }
}

type recvSummary struct {
	recvFigures
	Backend     string     `json:"backend"`
	Clock       string     `json:"clock"`
	Approximate bool       `json:"approximate"`
	Gaps        *recv.Gaps `json:"gap_ns"`
	Invalid     *uint64    `json:"invalid,omitempty"`
	Sleeps      *uint64    `json:"sleeps,omitempty"`
	Written     *uint64    `json:"written,omitempty"`

	*faults
	Unexpected *uint64 `json:"unexpected,omitempty"`
	*sequenceSummary

	findings []recv.Finding // the same, for people
}

func summarizeRecv(receiver *recv.Receiver, traits recv.Traits) *recvSummary {
	totals := receiver.Totals()
	s := &recvSummary{
		recvFigures: newRecvFigures("summary", totals, totals.Packets-1, traits),
		Backend:     traits.Backend, Clock: traits.Clock, Approximate: traits.Approximate, Gaps: receiver.Gaps(),
	}
	if traits.Backend != "socket" {
		s.Invalid, s.Sleeps = &totals.Invalid, &totals.Sleeps
	}
	return s
}

func (s *recvSummary) print(out *console) {
	out.printJSON(s)

	approximate := ""
	if s.Approximate {
		approximate = " (approximate under --gro)"
	}
	out.printf("Received %s, %s in %.6gs: %s; %s%s\n",
		units.Count(s.Packets, "packet"), units.Count(s.Bytes, "byte"), s.Seconds, s.rates(), s.drops(), approximate)
	if g := s.Gaps; g != nil {
		out.printf("Gaps by the %s clock: min %s, median %s, 90%% %s, 99%% %s, 99.9%% %s, max %s%s\n", s.Clock,
			threeDigits(g.Min), threeDigits(g.P50), threeDigits(g.P90), threeDigits(g.P99), threeDigits(g.P999), threeDigits(g.Max), approximate)
	}
	if s.Invalid != nil {
		out.printf("Verbs: %s, %s\n", units.Count(*s.Invalid, "invalid frame"), units.Count(*s.Sleeps, "sleep"))
	}
	if s.Written != nil {
		out.printf("Recorded %s\n", units.Count(*s.Written, "packet"))
	}
	if s.faults != nil {
		out.printf("Checked: %s\n", describeFindings(s.findings))
	}
	if s.sequenceSummary != nil {
		s.sequenceSummary.print(out)
	}
}
