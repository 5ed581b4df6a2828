package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// onCard returns the command on an emulated card.
func onCard(t *testing.T, options card.Options, line string, capture ...string) (*exec.Cmd, *emulation.Host) {
	nic := card.New(t, options)
	return nic.Attach(testenv.Udpreplay(t, append(strings.Fields(line), capture...)...)), nic
}

// isolatedLink is testenv.Isolate with link 0. It returns nil in the first process.
func isolatedLink(t *testing.T) *testenv.Link {
	if !testenv.Isolate(t) {
		return nil
	}
	return testenv.NewLink(t, 0, 9000)
}

// paths are the flags of the two ways to drive a raw-packet QP, by their names in the start line.
var paths = map[string]string{"direct queues": "", "libibverbs calls": "--no-direct"}

// onBothPaths runs an isolated test, with link 0, for each of paths.
func onBothPaths(t *testing.T, test func(t *testing.T, link *testenv.Link, path, flag string)) {
	for path, flag := range paths {
		t.Run(path, func(t *testing.T) {
			if testenv.Isolate(t) {
				test(t, card.NewLink(t, 0, 9000), path, flag)
			}
		})
	}
}

func TestVerbsQueueShape(t *testing.T) {
	onBothPaths(t, func(t *testing.T, _ *testenv.Link, path, flag string) {
		capture := capgen.Write(t, toGroups(sized(100, 100, 100), 1))
		for _, c := range []struct {
			flags                  string
			maxDepth, depth, chain int
		}{{"", 0, 256, 16}, {"--depth 32 --batch 4", 0, 32, 4}, {"--depth 100000 --batch 5000", 64, 64, 64}, {"--depth 1", 0, 1, 1}, {"--depth 600 --batch 300", 0, 600, 300}} {
			cmd, nic := onCard(t, card.Options{MaxDepth: c.maxDepth, Latency: 100 * time.Microsecond}, flag+" --ibv --repeat 1024 "+c.flags, capture)
			got, report := replayJSON(t, cmd, 0, fmt.Sprintf("mlx5_0 port 1 (near0) with %s, depth %d, batch %d", path, c.depth, c.chain), "239.1.0.0:7148"), nic.Report()
			if got.Backend != "ibv" || got.Packets != 3072 || report.Frames != 3072 || report.SendDepth/2 >= c.depth || report.MostInFlight != c.depth ||
				report.LongestChain != c.chain || report.Signalled > 3072/c.chain+6 || report.Registrations != 1 || report.RegisteredBytes > 3<<20 {
				t.Errorf("%q: the summary is %+v, and the card says %+v", c.flags, got, report)
			}
		}
	})
}

func TestVerbsUsesTheLibraryWhereDirectQueuesCannotWork(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	datagrams := sized(10, 2000)
	sink, args := link.Listen(7148), []string{"--mode", "ibv", capgen.Write(t, datagrams)}
	expect := func(cmd *exec.Cmd, warned bool) {
		t.Helper()
		if said := testenv.Run(t, cmd).Expect(0, "with libibverbs calls").Stderr; strings.Contains(said, "failed their check against the provider") != warned {
			t.Errorf("it says:\n%s", said)
		}
	}
	cmd, _ := onCard(t, card.Options{NoLibmlx5: true}, "", args...)
	expect(cmd, false)
	expectPayloads(t, sink.Take(2), datagrams)

	cmd, _ = onCard(t, card.Options{}, "", args...)
	cmd.Env = append(cmd.Env, "MLX5_QP_SIGNATURE=1") // the provider then writes WQEs that are not ours
	expect(cmd, true)
	expectPayloads(t, sink.Take(2), datagrams)

	other := fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{RawQPs: true}}})
	if expect(other.Attach(testenv.Udpreplay(t, args...)), false); other.Report().Frames != 2 {
		t.Errorf("another vendor's card says %+v", other.Report())
	}
}

func TestVerbsRegistersEachSlabOnce(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	cmd, nic := onCard(t, card.Options{Mode: card.Null}, "--mode ibv --repeat 3", capgen.Write(t, toGroups(capgen.Numbered(9000, 8000), 1)))
	replayJSON(t, cmd, 0)
	if report := nic.Report(); report.Registrations != 2 || report.RegisteredBytes != 9000*8042 || report.Frames != 27000 {
		t.Errorf("the card says %+v", report)
	}
	cmd, _ = onCard(t, card.Options{MemlockBytes: 8 << 20}, "--mode ibv", capgen.Write(t, toGroups(sized(8972, 8972), 1)))
	replayJSON(t, cmd, 0)
}

