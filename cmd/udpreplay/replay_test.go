package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

var samplePath = filepath.Join(testenv.Root(), "testdata", "sample.pcap")

func replayJSON(t *testing.T, cmd *exec.Cmd, status int, inStderr ...string) (summary replaySummary) {
	t.Helper()
	cmd.Args = append(cmd.Args, "--json")
	testenv.Run(t, cmd).Expect(status, inStderr...).Summary(&summary)
	return summary
}

func TestReplayPrintsTheLinesOfItsForerunner(t *testing.T) {
	sink := testenv.Listen(t, "127.0.0.1:0")
	for _, mode := range []string{"asio", "sendmmsg", "socket"} {
		got := testenv.Run(t, testenv.Udpreplay(t, "--mode", mode, "--pps=3000", "--ttl", "0", "--buffer-size", "0", "--burst-size", "0",
			"--sw-pacing", "--addresses", "1", "--host", "localhost", "--port", sink.Port(), samplePath))
		got.Expect(0, "150 packets", "to 127.0.0.1:"+sink.Port(), "at 3 kpps", map[bool]string{true: "with GSO", false: "without GSO"}[mode == "socket"])
		if !regexp.MustCompile(`^Packets loaded, starting transmission\nTransmitted 15000 bytes / 150 packets in [0-9.]+s = [0-9.e-]+Gbps\n$`).MatchString(got.Stdout) {
			t.Fatalf("stdout is %q", got.Stdout)
		}
		sink.Take(150)
	}
}

func TestReplayRefusesBadUsageAndSendsNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	sink := testenv.Listen(t, "127.0.0.1:8888")
	for _, line := range []string{
		"", "--pps nan F", "--pps -1 F", "--mbps inf F", "--port 70000 F", "--port 0 F", "--port no-such-service F", "--host 300.1.1.1 F",
		"--pps 1 --mbps 1 F", "--pps 1 --use-timestamps F", "--mbps 0 --use-timestamps F", "--speed 2 --pps 1 F", "--speed 2 100", "--use-timestamps --speed 0 F",
		"--max-gap 1s F", "--pause --repeat 0 F", "--pause 100", "--pause -", "--addresses 2 F", "--addresses 0 100", "--repeat -1 F",
		"--use-timestamps 100", "--use-destination 100", "65508", "99999999999999999999",
		"--ttl 256 F", "--tos -1 F", "--mode fast F", "--ibv --mode xdp F", "--depth 0 F", "--catch-up 0.9 F", "--duration 0 F", "--duration soon F",
		"--hw-pacing --mbps 1 F", "--ibv --hw-pacing F", "--ibv --hw-pacing --sw-pacing --mbps 1 F", "--ibv --hw-pacing --mbps 1 --threads 2 F",
		"--ibv --hw-pacing --mbps 1 --drop 1% F", "--ibv --hw-pacing --mbps 1 --shard 0/2 F", "--use-source 100", "--bind *=::1 100", "--bind :1= F", "--dst-mac 02:00:00:00:00:01 F",
		"--use-destination --host ::1 F", "--map :1=:2 --port 1 F", "--map nonsense F", "--map :1=1.2.3 F", "--shard 2/2 F", "--shard-by flow F",
		"--from noon F", "--until 0 F", "--from 2s --until 1s F", "--from @2 --until @1 F", "--merge 100", "--loop-gap 1s --pps 1 --ramp 0s:1 F",
		"--unbuffered --advance spead -", "--unbuffered --clone engine=0-1 -", "--unbuffered --host 127.0.0.1+1 -",
		"--start-at noon F", "--threads 3 --cpu 0-1 F", "--cpu 2-1 F", "--memory 1000 F", "--drop 60% --reorder 60% F", "--advance nonsense F",
		"--write OUT --repeat 0 F", "--write OUT 100", "--write OUT --duration 1s F", "--write F --force F", "--write - F", "--write /dev/stdout --force F", "--rdma nowhere F", "--nonsense F",
	} {
		args := strings.Fields(line)
		for i, arg := range args {
			if path, ok := map[string]string{"F": samplePath, "OUT": filepath.Join(t.TempDir(), "out")}[arg]; ok {
				args[i] = path
			}
		}
		if got := testenv.Run(t, testenv.Udpreplay(t, args...)); got.Status != 2 || got.Stdout != "" || strings.Count(got.Stderr, "\n") != 1 {
			t.Errorf("%q: status %d: %s%s", line, got.Status, got.Stdout, got.Stderr)
		}
	}
	sink.Take(0)
}

