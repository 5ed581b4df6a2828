package recv

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	metricPrefix  = "udpreplay_recv_"
	scrapeTimeout = 10 * time.Second
)

// A Finding is one figure of a check, such as the number of missing packets.
type Finding struct {
	Key   string // snake_case
	Count uint64
}

// ServeMetrics answers Prometheus at /metrics until stop is called. findings
// gives the checks' figures so far, and is called between batches.
func (r *Receiver) ServeMetrics(listener net.Listener, findings func() []Finding) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{r, r.source.Traits(), findings})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it returns only once it is closed
	return func() { _ = server.Close() }
}

type collector struct {
	receiver *Receiver
	traits   Traits
	findings func() []Finding
}

// Describe names nothing, which leaves the choice of metrics to Collect.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value uint64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, nil), kind, float64(value))
	}
	totals := c.receiver.Totals()
	add(prometheus.CounterValue, "packets_total", "Datagrams received.", totals.Packets)
	add(prometheus.CounterValue, "bytes_total", "Bytes of UDP payload received.", totals.Bytes)
	if !c.traits.DropsUnknown {
		add(prometheus.CounterValue, "dropped_total", "Packets lost in this host's socket buffer or receive queue.", totals.Dropped)
	}
	add(prometheus.CounterValue, "invalid_total", "Frames that held no whole, undamaged datagram.", totals.Invalid)
	add(prometheus.CounterValue, "sleeps_total", "Times that the verbs receiver stopped spinning.", totals.Sleeps)

	var findings []Finding
	c.receiver.Between(func() { findings = c.findings() })
	for _, finding := range findings {
		// Gauges, since a late packet takes back a missing one.
		add(prometheus.GaugeValue, finding.Key, fmt.Sprintf("The summary's %q so far.", finding.Key), finding.Count)
	}
}
