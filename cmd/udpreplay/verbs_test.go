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
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// onCard returns the command on an emulated card.
func onCard(t *testing.T, options fakeverbs.Options, line string, capture ...string) (*exec.Cmd, *fakeverbs.NIC) {
	nic := fakeverbs.New(t, options)
	return nic.Attach(testenv.Udpreplay(t, append(strings.Fields(line), capture...)...)), nic
}

// isolatedLink is testenv.Isolate with link 0. It returns nil in the first process.
func isolatedLink(t *testing.T) *testenv.Link {
	if !testenv.Isolate(t) {
		return nil
	}
	return testenv.NewLink(t, 0, 9000)
}

func TestVerbsQueueShape(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	capture := capgen.Write(t, toGroups(sized(100, 100, 100), 1))
	for _, c := range []struct {
		flags                  string
		maxDepth, depth, chain int
	}{{"", 0, 256, 16}, {"--depth 32 --batch 4", 0, 32, 4}, {"--depth 100000 --batch 5000", 64, 64, 64}, {"--depth 1", 0, 1, 1}} {
		cmd, nic := onCard(t, fakeverbs.Options{MaxDepth: c.maxDepth, Latency: 100 * time.Microsecond}, "--ibv --repeat 1024 "+c.flags, capture)
		got, card := replayJSON(t, cmd, 0, fmt.Sprintf("depth %d, batch %d", c.depth, c.chain), "239.1.0.0:7148", "fake0"), nic.Report()
		if got.Backend != "ibv" || got.Packets != 3072 || card.Frames != 3072 || card.SendDepth != c.depth || card.MostInFlight != c.depth ||
			card.LongestChain != c.chain || card.Signalled != card.Posts || card.Posts > 3072/c.chain+3 || card.Registrations != 1 || card.RegisteredBytes > 3<<20 {
			t.Errorf("%q: the summary is %+v, and the card says %+v", c.flags, got, card)
		}
	}
}

