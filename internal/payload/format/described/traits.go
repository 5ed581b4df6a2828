package described

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// mostMerged is how many datagrams Linux's offloads put in one record.
const mostMerged = 128

// Traits implements stream.Format.
func (f *Format) Traits() stream.Traits {
	t := stream.Traits{HasMagic: f.hasMagic, HeaderSize: f.headerSize, Describe: f.describe, TimeOf: f.timeOf,
		SecondsAndTicks: f.secondsAndTicks}
	for i, id := range f.layouts[0].identities {
		t.SourceFields = append(t.SourceFields, f.sourceField(i, id))
	}
	if slices.ContainsFunc(f.layouts, func(l *layout) bool { return l.serial.exists() }) {
		t.SerialField = func(payload []byte) (stream.Field, bool) {
			if l := find(f.layouts, payload); l != nil {
				return l.serial.in(len(payload)).Field, l.serial.exists()
			}
			return stream.Field{}, false
		}
	}
	if !slices.ContainsFunc(f.layouts, func(l *layout) bool { return !l.length.isKnown() }) {
		t.FrameLength, t.LayoutsCompete = f.frameLength, !f.hasMagic && len(f.layouts) > 1
	}
	if !f.hasMagic && f.layouts[0].length.exists() {
		t.SplitName = f.rule
	}
	if slices.ContainsFunc(f.layouts, func(l *layout) bool { return l.crc != nil }) {
		t.Checksum = f.checksumOf
	}
	if !f.hasMagic {
		t.Follows = f.follows
	}
	return t
}

func (f *Format) sourceField(i int, id identity) stream.SourceField {
	locate := func(payload []byte) (stream.Field, bool) {
		if l := find(f.layouts, payload); l != nil {
			return l.identities[i].in(len(payload)).Field, true
		}
		return stream.Field{}, false
	}
	source := stream.SourceField{Name: id.name, NamesHost: id.kind == "host", Find: locate}
	if hook := f.Follow[id.name]; hook != nil {
		source.Follow = func(payload []byte, change uint64) { hook(payload[find(f.layouts, payload).shift:], change) }
	}
	return source
}

func (f *Format) checksumOf(payload []byte) (mend func(payload []byte)) {
	if l := find(f.layouts, payload); l != nil && l.crc.isRight(payload) {
		return l.crc.write
	}
	return nil
}

func (f *Format) secondsAndTicks(payload []byte) (seconds, ticks uint64, ok bool) {
	l := find(f.layouts, payload)
	if l == nil || l.count.framed || !l.count.hasSeconds() || l.count.ticks.wrap != 0 {
		return 0, 0, false
	}
	d := l.count
	return d.seconds(payload), d.ticks.decode(d.ticks.get(payload)), true
}

func (f *Format) headerSize(payload []byte) int {
	if l := find(f.layouts, payload); l != nil {
		return min(l.shift+int(l.header.of(payload)), len(payload))
	}
	return 0
}

func (f *Format) describe(payload []byte, details *stream.Details) {
	l := find(f.layouts, payload)
	if f.Samples != nil {
		details.SamplesPerCount = f.Samples(payload[l.shift:])
	}
	details.HasTimestamps = l.timeIsCount() && !l.count.framed && l.countWrap() == 0
}

// follows reports whether two payloads are of one layout, and near each other in their counts.
func (f *Format) follows(previous, next []byte) bool {
	a, _ := f.Read(previous)
	b, _ := f.Read(next)
	l := find(f.layouts, next)
	if a.Start != b.Start || a.ID == b.ID && a.Count == b.Count || f.Follows != nil && !f.Follows(previous[a.Start:], next[b.Start:]) {
		return false
	}
	if frameBits := l.frameBits(); frameBits != 0 {
		return stream.Magnitude(int64(b.Count>>frameBits-a.Count>>frameBits)) <= 1
	}
	return stream.Magnitude(stream.Difference(b.Count, a.Count, b.Bits)) <= max(l.step*mostMerged, 1<<(b.Bits/2))
}

func (f *Format) frameLength(data []byte) (length int) {
	for _, l := range f.layouts {
		// Without a magic number, another layout may fit by chance. The next frame shows the right one.
		switch own := l.frameLength(data); {
		case own == 0 || own > stream.MaxPayload:
		case f.hasMagic || own == len(data) || own < len(data) && l.frameLength(data[own:]) == own:
			return own
		case length == 0:
			length = own
		}
	}
	return length
}

// FirstLength implements stream.Splitter.
func (f *Format) FirstLength(payload []byte) int {
	for i := 0; i < len(f.layouts) && len(payload) >= 2*f.shortest; i++ {
		l := f.layouts[i]
		if !l.length.isKnown() {
			if f.hasMagic && l.fits(payload) {
				return l.dividingLength(payload)
			}
			continue
		}
		length := l.frameLength(payload)
		if length < l.least || length >= len(payload) {
			continue
		}
		next := payload[length:]
		if f.hasMagic && l.frameLength(next) != 0 {
			return length
		}
		if l.frameLength(next) == length && l.halfYears.get(payload) == l.halfYears.get(next) && !isFiller(payload[l.shift:]) &&
			!f.Recognises(payload) {
			return length
		}
	}
	return len(payload)
}

func isFiller(frame []byte) bool { return len(frame) >= 16 && bytes.Equal(frame[:8], frame[8:16]) }

// dividingLength tries each size that divides a payload whose header states none.
func (l *layout) dividingLength(payload []byte) int {
	for parts := min(len(payload)/l.least, mostMerged); parts > 1; parts-- {
		if size := len(payload) / parts; size*parts == len(payload) && l.fits(payload[size:]) {
			return size
		}
	}
	return len(payload)
}

// CountsApartFromTime reports whether the count is a counter. TimeOf then gives each packet's own time.
func (f *Format) CountsApartFromTime() bool { return f.layouts[0].count != f.layouts[0].time }

func (f *Format) timeOf(payload []byte) (at stream.Instant, ok bool) {
	l := find(f.layouts, payload)
	if l == nil || f.timeStays || l.invalid.get(payload) != 0 {
		return at, false
	}
	d, c := l.time, f.timeCycle(l, payload)
	if !d.framed && c.ticks == 0 {
		return at, false
	}
	r := d.read(payload, c)
	if at.Wrap = time.Duration(d.wrap) * time.Second; !d.framed {
		at.Nanoseconds = c.nanoseconds(r.ticks)
	}
	if !d.hasSeconds() && d.ticks.bits() < 64 {
		at.Wrap = time.Duration(c.nanoseconds(cmp.Or(d.ticks.wrap, d.ticks.mask+1)))
	}
	if at.Dated = l.epochs != nil && at.Wrap == 0 && f.timeOption == ""; at.Dated {
		r.seconds += uint64(halfYearsAfter(l.epochs[0], l.halfYears.get(payload)))
	}
	at.Nanoseconds += int64(r.seconds) * 1e9
	return at, true
}

// nanoseconds is 0 if they do not fit.
func (c cycle) nanoseconds(ticks uint64) int64 {
	high, low := bits.Mul64(ticks, min(c.seconds, 1<<32)*1e9)
	if high >= c.ticks/2 && high > 0 {
		return 0
	}
	whole, _ := bits.Div64(high, low, c.ticks)
	return int64(whole)
}

// halfYearsAfter takes and gives Unix seconds.
func halfYearsAfter(epoch int64, halves uint64) int64 {
	if halves == 0 {
		return epoch
	}
	return time.Unix(epoch, 0).UTC().AddDate(0, 6*int(halves), 0).Unix()
}
