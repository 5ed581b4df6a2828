package main

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// An event is any of the objects that these tests read.
type event struct {
	Type, Target, Error, Metrics   string
	Time                           time.Time
	Endpoints                      []string
	Packets, Missing, Unsent       int
	Duplicated, Reordered, Status  int
	Unexpected, Dropped, Corrupted int
	MissingPackets                 int `json:"missing_packets"`
	Silences                       []struct {
		Source string
		Time   time.Time
	}
}

func eventsOf(t *testing.T, stdout, kind string) (events []event) {
	for line := range strings.Lines(stdout) {
		var e event
		testenv.Must(t, json.Unmarshal([]byte(line), &e))
		if e.Type == kind {
			events = append(events, e)
		}
	}
	return events
}

func scrape(t *testing.T, url string) string {
	response, err := http.Get(url)
	testenv.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	return string(page)
}

func TestRecvFindsAFaultWhereAndWhenItWasMade(t *testing.T) {
	capture := capgen.Write(t, streamgen.SPEAD{Engines: 4}.Datagrams(10))
	r := startMeteredRecv(t, "--sequence=spead", "--max-silence=300ms", "--interval=50ms")
	sent := testenv.Run(t, testenv.Udpreplay(t, r.portFlag(), "--json", "--advance=spead", "--pps=400", "--repeat=15", "--catch-up=10",
		"--fault=at=200ms,for=1s,engine=2,silence", capture)).Expect(0, "on engine=2",
		"100 packets dropped, 0 duplicated, 0 reordered, 0 delayed, 0 corrupted, in 100 heaps")
	ofTheSource := regexp.MustCompile(`source_missing\{rule="spead",source="[^"]* engine 2"\} 100\n`)
	eventually(t, func() bool { return ofTheSource.MatchString(scrape(t, r.find(`(http://\S+)`))) })
	eventually(t, func() bool {
		return strings.Contains(scrape(t, r.find(`(http://\S+)`)), "udpreplay_recv_packets_total 500\n")
	})
	r.Signal(syscall.SIGINT)
	got := r.Wait().Expect(3, "100 missing heaps (100 packets); ", "engine 2 was silent for").Stdout
	began, summary := eventsOf(t, sent.Stdout, "fault")[0], eventsOf(t, got, "summary")[0]
	// A busy host can only make packets late.
	if s := summary.Silences; began.Target != "engine=2" || len(s) != 1 || !strings.HasSuffix(s[0].Source, "engine 2") ||
		s[0].Time.Before(began.Time.Add(-10*time.Millisecond)) {
		t.Errorf("the fault is %+v, and recv finds %+v", began, summary)
	}
	for _, interval := range eventsOf(t, got, "interval") {
		if interval.Missing != 0 && interval.Time.Before(began.Time) {
			t.Errorf("the fault is %+v, and an interval has %+v", began, interval)
		}
	}
}

func TestRecvFindsEachKindOfFault(t *testing.T) {
	capture := capgen.Write(t, capgen.Numbered(200, 64))
	for rule, want := range map[string]received{
		"drop=100%":        {Missing: 10},
		"duplicate=100%":   {Duplicated: 10},
		"reorder=100%":     {Reordered: 5},
		"delay=20.1ms":     {Reordered: 10},
		"corrupt=header":   {Missing: 10, Unexpected: 10},
		"corrupt=payload":  {Missing: 10, Unexpected: 10},
		"corrupt=truncate": {Missing: 10, Unexpected: 10},
	} {
		r := startRecv(t, recvCmd(t, "--expect", capture, "127.0.0.1:0"))
		offerLoad(t, r.portFlag(), "--pps=2000", "--fault=at=25ms,for=5ms,"+rule, capture)
		if got := r.stop(3); got.Missing != want.Missing || got.Duplicated != want.Duplicated ||
			got.Reordered != want.Reordered || got.Unexpected != want.Unexpected {
			t.Errorf("%s: %+v", rule, got)
		}
	}
}

