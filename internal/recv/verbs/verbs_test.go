package verbs

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestClockAddsUpNoErrorAndSurvivesWraps(t *testing.T) {
	c := clock{nic: ibv.Clock{KHz: 156_250, Mask: 1<<32 - 1}} // 6.4 ns a tick; wraps after 27 s
	const start, step = int64(1e18), 100_003
	for i := range int64(100_000) {
		want := start + i*step*64/10
		if got := c.time(uint64(i*step)&c.nic.Mask, want); want-got < 0 || want-got > 100 {
			t.Fatalf("frame %d is off by %d ns", i, got-want)
		}
	}
	later := start + int64(time.Hour)
	if first, second := c.time(10, later), c.time(5, later); first != later || second != later-32 {
		t.Errorf("after a silence: %d and %d ns", first-later, second-later)
	}
}

func TestRawJoinsReusesItsSlotsAndAllocatesNothing(t *testing.T) {
	fakeverbs.Library(t)
	if !testenv.Isolate(t) {
		return
	}
	link := fakeverbs.NewLink(t, 0, 1500)
	fakeverbs.New(t, fakeverbs.Options{NoDropCounter: true}).Load()
	group := netip.MustParseAddrPort("239.1.2.3:7148")
	raw, err := OpenRaw(RawConfig{Endpoints: []netip.AddrPort{group}, Depth: 4})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, errors.Join(raw.Close(), raw.Close())) }()
	if joined, _ := os.ReadFile("/proc/thread-self/net/igmp"); !strings.Contains(string(joined), "030201EF") {
		t.Errorf("the group is not joined:\n%s", joined)
	}
	var conn *net.UDPConn
	link.AtFar(func() { conn, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(link.Far.IPv4)}) })
	testenv.Must(t, err)
	defer conn.Close()
	payload, received, deadline := []byte("payload"), 0, time.Now().Add(time.Minute)
	allocations := testing.AllocsPerRun(19, func() {
		_, _ = conn.WriteToUDPAddrPort(payload, group)
		for got, silent := 0, false; (got == 0 || !silent) && time.Now().Before(deadline); {
			batch, _ := raw.Receive()
			got, received, silent = got+len(batch), received+len(batch), len(batch) == 0
		}
	})
	if sleeps := raw.Counters().Sleeps; allocations != 0 && !testenv.VerbsAllocate() || received != 20 || sleeps != 20 || !raw.Traits().DropsUnknown {
		t.Errorf("%v allocations, %d packets, %d sleeps, %+v", allocations, received, sleeps, raw.Traits())
	}
}