func TestReplayPointsToTheCommandsForAStrayWord(t *testing.T) {
	for line, hinted := range map[string]bool{"rcev 8888": true, "-q rcev 8888": true, "absent.pcap": false, "./recv": false} {
		got := testenv.Run(t, testenv.Udpreplay(t, strings.Fields(line)...)).Expect(exitFailed, "no such file")
		if strings.Contains(got.Stderr, "--help") != hinted {
			t.Errorf("%q: %s", line, got.Stderr)
		}
	}
}

func TestReplayStartLineTellsWhatWillHappen(t *testing.T) {
	port := testenv.Listen(t, "127.0.0.1:0").Port()
	start := func(args ...string) *exec.Cmd {
		return testenv.Udpreplay(t, append([]string{"--port", port, "--pps", "1"}, args...)...)
	}
	testenv.Run(t, start("--duration", "1ms", "64")).Expect(0, "sending packets of 64 bytes for 1ms to")
	testenv.Run(t, start("--duration", "1ms", samplePath)).Expect(0, "sending 150 packets (14.65 KiB) in a loop for 1ms to")
	testenv.Run(t, start("--write", filepath.Join(t.TempDir(), "out"), samplePath)).Expect(0, "writing 150 packets (14.65 KiB), addressed to")
}

func TestReplayGeneratesPackets(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	sink := testenv.Listen(t, "0.0.0.0:8888")
	got := replayJSON(t, testenv.Udpreplay(t, "--repeat", "7", "--addresses", "3", "--host", "127.0.0.255", "1400"), 0)
	for i, d := range sink.Take(7) {
		if want := []string{"127.0.0.255", "127.0.1.0", "127.0.1.1"}[i%3]; d.Dst.Addr().String() != want || !bytes.Equal(d.Payload, make([]byte, 1400)) {
			t.Errorf("packet %d has %d bytes, for %v", i, len(d.Payload), d.Dst)
		}
	}
	if got.Backend != "socket" || got.Packets != 7 || got.Bytes != 9800 || got.Pacing != "none" || got.WireMbps <= got.Mbps {
		t.Errorf("the summary is %+v", got)
	}
	if got := replayJSON(t, testenv.Udpreplay(t, "--pps", "100", "--duration", "200ms", "0"), 0); got.Packets > 20 || got.Seconds < 0.2 {
		t.Errorf("with a duration the summary is %+v", got)
	} else {
		sink.Take(int(got.Packets)) // fewer than 20 only if the host stalls
	}
	if got := replayJSON(t, testenv.Udpreplay(t, "--pps", "100", "--duration", "200ms", "--write", os.DevNull, "0"), 0); got.Packets != 20 {
		t.Errorf("with a duration, and no waiting, the summary is %+v", got)
	}
}

func TestReplaySignalsEndWithTrueTotals(t *testing.T) {
	sink := testenv.Listen(t, "127.0.0.1:0")
	stream := streamgen.SPEAD{Stop: true}.Datagrams(4)
	for _, c := range []struct {
		repeat string
		signal syscall.Signal
		status int
	}{{"0", syscall.SIGINT, 0}, {"100", syscall.SIGINT, 130}, {"100", syscall.SIGTERM, 143}} {
		// At this rate the signal comes in the wait for the second packet.
		run := testenv.Start(t, testenv.Udpreplay(t, "--json", "--port", sink.Port(), "--pps", "0.01", "--repeat", c.repeat, "--advance", "spead", capgen.Write(t, stream)))
		sink.Await(1)
		run.Signal(c.signal)
		var got replaySummary
		run.Wait().Expect(c.status).Summary(&got)
		if last := sink.Take(2)[1]; got.Packets != 2 || got.FellShort || !bytes.Equal(last.Payload, stream[len(stream)-1].Payload) {
			t.Errorf("%+v: the summary is %+v, and the last packet %x", c, got, last.Payload)
		}
	}
}

func TestReplayPausesBetweenRounds(t *testing.T) {
	sink := testenv.Listen(t, "127.0.0.1:0")
	cmd := testenv.Udpreplay(t, "--pause", "--port", sink.Port(), "--repeat", "3", "10")
	cmd.Stdin = strings.NewReader("\n\n")
	got := testenv.Run(t, cmd).Expect(0, "Press enter")
	if sink.Take(9); strings.Count(got.Stdout, "Transmitted 30 bytes / 3 packets") != 3 || strings.Count(got.Stdout, "Packets loaded") != 1 {
		t.Errorf("stdout is %q", got.Stdout)
	}
}

