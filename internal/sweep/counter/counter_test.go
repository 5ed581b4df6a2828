package counter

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
	"time"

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

const secret = "S3CRET"

func newSet(t *testing.T, settings Settings) *Set {
	t.Helper()
	settings.Timeout = time.Minute
	if settings.Notify == nil {
		settings.Notify = func(string) {}
	}
	set, err := New(settings)
	testenv.Must(t, err)
	return set
}

// expectRise takes the rise since an earlier reading, or a part of the error.
func expectRise(t *testing.T, set *Set, before Reading, want string) Reading {
	t.Helper()
	var rise Rise
	now, err := set.Read(t.Context())
	if err == nil {
		rise, err = now.Since(before)
	}
	got := fmt.Sprint(rise.Counted)
	if len(rise.Lost) > 0 {
		got = fmt.Sprint(rise.Counted, rise.Lost)
	}
	if err == nil && got != want || err != nil && (want[0] <= '9' || !strings.Contains(err.Error(), want)) {
		t.Errorf("%s, %v; want %s", got, err, want)
	}
	if strings.Contains(fmt.Sprint(err, now), secret) {
		t.Errorf("the secret is in %v, %v", err, now)
	}
	return now
}

func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "//", "//"+secret+":"+secret+"@", 1) + "/m?any=" + secret
}

// servePages gives each page once, and then fails.
func servePages(t *testing.T, pages ...string) (url string) {
	queue := make(chan string, len(pages))
	for _, page := range pages {
		queue <- page
	}
	close(queue)
	return serve(t, func(w http.ResponseWriter, _ *http.Request) {
		page, ok := <-queue
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, page)
	})
}

func selectors(t *testing.T, texts ...string) (all []Selector) {
	for _, text := range texts {
		selector, err := ParseSelector(text)
		testenv.Must(t, err)
		all = append(all, selector)
	}
	return all
}

func TestPagesAsServersWriteThem(t *testing.T) {
	for _, page := range []string{
		"n 12 1700000000000\n", "# TYPE n counter\r\nn 12\r\n", "\ufeff# TYPE n counter\nn 12", "  n\t12 \n",
		"\xff\xfen\x00 \x001\x002\x00",
		"n 12 # {id=\"a\"} 1\n# EOF\n", "n 12.0 1700000000.5\n# EOF\n", "# TYPE b info\nb_info{v=\"1\"} 1\n# TYPE n unknown\nn 12\n",
		`n {a="# } \" \\"} 12 1.5 # {b="}"} 3`, `{"n",a="b"} 12`, "# HELP n a lone \"\nn 12",
	} {
		expectRise(t, newSet(t, Settings{URLs: []string{servePages(t, page)}, Metrics: selectors(t, "n")}), Reading{}, "12")
	}
}

func FuzzParseSamples(f *testing.F) {
	f.Add(examplePage)
	f.Fuzz(func(t *testing.T, text string) {
		if bare := seriesAndValue(text); len(bare) > len(text)+1 {
			t.Errorf("%q gives %q", text, bare)
		}
		_, _ = parseSamples(text)
	})
}

func TestEveryCounterIsUsed(t *testing.T) {
	set := newSet(t, Settings{
		URLs:    []string{servePages(t, "a 1\nb 10\nlost 2"), servePages(t, "a 100\nlost 3"), servePages(t, "card 7")},
		Metrics: selectors(t, "a", "b", `a{overlaps=""}`), LossMetrics: selectors(t, "lost", "card"),
		Commands: []string{"echo 1000", "echo 10000"}, LossCommands: []string{"echo 0", "echo 9"},
	})
	expectRise(t, set, Reading{}, "11111 [5 7 0 9]")
}

func TestAPageOrAMetricThatCountsNothingIsRefused(t *testing.T) {
	expectRise(t, newSet(t, Settings{URLs: []string{servePages(t, "a 1"), servePages(t, "b 1")}, Metrics: selectors(t, "a")}), Reading{},
		"read page 2")
	expectRise(t, newSet(t, Settings{URLs: []string{servePages(t, "a 1")}, Metrics: selectors(t, "a", "b")}), Reading{},
		"no series matches b")
}

