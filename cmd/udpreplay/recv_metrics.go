package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/udpreplay/udpreplay/internal/endpoint"
	"github.com/udpreplay/udpreplay/receive"
)

const (
	metricPrefix  = "udpreplay_recv_"
	scrapeTimeout = 10 * time.Second
)

func listenForMetrics(ctx context.Context, text string) (net.Listener, error) {
	address, err := parseTCPAddress(ctx, "metrics", text, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", endpoint.FormatList(address))
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w", err)
	}
	return listener, nil
}

// serveMetrics answers Prometheus at /metrics until stop is called.
func serveMetrics(listener net.Listener, collector prometheus.Collector) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it returns only once it is closed
	return func() { _ = server.Close() }
}

type recvCollector struct {
	receiver *receive.Receiver
	config   *receive.Config
}

// Describe names nothing, which leaves the choice of metrics to Collect.
func (recvCollector) Describe(chan<- *prometheus.Desc) {}

func (c recvCollector) Collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value uint64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, nil), kind, float64(value))
	}
	totals := c.receiver.Progress()
	add(prometheus.CounterValue, "packets_total", "Datagrams received.", totals.Packets)
	add(prometheus.CounterValue, "bytes_total", "Bytes of UDP payload received.", totals.Bytes)
	if !totals.DropsUnknown {
		add(prometheus.CounterValue, "dropped_total", "Packets lost in this host's socket buffer or receive queue.", totals.Dropped)
	}
	add(prometheus.CounterValue, "invalid_total", "Frames that held no whole, undamaged datagram.", totals.Invalid)
	add(prometheus.CounterValue, "sleeps_total", "Times that the verbs receiver stopped spinning.", totals.Sleeps)

	for _, finding := range listFindings(c.config, c.receiver.Findings()) {
		// Gauges, since a late packet takes back a missing one.
		add(prometheus.GaugeValue, finding.key, fmt.Sprintf("The summary's %q so far.", finding.key), finding.count)
	}
}
