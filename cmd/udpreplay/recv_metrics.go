package main

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/udpreplay/udpreplay/receive"
)

const (
	metricPrefix = "udpreplay_recv_"
	// mostSourceMetrics is how many sources get series of their own.
	mostSourceMetrics = 1024
)

func collectRecv(metrics metricList, receiver *receive.Receiver, config *receive.Config) {
	totals := receiver.Progress()
	metrics.counter(metricPrefix+"packets_total", "Datagrams received.", totals.Packets)
	metrics.counter(metricPrefix+"bytes_total", "Bytes of UDP payload received.", totals.Bytes)
	if !totals.DropsUnknown {
		metrics.counter(metricPrefix+"dropped_total", "Packets lost in this host's socket buffer or receive queue.", totals.Dropped)
	}
	metrics.counter(metricPrefix+"invalid_total", "Frames that held no whole, undamaged datagram.", totals.Invalid)
	metrics.counter(metricPrefix+"sleeps_total", "Times that the verbs receiver stopped spinning.", totals.Sleeps)

	if config.Expect == nil && len(config.Sequence) == 0 {
		return
	}
	found := receiver.Findings()
	collectLoss(metrics, metricPrefix, "The summary's", found)
	if config.Expect != nil {
		metrics.gauge(metricPrefix+"unexpected", `The summary's "unexpected" so far.`, float64(found.Unexpected))
		return
	}
	sources, listed := receiver.Sources(), map[[2]string]bool{}
	metrics.gauge(metricPrefix+"sources", "Sources so far, of which the first 1,024 have series of their own.", float64(len(sources)))
	for _, s := range sources[:min(len(sources), mostSourceMetrics)] {
		if key := [2]string{s.Name, s.Rule}; !listed[key] { // some differ only in what their names leave out
			listed[key], metrics.labels = true, prometheus.Labels{"source": s.Name, "rule": s.Rule}
			metrics.counter(metricPrefix+"source_packets_total", "Datagrams received from a source.", s.Checked)
			collectLoss(metrics, metricPrefix+"source_", "A source's", s.Findings)
		}
	}
}

// collectLoss gives gauges, since a late packet takes back a missing one.
func collectLoss(metrics metricList, prefix, whose string, f receive.Findings) {
	for key, count := range map[string]uint64{"missing": f.Missing, "duplicated": f.Duplicated, "reordered": f.Reordered} {
		metrics.gauge(prefix+key, fmt.Sprintf("%s %q so far.", whose, key), float64(count))
	}
}
