package source

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/pcap"
)

// A spreader gives the captured destinations, in rising order, its own in turn. If there
// is only one, it deals the packets, or each source's heaps, over its own.
type spreader struct {
	Source
	destinations []netip.AddrPort
	turns        map[netip.AddrPort]int // by captured destination; nil until the first reading
}

// redirect keeps the source of the destination's family.
func redirect(d *pcap.Datagram, dst netip.AddrPort) {
	d.Dst = dst
	if d.Src.Addr().Is4() != dst.Addr().Is4() {
		d.Src = frame.Unrouted(d.Src, dst).Src
	}
}

func (s *spreader) learn(ctx context.Context) (pcap.Report, error) {
	turns := map[netip.AddrPort]int{}
	report, err := s.Source.Read(ctx, func(d *pcap.Datagram) error {
		turns[d.Dst] = 0
		return nil
	})
	for i, dst := range slices.SortedFunc(maps.Keys(turns), netip.AddrPort.Compare) {
		turns[dst] = i
	}
	if err == nil {
		s.turns = turns
	}
	return report, err
}

func (s *spreader) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	if s.turns == nil {
		if report, err := s.learn(ctx); err != nil {
			return report, err
		}
	}
	var (
		dealer dealer
		moved  pcap.Datagram
	)
	used := 0 // of the destinations, which are taken in order
	report, err := s.Source.Read(ctx, func(d *pcap.Datagram) error {
		turn, to := s.turns[d.Dst], s.destinations
		if len(s.turns) == 1 {
			turn = dealer.turnOf(d)
		}
		if turn != everyTurn {
			to, used = to[turn%len(to):][:1], max(used, turn+1)
		}
		for _, dst := range to {
			moved = *d
			redirect(&moved, dst)
			if err := yield(&moved); err != nil {
				return err
			}
		}
		return nil
	})
	if used > 0 && used < len(s.destinations) {
		report.Warnings = append(slices.Clone(report.Warnings), fmt.Sprintf(
			"the capture has data for only the first %d of the %d hosts; --clone with to= makes more sources", used, len(s.destinations)))
	}
	return report, err
}

// everyTurn is that of a heap which all destinations need, such as a stop heap.
const everyTurn = -1

type dealer struct {
	packets int
	heaps   HeapMemory[int]
	dealt   map[check.Key]int // heaps, by source
}

func (x *dealer) turnOf(d *pcap.Datagram) int {
	heap, ok := format.HeapOf(d.Payload)
	if !ok {
		x.packets++
		return x.packets - 1
	}
	turn, isNew := x.heaps.Find(d, &heap)
	if isNew && heap.Common {
		*turn = everyTurn
	} else if isNew {
		if x.dealt == nil {
			x.dealt = map[check.Key]int{}
		}
		source := check.Key{Flow: frame.Flow{Src: d.Src}, ID: heap.ID}
		*turn = x.dealt[source]
		x.dealt[source]++
	}
	return *turn
}
