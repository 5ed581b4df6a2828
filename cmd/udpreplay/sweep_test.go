package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// swept is what scripts read of a sweep's summary.
type swept struct {
	PPS       float64 `json:"lossless_pps"`
	Mbps      float64 `json:"lossless_mbps"`
	LimitedBy string  `json:"limited_by"`
	Burst     int     `json:"lossless_burst"`
	Verdict   string
	Confirmed bool
	Packets   int
	Trials    []struct {
		Packets, Received, Lost, Dropped, Duplicated int
		Verdict                                      string
		AskedPPS                                     float64 `json:"asked_pps"`
	}
}

func startMeteredRecv(t *testing.T, flags ...string) recvRun {
	return startRecv(t, recvCmd(t, append(flags, "--metrics=0", "127.0.0.1:0")...))
}

func (r recvRun) portFlag() string { return "--port=" + r.find(`listening on \S+:(\d+)`) }

func (r recvRun) counterFlags() []string {
	return []string{"--counter-url", r.find(`(http://127\.0\.0\.1:\S+)`), "--metric=udpreplay_recv_packets_total"}
}

// sweepCmd sweeps this receiver. Its counter is that of the metrics, unless the arguments
// have another.
func (r recvRun) sweepCmd(args ...string) *exec.Cmd {
	if !slices.Contains(args, "--counter-cmd") {
		args = append(args, r.counterFlags()...)
	}
	return testenv.Udpreplay(r.t, append([]string{"sweep", r.portFlag(), "--trial=200ms"}, args...)...)
}

// limitAtFirewall lets so many datagrams a second come in, after a burst, and counts them.
func limitAtFirewall(t *testing.T, nft string, pps, burst int) {
	rules := exec.Command(nft, "-f", "-")
	rules.Stdin = strings.NewReader(fmt.Sprintf(`table inet rig {
		counter taken {}
		chain input {
			type filter hook input priority 0
			meta l4proto udp limit rate over %d/second burst %d packets drop
			meta l4proto udp counter name taken
		}
	}`, pps, burst))
	if said, err := rules.CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("nftables in the kernel (%s)", bytes.TrimSpace(said)))
	}
}

func TestSweepFindsAFirewallsBurst(t *testing.T) {
	t.Parallel()
	nft := testenv.Program(t, "nft", "nftables")
	if !testenv.Isolate(t) {
		return
	}
	limitAtFirewall(t, nft, 1, 100)
	// Putting the rules back fills the limit's bucket, which then gains only a packet a second.
	refill := fmt.Sprintf("{ echo flush ruleset; %s -s list ruleset; } | %[1]s -f -", nft)
	var got swept
	testenv.Run(t, startMeteredRecv(t).sweepCmd("--json", "--find=burst", "--no-gso", "--trial=5s", "--settle=0", "--before-trial", refill,
		"--counter-cmd", nft+` list counter inet rig taken | awk '$1 == "packets" { print $2 }'`, "64")).Expect(0).Summary(&got)
	if got.Burst < 99 || got.Burst > 101 || got.PPS != 0 || got.Verdict != "found" {
		t.Errorf("%+v", got)
	}
}

// How close a search comes to the limit is tested in package sweep, without a clock.
func TestSweepStaysUnderAFirewallsRateLimit(t *testing.T) {
	t.Parallel()
	const capacity, size = 2000, 250 // so 4 Mb/s
	nft := testenv.Program(t, "nft", "nftables")
	for name, flags := range map[string][]string{
		"metrics": {"--min-pps=1500", "--max-pps=2500"},
		"command": {"--min-mbps=3", "--max-mbps=5", "--counter-cmd",
			nft + ` list counter inet rig taken | awk '$1 == "packets" { print $2 }'`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !testenv.Isolate(t) {
				return
			}
			limitAtFirewall(t, nft, capacity, 100)
			// The limit's bucket adds 5% over a trial. A stall can only lower the answer.
			var got swept
			testenv.Run(t, startMeteredRecv(t).sweepCmd(append(flags, "--json", "--no-gso", "--trial=1s", "--precision=15%",
				"--settle=50ms", fmt.Sprint(size))...)).Summary(&got)
			if got.PPS > 1.07*capacity || math.Abs(got.Mbps-got.PPS*size*8/1e6) > 1e-9 || got.PPS == 0 && got.LimitedBy != "sender" {
				t.Errorf("the limit is %d pps, and the sweep gives %+v", capacity, got)
			}
			for _, trial := range got.Trials {
				if trial.Received == 0 || trial.Lost != trial.Packets-trial.Received || trial.Verdict == "pass" && trial.Lost > 0 {
					t.Errorf("a trial gives %+v", trial)
				}
			}
		})
	}
}