func TestKeepGoingRidesOutALinkThatGoesDown(t *testing.T) {
	for _, name := range []string{"socket near", "socket far", "ibv near", "ibv far"} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			mode, end, _ := strings.Cut(name, " ")
			link := card.NewLink(t, 0, 9000)
			set := func(change func(netlink.Link) error) {
				do := func() {
					device, err := netlink.LinkByName(end + "0")
					testenv.Must(t, err)
					testenv.Must(t, change(device))
				}
				if end == "far" {
					link.AtFar(do)
				} else {
					do()
				}
			}
			var r recvRun
			link.AtFar(func() { r = startRecv(t, recvCmd(t, "--sequence=u64be@0+1", "--interval=20ms", "7148")) })
			cmd := testenv.Udpreplay(t, "--mode", mode, "--host", link.Far.IPv4, "--port=7148",
				"--keep-going", "--json", "--strict", "--pps=1000", "--catch-up=10",
				"--advance=u64be@0+1", "--interval=20ms", "--metrics=0", "64")
			if mode == "ibv" {
				card.New(t, card.Options{}).Attach(cmd)
			}
			sender := testenv.Start(t, cmd)
			eventually(t, func() bool { return regexp.MustCompile(`"packets":[1-9]`).MatchString(r.Await("")) })
			set(netlink.LinkSetDown)
			url := regexp.MustCompile(`http://\S+`).FindString(sender.Await("near0 went down at"))
			eventually(t, func() bool { return !strings.Contains(scrape(t, url), "udpreplay_send_unsent_total 0\n") })
			if end == "far" {
				// This ARP request is lost, and the kernel repeats it only after a second.
				_, err := route.Neighbours(t.Context(), 0, route.Hop{Interface: nearIndex(t), Addr: netip.MustParseAddr(link.Far.IPv4)})
				testenv.Must(t, err)
			}
			set(netlink.LinkSetUp)
			sender.Await("near0 is back at")
			// An outage lasts at least 50 packets. A jump counts as only one until later packets bear it out.
			eventually(t, func() bool { return regexp.MustCompile(`"missing":[1-9]\d`).MatchString(r.Await("")) })
			sender.Signal(syscall.SIGINT)
			var sent replaySummary
			sender.Wait().Expect(3, "could not be sent").Summary(&sent)
			got := r.stop(3)
			if lost := int(sent.Packets) - got.Packets; lost < 0 || lost > int(sent.Unconfirmed) ||
				got.Missing != int(sent.Unsent)+lost || got.Duplicated+got.Reordered > 0 {
				t.Errorf("sent %+v, and received %+v", sent, got)
			}
		})
	}
}

func nearIndex(t *testing.T) int {
	near, err := netlink.LinkByName("near0")
	testenv.Must(t, err)
	return near.Attrs().Index
}

func TestKeepGoingReportsANeighbourThatReturnsLate(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	setFar := func(change func(netlink.Link) error) {
		link.AtFar(func() {
			device, err := netlink.LinkByName(link.Far.Name)
			testenv.Must(t, err)
			testenv.Must(t, change(device))
		})
	}
	var r recvRun
	link.AtFar(func() { r = startRecv(t, recvCmd(t, "--sequence=u64be@0+1", "--interval=20ms", "7148")) })
	// At this rate hardly any packet waits for the address, so the kernel itself reports nothing.
	sender := testenv.Start(t, testenv.Udpreplay(t, "--host", link.Far.IPv4, "--port=7148", "--keep-going",
		"--json", "--pps=5", "--duration=1m", "--advance=u64be@0+1", "64"))
	eventually(t, func() bool { return regexp.MustCompile(`"packets":[1-9]`).MatchString(r.Await("")) })
	setFar(netlink.LinkSetDown)
	sender.Await("near0 went down at")
	setFar(netlink.LinkSetARPOff)
	testenv.Must(t, netlink.NeighSet(&netlink.Neigh{LinkIndex: nearIndex(t), IP: net.ParseIP(link.Far.IPv4), State: netlink.NUD_FAILED}))
	setFar(netlink.LinkSetUp)
	sender.Await(link.Far.IPv4 + " does not answer")
	sender.Await("near0 is back at")
	setFar(netlink.LinkSetARPOn)
	eventually(t, func() bool { return regexp.MustCompile(`"missing":[1-9]`).MatchString(r.Await("")) })
	sender.Signal(syscall.SIGINT)
	var sent replaySummary
	sender.Wait().Summary(&sent)
	if !sent.NoNeighbour {
		t.Errorf("sent %+v", sent)
	}
	r.stop(3)
}

