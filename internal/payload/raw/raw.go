// Package raw reads recordings that are frames laid end to end, with no capture around them.
// It finds where each datagram ends and when it was sent, by the traits of any format.
package raw

import (
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// CanCut reports whether a format's frames can be told from other bytes.
func CanCut(format stream.Format) bool {
	traits := format.Traits()
	return traits.HasMagic || traits.Follows != nil || traits.FrameLength != nil
}

// Identify gives the text of the first rule whose frames a file begins with, or "".
func Identify(rules []stream.Rule, start []byte) string {
	for _, rule := range rules {
		if CanCut(rule.Format) && newCutter(rule.Format).proves(start) {
			return rule.Text
		}
	}
	return ""
}

// FirstLength gives the length of the first datagram in a merged payload, or all of it if that does not parse.
func FirstLength(format stream.Format) func(payload []byte) int {
	if splitter, splits := format.(stream.Splitter); splits {
		return splitter.FirstLength
	}
	fresh := newCutter(format)
	if search := fresh.traits.SearchFirstLength; search != nil {
		return search
	}
	return func(payload []byte) int {
		c := fresh
		if length, _ := c.cut(payload, true); length > 0 {
			return length
		}
		return len(payload)
	}
}

// Haste says what a framer need not wait for, when its frames are still being made.
type Haste struct {
	Live    bool // the first layout that two frames agree on is taken, though more data could show a better one
	Untimed bool // the datagrams get no times, which may depend on much later frames
}

// ByFormat reads frames of a format that CanCut.
func ByFormat(format stream.Format, haste Haste) func(start time.Time) pcap.Framer {
	return haste.framers(newCutter(format), []stream.Format{format})
}

// BySize reads frames of one size, whatever they hold. Their times are those of the first format that fits the first frame.
func BySize(size int, formats []stream.Format, haste Haste) func(start time.Time) pcap.Framer {
	return haste.framers(cutter{size: size, group: 1}, formats)
}

func (h Haste) framers(fresh cutter, clocks []stream.Format) func(start time.Time) pcap.Framer {
	fresh.live = h.Live
	if h.Untimed {
		clocks = nil
	}
	return func(start time.Time) pcap.Framer { return &framer{cutter: fresh, candidates: clocks, start: start} }
}

// A framer cuts one file. It looks ahead where the time of a datagram depends on later ones.
type framer struct {
	cutter     cutter
	candidates []stream.Format // for the clock; nil once that is chosen
	clock      *clock          // nil if the frames have no times
	timeline   timeline
	remark     string

	start   time.Time // of the first datagram, unless the times are dates
	shift   int64     // from the timeline's ns to Unix ns
	shifted bool
}

func (f *framer) Format() string {
	if f.cutter.format == nil {
		return ""
	}
	return f.cutter.format.String()
}

func (f *framer) Remark() string { return f.remark }

func (f *framer) Next(data []byte, atEnd bool) (int, time.Time, error) {
	if f.candidates != nil && !f.prepare(data, atEnd) {
		return 0, time.Time{}, nil
	}
	if f.clock == nil {
		length, err := f.cutter.cut(data, atEnd)
		return length, time.Time{}, err
	}
	line := &f.timeline
	for !line.hasReady() {
		ahead := data[line.queuedBytes():]
		length, err := f.cutter.cut(ahead, atEnd)
		switch {
		case length > 0:
			var at stream.Instant
			stated := f.clock.read(ahead[:length], &at)
			if stated && line.takesAtOnce(length, &at) {
				return length, f.timeAt(line.anchorTime), nil
			}
			line.add(length, &at, stated)
		case line.queuedBytes() == 0 || err == nil && !atEnd:
			return 0, time.Time{}, err
		default:
			line.flush()
		}
	}
	next := line.pop()
	if !next.timed {
		return next.length, time.Time{}, nil
	}
	return next.length, f.timeAt(next.time), nil
}

func (f *framer) timeAt(nanoseconds int64) time.Time {
	if !f.shifted && !f.timeline.anchor.Dated {
		if f.start.IsZero() {
			return f.start
		}
		f.shift, f.shifted = f.start.UnixNano()-nanoseconds, true
	}
	return time.Unix(0, nanoseconds+f.shift)
}

// prepare chooses the clock. It returns false if it needs more data for that.
func (f *framer) prepare(data []byte, atEnd bool) bool {
	if f.clock == nil {
		length, err := f.cutter.cut(data, atEnd)
		if length == 0 {
			return err != nil
		}
		f.clock = findClock(f.candidates, data[:length])
	}
	if f.clock != nil && f.clock.lacksRate() {
		if !f.clock.learnRate(f.cutter, data, atEnd) {
			return false
		}
		if f.clock.lacksRate() {
			f.remark = fmt.Sprintf("has no times, as its frame rate is neither stated nor shown by the end of a second; give --split %s",
				f.clock.numbering.RateOption)
			f.clock = nil
		}
	}
	f.candidates = nil
	return true
}
