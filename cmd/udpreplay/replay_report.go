package main

import (
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

type replaySummary struct {
	Type     string  `json:"type"`
	Backend  string  `json:"backend"`
	Packets  uint64  `json:"packets"`
	Bytes    uint64  `json:"bytes"`
	Seconds  float64 `json:"seconds"`
	PPS      float64 `json:"pps"`
	Mbps     float64 `json:"mbps"`
	WireMbps float64 `json:"wire_mbps"`
	PeakPPS  float64 `json:"peak_pps"`
	skipSummary
	StartTime     string  `json:"start_time"`
	Pacing        string  `json:"pacing"`
	NextTimestamp uint64  `json:"next_timestamp,omitempty"`
	PausedSeconds float64 `json:"paused_seconds,omitempty"`
	troubleSummary
}

// A troubleSummary has the ways in which a run or a trial differed from what was asked.
type troubleSummary struct {
	FellShort         bool    `json:"fell_short"`
	OutOfReach        bool    `json:"out_of_reach"`
	RanFast           bool    `json:"ran_fast"`
	Dropped           uint64  `json:"dropped"`
	Duplicated        uint64  `json:"duplicated"`
	Reordered         uint64  `json:"reordered"`
	Delayed           uint64  `json:"delayed"`
	Corrupted         uint64  `json:"corrupted"`
	Skewed            uint64  `json:"skewed"`
	FaultyHeaps       uint64  `json:"faulty_heaps"`
	Unsent            uint64  `json:"unsent"`
	Unconfirmed       uint64  `json:"unconfirmed"`
	LongestLagSeconds float64 `json:"longest_lag_seconds"`
	Underruns         uint64  `json:"underruns"`
	InterfaceDrops    uint64  `json:"interface_drops"`
	OwnDrops          uint64  `json:"own_drops"`
	NoNeighbour       bool    `json:"no_neighbour"`
	NothingListens    bool    `json:"nothing_listens"`
}

func summarizeTrouble(s replay.Stats) troubleSummary {
	return troubleSummary{s.FellShort(), s.OutOfReach, s.RanFast(),
		s.Dropped, s.Duplicated, s.Reordered, s.Delayed, s.Corrupted, s.Skewed, s.FaultyHeaps,
		s.Unsent, s.Unconfirmed, s.LongestLag.Seconds(), s.Underruns, s.InterfaceDrops, s.OwnDrops, s.NoNeighbour, s.NothingListens}
}

// highPeakSpeed is well above the speed at which a run makes up for a lone stall.
const highPeakSpeed = 1.2

// report prints what a run did.
func (r *replayFlags) report(out *console, mode replay.Mode, stats replay.Stats, input pcap.Report) {
	summary := replaySummary{
		Type: "summary", Backend: backendNames[mode], Packets: stats.Packets, Bytes: stats.Bytes, Seconds: stats.Elapsed.Seconds(),
		PPS: stats.PPS(), Mbps: stats.Mbps(), WireMbps: stats.WireMbps(), PeakPPS: stats.PeakPPS, skipSummary: summarizeSkips(input),
		StartTime: units.Instant(stats.Start), Pacing: "none",
		NextTimestamp: stats.NextTimestamp, PausedSeconds: stats.Paused.Seconds(), troubleSummary: summarizeTrouble(stats),
	}
	if stats.HardwarePaced {
		summary.Pacing = "hardware"
	} else if r.run.PPS+r.run.Mbps+r.run.Speed > 0 || stats.Scheduled > 0 {
		summary.Pacing = "software"
	}
	out.printJSON(summary)
	if mode == replay.ModeFile {
		out.printf("Wrote %d bytes / %d packets, due over %.6gs\n", stats.Bytes, stats.Packets, summary.Seconds)
		out.noticef("wrote %s to %s, and sent none", units.Count(stats.Packets, "packet"), r.config.File)
	} else {
		// Scripts written for ska-sa/udpreplay read this line, with its six digits.
		out.printf("Transmitted %d bytes / %d packets in %.6gs = %.6gGbps\n", stats.Bytes, stats.Packets, summary.Seconds, stats.Mbps()/1e3)
		out.noticef("%s; handed over at up to %s in any 20 ms", describeRates(stats), units.Rate(stats.PeakPPS, "pps"))
	}
	if stats.Paused > 0 {
		out.noticef("it was paused for %s, which the time and the rates leave out", briefDuration(stats.Paused))
	}
	if stats.NextTimestamp != 0 {
		out.noticef("the next timestamp is %d; start=%[1]d in the rule of --advance goes on from there, "+
			"skipping the rest of any step that was cut", stats.NextTimestamp)
	}
	if !r.run.StartAt.IsZero() {
		out.noticef("started at %s, %v after the time asked for", summary.StartTime, stats.Start.Round(0).Sub(r.run.StartAt))
	}
	faulted := stats.Dropped+stats.Duplicated+stats.Reordered+stats.Delayed+stats.Corrupted+stats.Skewed > 0 // perhaps on command
	if faulted || r.flags.given("drop", "duplicate", "reorder", "fault") {
		out.warnf("on purpose: %s", describeFaults(stats, r.flags.given("fault", "control")))
	}
	if stats.Unsent > 0 {
		out.warnf("%s could not be sent: the link was down, or a fault still held them when the run ended",
			units.Count(stats.Unsent, "packet"))
	}
	if stats.Unconfirmed > 0 {
		out.warnf("%s left just before the link was seen to be down: they count as sent, but may be lost",
			units.Count(stats.Unconfirmed, "packet"))
	}
	if stats.InterfaceDrops > 0 {
		out.warnf("this host's interface dropped at least %s, which may count as sent or be other programs': "+
			"see `tc -s qdisc` and `ip -s link`",
			units.Count(stats.InterfaceDrops, "packet"))
	}
	if stats.Underruns > 0 && r.config.Unbuffered {
		out.warnf("%s: packets came from the pipe after they were due", units.Count(stats.Underruns, "underrun"))
	} else if stats.Underruns > 0 {
		out.warnf("%s: packets had to wait for the capture to be read (raise --memory, or use a faster disk or no compression)",
			units.Count(stats.Underruns, "underrun"))
	}
	if stats.PeakSpeed > highPeakSpeed {
		out.warnf("to make up for stalls, the run went up to %.2f times as fast as asked over 20 ms: "+
			"give it an idle core with --cpu, or set a limit with --catch-up", stats.PeakSpeed)
	}
	warnOfRate(out, stats)
}

// warnOfRate tells of a run that was more than 1% off its asked rate.
func warnOfRate(out *console, stats replay.Stats) {
	if !stats.FellShort() && !stats.RanFast() {
		return
	}
	side, advice := "under", ""
	if stats.RanFast() { // as only a card can
		side, advice = "over", "; the card kept the rate, and --sw-pacing keeps it in software"
	} else if stats.Advice != "" {
		advice = "; " + stats.Advice
	}
	out.warnf("the run was %.1f%% %s its asked rate: what should have taken %v took %v%s",
		math.Abs(100-100*stats.Scheduled.Seconds()/stats.Elapsed.Seconds()),
		side, stats.Scheduled.Round(time.Microsecond), stats.Elapsed.Round(time.Microsecond), advice)
}

// describeRates gives a run's rate in each unit.
func describeRates(stats replay.Stats) string {
	return fmt.Sprintf("%s, %s of payload, %s on the wire",
		units.Rate(stats.PPS(), "pps"), units.Rate(stats.Mbps()*1e6, "b/s"), units.Rate(stats.WireMbps()*1e6, "b/s"))
}
