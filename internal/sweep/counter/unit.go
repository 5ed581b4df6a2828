package counter

import (
	"errors"
	"math"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

// leastCounts is how far the counter must be due to rise in a trial that passes, since a
// difference of less than one count is allowed.
const leastCounts = 20

// A Unit is what the receiver's counter counts. The zero Unit is not known.
type Unit struct {
	text    string
	packets float64 // for each count; 0 for heaps and bytes
}

// The units that a capture explains.
var (
	Packets = Unit{"packets", 1}
	Heaps   = Unit{text: "heaps"} // of SPEAD data
	Bytes   = Unit{text: "bytes"} // of UDP payload
)

// ParseUnit reads packets, heaps, bytes, or a number of packets.
func ParseUnit(text string) (Unit, error) {
	for _, unit := range []Unit{Packets, Heaps, Bytes} {
		if text == unit.text {
			return unit, nil
		}
	}
	packets, err := units.ParseRate(text)
	if err != nil || packets == 0 {
		return Unit{}, errors.New("want packets, heaps, bytes, or the number of packets that one count stands for")
	}
	return Unit{"units of " + text + " packets", packets}, nil
}

func (u Unit) String() string { return u.text }

// IsGroup reports whether one count stands for several packets.
func (u Unit) IsGroup() bool { return u == Heaps || u.packets > 1 }

// LeastPackets is how many a trial needs for the counter to show its loss.
func (u Unit) LeastPackets() uint64 { return uint64(math.Ceil(leastCounts * u.packets)) }

// TooCoarse reports whether the counter could hide the loss of a large share of what was sent.
func (u Unit) TooCoarse(sent replay.Stats) bool {
	return u.packets > 1 && u.Expected(sent) < leastCounts-1
}

// Expected is how far the counter rises if all that was sent arrives. It is 0 if the unit is not known.
func (u Unit) Expected(sent replay.Stats) float64 {
	switch {
	case u == Heaps:
		return float64(sent.Heaps)
	case u == Bytes:
		return float64(sent.Bytes)
	case u.packets > 0:
		return float64(sent.Packets) / u.packets
	}
	return 0
}

// InPackets converts a rise of the counter, and never rounds a difference from what was sent away.
func (u Unit) InPackets(counted float64, sent replay.Stats) uint64 {
	expected := u.Expected(sent)
	if expected == 0 {
		return 0
	}
	if counted > 0 && math.Abs(counted-expected) < 1 {
		return sent.Packets
	}
	packets := counted * float64(sent.Packets) / expected
	if counted < expected {
		return uint64(min(math.Round(packets), float64(sent.Packets-1)))
	}
	return uint64(max(math.Round(packets), float64(sent.Packets+1)))
}
