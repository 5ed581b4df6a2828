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
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The counter wraps after 27 s, runs 80 ppm fast, and is read up to 2 µs off.
func TestClockKeepsToTheWallClockAndToTheGaps(t *testing.T) {
	const start, gap = int64(1e18), int64(1_000_003)
	nic, now := ibv.Clock{KHz: 156_250, Mask: 1<<32 - 1}, start
	ticks := func() uint64 { return uint64(float64(now-start)/6.4*(1+80e-6)+1000) & nic.Mask }
	for name, read := range map[string]func() (uint64, int64, bool){
		"reading the counter": func() (uint64, int64, bool) { return ticks(), now + now%2000, true },
		"from frames alone":   nil,
	} {
		c, last := clock{nic: nic, read: read}, int64(0)
		for now = start; now < start+int64(10*time.Minute); now += gap {
			c.follow(now, ticks())
			got, settled := c.time(ticks(), now), now > start+int64(time.Minute)
			if off, stretched := got-now, got-last-gap; settled && (max(off, -off) > 3000 || max(stretched, -stretched) > 20) ||
				last != 0 && max(stretched, -stretched) > 200 {
				t.Fatalf("%s, after %v: %d ns from the wall clock, and a gap is off by %d", name, time.Duration(now-start), off, stretched)
			}
			last = got
		}
		now += int64(time.Hour)
		c.follow(now, ticks())
		if first, second := c.time(ticks(), now), c.time(ticks()-5, now); first-now < 0 ||
			first-now > 2000 || first-second < 31 || first-second > 32 {
			t.Errorf("%s, after a silence: %d and %d ns", name, first-now, second-now)
		}
	}
}

func TestRawJoinsReusesItsSlotsAndAllocatesNothing(t *testing.T) {
	t.Run("direct", func(t *testing.T) { testRaw(t, false) })
	t.Run("library", func(t *testing.T) { testRaw(t, true) })
}

func testRaw(t *testing.T, noDirect bool) {
	if !card.Isolate(t) {
		return
	}
	link := card.NewLink(t, 0, 1500)
	host := card.Load(t, card.Options{NoDropCounter: true})
	group := netip.MustParseAddrPort("239.1.2.3:7148")
	raw, err := OpenRaw(RawConfig{Endpoints: []netip.AddrPort{group}, Depth: 3, NoDirect: noDirect})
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
	if sleeps := raw.Counters().Sleeps; allocations != 0 && !testenv.VerbsAllocate() || received != 20 ||
		sleeps != 20 || !raw.DropsUnknown() || host.Report().Wakeups < 2 {
		t.Errorf("%v allocations, %d packets, %d sleeps", allocations, received, sleeps)
	}
}
