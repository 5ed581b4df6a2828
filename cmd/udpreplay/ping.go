package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/remote/ping"
)

const histogramBarWidth = 40 // columns

type pingFlags struct {
	peerFlags
	ping.Config
}

type pingSample struct {
	Type         string    `json:"type"`
	Sequence     uint64    `json:"sequence"`
	Time         time.Time `json:"time"`
	TimedOut     bool      `json:"timed_out"`
	RoundTripNs  *int64    `json:"rtt_ns"`
	TurnaroundNs *int64    `json:"turnaround_ns"`
}

type pingSummary struct {
	Type     string  `json:"type"`
	Packets  uint64  `json:"packets"`
	Bytes    uint64  `json:"bytes"`
	Seconds  float64 `json:"seconds"`
	Replies  uint64  `json:"replies"`
	Timeouts uint64  `json:"timeouts"`
	Pending  uint64  `json:"pending"`
	Unsent   uint64  `json:"unsent"`
	MinNs    *int64  `json:"rtt_min_ns"` // all four are null without a reply
	MedianNs *int64  `json:"rtt_median_ns"`
	P99Ns    *int64  `json:"rtt_p99_ns"`
	MaxNs    *int64  `json:"rtt_max_ns"`
	Clock    string  `json:"clock"`
	Backend  string  `json:"backend"`
}

func pingCommand() *command {
	return &command{
		name:     "ping",
		operands: "HOST",
		summary:  "Measure round trips to a host that runs serve, over RDMA or TCP.",
		examples: []string{
			"udpreplay ping --token-file token receiver1",
			"udpreplay ping --token-file token --count 0 --interval 1ms --json receiver1 >latency.json",
		},
		define: func(flags *flagSet) action {
			f := &pingFlags{Config: ping.Config{Count: 10, Batch: 1, Size: 64, Interval: 100 * time.Millisecond, Timeout: time.Second}}
			group := flags.group("Probes")
			group.Var(countValue(&f.Count), "count", "send `N` probes, or with 0 go on until a signal (default 10)")
			group.Var(durationValue(&f.Interval), "interval",
				"send a batch every `TIME`, or with 0 as soon as the last is answered (default 100ms)")
			group.Var(sizeValue(&f.Size, rc.LargestMessage), "size", "put `BYTES` in each probe and reply, from 16 to 1MiB (default 64)")
			group.Var(intValue(&f.Batch, 1, rc.MostMessages), "batch", "send `N` probes at once (default 1)")
			group.Var(lengthValue(&f.Timeout, time.Nanosecond), "timeout", "count a probe as lost after `TIME` (default 1s)")
			f.defineClient(flags)
			return f.run
		},
	}
}

func (f *pingFlags) check(operands []string) error {
	if len(operands) != 1 {
		return usagef("name one host")
	}
	_, notAddress := netip.ParseAddr(strings.Trim(operands[0], "[]"))
	switch longest := peerPatience / 2; {
	case notAddress != nil && strings.Contains(operands[0], ":"):
		return usagef("%s is not a host (a port goes in --port)", operands[0])
	case f.Size < ping.SmallestSize:
		return usagef("--size must be %d or more", ping.SmallestSize)
	case f.Size*f.Batch > rc.LargestWindow:
		return usagef("--batch times --size must be at most %s", units.Size(rc.LargestWindow))
	case f.Interval > longest:
		return usagef("--interval must be at most %v", longest)
	case f.Timeout > longest:
		return usagef("--timeout must be at most %v", longest)
	}
	return nil
}

