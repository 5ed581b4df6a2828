package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

type replayInterval struct {
	Type       string  `json:"type"`
	Time       string  `json:"time"`
	Packets    uint64  `json:"packets"`
	Bytes      uint64  `json:"bytes"`
	Seconds    float64 `json:"seconds"`
	PPS        float64 `json:"pps"`
	Mbps       float64 `json:"mbps"`
	Unsent     uint64  `json:"unsent"`
	LagSeconds float64 `json:"lag_seconds"`
}

// sentSince is what a run has added to earlier totals, in that time.
func sentSince(before, totals replay.Stats, length time.Duration) replay.Stats {
	return replay.Stats{Packets: totals.Packets - before.Packets, Bytes: totals.Bytes - before.Bytes,
		Unsent: totals.Unsent - before.Unsent, Elapsed: length}
}

func briefRates(s replay.Stats) string {
	return units.Rate(s.PPS(), "pps") + ", " + units.Rate(s.Mbps()*1e6, "b/s")
}

// progressOf gives the totals, and the rate since it was last called.
func progressOf(player senders) func() string {
	before, looked := replay.Stats{}, time.Now()
	return func() string {
		totals := player.SoFar()
		recent := sentSince(before, totals, time.Since(looked))
		before, looked = totals, time.Now()
		return fmt.Sprintf("%s, %s; now %s", units.Count(totals.Packets, "packet"), units.Size(int64(totals.Bytes)), briefRates(recent))
	}
}

// reportIntervals does nothing if the interval is 0.
func reportIntervals(out *console, player senders, interval time.Duration) (stop func()) {
	if interval == 0 {
		return func() {}
	}
	var before replay.Stats
	return eachInterval(interval, func(now time.Time, total, length time.Duration) {
		totals := player.SoFar()
		recent := sentSince(before, totals, length)
		before = totals
		out.printJSON(replayInterval{"interval", units.Instant(now), recent.Packets, recent.Bytes, length.Seconds(),
			recent.PPS(), recent.Mbps(), recent.Unsent, totals.Lag.Seconds()})
		line := fmt.Sprintf("%s  %s, %s, %v behind", intervalLabel(total, interval), units.Count(recent.Packets, "packet"),
			briefRates(recent), totals.Lag.Round(time.Microsecond))
		if recent.Unsent > 0 {
			line += fmt.Sprintf(", %d unsent", recent.Unsent)
		}
		out.printf("%s; at %s\n", line, now.UTC().Format("15:04:05 UTC"))
	})
}

// sendTotals keeps the metrics rising from one run of a player to the next.
type sendTotals struct {
	player  senders
	mu      sync.Mutex
	earlier replay.Stats
	running bool
}

func (t *sendTotals) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = true
}

func (t *sendTotals) end(stats replay.Stats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.earlier, t.running = t.with(stats), false
	t.earlier.Lag = 0
}

func (t *sendTotals) with(run replay.Stats) replay.Stats {
	e := &t.earlier
	return replay.Stats{Packets: e.Packets + run.Packets, Bytes: e.Bytes + run.Bytes, Unsent: e.Unsent + run.Unsent,
		Lag: run.Lag, LongestLag: max(e.LongestLag, run.LongestLag)}
}

func (t *sendTotals) collect(metrics metricList) {
	t.mu.Lock()
	totals := t.earlier
	if t.running {
		totals = t.with(t.player.SoFar())
	}
	t.mu.Unlock()
	const prefix = "udpreplay_send_"
	metrics.counter(prefix+"packets_total", "Datagrams that have left.", totals.Packets)
	metrics.counter(prefix+"bytes_total", "Bytes of UDP payload that have left.", totals.Bytes)
	metrics.counter(prefix+"unsent_total", "Datagrams that were due while the link was down.", totals.Unsent)
	metrics.gauge(prefix+"lag_seconds", "How far the sender is behind its schedule.", totals.Lag.Seconds())
	metrics.gauge(prefix+"longest_lag_seconds", "The most that it has been behind.", totals.LongestLag.Seconds())
}
