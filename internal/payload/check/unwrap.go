package check

import (
	"math"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	// stepWorth is the counts in a jittering time's first step. It leaves room for that to have been up to 16 steps.
	stepWorth = 720720
	// settlingSteps is how many may show a shorter step.
	settlingSteps = 8
)

// An Unwrapper gives an even count of 64 bits to packets whose own wraps at any number, or jitters.
type Unwrapper struct {
	wrap    uint64
	jitters bool
	sources map[unwrapKey]*unwrapped
	latest  *unwrapped
}

// An unwrapKey has addresses only for a source that nothing else names.
type unwrapKey struct {
	id  stream.Identity
	src netip.Addr
	dst netip.AddrPort
}

type unwrapped struct {
	key        unwrapKey
	own, count uint64 // of its latest packet
	// So many ticks have made so many steps, each of which is worth so many counts.
	ticks, steps float64
	worth, seen  int64
}

// NewUnwrapper returns nil for a format that needs none.
func NewUnwrapper(n stream.Numbering) *Unwrapper {
	if n.Wrap == 0 && !n.Jitters {
		return nil
	}
	return &Unwrapper{wrap: n.Wrap, jitters: n.Jitters, sources: map[unwrapKey]*unwrapped{}}
}

// Unwrap changes a header's count. It takes packets in their order.
func (u *Unwrapper) Unwrap(d *pcap.Datagram, h *stream.Header) {
	key, s := unwrapKey{id: h.ID}, u.latest
	if h.Anonymous {
		key.src, key.dst = d.Src.Addr(), d.Dst
	}
	if s == nil || s.key != key {
		s = u.sources[key]
	}
	if s == nil {
		s = &unwrapped{key: key, own: h.Count, count: h.Count, worth: stepWorth}
		if u.jitters {
			s.count = 0
		} else if u.latest != nil {
			s.own, s.count = u.latest.own, u.latest.count
		}
		if len(u.sources) < MaxSubstreams {
			u.sources[key] = s
		}
	}
	rise := stream.Difference(h.Count, s.own, h.Bits)
	if wrap := int64(u.wrap); wrap != 0 && (rise > wrap/2 || rise < -wrap/2) {
		rise = (rise%wrap+wrap+wrap/2)%wrap - wrap/2
	}
	if u.jitters && rise != 0 {
		rise = s.inSteps(float64(rise))
	}
	s.own, s.count, u.latest = h.Count, s.count+uint64(rise), s
	h.Count, h.Bits = s.count, 64
}

// inSteps gives the counts in a rise of so many ticks.
func (s *unwrapped) inSteps(rise float64) int64 {
	s.seen++
	if s.seen == 1 {
		s.ticks, s.steps = math.Abs(rise), 1
	}
	for parts := 1.0; parts <= 16 && s.seen <= settlingSteps; parts++ {
		steps := rise * s.steps * parts / s.ticks
		if whole := math.Round(steps); whole != 0 && math.Abs(steps-whole) < 0.2 && s.worth%int64(parts) == 0 {
			s.steps, s.worth = s.steps*parts, s.worth/int64(parts)
			break
		}
	}
	steps := math.Round(rise * s.steps / s.ticks)
	if steps > 0 && steps <= 16 {
		s.ticks, s.steps = s.ticks+rise, s.steps+steps
	}
	return int64(steps) * s.worth
}
