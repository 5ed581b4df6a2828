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

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
)

const (
	scrapeTimeout = 10 * time.Second
	metricsUsage  = "serve Prometheus metrics at `[HOST:]PORT`; a bare port means loopback"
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

// metricsURL is empty for a nil listener.
func metricsURL(listener net.Listener) string {
	if listener == nil {
		return ""
	}
	return fmt.Sprintf("http://%s/metrics", listener.Addr())
}

// serveMetrics answers Prometheus at /metrics until stop is called.
func serveMetrics(out *console, listener net.Listener, collect func(metricList)) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(collect))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it returns only once it is closed
	out.noticef("metrics are at %s", metricsURL(listener))
	out.outliveReader()
	return func() { _ = server.Close() }
}

type collector func(metricList)

// Describe names nothing, which leaves the choice of metrics to Collect.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) { c(metricList{metrics: metrics}) }

// A metricList takes the metrics of one scrape.
type metricList struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels
}

func (l metricList) counter(name, help string, value uint64) {
	l.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, l.labels), prometheus.CounterValue, float64(value))
}

func (l metricList) gauge(name, help string, value float64) {
	l.metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, l.labels), prometheus.GaugeValue, value)
}
