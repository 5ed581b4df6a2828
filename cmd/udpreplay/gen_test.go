package main

import (
	"bytes"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// inShell runs a script in a folder, with udpreplay on its path.
func inShell(t *testing.T, folder, script string) testenv.Result {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "bash", "bash"), "-o", "pipefail", "-c", `udpreplay() { "$0" "$@"; }; `+script,
		testenv.Binary(t))
	cmd.Dir = folder
	return testenv.Run(t, cmd)
}

// An inspection is the part of info's JSON that describes payloads.
type inspection struct {
	Packets uint64
	PPS     float64
	Payload struct {
		Sources, Missing, Duplicated, Unchecked int
		Items                                   []uint64
		MaxHeapSize                             uint64 `json:"max_heap_size"`
		Timestamps                              struct{ First, Last, Step uint64 }
		SampleRate                              float64 `json:"sample_rate"`
		Identities                              map[string][]uint64
	}
}

func near(got, want float64) bool { return math.Abs(got/want-1) < 1e-4 }

func TestEveryGeneratedStreamPlaysLiveByItsPrintedCommand(t *testing.T) {
	for _, c := range []struct {
		words           string
		sources         int
		pps, sampleRate float64
	}{
		{"feng --antennas 4 --steps 4 127.0.0.1+1:7148", 8, 16 * 1712e6 / (1 << 21), 1712e6},
		{"feng --antennas 2 --steps 1 7148", 2, 4 * 1712e6 / (1 << 21), 1712e6},
		{"digitiser --steps 256 127.0.0.1+7:7148", 2, 2 * 1712e6 / 4096, 1712e6},
		{"station 7148", 8, 8e9 / 2048 / 1080, 1e9 / 1080},
		{"station --layout older --antennas 2 [::1]:7148", 16, 16e9 / 2048 / 1080, 1e9 / 1080},
		{"vdif --duration 5ms 7148", 16, 32000, 64e6},
		{"vdif --layout complex --bits 8 --data tone=-1M 7148", 16, 256000, 64e6},
		{"codif --steps 64 7148", 1, 250000.0 / 27, 32e6 / 27},
		{"psr --steps 8 7148", 18, 18 / 6.63552e-3, 1e9 / 207360},
	} {
		t.Run(c.words, func(t *testing.T) {
			folder := t.TempDir()
			var made genSummary
			inShell(t, folder, `set -f; udpreplay gen `+c.words+` --json --write "it's.pcap"`).Expect(0).Summary(&made)
			before := time.Now()
			inShell(t, folder, strings.Replace(made.Command, "--repeat 0", "--repeat 8 --write live.pcap", 1)).
				Expect(0, "at the times that the packets name")
			var found inspection
			inShell(t, folder, "udpreplay info --json live.pcap").Expect(0).Summary(&found)
			if p := found.Payload; found.Packets != 8*made.Packets || p.Sources != c.sources || p.Missing+p.Duplicated+p.Unchecked > 0 ||
				!near(made.PPS, c.pps) || !near(p.SampleRate, c.sampleRate) || made.Steps > 1 && !near(found.PPS, c.pps) {
				t.Errorf("gen says %+v, and info finds %+v", made, found)
			}
			if first := recordedDatagrams(t, filepath.Join(folder, "live.pcap"))[0].Time; first.Before(before) {
				t.Errorf("the stream begins at %v", first)
			}
		})
	}
}

func TestGenWritesTheSameIntoAPipe(t *testing.T) {
	folder := t.TempDir()
	inShell(t, folder, "udpreplay gen vdif --write a.pcap 7148 && udpreplay gen vdif 7148 | cmp - a.pcap").
		Expect(0, "Play it live with: udpreplay ")
	inShell(t, folder, "udpreplay gen vdif --seed 1 --write - 7148 | cmp -s - a.pcap").Expect(1)
	inShell(t, folder, "udpreplay gen vdif --duration 1h 7148 | head -c 1 >/dev/null").Expect(141)
	inShell(t, folder, "udpreplay gen vdif --write a.pcap 7148").Expect(1, "--force")
}

func TestGenEscapesItsFilesName(t *testing.T) {
	folder := t.TempDir()
	printed := inShell(t, folder, `udpreplay gen vdif --steps 2 --write $'it\'s\e[2J\a\xff\\.pcap' 7148`).Expect(0).Stdout
	if strings.ContainsAny(printed, "\x1b\a") {
		t.Errorf("gen prints %q", printed)
	}
	_, command, _ := strings.Cut(printed, "Play it live with: ")
	inShell(t, folder, strings.Replace(command, "--repeat 0", "--write live.pcap", 1)).Expect(0, "wrote 32 packets")
}

