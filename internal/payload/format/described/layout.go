package described

import (
	"math/big"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A layout is one kind of a format's packets.
type layout struct {
	least         int // bytes, which hold all its fields
	shift         int // bytes before the format's own header
	constants     []constant
	header        stated
	checksLength  bool
	longestHeader uint64
	length        stated
	anyLength     bool // a datagram need not have the length that it states
	// Blocks that fill the payload are so many, leave so many bytes outside, and have fields that reach so far.
	blocks, outside, blockReach int

	identities []identity
	count      *dial // the counter, or else the time
	// plainSeconds are those of a plain count that has frames.
	plainSeconds field
	countBits    uint8
	time         *dial // may be nil
	serial       field
	crc          *crc // may be nil

	rateAt             field // picks one of the rates
	rates              []*big.Rat
	cycles             []cycle // one for each
	period             stated
	halfYears, invalid field
	epochs             []int64 // in Unix seconds
	jitters            bool
	step               uint64 // of the count, from one packet to the next; 0 to learn it
}

type constant struct {
	field
	ranges      [][2]uint64
	least, span uint64 // of the first
}

type identity struct {
	field
	name, kind string
	word       int   // of a stream.Identity
	place      uint8 // its lowest bit there
}

// The words of an identity. The highest 16 bits of the second hold the layout's shift.
const (
	clockWord, groupWord = 2, 3
	shiftPlace           = 48
)

func (c constant) prepared() constant {
	if len(c.ranges) > 0 {
		c.least, c.span = c.ranges[0][0], c.ranges[0][1]-c.ranges[0][0]
	}
	return c
}

func (c *constant) allows(value uint64) bool {
	if value-c.least <= c.span {
		return true
	}
	for _, r := range c.ranges[1:] {
		if r[0] <= value && value <= r[1] {
			return true
		}
	}
	return false
}

func (l *layout) fits(payload []byte) bool {
	if len(payload) < l.least {
		return false
	}
	for i := range l.constants {
		if c := &l.constants[i]; !c.allows(c.get(payload)) {
			return false
		}
	}
	if l.checksLength {
		length := l.length.of(payload)
		if length != uint64(len(payload)-l.shift) || length <= l.longestHeader && l.lengthOf(payload) == 0 {
			return false
		}
	}
	if l.blocks == 0 {
		return true
	}
	inside := len(payload) - l.outside
	return inside > 0 && inside%l.blocks == 0 && l.blockReach+inside-inside/l.blocks <= len(payload)
}

// lengthOf is 0 for a length that leaves no room for data.
func (l *layout) lengthOf(payload []byte) int {
	length := l.length.of(payload)
	if length > 1<<30 || length <= l.longestHeader && !l.anyLength && l.length.exists() && length <= l.header.of(payload) {
		return 0
	}
	return l.shift + int(length)
}

// frameLength is that of the frame with which data begins, or 0.
func (l *layout) frameLength(data []byte) int {
	if len(data) < l.least {
		return 0
	}
	for i := range l.constants {
		if c := &l.constants[i]; c.Offset >= 0 && !c.allows(c.get(data)) {
			return 0
		}
	}
	return l.lengthOf(data)
}

func (l *layout) hasMagic() bool {
	const enough = 32 // bits
	var sum uint8
	for _, c := range l.constants {
		if c.ranges[0][0] == c.ranges[0][1] && c.ranges[0][0] != 0 {
			sum = min(sum+c.bits(), enough)
		}
	}
	return sum == enough
}

func (l *layout) identify(payload []byte, h *stream.Header) {
	var words [4]uint64
	for i := range l.identities {
		id := &l.identities[i]
		words[id.word&3] |= id.get(payload) << (id.place & 63)
	}
	h.ID = stream.Identity{words[0], words[1] | uint64(l.shift)<<shiftPlace, words[clockWord]}
	h.Group, h.Anonymous = uint16(words[groupWord]), len(l.identities) == 0
}

// timeIsCount reports whether the count is the time, to the tick.
func (l *layout) timeIsCount() bool { return l.count == l.time && !l.jitters }

func find(layouts []*layout, payload []byte) *layout {
	for _, l := range layouts {
		if l.fits(payload) {
			return l
		}
	}
	return nil
}