func TestAnswersThatRepeatTheRequestLeakNothing(t *testing.T) {
	for want, answer := range map[string]string{
		"line 1 is not":   "HTTP/1.0 200 OK\r\n\r\nn %s",
		"is 403":          "HTTP/1.0 403 %s\r\n\r\n",
		"no valid answer": "%s\r\n\r\n",
		"server gave no":  "HTTP/1.0 302 Found\r\nLocation: :%s\r\n\r\n",
	} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = fmt.Fprintf(conn, answer, r.URL)
				_ = conn.Close()
			}
		})
		expectRise(t, newSet(t, Settings{URLs: []string{url}, Metrics: selectors(t, "n")}), Reading{}, want)
	}
}

func TestBadSettingsAreRefusedWithoutTheirText(t *testing.T) {
	for _, settings := range []Settings{
		{URLs: []string{"me:" + secret + "@rx/m"}}, {URLs: []string{"http://" + secret + ":12/3@rx/m"}},
		{Commands: []string{secret, secret}}, {LossCommands: []string{" "}},
	} {
		if _, err := New(settings); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%+v: %v", settings, err)
		}
	}
}

func TestRoundedTotalsAreDoubtedUntilAllDigitsWereSeen(t *testing.T) {
	file := filepath.Join(t.TempDir(), "total")
	set := newSet(t, Settings{Commands: []string{"cat " + file}})
	for _, c := range []struct {
		text    string
		doubted bool
	}{{"0e+00", false}, {"2147483647", false}, {"3.00002e+09", true}, {"3.000020001E+09", false}, {"3.1e+09", false}, {"1e+10", true}} {
		testenv.Must(t, os.WriteFile(file, []byte(c.text), 0o600))
		if reading, err := set.Read(t.Context()); err != nil || (reading.MayBeRounded != "") != c.doubted {
			t.Errorf("%s: %+v, %v", c.text, reading, err)
		}
	}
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
		expectRise(t, newSet(t, Settings{URLs: []string{servePages(t, examplePage)}, Metrics: selectors(t, metric)}), Reading{}, want)
	}
}

func TestPrometheusCounterFollowsEachSeries(t *testing.T) {
	var notices []string
	url := servePages(t, "n{q=\"0\"} 5\n", "n{q=\"0\"} 5\nn{q=\"1\"} 2\n", "n{q=\"0\"} 6\nn{q=\"1\"} 2\n",
		"n{q=\"0\"} 90\nn{q=\"1\"} 0\n", "n{q=\"0\"} 90\n", "<html>")
	set := newSet(t,
		Settings{URLs: []string{url}, Metrics: selectors(t, "n"), Notify: func(notice string) { notices = append(notices, notice) }})
	var last Reading
	for _, want := range []string{"5", "2", "1"} {
		last = expectRise(t, set, last, want)
	}
	for _, want := range []string{"m ran backwards, from 2 to 0", "m has gone", "not Prometheus's", "is 503"} {
		expectRise(t, set, last, want)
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
		if s, err := ParseSelector(text); err == nil &&
			(s.name == "" || len(s.matchers) > strings.Count(text, "=")+strings.Count(text, "~")) {
			t.Errorf("%q gives %+v", text, s)
		}
	})
}

func TestCommandCounter(t *testing.T) {
	for command, want := range map[string]string{
		"echo ' 42 '; echo noise >&2": "42",
		"echo 18446744073709551615":   "18446744073709551615",
		"echo 1.5e+06":                "1500000",
		"echo 7; sleep 1 &":           "7",
		"echo 1e20":                   "not an exact count",
		"echo -1":                     "not an exact count",
		"echo 1 2":                    "printed 2 words",
		"true":                        "one number",
		"head -c 1000000 /dev/zero":   "one number",
		"echo 5; exit 4":              "exit status 4",
		secret:                        "exit status 127",
		"echo " + secret:              "one number",
	} {
		expectRise(t, newSet(t, Settings{Commands: []string{command}}), Reading{}, want)
	}
}

func TestCommandEndsWithItsChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	testenv.Must(t, syscall.Mkfifo(fifo, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failure := make(chan error)
	go func() {
		failure <- Shell(ctx, fmt.Sprintf("(sleep 30; echo survived) >%q & wait", fifo)).Run()
	}()
	child, err := os.Open(fifo) // returns once the child runs
	testenv.Must(t, err)
	defer child.Close()
	cancel()
	if said, _ := io.ReadAll(child); <-failure == nil || len(said) > 0 {
		t.Errorf("the command was not ended: %q", said)
	}
}
