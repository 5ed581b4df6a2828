package socket

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// unknownPerSecond is more frames than a switch sends of its own protocols, such as LLDP and STP.
const unknownPerSecond = 4

// An InterfaceWatch counts what this host drops before any socket sees it: in a card's
// ring, or in the kernel's backlog. That includes the packets of other programs.
type InterfaceWatch struct {
	layers [][]*route.Interface
	began  time.Time
	before interfaceCounts
}

type interfaceCounts struct {
	byIndex map[int]*netlink.LinkStatistics
	backlog uint32 // of the whole host
}

// WatchInterfaces counts from now on, where the endpoints' packets may come. via is the user's choice, or nil.
func WatchInterfaces(endpoints []netip.AddrPort, via *route.Interface) *InterfaceWatch {
	w := &InterfaceWatch{began: time.Now(), before: readInterfaces()}
	indexes := map[int]bool{}
	for _, e := range endpoints {
		index, known := arrivalInterface(e.Addr(), via)
		if known {
			indexes[index] = true
			continue
		}
		for index := range w.before.byIndex {
			indexes[index] = true
		}
		break
	}
	var top []*route.Interface
	for index := range indexes {
		if i, err := route.ByIndex(index); err == nil {
			top = append(top, i)
		}
	}
	w.layers = route.Layers(top)
	return w
}

func arrivalInterface(addr netip.Addr, via *route.Interface) (index int, known bool) {
	switch {
	case via != nil:
		return via.Index, true
	case addr.IsMulticast():
		to, err := route.Lookup(addr, nil, netip.Addr{})
		return to.Hop.Interface, err == nil
	}
	owner, err := route.ByAddress(addr)
	if err != nil {
		return 0, false
	}
	return owner.Index, true
}

// Drops is a lower bound. It is 0 where the counters cannot be read.
func (w *InterfaceWatch) Drops() uint64 { return w.dropsUntil(readInterfaces(), time.Since(w.began)) }

func (w *InterfaceWatch) dropsUntil(now interfaceCounts, elapsed time.Duration) uint64 {
	rise := func(before, after uint64) uint64 { return after - min(before, after) }
	// An interface also counts as dropped each frame of a protocol that the kernel does not know.
	unknown, backlog := uint64(unknownPerSecond*(elapsed.Seconds()+1)), uint64(now.backlog-w.before.backlog)
	drops := []uint64{0} // by layer: a bond repeats the counts of its members
	for _, layer := range w.layers {
		var sum uint64
		for _, i := range layer {
			before, after := w.before.byIndex[i.Index], now.byIndex[i.Index]
			if before == nil || after == nil {
				continue
			}
			dropped := rise(before.RxDropped, after.RxDropped)
			if dropped <= unknown {
				dropped = min(dropped, backlog)
			}
			// Drivers differ in where they count a full ring, and some count it twice.
			sum += max(dropped, rise(before.RxMissedErrors, after.RxMissedErrors),
				rise(before.RxFifoErrors, after.RxFifoErrors), rise(before.RxOverErrors, after.RxOverErrors))
		}
		drops = append(drops, sum)
	}
	return slices.Max(drops)
}

func readInterfaces() interfaceCounts {
	counts := interfaceCounts{byIndex: map[int]*netlink.LinkStatistics{}}
	links, _ := netlink.LinkList() // a list that was interrupted is still of use
	for _, link := range links {
		counts.byIndex[link.Attrs().Index] = link.Attrs().Statistics
	}
	// Each line is a CPU's, and its second number counts what a full backlog refused.
	table, _ := os.ReadFile("/proc/net/softnet_stat")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			refused, _ := strconv.ParseUint(fields[1], 16, 32)
			counts.backlog += uint32(refused)
		}
	}
	return counts
}