func TestSweepJudgesLossByWhatLeft(t *testing.T) {
	t.Parallel()
	r, plot := startMeteredRecv(t), filepath.Join(t.TempDir(), "plot.svg")
	var got swept
	result := testenv.Run(t,
		r.sweepCmd("--json", "--max-pps=100", "--trial=1s", "--drop=30%", "--duplicate=5%", "--require-pps=90", "--plot", plot, "64"))
	result.Expect(3, "on purpose").Summary(&got) // since the rate that left is lower
	for _, trial := range got.Trials {
		// A stall may make a trial short, but nothing makes it lose.
		if trial.Lost != 0 || trial.Verdict == "loss" || trial.Received != trial.Packets {
			t.Errorf("%+v", got)
		}
	}
	last := got.Trials[len(got.Trials)-1]
	if left := float64(last.Packets); got.PPS > 1.05*left || got.PPS < left/2 {
		t.Errorf("%+v", got)
	}
	if svg, err := os.ReadFile(plot); err != nil || got.PPS > 0 &&
		!bytes.Contains(svg, fmt.Appendf(nil, "<title>Highest rate without loss: %.4g pps", got.PPS)) {
		t.Errorf("%v\n%s", err, svg)
	}
}

func TestSweepSaysThatTheSenderWasTheLimit(t *testing.T) {
	r := startMeteredRecv(t)
	var got swept
	testenv.Run(t, r.sweepCmd("--json", "--min-pps=1G", "--max-pps=1G", "--no-gso", "--max-loss=99.99%", "64")).
		Expect(3, "sender was the limit").Summary(&got)
	if got.PPS != 0 || got.LimitedBy != "sender" || len(got.Trials) < 2 || got.Trials[0].Verdict != "short" {
		t.Errorf("%+v", got)
	}
}

func TestSweepContinuesOneStreamThroughItsTrials(t *testing.T) {
	t.Parallel()
	live := streamgen.SPEAD{Start: true, Stop: true, PacketsPerHeap: 1}.Datagrams(7)
	capture := capgen.Write(t, live)
	for _, ending := range []string{"finished", "interrupted", "failed"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			recording := filepath.Join(t.TempDir(), "got.pcap")
			r := startMeteredRecv(t, "--sequence=spead", "--write", recording)
			args := []string{"--json", "--advance=spead", "--max-pps=100", capture}
			var result testenv.Result
			switch ending {
			case "finished":
				result = testenv.Run(t, r.sweepCmd(args...)).Expect(0)
			case "interrupted":
				sweep := testenv.Start(t, r.sweepCmd(append(args, "--settle=1s")...))
				sweep.Await(`"trial":1`)
				sweep.Signal(syscall.SIGINT)
				result = sweep.Wait().Expect(130, "did not finish")
			case "failed":
				result = testenv.Run(t, r.sweepCmd(append(args, "--counter-cmd", failingAfter(t, 3))...)).Expect(1, "exit status 1")
			}
			var got swept
			result.Summary(&got)
			if all := r.stop(0); all.Packets != got.Packets || got.Confirmed != (ending == "finished") || len(got.Trials) == 0 {
				t.Errorf("received %+v of\n%s", all, result.Stdout)
			}
			// Start and stop heaps are shorter than those with data.
			var controls []int
			for i, d := range recordedDatagrams(t, recording) {
				if len(d.Payload) != len(live[1].Payload) {
					controls = append(controls, i)
				}
			}
			if !slices.Equal(controls, []int{0, got.Packets - 1}) {
				t.Errorf("of %d packets, %v start or stop the stream", got.Packets, controls)
			}
		})
	}
}

