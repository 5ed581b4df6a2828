package main

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func sentTo(endpoint string, datagrams []pcap.Datagram) []pcap.Datagram {
	for i := range datagrams {
		datagrams[i].Dst = netip.MustParseAddrPort(endpoint)
		datagrams[i].Src = datagrams[i].Dst // of one family
	}
	return datagrams
}

// recvOn starts a receiver on a card. flags may be empty, or several.
func recvOn(t *testing.T, host *emulation.Host, flags string, args ...string) recvRun {
	return startRecv(t, host.Attach(recvCmd(t, append(strings.Fields(flags), args...)...)))
}

func TestRecvThroughRawQP(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, path, flag string) {
		for _, c := range []struct {
			flags, from string
			datagrams   []pcap.Datagram
			options     card.Options
			clock       string
		}{
			{"239.1.0.0+7:7148", link.Far.IPv4, dealtToGroups(200, 8), card.Options{}, "nic"},
			{"192.0.2.1:7148", link.Far.IPv4, sentTo("192.0.2.1:7148", capgen.Numbered(20, 8972)),
				card.Options{NoTimestamps: true}, "software"},
			{"192.0.2.1:7148 --clock software", link.Far.IPv4, sentTo("192.0.2.1:7148", capgen.Numbered(20, 100)),
				card.Options{}, "software"},
			{"192.0.2.255:7148", link.Far.IPv4, sentTo("192.0.2.255:7148", capgen.Numbered(20, 0)), card.Options{MaxDepth: 64}, "nic"},
			{"[ff05::1]:7148", link.Far.IPv6, sentTo("[ff05::1]:7148", capgen.Numbered(20, 9)), card.Options{}, "nic"},
			{"7148", link.Far.IPv6, sentTo("[2001:db8::1]:7148", capgen.Numbered(20, 9)), card.Options{}, "nic"},
		} {
			count := len(c.datagrams)
			r := recvOn(t, card.New(t, c.options), flag+" --mode=ibv --depth=256 "+c.flags, "--expect",
				capgen.Write(t, c.datagrams), "--count", fmt.Sprint(count))
			otherPort := c.datagrams[0]
			otherPort.Dst = netip.AddrPortFrom(otherPort.Dst.Addr(), 7149)
			link.AtFar(func() { r.feed(c.from, append([]pcap.Datagram{otherPort}, c.datagrams...)) })
			if got, want := r.end(0, "mlx5_0 port 1 (near0) with "+path), (received{Packets: count,
				Bytes: count * len(otherPort.Payload), Backend: "ibv", Clock: c.clock}); got != want {
				t.Errorf("%s: %+v, want %+v", c.flags, got, want)
			}
		}
	})
}

func TestRecvRawQPTakesAsManySlotsAsTheDevice(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	card.NewLink(t, 0, 1500)
	host := card.New(t, card.Options{})
	testenv.Run(t, host.Attach(recvCmd(t, "--mode=ibv", "--depth=100000", "--duration=1ms", "192.0.2.1:7148"))).Expect(3, "32768 slots")
	if report := host.Report(); report.RecvDepth != 32768 {
		t.Errorf("the card says %+v", report)
	}
}

// awaitArrivals returns once the card has received or dropped that many frames.
func awaitArrivals(host *emulation.Host, frames int) {
	for deadline := time.Now().Add(time.Minute); host.Report().Received+host.Report().Dropped < frames && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

func TestRecvRawQPCountsDrops(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		nic := card.New(t, card.Options{})
		r := recvOn(t, nic, flag+" --ibv --depth=4 239.1.0.0:7148")
		r.Freeze()
		link.AtFar(func() { r.feed(link.Far.IPv4, dealtToGroups(100, 1)) })
		r.Signal(syscall.SIGCONT)
		awaitArrivals(nic, 100)
		r.Signal(syscall.SIGINT)
		got, report := r.end(0, "higher --depth"), nic.Report()
		if got.Dropped == 0 || got.Dropped != report.Dropped || got.Packets != report.Received || got.Bytes != 100*got.Packets {
			t.Errorf("%+v, but the card says %+v", got, report)
		}
	})
}

func TestRecvRawQPCountsWhatWentToTheKernel(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		other, nic := testenv.NewLink(t, 1, 1500), card.New(t, card.Options{})
		r := recvOn(t, nic, flag+" --mode=ibv -i near0 7148")
		other.AtFar(func() { r.feed(other.Far.IPv4, sentTo("198.51.100.1:7148", capgen.Numbered(30, 100))) })
		link.AtFar(func() {
			r.feed(link.Far.IPv4, sentTo("192.0.2.1:7148",
				slices.Concat(capgen.Numbered(2, 10_000), capgen.Numbered(20, 100)))) // fragments first
		})
		awaitArrivals(nic, 20)
		r.Signal(syscall.SIGINT)
		if got := r.end(0, "32 packets went to the kernel"); got.Packets != 20 || got.Dropped != 32 {
			t.Errorf("%+v", got)
		}
	})
}