func TestJSONEventsComeOnlyOnRequest(t *testing.T) {
	p := testenv.Start(t, testenv.Udpreplay(t, "recv", "--json=events", "--duration=20ms", "--metrics=0", "127.0.0.1:0"))
	out := p.Wait().Expect(3).Stdout
	ready, failure := eventsOf(t, out, "ready"), eventsOf(t, out, "error")
	if len(ready) != 1 || strings.HasSuffix(ready[0].Endpoints[0], ":0") || !strings.HasPrefix(ready[0].Metrics, "http://127.0.0.1:") ||
		len(failure) != 1 || failure[0].Status != 3 || !strings.Contains(failure[0].Error, "nothing arrived") {
		t.Errorf("recv prints %s", out)
	}
	if out := testenv.Run(t, testenv.Udpreplay(t, "--typo",
		"--json=events")).Expect(exitUsage).Stdout; len(eventsOf(t, out, "error")) != 1 {
		t.Errorf("a wrong flag prints %q", out)
	}
	if out := testenv.Run(t, testenv.Udpreplay(t, "recv", "--json", "--duration=20ms",
		"127.0.0.1:0")).Expect(3).Stdout; strings.Count(out, "\n") != 1 {
		t.Errorf("plain --json prints %s", out)
	}
}

func TestRecvStrictFailsOnDrops(t *testing.T) {
	r := startRecv(t, recvCmd(t, "--strict", "--buffer-size=4096", "127.0.0.1:0"))
	r.Freeze()
	r.feed("127.0.0.1", capgen.Numbered(100, 1000))
	r.Signal(syscall.SIGCONT)
	if got := r.stop(3); got.Dropped == 0 {
		t.Errorf("%+v", got)
	}
}

func TestARecordedRingOrPipePlaysBackAsItIs(t *testing.T) {
	folder := t.TempDir()
	r := startRecv(t, recvCmd(t, "--write", filepath.Join(folder, "got.pcap"), "--rotate=64KiB",
		"--keep=11", "--cpu=0,0", "--count=100", "127.0.0.1:0"))
	offerLoad(t, r.portFlag(), "--pps=500", "--advance=u64be@0+1", "--repeat=100", "8000")
	if got := r.end(0); got.Written != 100 {
		t.Fatalf("%+v", got)
	}
	inShell(t, folder, "udpreplay --write ring.pcap got.*.pcap").Expect(0, "wrote 84 packets")
	expectLiveStream(t, payloadsInFile(t, filepath.Join(folder, "ring.pcap")), zeroCounters(16, 100, 8000))

	cmd := exec.Command("sh", "-c", `"$0" recv --count=5 --write - 127.0.0.1:0 | cat >"$1"`,
		testenv.Binary(t), filepath.Join(folder, "piped.pcap"))
	r = startRecv(t, cmd)
	offerLoad(t, r.portFlag(), "--advance=u64be@0+1", "--repeat=5", "100")
	r.Wait().Expect(0, "Recorded 5 packets")
	expectLiveStream(t, payloadsInFile(t, filepath.Join(folder, "piped.pcap")), zeroCounters(0, 5, 100))
}

// zeroCounters are generated payloads of that size, numbered by --advance u64be@0+1.
func zeroCounters(from, to, size int) (datagrams []pcap.Datagram) {
	for n := from; n < to; n++ {
		datagrams = append(datagrams, pcap.Datagram{Payload: append(binary.BigEndian.AppendUint64(nil, uint64(n)),
			make([]byte, size-8)...)})
	}
	return datagrams
}

// eventually waits for a condition that only a hang keeps from holding.
func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never happened")
		}
	}
}
