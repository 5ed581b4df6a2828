package raw

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	// MaxFrame is the longest payload that UDP's length field allows.
	MaxFrame = 65527
	// witnesses is how many frames in a row must fit a size that no header states.
	witnesses = 4
)

// A cutter finds where a recording's datagrams end. Without a format, they all have its size.
type cutter struct {
	format stream.Format
	traits *stream.Traits
	size   int // of a frame, unless the format has a FrameLength; 0 until it is found
	group  int // frames in a datagram
	// longest is the longest frame so far. Less than that at the end is a frame that was cut.
	longest int
	latest  int  // the length that the last frame stated
	live    bool // as in Haste
}

func newCutter(format stream.Format) cutter {
	traits := format.Traits()
	return cutter{format: format, traits: &traits, group: max(traits.FramesPerDatagram, 1)}
}

// cut gives the length of the datagram with which data begins. That is 0, with no error, if data is too short.
func (c *cutter) cut(data []byte, atEnd bool) (int, error) {
	whole := c.size * c.group
	switch {
	case whole > 0 && whole <= len(data) && (c.format == nil || c.format.Recognises(data[:whole])):
		return whole, nil
	case c.format == nil || len(data) == 0:
		return 0, nil
	case c.traits.FrameLength != nil:
		return c.cutAsStated(data, atEnd)
	case whole > len(data) && !atEnd:
		return 0, nil
	}
	for length := min(whole, len(data)-len(data)%max(c.size, 1)); length > 0; length -= c.size {
		if c.format.Recognises(data[:length]) {
			return length, nil
		}
	}
	if len(data) < c.longest {
		return 0, nil
	}
	if size := c.findSize(data, atEnd); size != 0 && size != c.size {
		c.size, c.longest = size, size
		c.group = min(c.group, MaxFrame/size)
		return c.cut(data, atEnd)
	}
	if !atEnd && len(data) < witnesses*MaxFrame {
		return 0, nil
	}
	return 0, c.lost()
}

func (c *cutter) lost() error { return fmt.Errorf("no %s frame begins there", c.format) }

func (c *cutter) cutAsStated(data []byte, atEnd bool) (int, error) {
	length := c.latest
	if length == 0 || length > len(data) || c.traits.FrameLength(data[:length]) != length {
		length = c.traits.FrameLength(data)
		if c.traits.LayoutsCompete && !atEnd && !c.isSettled(data, length) {
			return 0, nil
		}
	}
	switch {
	case length > 0 && length <= min(len(data), MaxFrame) && c.format.Recognises(data[:length]):
		c.longest, c.latest = max(c.longest, length), length
		return length, nil
	case len(data) >= MaxFrame:
	case !atEnd || len(data) < c.longest:
		return 0, nil
	case c.longest > 0:
		// Some formats tell a length only if the whole frame is there.
		padded := append(data[:len(data):len(data)], make([]byte, MaxFrame-len(data))...)
		if length := c.traits.FrameLength(padded); length > len(data) && length <= MaxFrame {
			return 0, nil
		}
	}
	return 0, c.lost()
}

// isSettled reports whether there is enough data to believe the length of its first frame.
func (c *cutter) isSettled(data []byte, length int) bool {
	nextAgrees := length > 0 && length < len(data) && c.traits.FrameLength(data[length:]) == length
	return c.live && nextAgrees || len(data) >= 2*MaxFrame
}

// findSize gives the least size at which data begins with frames, or 0.
func (c *cutter) findSize(data []byte, atEnd bool) int {
	most := len(data) / witnesses
	if atEnd {
		most = len(data)
	}
	for size := 1; size <= min(most, MaxFrame); size++ {
		if c.format.Recognises(data[:size]) && c.repeats(data, size) {
			return size
		}
	}
	return 0
}

// repeats reports whether the first frame of data is followed by others of its size, as far as data goes.
func (c *cutter) repeats(data []byte, size int) bool {
	if size == len(data) {
		return true
	}
	// Some formats are recognised at one length only. For the others, only the next frame shows where one ends.
	pinned := !c.fitsLonger(data, size)
	if pinned && c.group == 1 {
		return c.size == 0 || len(data) < 2*size || c.format.Recognises(data[size:2*size])
	}
	if len(data) < 2*size {
		return pinned || c.format.Recognises(data[size:])
	}
	for at := size; at+size <= len(data) && at < witnesses*size; at += size {
		previous, next := data[at-size:at], data[at:at+size]
		if !c.format.Recognises(next) || c.traits.Follows != nil && !c.traits.Follows(previous, next) {
			return false
		}
	}
	return true
}

// fitsLonger reports whether the first frame could have up to twice that size. One of equal blocks fits only some sizes.
func (c *cutter) fitsLonger(data []byte, size int) bool {
	for longer := size + 1; longer <= min(2*size, len(data)); longer++ {
		if c.format.Recognises(data[:longer]) {
			return true
		}
	}
	return false
}

// proves reports whether the start of a file is frames of the format, beyond chance.
func (c cutter) proves(start []byte) bool {
	const enough = 8
	var previous []byte
	for range enough {
		length, _ := c.cut(start, true)
		if length == 0 {
			return false
		}
		frame := start[:length]
		follows := previous != nil && c.traits.Follows != nil && c.traits.Follows(previous, frame)
		if follows || c.traits.HasMagic && previous != nil {
			return true
		}
		previous, start = frame, start[length:]
	}
	return true
}
