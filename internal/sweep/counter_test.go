package sweep

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const examplePage = `# TYPE rx_packets_total counter
rx_packets_total{stream="a",pol="0"} 1.2e+06
rx_packets_total{stream="a",pol="1"} 30 1700000000000
rx_packets_total{stream="b,\"}"} 4
# TYPE rate gauge
rate 2.5
nan NaN
# TYPE size histogram
size_bucket{le="+Inf"} 77
size_sum 1000
size_count 77`

// expectReading takes the total, or a part of the error.
func expectReading(t *testing.T, counter Counter, want string) {
	t.Helper()
	total, err := counter(t.Context())
	if err == nil && fmt.Sprint(total) != want || err != nil && (want[0] <= '9' || !strings.Contains(err.Error(), want)) {
		t.Errorf("%d, %v; want %s", total, err, want)
	}
}

// servePages gives each page once, and then fails.
func servePages(t *testing.T, metric string, notify func(string), pages ...string) Counter {
	queue := make(chan string, len(pages))
	for _, page := range pages {
		queue <- page
	}
	close(queue)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		page, ok := <-queue
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, page)
	}))
	t.Cleanup(server.Close)
	address, err := ParseURL(strings.Replace(server.URL, "//", "//user:secret@", 1))
	testenv.Must(t, err)
	selector, err := ParseSelector(metric)
	testenv.Must(t, err)
	return PrometheusCounter(address, selector, notify)
}

func TestPrometheusCounterSelects(t *testing.T) {
	for metric, want := range map[string]string{
		`rx_packets_total`:                          "1200034",
		`rx_packets_total{stream="a"}`:              "1200030",
		`rx_packets_total{ stream = 'a' , pol=1, }`: "30",
		`rx_packets_total{stream="b,\"}"}`:          "4",
		`rx_packets_total{pol!="0"}`:                "34",
		`rx_packets_total{pol=""}`:                  "4",
		`rx_packets_total{stream=~"a|b"}`:           "1200030",
		`rx_packets_total{stream!~"a.*"}`:           "4",
		`size_count`:                                "77",
		`rx_packets_total{stream="."}`:              `it has rx_packets_total{pol="0", stream="a"}`,
		`rx_packets`:                                "no series matches rx_packets; it has rx_packets_total",
		`rate`:                                      "not an exact count",
		`nan`:                                       "not an exact count",
	} {
		expectReading(t, servePages(t, metric, func(string) {}, examplePage), want)
	}
}

func TestPrometheusCounterFollowsEachSeries(t *testing.T) {
	var notices []string
	counter := servePages(t, "n", func(notice string) { notices = append(notices, notice) },
		"n{q=\"0\"} 5\n", "n{q=\"0\"} 5\nn{q=\"1\"} 2\n", "n{q=\"0\"} 6\nn{q=\"1\"} 2\n",
		"n{q=\"0\"} 90\nn{q=\"1\"} 0\n", "n{q=\"0\"} 90\n", "<html>")
	for _, want := range []string{"5", "7", "8", `n{q="1"} ran backwards`, `n{q="1"} has gone`, "not Prometheus's", "user:xxxxx@", "is 503"} {
		expectReading(t, counter, want)
	}
	if len(notices) != 1 || !strings.Contains(notices[0], "2 series") {
		t.Errorf("%q", notices)
	}
}

func TestBadSelectorsAreRefused(t *testing.T) {
	for _, text := range []string{"", "{}", "a b", "a{", "a{b}", `a{b="c}`, `a{b="c" d="e"}`, `a{b=~"("}`, `a{b="\q"}`, "sum(a)"} {
		if _, err := ParseSelector(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func FuzzParseSelector(f *testing.F) {
	f.Add(`a{b="c\"",d=~'e',f!=g}`)
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseSelector(text); err == nil && (s.name == "" || len(s.matchers) > strings.Count(text, "=")+strings.Count(text, "~")) {
			t.Errorf("%q gives %+v", text, s)
		}
	})
}

func TestCommandCounter(t *testing.T) {
	for command, want := range map[string]string{
		"echo ' 42 '; echo noise >&2":       "42",
		"echo 18446744073709551615":         "18446744073709551615",
		"echo 1.5e+06":                      "1500000",
		"echo 7; sleep 1 &":                 "7",
		"echo 1e20":                         "not an exact count",
		"echo -1":                           "not an exact count",
		"echo 1 2":                          `one number, not "1 2"`,
		"true":                              "one number",
		"head -c 1000000 /dev/zero":         "one number",
		"echo 5; echo no route >&2; exit 4": "exit status 4 (no route)",
	} {
		expectReading(t, CommandCounter(command), want)
	}
}

func TestCommandEndsWithItsChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	testenv.Must(t, syscall.Mkfifo(fifo, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failure := make(chan error)
	go func() {
		_, err := CommandCounter(fmt.Sprintf("(sleep 30; echo survived) >%q & wait", fifo))(ctx)
		failure <- err
	}()
	child, err := os.Open(fifo) // returns once the child runs
	testenv.Must(t, err)
	defer child.Close()
	cancel()
	if said, _ := io.ReadAll(child); <-failure == nil || len(said) > 0 {
		t.Errorf("the command was not ended: %q", said)
	}
}