// failingAfter is a counter command that prints 0 so many times, and then fails.
func failingAfter(t *testing.T, readings int) string {
	return fmt.Sprintf(`echo >>%q; [ $(wc -l <%[1]q) -le %d ] && echo 0`, filepath.Join(t.TempDir(), "readings"), readings)
}

func recordedDatagrams(t *testing.T, name string) (datagrams []pcap.Datagram) {
	capture, err := pcap.Open(pcap.Options{}, name)
	testenv.Must(t, err)
	_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
		kept := *d
		kept.Payload = slices.Clone(d.Payload)
		datagrams = append(datagrams, kept)
		return nil
	})
	testenv.Must(t, err)
	return datagrams
}

func TestSweepNeverPassesOnABadCounter(t *testing.T) {
	t.Parallel()
	r := startMeteredRecv(t)
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"--counter-cmd", "echo 7"}, 3, "showed none of the packets"},
		{[]string{"--counter-cmd", "sleep 60", "--counter-timeout=50ms"}, 1, "no answer within 50ms"},
		{[]string{"--counter-cmd", "date +%s%N"}, 1, "would hide loss"},
		{[]string{"--counter-cmd", "echo $((9000000000000000000 - $(date +%s%N)))"}, 1, "ran backwards"},
	} {
		result := testenv.Run(t, r.sweepCmd(append(c.args, "--max-pps=100", "--settle=0", "64")...)).Expect(c.status)
		if all := result.Stdout + result.Stderr; !strings.Contains(all, c.says) || strings.Contains(all, "Highest") {
			t.Errorf("%q:\n%s", c.args, all)
		}
	}
}

func TestSweepRefusesBadUsageBeforeSending(t *testing.T) {
	t.Parallel()
	r, folder := startMeteredRecv(t), t.TempDir()
	for _, args := range []string{
		"", "--pps 5 64", "--shard 0/2 64", "--max-pps 0 64", "--min-pps 2 --max-pps 1 64", "--min-pps 1 --max-mbps 5 64",
		"--trial 0 64", "--precision 0 64", "--precision 1 64", "--max-loss 100% 64", "--drop 1 64", "--drop 60% --reorder 60% 64",
		"--counter-timeout 0 64", "--counter-cmd=true --counter-cmd=true 64", "--counter-url rx:9100 64", "--metric a{ 64",
		"--max-pps 5 --require-pps 6 64",
		"--ibv --hw-pacing 64", "--max-mbps 1 0", "70000", "--plot " + folder + "/a.pcap 64", "--plot " + folder + "/none/a.svg 64",
		"--plot " + folder + "/a.svg --advance nonsense 64",
		"--find all 64", "--find burst --require-pps 5 64", "--note operator 64", "--note a=1 --note a=2 64",
		"--max-pps 5 --trial 1s --fault jitter=11ms 64", "--find burst --launch true 64",
		"--drop 1% --loss-cmd=true 64", "--fault corrupt=header --loss-metric a 64", "--loss-metric a --max-loss 1% 64",
		"--drop 1% --counter-unit 4 64", "--duplicate 1% --counter-unit heaps 64",
	} {
		testenv.Run(t, r.sweepCmd(strings.Fields(args)...)).Expect(2)
	}
	for _, counter := range []string{"-q", "--counter-cmd=", "--metric=a", "--counter-url=" + r.counterFlags()[1]} {
		testenv.Run(t, testenv.Udpreplay(t, "sweep", r.portFlag(), counter, "64")).Expect(2, "--counter-")
	}
	pipe := r.sweepCmd("--memory=1MiB", "-")
	pipe.Stdin = bytes.NewReader(capgen.Plain.Bytes(capgen.Records(capgen.Numbered(3000, 1000))...))
	testenv.Run(t, pipe).Expect(2, "save it to a file")

	if left, _ := os.ReadDir(folder); r.stop(0).Packets+len(left) != 0 {
		t.Errorf("packets were sent, or %v was left behind", left)
	}
}
