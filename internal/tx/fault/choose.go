package fault

import "github.com/udpreplay/udpreplay/internal/base/splitmix"

// draws is how many values a random draw can have.
const draws = 1 << 53

// A Chooser says what the rules do to each packet.
type Chooser []seededRule

type seededRule struct {
	*Rule
	target    uint32 // its bit in a packet's targets, or 0 if it aims at all
	threshold uint64
	seed      uint64
}

// NewChooser gives each rule draws of its own. Those by which the feed was marked come first.
func NewChooser(rules []*Rule, seed uint64) (chooser Chooser) {
	for i := range rules {
		r := seededRule{Rule: rules[i], threshold: uint64(rules[i].Share * draws), seed: splitmix.Mix(splitmix.Mix(seed+1) ^ uint64(i+1))}
		if r.Target != "" && r.Samples == nil {
			r.target = 1 << i
		}
		chooser = append(chooser, r)
	}
	return chooser
}

// A Choice is what is done to one packet.
type Choice struct {
	Action Action // never Delay or Skew
	Steps  int32  // of skew
	Delay  int64  // in ns
	random uint64 // picks the bit or the length of a corruption
}

// Choose depends only on the seed, and on the packet's number in the run, its due time in
// ns and its marks. So all threads, shards and back ends agree.
func (c Chooser) Choose(number uint64, due int64, targets, sample uint32) Choice {
	choice := Choice{Action: None}
	for i := range c {
		r := &c[i]
		if targets&r.target != r.target || r.Samples != nil && !r.Samples[sample] || r.Timed && !r.AppliesAt(due) {
			continue
		}
		switch draw := splitmix.At(r.seed, number); {
		case draw>>11 >= r.threshold:
		case r.Action == Delay:
			choice.Delay += int64(r.Delay) + int64(splitmix.Mix(draw)%uint64(r.Jitter+1))
		case r.Action == Skew:
			choice.Steps += r.Steps
		case r.Action < choice.Action:
			choice.Action, choice.random = r.Action, splitmix.Mix(draw)
		}
	}
	return choice
}

// Corrupts reports whether the choice is a corruption, and a payload of that size, with a
// header of that size, has bytes for it.
func (c Choice) Corrupts(size, header int) bool {
	switch c.Action {
	case CorruptHeader:
		return header > 0
	case CorruptPayload:
		return size > header
	}
	return c.Action == Truncate && size > 1
}

// Length is what the corruption leaves of a payload of that size.
func (c Choice) Length(size int) int {
	if c.Action != Truncate {
		return size
	}
	return 1 + int(c.random%uint64(size-1))
}

// FlipBit inverts one bit, if that is what the corruption does.
func (c Choice) FlipBit(payload []byte, header int) {
	switch c.Action {
	case CorruptHeader:
		payload = payload[:header]
	case CorruptPayload:
		payload = payload[header:]
	default:
		return
	}
	payload[c.random>>3%uint64(len(payload))] ^= 1 << (c.random & 7)
}