func TestVerbsFallsBackWithTheReasonAndNeverLeavesUnasked(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	near, far := testenv.Listen(t, "127.0.0.1:8888"), link.Listen(7148, "239.1.0.0", "239.1.0.1")
	datagrams := toGroups(capgen.Numbered(40, 1000), 2)
	capture := capgen.Write(t, datagrams)
	replaced := func(options fakeverbs.Options) []string { return fakeverbs.New(t, options).Env() }
	modelled := func(options card.Options) []string { return card.New(t, options).Env() }
	for reason, env := range map[string][]string{
		"libibverbs":  {fakeverbs.NoLibrary(t)},
		"ib_uverbs":   replaced(fakeverbs.Options{NoKernelSupport: true}),
		"no device":   replaced(fakeverbs.Options{NoDevices: true}),
		"--rdma":      replaced(fakeverbs.Options{}),
		"InfiniBand":  replaced(fakeverbs.Options{Devices: []fakeverbs.Device{{Fabric: fakeverbs.InfiniBand}}}),
		"as EFA is":   replaced(fakeverbs.Options{Devices: []fakeverbs.Device{{Fabric: fakeverbs.EFA}}}),
		"CAP_NET_RAW": modelled(card.Options{Devices: []card.Device{{RawQPError: syscall.EOPNOTSUPP, Interface: "lo"}, {RawQPError: syscall.EPERM, Interface: "near0"}}}),
		"ulimit -l":   modelled(card.Options{MemlockBytes: 512 << 10}),
		"cable":       modelled(card.Options{Devices: []card.Device{{PortDown: true}}}),
	} {
		command := func(line string) *exec.Cmd {
			cmd := testenv.Udpreplay(t, append(strings.Fields(line), capture)...)
			cmd.Env = append(os.Environ(), env...)
			return cmd
		}
		if got := replayJSON(t, command("--ibv --regroup"), 0, "falling back", reason, "--use-destination", "to 127.0.0.1:8888 through kernel"); got.Backend != "socket" {
			t.Errorf("%s: the back end is %s", reason, got.Backend)
		}
		expectPayloads(t, near.Take(40), datagrams)
		testenv.Run(t, command("--mode ibv")).Expect(1, reason)
		testenv.Run(t, command("--ibv --use-source")).Expect(1, reason, "captured source")
		testenv.Run(t, command("--ibv --use-destination -i near0 --dst-mac 02:00:00:00:00:09")).Expect(1, reason, "destination MAC")
		testenv.Run(t, command("--ibv --dst-mac 02:00:00:00:00:09")).Expect(1, reason, "destination MAC")
		testenv.Run(t, command("--ibv --bind 192.0.2.1")).Expect(1, reason, "no packet would leave by near0")
		testenv.Run(t, command("--ibv --hw-pacing --mbps 1")).Expect(1, reason, "--hw-pacing")
		far.Take(0)
		replayJSON(t, command("--ibv --use-destination -i near0"), 0, "falling back", reason)
		expectPayloads(t, far.Take(40), datagrams)
	}
}

func TestVerbsLeavesLoopbackToSockets(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	near, far := testenv.Listen(t, "127.0.0.1:7148"), link.Listen(7148)
	local := sentTo("127.0.0.1:7148", sized(10, 20))
	for _, line := range []string{"--ibv", "--ibv --port 7148"} {
		cmd, _ := onCard(t, card.Options{}, line, capgen.Write(t, local))
		replayJSON(t, cmd, 0, "falling back", "loopback")
		expectPayloads(t, near.Take(2), local)
	}
	cmd, nic := onCard(t, card.Options{}, "--ibv --repeat 20", capgen.Write(t, slices.Concat(local, sized(30, 40))))
	if got := replayJSON(t, cmd, 0, "raw-packet QP", "kernel sockets for this host"); got.Packets != 80 || nic.Report().Frames != 40 {
		t.Errorf("the summary is %+v, and the card says %+v", got, nic.Report())
	}
	expectPayloads(t, near.Take(40), slices.Repeat(local, 20))
	expectPayloads(t, far.Take(40), slices.Repeat(sized(30, 40), 20))
}