func (f *pingFlags) run(ctx context.Context, out *console, operands []string) error {
	if err := f.check(operands); err != nil {
		return err
	}
	token, err := f.token()
	if err != nil {
		return err
	}
	address := f.address(operands[0])
	conn, err := f.Dial(ctx, address, f.options(token))
	if err != nil {
		return err
	}
	defer conn.Close()
	out.noticef("pinging %s", carrierOf(conn))

	var replies, timeouts, latest atomic.Int64
	f.Report = func(sample ping.Sample) {
		line := pingSample{Type: "sample", Sequence: sample.Sequence, Time: sample.Sent.UTC(), TimedOut: sample.TimedOut}
		if sample.TimedOut {
			timeouts.Add(1)
		} else {
			replies.Add(1)
			latest.Store(int64(sample.RoundTrip))
			line.RoundTripNs, line.TurnaroundNs = new(int64(sample.RoundTrip)), new(int64(sample.Turnaround))
		}
		out.printJSON(line)
	}
	stopProgress := out.showProgress(func() string {
		return fmt.Sprintf("%d answered, %d timed out, latest %s",
			replies.Load(), timeouts.Load(), threeDigits(time.Duration(latest.Load())))
	})
	stats, err := f.Run(conn)
	stopProgress()
	f.print(out, conn, &stats)
	if interrupted(ctx, err) && f.Count == 0 {
		err = nil
	}
	switch {
	case err == nil && stats.Replies == 0:
		err = errors.New("no probe was answered in time")
	case err == nil:
		return nil
	}
	return fmt.Errorf("ping %s: %w", address, err)
}

func (f *pingFlags) print(out *console, conn *rc.Conn, stats *ping.Stats) {
	summary := pingSummary{
		Type: "summary", Packets: stats.Sent, Bytes: stats.Sent * uint64(f.Size), Seconds: stats.Elapsed.Seconds(), Replies: stats.Replies,
		Timeouts: stats.Timeouts, Pending: stats.Pending, Unsent: stats.Unsent, Clock: "monotonic", Backend: peerModeOf(conn),
	}
	clock := "the monotonic clock"
	if conn.NICClock() {
		summary.Clock, clock = "nic", "NIC timestamps"
	}
	out.printf("%s of %d bytes in %.2f s: replies %d, timeouts %d",
		units.Count(stats.Sent, "probe"), f.Size, summary.Seconds, stats.Replies, stats.Timeouts)
	if stats.Pending > 0 {
		out.printf(", still under way %d", stats.Pending)
	}
	if stats.Unsent > 0 {
		out.printf("; %d more not sent, since the server had stalled", stats.Unsent)
	}
	out.printf("\n")
	if stats.Replies > 0 {
		median, p99 := stats.Percentile(50), stats.Percentile(99)
		summary.MinNs, summary.MaxNs = new(int64(stats.Min)), new(int64(stats.Max))
		summary.MedianNs, summary.P99Ns = new(int64(median)), new(int64(p99))
		out.printf("round trip: min %s, median %s, 99%% %s, max %s\n",
			threeDigits(stats.Min), threeDigits(median), threeDigits(p99), threeDigits(stats.Max))
		out.printf("timed by %s, less the server's turnaround\n", clock)
		if terminalWidth(out.stdout) > 0 {
			out.printf("\n%s", roundTripHistogram(stats.Octaves[:]))
		}
	}
	out.printJSON(summary)
}

// threeDigits rounds a time to three significant digits.
func threeDigits(d time.Duration) string {
	step := time.Duration(1)
	for d/step >= 1000 {
		step *= 10
	}
	return d.Round(step).String()
}

// roundTripHistogram has a row for each octave from the first in use to the last.
func roundTripHistogram(octaves []uint64) string {
	var text strings.Builder
	most := slices.Max(octaves)
	for i, count := range octaves {
		if slices.Max(octaves[:i+1]) > 0 && slices.Max(octaves[i:]) > 0 {
			bar := strings.Repeat("#", int((count*histogramBarWidth+most-1)/most))
			from := time.Duration(1) << i
			fmt.Fprintf(&text, "%7s to %7s  %-*s %d\n", threeDigits(from), threeDigits(2*from), histogramBarWidth, bar, count)
		}
	}
	return text.String()
}