func TestVerbsRegistersEachSlabOnce(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	cmd, nic := onCard(t, fakeverbs.Options{Null: true}, "--mode ibv --repeat 3", capgen.Write(t, toGroups(capgen.Numbered(9000, 8000), 1)))
	replayJSON(t, cmd, 0)
	if card := nic.Report(); card.Registrations != 2 || card.RegisteredBytes != 9000*8042 || card.Frames != 27000 {
		t.Errorf("the card says %+v", card)
	}
	cmd, _ = onCard(t, fakeverbs.Options{MemlockBytes: 8 << 20}, "--mode ibv", capgen.Write(t, toGroups(sized(8972, 8972), 1)))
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
	for reason, options := range map[string]*fakeverbs.Options{
		"libibverbs":  nil,
		"ib_uverbs":   {NoKernelSupport: true},
		"no device":   {NoDevices: true},
		"--rdma":      {Devices: []fakeverbs.Device{{RawQPError: syscall.EOPNOTSUPP}}},
		"InfiniBand":  {Devices: []fakeverbs.Device{{InfiniBand: true}}},
		"CAP_NET_RAW": {Devices: []fakeverbs.Device{{RawQPError: syscall.EOPNOTSUPP, Interface: "lo"}, {RawQPError: syscall.EPERM, Interface: "near0"}}},
		"ulimit -l":   {MemlockBytes: 512 << 10},
		"cable":       {Devices: []fakeverbs.Device{{PortDown: true}}},
	} {
		command := func(line string) *exec.Cmd {
			if options != nil {
				cmd, _ := onCard(t, *options, line, capture)
				return cmd
			}
			cmd := testenv.Udpreplay(t, append(strings.Fields(line), capture)...)
			cmd.Env = append(os.Environ(), fakeverbs.NoLibrary(t))
			return cmd
		}
		if got := replayJSON(t, command("--ibv --regroup"), 0, "falling back", reason, "--use-destination", "to 127.0.0.1:8888 through kernel"); got.Backend != "socket" {
			t.Errorf("%s: the back end is %s", reason, got.Backend)
		}
		expectPayloads(t, near.Take(40), datagrams)
		testenv.Run(t, command("--mode ibv")).Expect(1, reason)
		testenv.Run(t, command("--ibv --use-source")).Expect(1, reason, "captured source")
		testenv.Run(t, command("--ibv --use-destination -i near0 --dst-mac 02:00:00:00:00:09")).Expect(1, reason, "destination MAC")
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
	for _, line := range []string{"--ibv", "--ibv --port 7148 -i near0"} {
		cmd, _ := onCard(t, fakeverbs.Options{}, line, capgen.Write(t, local))
		replayJSON(t, cmd, 0, "falling back", "loopback")
		expectPayloads(t, near.Take(2), local)
	}
	cmd, nic := onCard(t, fakeverbs.Options{}, "--ibv --repeat 20", capgen.Write(t, slices.Concat(local, sized(30, 40))))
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
	one, two := []fakeverbs.Device{{Interface: "near1", RoCEOff: true}}, []fakeverbs.Device{{}, {}}
	multicast, unicast := capgen.Write(t, toGroups(sized(10), 1)), capgen.Write(t, sentTo("198.51.100.2:7148", sized(10)))
	for _, c := range []struct {
		devices       []fakeverbs.Device
		line, capture string
		status        int
		says          string
		by            *testenv.Link
	}{
		{one, "", multicast, 0, "fake0", second},
		{two, "", multicast, 1, "fake0 port 1 (near0), fake1 port 1 (near1)", nil},
		{two, "-i near1", multicast, 0, "fake1", second},
		{two, "--bind 192.0.2.1", multicast, 0, "fake0", first},
		{two, "", unicast, 0, "fake1", second},
		{two, "", capgen.Write(t, append(sized(10), sentTo("198.51.100.2:7148", sized(10))...)), 1, "both near0 and near1", nil},
		{two, "--use-destination", multicast, 0, "leaves by near2, which has no raw-packet QPs", ordinary},
		{two, "--use-destination -i near2", multicast, 0, "near2 belongs to no RDMA device", ordinary},
		{two, "-i near2", multicast, 0, "127.0.0.1:8888", nil},
		{two, "--host 192.0.2.99", multicast, 1, "--dst-mac", nil},
	} {
		cmd, _ := onCard(t, fakeverbs.Options{Devices: c.devices}, "--ibv "+c.line, c.capture)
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
	cmd, _ := onCard(t, fakeverbs.Options{}, "--mode ibv --pps 0.01", capgen.Write(t, sized(10, 10)))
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
		options       fakeverbs.Options
		line, capture string
		status        int
		says          string
		limit         [3]int // kbit/s, burst, typical size
	}{
		{fakeverbs.Options{}, "--mbps 100 --burst-size 4096", equal, 0, "paced in hardware", [3]int{142000, 4096, 142}},
		{fakeverbs.Options{}, "--mbps 100", uneven, 0, "paced in hardware", [3]int{109400, 0, 547}}, // padding counts
		{fakeverbs.Options{}, "--pps 1e5 --hw-pacing", equal, 0, "paced in hardware", [3]int{113600, 0, 142}},
		{fakeverbs.Options{NoBurst: true}, "--mbps 100 --burst-size 4096", equal, 0, "no burst control", [3]int{142000, 0, 0}},
		{fakeverbs.Options{}, "--pps 1e5", equal, 0, "paced in software", [3]int{}},
		{fakeverbs.Options{}, "--mbps 100 --sw-pacing", equal, 0, "paced in software", [3]int{}},
		{fakeverbs.Options{}, "--mbps 100 --drop 1%", equal, 0, "paced in software", [3]int{}},
		{fakeverbs.Options{NoPacing: true}, "--mbps 100", equal, 0, "paced in software", [3]int{}},
		{fakeverbs.Options{RateTableFull: true}, "--mbps 100", equal, 0, "pacing in software, since the card refuses", [3]int{}},
		{fakeverbs.Options{MaxRateKbps: 120000}, "--mbps 100", equal, 0, "outside the card's range", [3]int{}},
		{fakeverbs.Options{NoPacing: true}, "--mbps 100 --hw-pacing", equal, 1, "no rate limiter", [3]int{}},
		{fakeverbs.Options{}, "--pps 1e5 --hw-pacing", uneven, 1, "8 to 992 bytes", [3]int{}},
	} {
		cmd, nic := onCard(t, c.options, "--ibv --repeat 50 "+c.line, c.capture)
		testenv.Run(t, cmd).Expect(c.status, c.says)
		if card := nic.Report(); [3]int{card.RateKbps, card.BurstBytes, card.TypicalBytes} != c.limit || (card.Frames == 0) != (c.status == 1) {
			t.Errorf("%s: the card says %+v", c.line, card)
		}
	}
}

func TestVerbsQueuesLittleUnderALowRateLimit(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	cmd, nic := onCard(t, fakeverbs.Options{}, "--ibv --mbps 1 --repeat 8", capgen.Write(t, toGroups(sized(8000), 1)))
	if replayJSON(t, cmd, 0, "paced in hardware"); nic.Report().MostInFlight > 3 {
		t.Errorf("the card says %+v", nic.Report())
	}
}

func TestVerbsFailuresEndWithTrueTotals(t *testing.T) {
	for name, c := range map[string]struct {
		options fakeverbs.Options
		says    string
		sent    uint64
	}{
		"unsignalled send": {fakeverbs.Options{FailAt: 1000}, "send packet 1000", 999},
		"signalled send":   {fakeverbs.Options{FailAt: 32}, "send packet 32", 31},
		"first send":       {fakeverbs.Options{FailAt: 1}, "send packet 1 ", 0},
		"post":             {fakeverbs.Options{RefuseAt: 1000}, "invalid argument", 0},
		"no completions":   {fakeverbs.Options{StallAt: 1000}, "no send has completed for 5s", 999},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if isolatedLink(t) == nil {
				return
			}
			cmd, nic := onCard(t, c.options, "--ibv --repeat 5000 --pps 1e9 --drop 10%", capgen.Write(t, toGroups(sized(100), 1)))
			got, card := replayJSON(t, cmd, 1, c.says), nic.Report()
			// A refused post stops the queue wherever the card has got to.
			if got.Packets != uint64(card.Frames) || got.Bytes != 100*got.Packets || got.FellShort || got.Dropped > got.Packets/5 || c.options.RefuseAt == 0 && got.Packets != c.sent {
				t.Errorf("the summary is %+v, and the card says %+v", got, card)
			}
		})
	}
}

func TestVerbsCountsNothingAfterThePortWentDown(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	for _, stallAt := range []int{0, 1000} {
		for _, line := range []string{"--repeat 100000", "--repeat 1010"} {
			cmd, nic := onCard(t, fakeverbs.Options{PortDownAt: 1000, StallAt: stallAt}, "--ibv "+line, capgen.Write(t, toGroups(sized(100), 1)))
			if got := replayJSON(t, cmd, 1, "went down", "count as not sent"); got.Packets > 999 || got.Packets < 999-256 {
				t.Errorf("the summary is %+v, and the card says %+v", got, nic.Report())
			}
		}
	}
}