func TestReplayTellsWhatItCouldNotDo(t *testing.T) {
	sink := testenv.Listen(t, "127.0.0.1:0")
	play := func(args ...string) *exec.Cmd { return testenv.Udpreplay(t, append(args, "--port", sink.Port())...) }
	sample, err := os.ReadFile(samplePath)
	testenv.Must(t, err)

	if !replayJSON(t, play("--pps", "1e12", samplePath), 0, "under its asked rate").FellShort {
		t.Error("the summary does not say that the run fell short")
	}
	replayJSON(t, play("--pps", "1e12", "--strict", "--quiet", samplePath), 3, "under its asked rate")
	if got := testenv.Run(t, play("--strict", "--quiet", samplePath)).Expect(0); got.Stderr != "" {
		t.Errorf("--quiet says %q", got.Stderr)
	}
	sink.Take(450)

	cut := capgen.File(t, sample[:len(sample)-5])
	if got := replayJSON(t, play(cut), 0, "cut off"); got.Packets != 149 || got.Skipped != 1 || got.SkippedByReason["cut_off"] != 1 {
		t.Errorf("a cut file gives %+v", got)
	}
	replayJSON(t, play("--strict", cut), 3, "could not be replayed")
	sink.Take(298)

	damaged := capgen.File(t, slices.Concat(sample, bytes.Repeat([]byte{0xff}, 100)))
	testenv.Run(t, play(damaged)).Expect(1, damaged, fmt.Sprint(len(sample)))
	testenv.Run(t, play(capgen.File(t, sample[:24]))).Expect(1, "nothing to send", "no packets")
	testenv.Run(t, play("--match", "dst=:1", samplePath)).Expect(1, "nothing to send", "150 packets")
	testenv.Run(t, play("--advance", "vdif", samplePath)).Expect(1, "vdif")
	testenv.Run(t, play("--cpu", "1023", samplePath)).Expect(1, "CPU 1023")
	testenv.Run(t, play("--interface", "nonesuch", samplePath)).Expect(1, "no interface")
	sink.Take(0)
	replayJSON(t, play("--salvage", damaged), 0)
	sink.Take(150)
}

func TestReplayGoesOnWhenNothingListens(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for _, args := range [][]string{{"--no-gso"}, {"--no-gso", "--addresses", "2"}, {"--no-gso", "--host", "::1"}} {
		before := testenv.UnheardDatagrams(t)
		got := replayJSON(t, testenv.Udpreplay(t, append(args, "--repeat", "5000", "100")...), 0, "nothing listens")
		if arrived := testenv.UnheardDatagrams(t) - before; got.Packets != 5000 || arrived != 5000 || !got.NothingListens || got.NoNeighbour {
			t.Errorf("%v: %d packets are counted, and %d arrived", args, got.Packets, arrived)
		}
	}
}

func TestReplayFindsItsWayOutOrRefuses(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	sink := link.Listen(7148)
	loopback, err := netlink.LinkByName("lo")
	testenv.Must(t, err)
	service, _ := netlink.ParseAddr("192.0.2.77/32")
	testenv.Must(t, netlink.AddrAdd(loopback, service))
	replayJSON(t, testenv.Udpreplay(t, "--bind", "192.0.2.77", "--host", link.Far.IPv4, "--port", "7148", "--repeat", "1", "1"), 0)
	if got := sink.Take(1)[0].Src.Addr(); got.String() != "192.0.2.77" {
		t.Errorf("the source is %v", got)
	}
	link.AtFar(func() {
		far, err := netlink.LinkByName(link.Far.Name)
		testenv.Must(t, err)
		testenv.Must(t, netlink.LinkSetDown(far))
	})
	testenv.Run(t, testenv.Udpreplay(t, "--host", "239.1.0.1", "-i", link.Near.Name, "--repeat", "1", "1")).Expect(1, "no carrier")
}

func TestSecondSignalEndsAReplayAtOnce(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	// The card stalls, so the run has its queue to wait for.
	cmd, nic := onCard(t, card.Options{StallAt: 2}, "--ibv --repeat 0", capgen.Write(t, toGroups(sized(100), 1)))
	nic.AllowLeaks()
	run := testenv.Start(t, cmd)
	for deadline := time.Now().Add(time.Minute); nic.Report().Frames == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	run.Signal(syscall.SIGINT)
	time.Sleep(5 * signalEcho)
	run.Signal(syscall.SIGTERM)
	run.Wait().Expect(143)
}

