package sweep

import (
	"errors"
	"math"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/replay"
)

// leastCounts is how far the counter must be due to rise in a trial that passes, since a
// difference of less than one count is allowed.
const leastCounts = 20

// A CounterUnit is what the receiver's counter counts. The zero CounterUnit is not stated:
// it is packets, unless there is a loss counter, and then it is measured.
type CounterUnit struct {
	Text    string
	packets float64 // for each count; 0 for heaps and bytes
}

// ParseCounterUnit reads packets, heaps, bytes, or a number of packets.
func ParseCounterUnit(text string) (CounterUnit, error) {
	switch packets, err := units.ParseRate(text); {
	case text == "heaps" || text == "bytes":
		return CounterUnit{Text: text}, nil
	case text == "packets":
		return CounterUnit{text, 1}, nil
	case err == nil && packets > 0:
		return CounterUnit{text, packets}, nil
	}
	return CounterUnit{}, errors.New("want packets, heaps, bytes, or the number of packets that one count stands for")
}

// IsHeaps reports whether it counts SPEAD heaps of data.
func (u CounterUnit) IsHeaps() bool { return u.Text == "heaps" }

// LeastPackets is how many a trial needs for the counter to show its loss.
func (u CounterUnit) LeastPackets() uint64 { return uint64(math.Ceil(leastCounts * u.packets)) }

// expected is how far the counter rises if all that was sent arrives.
func (u CounterUnit) expected(sent replay.Stats) float64 {
	switch {
	case u.IsHeaps():
		return float64(sent.Heaps)
	case u.Text == "bytes":
		return float64(sent.Bytes)
	case u.packets > 0:
		return float64(sent.Packets) / u.packets
	}
	return float64(sent.Packets)
}

// inPackets converts a rise of the counter, and never rounds a difference from what was sent away.
func (u CounterUnit) inPackets(counted float64, sent replay.Stats) uint64 {
	expected := u.expected(sent)
	if expected == 0 || counted > 0 && math.Abs(counted-expected) < 1 {
		return sent.Packets
	}
	packets := counted * float64(sent.Packets) / expected
	if counted < expected {
		return uint64(min(math.Round(packets), float64(sent.Packets-1)))
	}
	return uint64(max(math.Round(packets), float64(sent.Packets+1)))
}