func TestSourcesThatOnlyAddressesTellApartAreNotMerged(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	twins := func(second streamgen.Counter) string {
		other := second.Datagrams(20)
		for i := range other {
			other[i].Src = netip.MustParseAddrPort("127.0.0.9:9")
		}
		return capgen.Write(t, append(streamgen.Counter{}.Datagrams(20), other...))
	}
	play := func(words ...string) testenv.Result {
		return testenv.Run(t, testenv.Udpreplay(t, append([]string{"--advance", "u64be@0"}, words...)...))
	}
	play(twins(streamgen.Counter{})).Expect(1, "keep them apart with --use-source,")
	play("--write", filepath.Join(t.TempDir(), "apart.pcap"), twins(streamgen.Counter{})).Expect(0)
	play("--write", filepath.Join(t.TempDir(), "apart.pcap"), twins(streamgen.Counter{First: 1 << 40})).Expect(0)
}

func TestGenTakesItsLengthFromAFileAndCountsClipping(t *testing.T) {
	folder, values := t.TempDir(), make([]byte, 2*48)
	values[0], values[50], values[95] = 8, 7, 0xf8
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "a.npy"), streamgen.NumPy("|i1", "2, 48", false, values), 0o600))
	const gen = "udpreplay gen digitiser --samples 16 --bits 4 --json --force --write a.pcap 7148 --data "
	var made genSummary
	inShell(t, folder, gen+"file=a.npy").Expect(0, "clipped 2 values").Summary(&made)
	if made.Steps != 3 || made.Clipped != 2 {
		t.Errorf("gen says %+v", made)
	}
	inShell(t, folder, gen+"file=a.npy --antennas 5").
		Expect(exitUsage, "want real values of shape (5, 2, 48), for antennas, polarisations, time")
	inShell(t, folder, gen+"file=a.npy --write a.npy").Expect(exitUsage, "would replace")
	inShell(t, folder, gen+"file=a.pcap --write b.pcap").Expect(exitUsage, "not an array that numpy.save wrote")
	inShell(t, folder, gen+"file=none.npy").Expect(1, "no such file")

	inShell(t, folder, gen+"tone=107M --data tone=220M,pulse=70ns --steps 7").Expect(0, "the tone is at 214000000 Hz").Summary(&made)
	if len(made.TonesHz) != 2 || !near(made.ToneHz, 107e6) || len(made.PulseSeconds) != 1 || !near(made.PulseSeconds[0], 112/1712e6) {
		t.Errorf("gen says %+v", made)
	}
}

func TestGenRefusesWhatCannotFit(t *testing.T) {
	for words, advice := range map[string]string{
		"":                                      "name a format: feng, digitiser, station, codif, psr,",
		"feng":                                  "name the destination",
		"feng --data-threads 2 7148":            "feng has no --data-threads",
		"feng --antennas 0 1":                   "--antennas takes a whole number from 1 to",
		"feng --channels 64 239.9.0.0+4:7148":   "5 groups of 16 channels",
		"feng --antennas 4096 239.9.0.0+4:7148": "20480 sources",
		"feng --spectra 4096 --data-size 65504 1":           "UDP carries at most 65507",
		"feng --steps 2e8 7148":                             "48 bits",
		"feng --data tone=4M 7148":                          "between 0 and 3239257.812 Hz",
		"feng --sample-rate 0 7148":                         "--sample-rate: want a frequency",
		"vdif --data tone=32M 7148":                         "between 0 and 32000000 Hz",
		"vdif --data tone=31999999 7148":                    "edge of the band",
		"vdif --data tone=8M,tone=8000001 7148":             "both loop at 8000000 Hz",
		"vdif --data tone=1 7148":                           "too short for one cycle",
		"vdif --data-size 8184 7148":                        "whole number up to 2^24",
		"vdif --bits 3 7148":                                "--bits takes one of",
		"vdif --steps 1 --duration 1s 7148":                 "cannot be combined",
		"codif --sample-rate 1185185.1851 7148":             "as a fraction",
		"psr --channels 100 7148":                           "multiple of --channels-per-group",
		"station --channels 500 7148":                       "512 channels",
		"vdif --data sky=0.8 --data tone=8M,share=0.3 7148": "add up to 1.1",
		"vdif --data sky=1,tone=8M 7148":                    "leave no power",
		"vdif --data zeros --data noise 7148":               "cannot be combined",
		"vdif --data delay=1 7148":                          "add sky=",
		"vdif --data sky=1,sky=0 7148":                      "only once",
		"vdif --data sky=1,delay=1,2 7148":                  "2 values, and there are 1 antennas",
		"vdif --data sky=1,delay=1m 7148":                   "a time such as 1.5ns",
		"vdif --data tone=1M,duty=1% 7148":                  "duty= a pulse",
		"vdif --data pulse=1 7148":                          "with its unit",
		"vdif --data pulse=1s 7148":                         "give --duration 1s or more",
		"vdif --data pulse=20ns 7148":                       "shorter than a sample",
		"station 0":                                         "not 0",
	} {
		folder := t.TempDir()
		inShell(t, folder, "udpreplay gen --write never.pcap "+words).Expect(exitUsage, advice)
		if left, _ := os.ReadDir(folder); len(left) > 0 {
			t.Errorf("%s left a file", words)
		}
	}
	inShell(t, t.TempDir(), "udpreplay gen vdif --duration 10000h --write huge.pcap 7148").Expect(1, "there is room for")
}

