package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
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

func TestRecvThroughRawQP(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link := fakeverbs.NewLink(t, 0, 9000)
	for _, c := range []struct {
		endpoint, from string
		datagrams      []pcap.Datagram
		options        fakeverbs.Options
		clock          string
	}{
		{"239.1.0.0+7:7148", link.Far.IPv4, dealtToGroups(200, 8), fakeverbs.Options{}, "nic"},
		{"192.0.2.1:7148", link.Far.IPv4, sentTo("192.0.2.1:7148", capgen.Numbered(20, 8972)), fakeverbs.Options{NoTimestamps: true}, "software"},
		{"192.0.2.255:7148", link.Far.IPv4, sentTo("192.0.2.255:7148", capgen.Numbered(20, 0)), fakeverbs.Options{MaxDepth: 64}, "nic"},
		{"[ff05::1]:7148", link.Far.IPv6, sentTo("[ff05::1]:7148", capgen.Numbered(20, 9)), fakeverbs.Options{}, "nic"},
		{"7148", link.Far.IPv6, sentTo("[2001:db8::1]:7148", capgen.Numbered(20, 9)), fakeverbs.Options{}, "nic"},
	} {
		nic, count := fakeverbs.New(t, c.options), len(c.datagrams)
		r := startRecv(t, nic.Attach(recvCmd(t, "--mode=ibv", "--depth=256", "--expect", capgen.Write(t, c.datagrams), "--count", fmt.Sprint(count), c.endpoint)))
		otherPort := c.datagrams[0]
		otherPort.Dst = netip.AddrPortFrom(otherPort.Dst.Addr(), 7149)
		link.AtFar(func() { r.feed(c.from, append([]pcap.Datagram{otherPort}, c.datagrams...)) })
		if got, want := r.end(0, "fake0"), (received{Packets: count, Bytes: count * len(otherPort.Payload), Backend: "ibv", Clock: c.clock}); got != want {
			t.Errorf("%s: %+v, want %+v", c.endpoint, got, want)
		}
	}
}

func TestRecvRawQPCountsDropsAndFragments(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link, nic := fakeverbs.NewLink(t, 0, 1500), fakeverbs.New(t, fakeverbs.Options{})
	r := startRecv(t, nic.Attach(recvCmd(t, "--ibv", "--depth=4", "239.1.0.0:7148")))
	r.Signal(syscall.SIGSTOP)
	link.AtFar(func() {
		r.feed(link.Far.IPv4, slices.Concat(sentTo("239.1.0.0:7148", capgen.Numbered(1, 2000)), dealtToGroups(100, 1)))
	})
	r.Signal(syscall.SIGCONT)
	for deadline := time.Now().Add(time.Minute); nic.Report().Received+nic.Report().Dropped < 100 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	r.Signal(syscall.SIGINT)
	got, card := r.end(0), nic.Report()
	if got.Dropped == 0 || got.Dropped != card.Dropped || got.Packets+got.Invalid != card.Received || got.Bytes != 100*got.Packets {
		t.Errorf("%+v, but the card says %+v", got, card)
	}
}

func TestRecvRawQPFailsWithTrueTotals(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link, nic := fakeverbs.NewLink(t, 0, 1500), fakeverbs.New(t, fakeverbs.Options{FailReceiveAt: 8})
	r := startRecv(t, nic.Attach(recvCmd(t, "--ibv", "--depth=32", "239.1.0.0:7148")))
	link.AtFar(func() { r.feed(link.Far.IPv4, dealtToGroups(10, 1)) })
	if got := r.end(1, "receive: "); got.Packets != 7 {
		t.Errorf("%+v", got)
	}
}

func TestRecvFallsBackOnlyUnderIbv(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	fakeverbs.NewLink(t, 0, 1500)
	fakeverbs.NewLink(t, 1, 1500)
	refusing := func(errno syscall.Errno) fakeverbs.Options {
		return fakeverbs.Options{Devices: []fakeverbs.Device{{RawQPError: errno}}}
	}
	for _, c := range []struct {
		options          fakeverbs.Options
		endpoint, reason string
	}{
		{fakeverbs.Options{NoDevices: true}, "192.0.2.1:0", "device"},
		{refusing(syscall.EOPNOTSUPP), "192.0.2.1:0", "--rdma"},
		{refusing(syscall.EPERM), "192.0.2.1:0", "CAP_NET_RAW"},
		{fakeverbs.Options{MemlockBytes: 1 << 20}, "192.0.2.1:0", "--depth"},
		{fakeverbs.Options{}, "127.0.0.1:0", "never cross"},
		{fakeverbs.Options{Devices: make([]fakeverbs.Device, 2)}, "7148", "--interface"},
	} {
		nic := fakeverbs.New(t, c.options)
		testenv.Run(t, nic.Attach(recvCmd(t, "--mode=ibv", "--duration=1ms", c.endpoint))).Expect(1, c.reason)
		result := testenv.Run(t, nic.Attach(recvCmd(t, "--ibv", "--duration=1ms", c.endpoint))).Expect(3, "through sockets")
		if line, _, _ := strings.Cut(result.Stderr, "\n"); !strings.Contains(line, c.reason) {
			t.Errorf("the fallback line lacks %q: %s", c.reason, line)
		}
	}
}

func TestRecvRDMAEndsWithoutASender(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link := fakeverbs.NewLink(t, 0, 1500)
	args := []string{"--rdma", link.Near.IPv4 + ":0", "--duration=20ms"}
	testenv.Run(t, fakeverbs.New(t, fakeverbs.Options{}).Attach(recvCmd(t, args...))).Expect(3, "ready", "nothing arrived")
	testenv.Run(t, fakeverbs.New(t, fakeverbs.Options{NoDevices: true}).Attach(recvCmd(t, args...))).Expect(1, "device")
}
