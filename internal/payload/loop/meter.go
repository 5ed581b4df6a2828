package loop

import (
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Meter measures how fast a format's counts rise, by the captured times. It looks only
// at the packets that bring a new highest count, so bursts within a step do not mislead it.
type Meter struct {
	format    stream.Format
	frameBits uint8
	tracks    []*track
	byKey     map[check.Key]*track
	topFrames map[stream.Identity]uint64
	latest    *track
	bytes     uint64 // of all payloads so far
}

// A track follows one substream.
type track struct {
	key     check.Key
	ordinal bool
	origin  int64 // the time of its first packet, in Unix ns
	bits    uint8

	lowest, highest uint64 // counts
	stride          uint64 // divides every rise
	rises           int
	// The first count may have begun before the capture did, so the line leaves it out.
	first, second, last point
	line                line
	// firstPackets had the first count, and lastPackets the highest.
	firstPackets, lastPackets int
	// Ordinals rise within a burst too. These are the first and last points after the longest pauses.
	firstBurst, lastBurst point
	longestPause          float64
	period                periodFit // if the count has frames whose rate is not stated
}

func NewMeter(format stream.Format) *Meter {
	return &Meter{format: format, frameBits: format.Numbering().FrameBits, byKey: map[check.Key]*track{}, topFrames: map[stream.Identity]uint64{}}
}

func (m *Meter) Observe(d *pcap.Datagram) {
	bytes := m.bytes
	m.bytes += uint64(len(d.Payload))
	h, ok := m.format.ReadTime(d.Payload)
	if !ok {
		return
	}
	key, t := check.KeyOf(d, &h), m.latest
	if t == nil || t.key != key {
		t = m.byKey[key]
	}
	var now int64
	if !d.Time.IsZero() {
		now = d.Time.UnixNano()
	}
	if frame := stream.LowBits(h.Count, m.frameBits); m.frameBits != 0 && h.Rate.Frames == 0 && frame > m.topFrames[h.ID] {
		m.topFrames[h.ID] = frame
	}
	if t == nil {
		if len(m.tracks) < check.MaxSubstreams {
			t = &track{key: key, ordinal: h.Ordinal, origin: now, bits: h.Bits, lowest: h.Count, highest: h.Count,
				first: point{bytes: bytes}, lastPackets: 1}
			m.byKey[key], m.tracks = t, append(m.tracks, t)
		}
		return
	}
	m.latest = t
	rise := m.rise(t, &h)
	if wild := t.rises > 0 && uint64(rise)>>20 > t.stride; rise <= 0 || wild {
		t.lastPackets++
		return
	}
	pause := float64(now-t.origin) - t.last.nanoseconds
	t.highest, t.stride = h.Count, stream.GCD(uint64(rise), t.stride)
	t.last = point{t.last.counts + float64(rise), float64(now - t.origin), bytes}
	t.rises++
	if t.rises == 1 {
		t.second, t.firstPackets = t.last, t.lastPackets
	}
	t.line.add(t.last)
	t.lastPackets = 1
	if m.frameBits != 0 && h.Rate.Frames == 0 {
		t.period.add(h.Count>>m.frameBits, stream.LowBits(h.Count, m.frameBits), t.last.nanoseconds)
	}
	if t.ordinal {
		t.notePause(pause)
	}
}

// notePause is given the ns before the last point.
func (t *track) notePause(pause float64) {
	if pause > 2*t.longestPause {
		t.firstBurst = t.last
	}
	t.longestPause = max(t.longestPause, pause)
	if 2*pause >= t.longestPause {
		t.lastBurst = t.last
	}
}

// rise is how far a count lies above the track's highest, in frames where it has those.
func (m *Meter) rise(t *track, h *stream.Header) int64 {
	if m.frameBits == 0 {
		return stream.Difference(h.Count, t.highest, h.Bits)
	}
	frame, before := stream.LowBits(h.Count, m.frameBits), stream.LowBits(t.highest, m.frameBits)
	periods := stream.Difference(h.Count>>m.frameBits, t.highest>>m.frameBits, h.Bits-m.frameBits) / int64(max(h.Rate.Seconds, 1))
	if periods == 0 {
		return int64(frame) - int64(before)
	}
	return periods*int64(max(h.Rate.Frames, m.topFrames[h.ID]+1)) + int64(frame) - int64(before)
}

// needsFirst reports whether there are only two points, and the first began a whole step.
func (t *track) needsFirst() bool { return t.rises == 1 && t.firstPackets >= t.lastPackets }

func (t *track) fit() line {
	l := t.line
	meanPause := t.last.nanoseconds / float64(t.rises)
	if t.lastBurst != t.firstBurst && t.longestPause > 4*meanPause {
		l = line{}
		l.add(t.firstBurst)
		l.add(t.lastBurst)
	} else if t.needsFirst() {
		l.add(t.first)
	}
	return l
}

// A measure is a track's line, with its counts in units of some amount.
type measure struct {
	line
	track  *track
	amount float64
}

// measures also gives the one that has most points.
func (m *Meter) measures(amount func(key check.Key, ordinal bool) uint64) (all []measure, best measure) {
	for _, t := range m.tracks {
		l, n := t.fit(), float64(amount(t.key, t.ordinal))
		if n == 0 || l.products <= 0 {
			continue
		}
		l.squares, l.products = l.squares/(n*n), l.products/n
		all = append(all, measure{l, t, n})
		if l.points > best.points {
			best = all[len(all)-1]
		}
	}
	return all, best
}

// Time measures how many ns an amount of counts takes, or returns 0 if the capture does
// not show that. The amount may differ from one substream to the next, and 0 leaves one
// out. Those that agree roughly with the best known one are fitted together.
func (m *Meter) Time(amount func(key check.Key, ordinal bool) uint64) float64 {
	all, best := m.measures(amount)
	var together line
	for _, l := range all {
		if math.Abs(l.slope()/best.slope()-1) < 0.2 {
			together.squares += l.squares
			together.products += l.products
		}
	}
	if together.squares == 0 {
		return 0
	}
	return together.slope()
}

// PassTime is Time for what a pass adds to sources that are taken to tick together. It fails
// if two of them drift apart by more than stalls and jitter could explain.
func (m *Meter) PassTime(amount func(key check.Key, ordinal bool) uint64) (float64, error) {
	all, best := m.measures(amount)
	for _, l := range all {
		covered := min(l.track.last.counts/l.amount, best.track.last.counts/best.amount) // in passes
		drift := math.Abs(l.slope()-best.slope()) * covered
		twoSteps := 2 * best.slope() * float64(best.track.stride) / best.amount
		ratio := l.slope() / best.slope()
		if l.points >= fewestPoints && math.Abs(ratio-1) > 0.01 && drift > twoSteps+20*(l.scatter()+best.scatter()) {
			return 0, fmt.Errorf("%s counts %.3g times as fast as %s, so they cannot share a pass; "+
				"give each a rule of its own with src= or dst=, or pick one with --match",
				check.FlowName(best.track.key.Flow), ratio, check.FlowName(l.track.key.Flow))
		}
	}
	return m.Time(amount), nil
}

// TimeOfCount measures the ns of one count in one substream, or returns 0. It also gives
// the standard error, as a share of that.
func (m *Meter) TimeOfCount(key check.Key) (nanoseconds, spread float64) {
	t := m.byKey[key]
	if t == nil || t.fit().products <= 0 {
		return 0, 0
	}
	l := t.fit()
	return l.slope(), l.scatter() / math.Sqrt(l.squares) / l.slope()
}

// framesAbove gives the frames in a period, if a substream's times show more than a rate has. It is else 0.
func (m *Meter) framesAbove(key check.Key, rate stream.FrameRate) float64 {
	t := m.byKey[key]
	if t == nil {
		return 0
	}
	frames, doubt, known := t.period.frames(rate.Seconds)
	if !known || frames-doubt < float64(rate.Frames)+0.5 {
		return 0
	}
	return frames
}

// longest is the track of time, and not of ordinals, that has most rises. It may be nil.
func (m *Meter) longest() (best *track) {
	for _, t := range m.tracks {
		if !t.ordinal && (best == nil || t.rises > best.rises) {
			best = t
		}
	}
	return best
}

// Seconds is how long all payloads take at the rate of the whole steps among them, or 0.
func (m *Meter) Seconds() float64 {
	t := m.longest()
	if t == nil || t.rises < 2 && !t.needsFirst() {
		return 0
	}
	from := t.second
	if t.rises == 1 {
		from = t.first
	}
	return max(t.last.nanoseconds-from.nanoseconds, 0) / 1e9 * float64(m.bytes) / float64(t.last.bytes-from.bytes)
}

// Timestamps gives the lowest and highest counts of time, and the step between them.
func (m *Meter) Timestamps() (first, last, step uint64) {
	best := m.longest()
	if best == nil {
		return 0, 0, 0
	}
	first, last = best.lowest, best.highest
	var sources, common uint64
	for _, t := range m.tracks {
		if t.ordinal {
			continue
		}
		if stream.Difference(t.lowest, first, t.bits) < 0 {
			first = t.lowest
		}
		if stream.Difference(t.highest, last, t.bits) > 0 {
			last = t.highest
		}
		sources, common = sources+1, stream.GCD(stream.GCD(common, t.stride), stream.Magnitude(stream.Difference(t.lowest, best.lowest, t.bits)))
	}
	return first, last, dealtStep(best.stride, common, sources)
}

// dealtStep is the step of a stream whose sources may take its timestamps in turn. It is
// the common factor of all timestamps, if there are enough sources to fill one's stride.
func dealtStep(stride, common, sources uint64) uint64 {
	if common != 0 && stride/common <= sources {
		return common
	}
	return stride
}