func TestVerbsChoosesAmongPorts(t *testing.T) {
	first := isolatedLink(t)
	if first == nil {
		return
	}
	second, ordinary := testenv.NewLink(t, 1, 9000), testenv.NewLink(t, 2, 9000)
	sinks := map[*testenv.Link]*testenv.Sink{}
	for _, link := range []*testenv.Link{first, second, ordinary} {
		sinks[link] = link.Listen(7148, "239.1.0.0")
	}
	testenv.Must(t, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(ordinary.Far.IPv4)}))
	one, two := []card.Device{{Interface: "near1", RoCEOff: true}}, []card.Device{{}, {}}
	multicast, unicast := capgen.Write(t, toGroups(sized(10), 1)), capgen.Write(t, sentTo("198.51.100.2:7148", sized(10)))
	for _, c := range []struct {
		devices       []card.Device
		line, capture string
		status        int
		says          string
		by            *testenv.Link
	}{
		{one, "", multicast, 0, "mlx5_0", second},
		{two, "", multicast, 1, "mlx5_0 port 1 (near0), mlx5_1 port 1 (near1)", nil},
		{two, "-i near1", multicast, 0, "mlx5_1", second},
		{two, "--bind 192.0.2.1", multicast, 0, "mlx5_0", first},
		{two, "", unicast, 0, "mlx5_1", second},
		{two, "", capgen.Write(t, append(sized(10), sentTo("198.51.100.2:7148", sized(10))...)), 1, "both near0 and near1", nil},
		{two, "--use-destination", multicast, 0, "leaves by near2, which has no raw-packet QPs", ordinary},
		{two, "--use-destination -i near2", multicast, 0, "near2 belongs to no RDMA device", ordinary},
		{two, "-i near2", multicast, 1, "no packet would leave by near2", nil},
		{two, "--host 192.0.2.99", multicast, 1, "--dst-mac", nil},
	} {
		cmd, _ := onCard(t, card.Options{Devices: c.devices}, "--ibv "+c.line, c.capture)
		testenv.Run(t, cmd).Expect(c.status, c.says)
		for link, sink := range sinks {
			sink.Take(map[bool]int{true: 1}[link == c.by])
		}
	}
}

func TestVerbsReservesItsSourcePort(t *testing.T) {
	link := isolatedLink(t)
	if link == nil {
		return
	}
	sink := link.Listen(7148)
	cmd, _ := onCard(t, card.Options{}, "--mode ibv --pps 0.01", capgen.Write(t, sized(10, 10)))
	run := testenv.Start(t, cmd)
	source := netip.AddrPortFrom(netip.IPv4Unspecified(), sink.Take(1)[0].Src.Port())
	if other, err := net.ListenPacket("udp", source.String()); err == nil {
		t.Errorf("%v is free", other.LocalAddr())
	}
	run.Signal(syscall.SIGINT)
	run.Wait().Expect(130)
}

func TestVerbsHardwarePacing(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	equal, uneven := capgen.Write(t, toGroups(sized(100, 100), 1)), capgen.Write(t, toGroups(sized(8, 992), 1))
	for _, c := range []struct {
		options       card.Options
		line, capture string
		status        int
		says          string
		limit         [3]int // kbit/s, burst, typical size
	}{
		{card.Options{}, "--mbps 100 --burst-size 4096", equal, 0, "paced in hardware", [3]int{142000, 4096, 142}},
		{card.Options{}, "--mbps 100", uneven, 0, "paced in hardware", [3]int{109400, 0, 547}}, // padding counts
		{card.Options{}, "--pps 1e5 --hw-pacing", equal, 0, "paced in hardware", [3]int{113600, 0, 142}},
		{card.Options{NoBurst: true}, "--mbps 100 --burst-size 4096", equal, 0, "no burst control", [3]int{142000, 0, 0}},
		{card.Options{}, "--pps 1e5", equal, 0, "paced in software", [3]int{}},
		{card.Options{}, "--mbps 100 --sw-pacing", equal, 0, "paced in software", [3]int{}},
		{card.Options{}, "--mbps 100 --drop 1%", equal, 0, "paced in software", [3]int{}},
		{card.Options{NoPacing: true}, "--mbps 100", equal, 0, "paced in software", [3]int{}},
		{card.Options{RateTableFull: true}, "--mbps 100", equal, 0, "pacing in software, since the card refuses", [3]int{}},
		{card.Options{MaxRateKbps: 120000}, "--mbps 100", equal, 0, "outside the card's range", [3]int{}},
		{card.Options{NoPacing: true}, "--mbps 100 --hw-pacing", equal, 1, "no rate limiter", [3]int{}},
		{card.Options{}, "--pps 1e5 --hw-pacing", uneven, 1, "8 to 992 bytes", [3]int{}},
	} {
		cmd, nic := onCard(t, c.options, "--ibv --repeat 50 "+c.line, c.capture)
		testenv.Run(t, cmd).Expect(c.status, c.says)
		if report := nic.Report(); [3]int{report.RateKbps, report.BurstBytes, report.TypicalBytes} != c.limit || (report.Frames == 0) != (c.status == 1) {
			t.Errorf("%s: the card says %+v", c.line, report)
		}
	}
}