func TestReplayFailsForASilentNeighbourButNotForFragments(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	replayJSON(t, testenv.Udpreplay(t, "--host", "192.0.2.99", "--keep-going", "--repeat", "1", "1"), 0, "192.0.2.99 does not answer on near0")
	for _, host := range []string{"192.0.2.98", "2001:db8::98"} {
		if got := replayJSON(t, testenv.Udpreplay(t, "--host", host, "1"), 3, host+" does not answer"); !got.NoNeighbour {
			t.Errorf("the summary is %+v", got)
		}
	}
	testenv.Run(t, testenv.Udpreplay(t, "--host", "239.1.0.1", "--repeat", "1", "1")).Expect(1, "route to 239.1.0.1", "--interface")

	datagrams, sink := slices.Concat(capgen.Numbered(10, 4000), capgen.Numbered(10, 100)), link.Listen(69)
	for _, host := range []string{link.Far.IPv4, link.Far.IPv6} {
		replayJSON(t, testenv.Udpreplay(t, "--strict", "--host", host, "--port", "69", capgen.Write(t, datagrams)), 0, "GSO is off for payloads of 4000 bytes")
		expectPayloads(t, sink.Take(len(datagrams)), datagrams)
	}
}

func TestReplayWritesAFileOnlyWhereAllowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.pcap")
	args := []string{"--write", path, "--port", "domain", "--pps", "1", "--duration", "10m", "--start-at", "@1800000000.5", samplePath}
	if got := replayJSON(t, testenv.Udpreplay(t, args...), 0, "sent none"); got.Backend != "file" || got.Packets != 600 || got.Seconds != 600 {
		t.Errorf("the summary is %+v", got)
	}
	testenv.Run(t, testenv.Udpreplay(t, args...)).Expect(1, "--force")
	if got := testenv.Run(t, testenv.Udpreplay(t, append(args, "--force")...)).Expect(0).Stdout; got != "Wrote 60000 bytes / 600 packets, due over 600s\n" {
		t.Errorf("stdout is %q, though nothing was sent", got)
	}
	testenv.Run(t, testenv.Udpreplay(t, "--write", path, "--force", "--mbps", "1", "--repeat", "1", "0")).Expect(1, "empty") // and leaves the file
	capture, err := pcap.Open(pcap.Options{Skip: 599}, path)
	testenv.Must(t, err)
	var last pcap.Datagram
	_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error { last = *d; return nil })
	if err != nil || !last.Time.Equal(time.Unix(1800000599, 5e8)) || last.Dst != netip.MustParseAddrPort("127.0.0.1:53") {
		t.Errorf("the last record is for %v at %v: %v", last.Dst, last.Time, err)
	}
}

func TestReplayShowsProgressOnlyOnATerminal(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "a pseudo-terminal")
	}
	defer terminal.Close()
	testenv.Must(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	testenv.Must(t, err)
	screen, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)

	args := []string{"--port", testenv.Listen(t, "127.0.0.1:0").Port(), "--pps", "100", "--duration", "1200ms", "10"}
	piped, shown := testenv.Start(t, testenv.Udpreplay(t, args...)), testenv.Udpreplay(t, args...)
	shown.Stderr, shown.Env = screen, append(os.Environ(), "TERM=xterm")
	testenv.Must(t, shown.Run())
	testenv.Must(t, screen.Close())
	if text, _ := io.ReadAll(terminal); !regexp.MustCompile(`packets, .*; now .*pps.*\r\x1b\[K`).Match(text) {
		t.Errorf("the terminal got %q", text)
	}
	if text := piped.Wait().Expect(0).Stderr; strings.ContainsAny(text, "\r\x1b") {
		t.Errorf("the pipe got %q", text)
	}
}

func TestSourcePortIsRefusedWhenTaken(t *testing.T) {
	taken, err := net.ListenPacket("udp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer taken.Close()
	port := fmt.Sprint(taken.LocalAddr().(*net.UDPAddr).Port)
	testenv.Run(t, testenv.Udpreplay(t, "--src-port", port, "--port", port, samplePath)).Expect(1, "already in use", "--src-port")
}

func expectPayloads(t *testing.T, got []testenv.Arrival, want []pcap.Datagram) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d datagrams arrived, want %d", len(got), len(want))
	}
	for i := range want {
		if !bytes.Equal(got[i].Payload, want[i].Payload) {
			t.Fatalf("datagram %d is %.32x (%d bytes), want %.32x (%d)", i, got[i].Payload, len(got[i].Payload), want[i].Payload, len(want[i].Payload))
		}
	}
}
