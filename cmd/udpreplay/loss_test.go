package main

import (
	"bytes"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// configure runs commands of ip or tc, with semicolons between them.
func configure(t *testing.T, commands string) {
	t.Helper()
	for command := range strings.SplitSeq(commands, ";") {
		words := strings.Fields(command)
		testenv.Run(t, exec.Command(testenv.Program(t, words[0], "iproute2"), words[1:]...)).Expect(0)
	}
}

func toFarHost(t *testing.T, flags string) *exec.Cmd {
	return testenv.Udpreplay(t, strings.Fields("--json --host 192.0.2.2 --port 7148 "+flags)...)
}

func TestALostCarrierStopsTheRun(t *testing.T) {
	t.Parallel()
	const down, up = "ip link set far0 down", "ip link set far0 up"
	for name, outage := range map[string]string{"lasting": down, "unseen": down + ";" + up} {
		t.Run(name, func(t *testing.T) {
			link := isolatedLink(t)
			if link == nil {
				return
			}
			sink := link.Listen(7148)
			sender := testenv.Start(t, toFarHost(t, "--pps 200 --duration 1m 100"))
			sink.Await(1)
			sender.Freeze() // so it cannot look in between
			link.AtFar(func() { configure(t, outage) })
			sender.Signal(syscall.SIGCONT)
			var sent replaySummary
			sender.Wait().Expect(3, "near0 went down", "--keep-going").Summary(&sent)
			if sent.Seconds > 50 || sent.Unconfirmed == 0 {
				t.Errorf("the summary is %+v", sent)
			}
			sink.Await(int(sent.Packets - sent.Unconfirmed))
		})
	}
}

func TestANextHopThatFallsSilentStopsTheRun(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	sink := link.Listen(7148)
	sender := testenv.Start(t, toFarHost(t, "--pps 200 --duration 1m 100"))
	sink.Await(1)
	configure(t, "ip neighbour delete 192.0.2.2 dev near0") // which loses nothing
	sink.Await(100)
	// The kernel will not give up in time, so it sends no ICMP error.
	configure(t, "ip ntable change name arp_cache dev near0 retrans 100000")
	link.AtFar(func() { configure(t, "ip link set far0 arp off") })
	configure(t, "ip neighbour delete 192.0.2.2 dev near0")
	var sent replaySummary
	sender.Wait().Expect(3, "192.0.2.2 does not answer on near0").Summary(&sent)
	if !sent.NoNeighbour || sent.Seconds > 50 {
		t.Errorf("the summary is %+v", sent)
	}
}

func TestASilentHopDoesNotHoldUpTheOthers(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	configure(t, "ip ntable change name arp_cache dev near0 retrans 100000") // the kernel holds its packets for that long
	sink := link.Listen(7148)
	got := replayJSON(t, toFarHost(t, "--keep-going --addresses 2 --repeat 100 1000"), 0, "192.0.2.3 does not answer")
	sink.Take(50)
	if !got.NoNeighbour || got.Unsent > 0 {
		t.Errorf("the summary is %+v", got)
	}
}

func TestARouterThatRefusesFailsTheRun(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	configure(t, "ip route add 203.0.113.0/24 via 192.0.2.2")
	link.AtFar(func() { testenv.Must(t, os.WriteFile("/proc/sys/net/ipv4/conf/far0/forwarding", []byte("1"), 0)) })
	replayJSON(t, testenv.Udpreplay(t, "--host", "203.0.113.9", "--pps", "100", "--duration", "1m", "100"), 3, "network is unreachable")
}

func TestAnInterfaceThatAPipeUsesLaterIsWatched(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	near, far := testenv.Listen(t, "127.0.0.1:7148"), link.Listen(7148)
	testenv.Shape(t, "near0", "rate 1gbit burst 16k limit 100k")
	read := func(destinations ...string) []byte {
		var datagrams []pcap.Datagram
		for _, dst := range destinations {
			datagrams = append(datagrams, sentTo(dst, sized(100))...)
		}
		content, err := os.ReadFile(capgen.Write(t, datagrams))
		testenv.Must(t, err)
		return content
	}
	first, both := read("127.0.0.1:7148"), read("127.0.0.1:7148", "192.0.2.2:7148")
	cmd := testenv.Udpreplay(t, "--unbuffered", "--use-destination", "-")
	pipe, err := cmd.StdinPipe()
	testenv.Must(t, err)
	sender := testenv.Start(t, cmd)
	for sink, part := range [][]byte{first, both[len(first):]} {
		_, err = io.Copy(pipe, bytes.NewReader(part))
		testenv.Must(t, err)
		[]*testenv.Sink{near, far}[sink].Await(1)
	}
	link.AtFar(func() { configure(t, "ip link set far0 down") })
	sender.Wait().Expect(3, "near0 went down", "the tbf queue on near0")
}

// silentQueue takes each packet, and drops an older one for it when it is full.
const silentQueue = `tc qdisc add dev near0 root handle 1: htb default 1;
	tc class add dev near0 parent 1: classid 1:1 htb rate 2mbit burst 1600 cburst 1600;
	tc qdisc add dev near0 parent 1:1 pfifo_head_drop limit 20`

func TestAQueueThatDropsSilentlyIsKeptShort(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	configure(t, silentQueue)
	sink := link.Listen(7148)
	replayJSON(t, toFarHost(t, "--strict --no-gso --repeat 100 1000"), 0)
	sink.Take(100)
}

func TestOwnDropsAreCountedInDatagrams(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	configure(t, silentQueue+"; ip link set near0 multicast off; ip address flush dev near0 scope link") // so nothing else is sent
	sink := link.Listen(7148)
	sink.NeedRoom(4 << 20)
	for flags, status := range map[string]int{"": 3, "--keep-going": 0} {
		const packets, others = 6400, 10 // those may be ARP, which hides as many drops
		got := replayJSON(t, toFarHost(t, flags+" --buffer-size 200KiB --repeat 6400 10"), status, "interface dropped")
		sink.Await(packets - int(got.OwnDrops) - others)
		if got.OwnDrops < 128 || got.InterfaceDrops != got.OwnDrops {
			t.Errorf("the summary is %+v", got)
		}
	}
}

func TestARunEndsWhenItsQueueHasDrained(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	testenv.Shape(t, "near0", "rate 1mbit burst 2k limit 1m")
	link.Listen(7148)
	if got := replayJSON(t, toFarHost(t, "--buffer-size 200KiB --repeat 50 1000"), 0); got.Mbps > 1.1 {
		t.Errorf("a link of 1 Mb/s carried %v", got.Mbps)
	}
}

func TestAFullLinkIsNamedAndFailsTheRun(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	testenv.Shape(t, "near0", "rate 100kbit burst 2k limit 1m")
	link.Listen(7148)
	if got := replayJSON(t, toFarHost(t, "--mbps 1 --repeat 18 1000"), 3, "the link was full", "out of reach"); !got.OutOfReach {
		t.Errorf("the summary is %+v", got)
	}
}

func TestThisHostGetsABroadcastOnceOrTheRunFails(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	testenv.Shape(t, "near0", "rate 20mbit burst 5k limit 10k")
	play := func(flags string) *exec.Cmd {
		return testenv.Udpreplay(t, strings.Fields("--host 192.0.2.255 --port 7148 --repeat 200 1000 "+flags)...)
	}
	far := link.Listen(7148)
	replayJSON(t, play("--buffer-size 200KiB"), 0)
	far.Take(200)
	near := testenv.Listen(t, ":7148")
	replayJSON(t, play(""), 0)
	near.Take(200)
	far.Take(200)
	configure(t, "tc qdisc replace dev near0 root tbf rate 2mbit burst 2k limit 2k")
	replayJSON(t, play("--buffer-size 200KiB"), 3, "got some twice")
}

func TestWhatSocketsCannotDoIsRefused(t *testing.T) {
	t.Parallel()
	link := isolatedLink(t)
	if link == nil {
		return
	}
	sink := link.Listen(7148)
	for _, line := range []string{"-i near0 --repeat 1 100", "-i near0 --port 7148 " + samplePath} {
		testenv.Run(t, testenv.Udpreplay(t, strings.Fields(line)...)).Expect(1, "no packet would leave by near0", "--host")
	}
	testenv.Run(t, testenv.Udpreplay(t, "-i", "lo", samplePath)).Expect(0)
	for _, source := range []string{"0.0.0.0", "192.0.2.255", "255.255.255.255", "239.1.0.1"} {
		datagrams := sized(10)
		datagrams[0].Src = netip.MustParseAddrPort(source + ":68")
		flags := []string{"--use-source", "--host", "192.0.2.2", "--port", "7148", capgen.Write(t, datagrams)}
		testenv.Run(t, testenv.Udpreplay(t, flags...)).Expect(1, "cannot send from "+source)
		testenv.Run(t, testenv.Udpreplay(t, slices.Concat(flags, []string{"--bind", source + "=192.0.2.1"})...)).Expect(0)
		sink.Take(1)
	}
}

func TestHostMayNameThePort(t *testing.T) {
	t.Parallel()
	sink := testenv.Listen(t, "127.0.0.1:0")
	replayJSON(t, testenv.Udpreplay(t, "--host", "localhost:"+sink.Port(), "--repeat", "1", "1"), 0)
	sink.Take(1)
	testenv.Run(t, testenv.Udpreplay(t, "--host", "[::1]:7148", "--port", "7148", "1")).Expect(2, "leave out --port")
}