func TestInfoShowsWhatAnInterfaceDocumentStates(t *testing.T) {
	// Each step is one burst, so the packets span less time than they stand for.
	capture := streamgen.Instrument{Format: "feng", Parameters: "antennas=3 descriptors=true", Groups: 3}.Datagrams(4)
	for i := range capture[3:] {
		capture[3+i].Time = capture[3+i/18*18].Time.Add(time.Duration(i%18) * time.Microsecond)
	}
	path := capgen.Write(t, capture)
	page := testenv.Run(t, testenv.Udpreplay(t, "info", path)).Expect(0).Stdout
	if want := `Items     0x1600, 0x4101, 0x4103, 0x4300
Heaps     16384 bytes each
Timestamp 0 to 6291456, in steps of 2097152
Sampling  1.712 GHz, by the captured times
Sources   engine=0-2 (3 values)
          channel=0-32/16 (3 values)
`; !strings.Contains(page, want) || !strings.Contains(page, "Mean      971.") {
		t.Errorf("info prints\n%s", page)
	}
	var found inspection
	testenv.Run(t, testenv.Udpreplay(t, "info", "--json", "--match", "engine=1", "--match", "dst!=:7149", "--clone", "engine=5,7", path)).
		Expect(0).Summary(&found)
	if p := found.Payload; !reflect.DeepEqual(p.Identities, map[string][]uint64{"engine": {5, 7}, "channel": {0, 32}}) ||
		len(p.Items) != 4 || p.MaxHeapSize != 16384 || p.Timestamps.Step != 1<<21 || p.Timestamps.Last != 3<<21 {
		t.Errorf("info finds %+v", found)
	}
}

func TestClonesReachAReceiverThatExpectsThem(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	capture := filepath.Join(testenv.Root(), "testdata", "antenna.pcap")
	clones := []string{"--clone", "engine=0-3", "--clone", "channel=0-2/2,to=127.0.0.2+1"}
	listen := func(flags ...string) *testenv.Process {
		receiver := testenv.Start(t, testenv.Udpreplay(t, append(append([]string{"recv"}, flags...), "127.0.0.2+1:7148")...))
		receiver.Await("ready")
		return receiver
	}
	const perPass = 8*16 + 2
	receiver := listen(append(clones, "--expect", capture, "--count", fmt.Sprint(perPass))...)
	testenv.Run(t, testenv.Udpreplay(t, append(clones, "--pps", "5000", capture)...)).Expect(0)
	receiver.Wait().Expect(0)

	// The second run goes on from the first, from the same port as a real sender would.
	receiver, next := listen("--sequence", "spead", "--count", fmt.Sprint(2*perPass), "--write",
		filepath.Join(t.TempDir(), "got.pcap")), "0"
	for range 2 {
		sent := testenv.Run(t, testenv.Udpreplay(t, append(clones, "--pps", "5000", "--src-port", "7000", "--advance",
			"spead:start="+next, capture)...)).Expect(0)
		next = regexp.MustCompile(`start=(\d+) in the rule`).FindStringSubmatch(sent.Stderr)[1]
	}
	receiver.Wait()
	if next != fmt.Sprint(16<<21) {
		t.Errorf("the next timestamp is %s", next)
	}
}

func TestHostTakesARange(t *testing.T) {
	for operands, want := range map[string]string{
		"--host 239.9.0.0+2 --port 7148 --repeat 4 100":       "239.9.0.0:7148 239.9.0.1:7148 239.9.0.2:7148 239.9.0.0:7148 ",
		"--host [ff05::1]+1:9 --limit 3 testdata/sample.pcap": "[ff05::1]:9 [ff05::2]:9 [ff05::1]:9 ",
	} {
		path := filepath.Join(t.TempDir(), "out.pcap")
		inShell(t, testenv.Root(), "set -f; udpreplay --write "+path+" "+operands).Expect(0)
		var got bytes.Buffer
		for _, d := range recordedDatagrams(t, path) {
			fmt.Fprint(&got, d.Dst, " ")
		}
		if got.String() != want {
			t.Errorf("%s sends to %s", operands, &got)
		}
	}
}