func TestRecvRawQPFindsWrongChecksums(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		nic := card.New(t, card.Options{})
		r := recvOn(t, nic, flag+" --mode=ibv 7148")
		link.AtFar(func() {
			far, err := net.InterfaceByName(link.Far.Name)
			testenv.Must(t, err)
			fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
			testenv.Must(t, err)
			defer unix.Close(fd)
			for _, dst := range []string{"192.0.2.1:7148", "[2001:db8::1]:7148"} {
				to := netip.MustParseAddrPort(dst)
				template := frame.NewTemplate(frame.Headers{DstMAC: frame.MAC(link.Near.MAC), Flow: frame.Flow{Src: to, Dst: to}})
				built := make([]byte, template.Len()+100)
				template.Fill(built, 0)
				for range 3 { // only the first is right
					testenv.Must(t, unix.Sendto(fd, built, 0, &unix.SockaddrLinklayer{Ifindex: far.Index}))
					built[len(built)-1]++
				}
			}
		})
		awaitArrivals(nic, 6)
		r.Signal(syscall.SIGINT)
		if got := r.end(0); got.Packets != 2 || got.Invalid != 4 {
			t.Errorf("%+v", got)
		}
	})
}

func TestRecordedTimesFollowTheWallClock(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		path := filepath.Join(t.TempDir(), "got.pcap")
		r := recvOn(t, card.New(t, card.Options{ClockErrorPPM: 1e6}), flag+" --mode=ibv --count=2 239.1.0.0:7148", "--write", path)
		link.AtFar(func() { r.feed(link.Far.IPv4, dealtToGroups(1, 1)) })
		time.Sleep(2 * time.Second) // in which the card's clock, at twice its speed, gains as much
		before := time.Now()
		link.AtFar(func() { r.feed(link.Far.IPv4, dealtToGroups(1, 1)) })
		r.end(0)
		if last, after := recordedDatagrams(t, path)[1].Time, time.Now(); last.After(after.Add(time.Second)) ||
			last.Before(before.Add(-after.Sub(before)-time.Second)) {
			t.Errorf("a packet of %v is recorded at %v", before, last)
		}
	})
}

func TestRecvRawQPFailsWithTrueTotals(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		r := recvOn(t, card.New(t, card.Options{FailReceiveAt: 8}), flag+" --ibv --depth=32 239.1.0.0:7148")
		link.AtFar(func() { r.feed(link.Far.IPv4, dealtToGroups(10, 1)) })
		if got := r.end(1, "receive: ", map[bool]string{true: "--no-direct"}[flag == ""]); got.Packets != 7 {
			t.Errorf("%+v", got)
		}
	})
}

func TestRecvFallsBackOnlyUnderIbv(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	card.NewLink(t, 0, 1500)
	card.NewLink(t, 1, 1500)
	for _, c := range []struct {
		host             *emulation.Host
		endpoint, reason string
	}{
		{fakeverbs.New(t, fakeverbs.Options{NoDevices: true}), "192.0.2.1:0", "device"},
		{fakeverbs.New(t, fakeverbs.Options{}), "192.0.2.1:0", "--rdma"},
		{fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{RawQPs: true}}}), "[2001:db8::1]:0", "no flow rules for IPv6"},
		{card.New(t, card.Options{Devices: []card.Device{{RawQPError: syscall.EPERM}}}), "192.0.2.1:0", "CAP_NET_RAW"},
		{card.New(t, card.Options{MemlockBytes: 1 << 20}), "192.0.2.1:0", "--depth"},
		{card.New(t, card.Options{}), "127.0.0.1:0", "never cross"},
		{card.New(t, card.Options{Devices: make([]card.Device, 2)}), "7148", "--interface"},
		{card.New(t, card.Options{Devices: []card.Device{{}, {Interface: "near0"}}}), "192.0.2.1:0", "as on a bond"},
	} {
		testenv.Run(t, c.host.Attach(recvCmd(t, "--mode=ibv", "--duration=1ms", c.endpoint))).Expect(1, c.reason)
		result := testenv.Run(t, c.host.Attach(recvCmd(t, "--ibv", "--duration=1ms", c.endpoint))).Expect(3, "through sockets")
		if line, _, _ := strings.Cut(result.Stderr, "\n"); !strings.Contains(line, c.reason) {
			t.Errorf("the fallback line lacks %q: %s", c.reason, line)
		}
	}
}

func TestRecvOnACardWithoutIPv6Rules(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	host := fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{RawQPs: true}}})
	testenv.Run(t, host.Attach(recvCmd(t, "--mode=ibv", "--duration=1ms", "7148"))).Expect(3,
		"only IPv4 is received", "with libibverbs calls")
	if report := host.Report(); report.Flows != 1 {
		t.Errorf("the card says %+v", report)
	}
}

func TestRDMAReplaySetsItsTrafficClass(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	r, sender := recvOn(t, fakeverbs.New(t, fakeverbs.Options{}),
		"--rdma 192.0.2.1:7471 --clock software"), fakeverbs.New(t, fakeverbs.Options{})
	testenv.Run(t, sender.Attach(testenv.Udpreplay(t, "--rdma", "192.0.2.1:7471", "--tos", "106", samplePath))).Expect(0)
	if got := r.end(0); got.Packets != 150 || got.Clock != "software" || sender.Report().TrafficClass != 106 {
		t.Errorf("%+v, and the sender's card says %+v", got, sender.Report())
	}
}

func TestRecvRDMAEndsWithoutASender(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	args := []string{"--rdma", link.Near.IPv4 + ":0", "--duration=20ms"}
	testenv.Run(t, fakeverbs.New(t, fakeverbs.Options{}).Attach(recvCmd(t, args...))).Expect(3, "ready", "nothing arrived")
	testenv.Run(t, fakeverbs.New(t, fakeverbs.Options{NoDevices: true}).Attach(recvCmd(t, args...))).Expect(1, "device")
}
