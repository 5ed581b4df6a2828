package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/sweep"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func expectInFile(t *testing.T, name string, wanted ...string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	testenv.Must(t, err)
	for _, want := range wanted {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q", filepath.Base(name), want)
		}
	}
	return string(text)
}

func TestSweepReportHasTheSetupAndNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "S3CRET"
	folder := t.TempDir()
	capture, report := filepath.Join(folder, "<b>&\u202e.pcap"), filepath.Join(folder, "report.html")
	testenv.Must(t, os.Rename(capgen.Write(t, streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2}.Datagrams(5)), capture))
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(expectInFile(t, capture))))
	r := startMeteredRecv(t, "--sequence=spead")
	url := r.find(`(http://\S+)`)
	result := testenv.Run(t, testenv.Udpreplay(t, "sweep", r.portFlag(), "--trial=300ms", "--settle=100ms", "--json", "--advance=spead",
		"--max-speed=0.1", "--min-speed=0.01", "--counter-url", strings.Replace(url, "//", "//"+secret+":"+secret+"@", 1)+"?any="+secret,
		"--metric=udpreplay_recv_bytes_total", "--loss-metric=udpreplay_recv_missing", "--loss-cmd=echo 0 # "+secret,
		"--loss-cmd", "A="+secret+" echo 0", "--note", "operator=<i>Ann", "--require-mbps=0.1", "--report", report, capture)).Expect(0)
	var summary struct {
		sweep.Setup
		Passed bool
		Notes  map[string]string
		Speed  float64 `json:"lossless_speed"`
		OwnPPS float64 `json:"own_pps"`
		Trials []struct {
			Packets      int
			Pace         float64
			LossCounters map[string]int `json:"loss_counters"`
		}
	}
	result.Summary(&summary)
	last := summary.Trials[len(summary.Trials)-1]
	if !summary.Passed || summary.Speed == 0 || summary.OwnPPS != 10000 || last.Packets%4 != 0 || last.Pace < 0.95 ||
		len(last.LossCounters) != 3 ||
		summary.Captures[0].SHA256 != hash || fmt.Sprint(summary.Interfaces) != "[lo]" || summary.Notes["operator"] != "<i>Ann" {
		t.Errorf("the summary is %+v", summary)
	}
	page := expectInFile(t, report, `verdict green`, "Passed: the receiver takes the required 100 kb/s", hash, summary.Date, summary.Host,
		"&lt;b&gt;&amp;\\u202e.pcap", "--counter-url "+url+" --metric", "<td>&lt;i&gt;Ann", "loss command 2</th>", "<td>bytes",
		"data:image/svg", "<td>127.0.0.1:"+strings.TrimPrefix(r.portFlag(), "--port="))
	if strings.Contains(result.Stderr, "earlier sweep") {
		t.Error(result.Stderr)
	}
	if strings.Contains(page+result.Stdout+result.Stderr, secret) || strings.Contains(page, "<b>&") {
		t.Error("a secret or markup got through")
	}
	if said := testenv.Run(t, r.sweepCmd("--counter-url=me:"+secret+"@rx", "64")).Expect(exitUsage).Stderr; strings.Contains(said, secret) {
		t.Error(said)
	}
}

func TestASweepThatWritesNoReportSaysThatTheOldOneIsLeft(t *testing.T) {
	t.Parallel()
	report := filepath.Join(t.TempDir(), "report.html")
	testenv.Must(t, os.WriteFile(report, []byte("Passed"), 0o644))
	testenv.Run(t, testenv.Udpreplay(t, "sweep", "--counter-cmd=false", "--report", report, "64")).Expect(1, "still shows an earlier sweep")
	expectInFile(t, report, "Passed")
}

func TestInterruptedSweepReportsWhatItHadShown(t *testing.T) {
	t.Parallel()
	report := filepath.Join(t.TempDir(), "report.html")
	running := testenv.Start(t, startMeteredRecv(t).sweepCmd("--json", "--trial=10s", "--max-pps=500", "--report", report, "64"))
	running.Await(`"trial":1`)
	running.Signal(syscall.SIGINT)
	running.Wait().Expect(130)
	if page := expectInFile(t, report, "verdict amber", "It was interrupted after", "Trials had passed at up to"); strings.Contains(page,
		"canceled") {
		t.Error(page)
	}
}

func TestSweepLetsTheCounterStartAgainBeforeEachTrial(t *testing.T) {
	t.Parallel()
	// The counter is the number of datagrams that have come to a closed port since the command ran.
	if !testenv.Isolate(t) {
		return
	}
	folder := t.TempDir()
	const total = `$(awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp)`
	cmd := testenv.Udpreplay(t, "sweep", "--json", "--trial=300ms", "--settle=20ms", "--max-pps=200", "--no-gso", "--advance=spead",
		"--before-trial", "echo $UDPREPLAY_PPS >>rates; echo "+total+" >zero", "--counter-cmd", "echo $(("+total+" - $(cat zero)))",
		capgen.Write(t, streamgen.SPEAD{Start: true, PacketsPerHeap: 1}.Datagrams(7)))
	cmd.Dir = folder
	var got swept
	testenv.Run(t, cmd).Expect(0).Summary(&got)
	if rates := expectInFile(t, filepath.Join(folder, "rates")); rates != strings.Repeat("200\n", len(got.Trials)) ||
		got.Verdict != "at_least" {
		t.Errorf("%q for %+v", rates, got)
	}
}