func TestVerbsQueuesLittleUnderALowRateLimit(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	cmd, nic := onCard(t, card.Options{}, "--ibv --mbps 1 --repeat 8", capgen.Write(t, toGroups(sized(8000), 1)))
	if replayJSON(t, cmd, 0, "paced in hardware"); nic.Report().MostInFlight > 3 {
		t.Errorf("the card says %+v", nic.Report())
	}
}

func TestCardThatMissesItsRateSaysSo(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	const line = "--mode ibv --host 192.0.2.2 --strict --mbps 1 --repeat 10 8000"
	for percent, side := range map[int]string{1000: "over", 70: "under"} {
		cmd, _ := onCard(t, card.Options{RatePercent: percent}, line)
		if got := replayJSON(t, cmd, exitFellShort, side+" its asked rate", "--sw-pacing"); got.RanFast != (side == "over") || got.FellShort == got.RanFast {
			t.Errorf("at %d%%: %+v", percent, got)
		}
	}
	// The last frame's place in the schedule belongs to the run. A busy host can only slow it.
	cmd, _ := onCard(t, card.Options{}, strings.Replace(line, "--strict", "", 1))
	if got := replayJSON(t, cmd, 0, "paced in hardware"); got.Mbps > 1.001 || got.RanFast {
		t.Errorf("on a true card: %+v", got)
	}
}

func TestVerbsFailuresEndWithTrueTotals(t *testing.T) {
	for name, c := range map[string]struct {
		options     card.Options
		says        string
		least, most uint64 // packets
	}{
		"unsignalled send": {card.Options{FailAt: 1000}, "send packet 1000", 999, 999},
		"signalled send":   {card.Options{FailAt: 32}, "send packet 32", 31, 31},
		"first send":       {card.Options{FailAt: 1}, "send packet 1 ", 0, 0},
		"past 65536":       {card.Options{FailAt: 66000}, "send packet 66000 ", 65999, 65999},
		"no completions":   {card.Options{StallAt: 1000}, "no send has completed for 5s", 999, 999},
		// What came before a poll's failure may be lost with it.
		"poll": {card.Options{BadEntryAt: 1000}, "poll a completion queue", 999 - 256, 999},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onBothPaths(t, func(t *testing.T, _ *testenv.Link, _, flag string) {
				cmd, nic := onCard(t, c.options, flag+" --ibv --repeat 50000 --pps 1e9 --drop 10%", capgen.Write(t, toGroups(sized(100, 200, 307), 1)))
				cmd.Args = append(cmd.Args, "--json")
				var got replaySummary
				result, report := testenv.Run(t, cmd).Expect(1, c.says), nic.Report()
				result.Summary(&got)
				exact := got.Packets == uint64(report.Frames) && got.Bytes == uint64(report.Bytes-42*report.Frames)
				if got.Packets < c.least || got.Packets > c.most || !exact && c.least == c.most || got.FellShort || got.Dropped > got.Packets/5 {
					t.Errorf("the summary is %+v, and the card says %+v", got, report)
				}
				if strings.Contains(result.Stderr, "--no-direct") != (flag == "") {
					t.Errorf("it says:\n%s", result.Stderr)
				}
			})
		})
	}
}

// Only a library can refuse a post. That stops the queue wherever the card has got to.
func TestVerbsRefusedPostEndsWithTrueTotals(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	host := fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{RawQPs: true}}, RefuseAt: 1000})
	cmd := host.Attach(testenv.Udpreplay(t, "--ibv", "--repeat", "5000", capgen.Write(t, toGroups(sized(100, 200, 307), 1))))
	if got, report := replayJSON(t, cmd, 1, "invalid argument"), host.Report(); got.Packets != uint64(report.Frames) || got.Bytes != uint64(report.Bytes-42*report.Frames) {
		t.Errorf("the summary is %+v, and the card says %+v", got, report)
	}
}

func TestVerbsCountsNothingAfterThePortWentDown(t *testing.T) {
	onBothPaths(t, func(t *testing.T, _ *testenv.Link, _, flag string) {
		const downAt, unconfirmed = 10_000, 4096 + 2*256
		for _, stallAt := range []int{0, downAt} {
			for _, line := range []string{" --repeat 100000", " --repeat 10010", " --repeat 10010 --pps 50k"} {
				cmd, nic := onCard(t, card.Options{PortDownAt: downAt, StallAt: stallAt}, "--ibv "+flag+line, capgen.Write(t, toGroups(sized(100), 1)))
				if got := replayJSON(t, cmd, 1, "went down", "count as not sent"); got.Packets >= downAt || got.Packets < downAt-unconfirmed {
					t.Errorf("%s: the summary is %+v, and the card says %+v", line, got, nic.Report())
				}
			}
		}
	})
}
