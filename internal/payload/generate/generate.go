// Package generate makes the datagrams of a stream from its description. It does no
// I/O, and knows no format by name: package format has a Generator for each.
package generate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/pcap"
)

// Start is the time of step 0. It is fixed, so that a description always gives the same bytes.
var Start = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

// Senders take their addresses from the ranges that are set aside for benchmarks.
var (
	firstHost4 = netip.MustParseAddr("198.18.0.1")
	firstHost6 = netip.MustParseAddr("2001:2::1")
)

const sourcePort = 7148

// A Generator makes one kind of stream.
type Generator struct {
	Name     string
	Defaults map[string]string // of each parameter that it takes
	Plan     func(*Description) Plan
}

// A Plan is a stream that repeats in steps of time.
type Plan struct {
	Step             *big.Rat // in seconds
	FirstStep, Steps uint64
	Packets          uint64 // in each step
	Bytes            uint64 // of payload in each step
	Largest          uint64 // payload
	Sources          uint64 // that --advance will have to follow
	Rule             string // for --advance, to play it live

	Coding Coding
	// Each step has Samples of every series, at SampleRate.
	SampleRate *big.Rat
	Samples    uint64
	Shape      []Axis // the antennas, and then the series that each has
	Band       *Band  // nil unless the series are channels at known frequencies

	// Opening, if there is one, gives the packet that a group gets first.
	Opening func(group uint64) []byte
	// Append adds a step's packet to buffer, and says where it comes from and goes to.
	Append func(buffer []byte, step, packet uint64, samples *Samples) (payload []byte, host, group uint64)
}

// An Axis is one index of the samples.
type Axis struct {
	Name   string // a plural
	Length uint64
}

// Channelised is the shape of channels that have two polarisations.
func Channelised(name string, antennas, channels uint64) []Axis {
	return []Axis{{name, antennas}, {"channels", channels}, {"polarisations", 2}}
}

// series is how many each antenna has.
func (p *Plan) series() uint64 {
	count := uint64(1)
	for _, axis := range p.Shape[1:] {
		count *= axis.Length
	}
	return count
}

func (p *Plan) hasSpectra() bool { return p.Band != nil && p.Band.Spectra }

// A Stream is a Plan with its data and its destinations.
type Stream struct {
	Plan
	// Tones, in Hz, and Pulses, as periods in seconds, make whole cycles in the capture.
	Tones, Pulses []Rounded

	destinations []netip.AddrPort
	samples      *Samples
	file         *sampleFile // may be nil
}

// A Rounded is a value that was asked for, and the nearest that loops without a jump.
type Rounded struct{ Asked, Made float64 }

// New checks a description, in which Values has only what the user has set.
func New(g Generator, description Description, data Data, destinations []netip.AddrPort) (*Stream, error) {
	values := maps.Clone(g.Defaults)
	for _, name := range slices.Sorted(maps.Keys(description.Values)) {
		if _, takes := values[name]; !takes {
			return nil, fmt.Errorf("%s has no --%s", g.Name, name)
		}
		values[name] = description.Values[name]
	}
	d := &description
	d.Values, d.Groups = values, uint64(len(destinations))
	s := &Stream{Plan: g.Plan(d), destinations: destinations}
	if err := cmp.Or(d.err, data.validate()); err != nil {
		return nil, err
	}
	if data.File != "" {
		if err := s.readFrom(data.File, g, d); err != nil {
			return nil, err
		}
	}
	for _, dst := range destinations {
		most := uint64(frame.MaxPayload(dst.Addr()))
		d.Require(s.Largest <= most, "a packet would have %d bytes, and UDP carries at most %d", s.Largest, most)
	}
	d.Require(s.Sources <= check.MaxSubstreams, "that makes %d sources, and --advance follows at most %d: "+
		"make a part of the array for each run",
		s.Sources, check.MaxSubstreams)
	d.Require(s.TotalBytes() < 1<<60 && s.Seconds() < 1e9, "that is too long for a capture: ask for fewer steps, and loop it")
	if d.err != nil {
		return nil, d.err
	}
	var err error
	if s.samples, err = newSamples(&s.Plan, &data, s.file); err != nil {
		return nil, err
	}
	for _, t := range data.tones {
		s.Tones = append(s.Tones, Rounded{t.hertz, s.looping(t.hertz)})
	}
	for _, t := range data.pulses {
		s.Pulses = append(s.Pulses, Rounded{1 / t.hertz, 1 / s.looping(t.hertz)})
	}
	return s, nil
}

// readFrom opens a file of samples. It sets the stream's length, unless the description does.
func (s *Stream) readFrom(name string, g Generator, d *Description) (err error) {
	if s.file, err = openSamples(name); err != nil {
		return err
	}
	if d.Steps == 0 && d.Duration == 0 {
		d.Steps = max(s.file.times()/s.Samples, 1)
		s.Plan = g.Plan(d)
	}
	return s.file.check(&s.Plan)
}

// looping is the nearest frequency that makes whole cycles.
func (p *Plan) looping(hertz float64) float64 { return math.Round(hertz*p.Seconds()) / p.Seconds() }

// Clipped is how many values so far lay beyond the range of their bits.
func (s *Stream) Clipped() uint64 {
	if s.samples.mixer == nil {
		return 0
	}
	return s.samples.mixer.quantiser.clipped
}

// Seconds is how long the stream lasts.
func (p *Plan) Seconds() float64 {
	step, _ := p.Step.Float64()
	return step * float64(p.Steps)
}

// TotalBytes is the payload of all steps.
func (p *Plan) TotalBytes() float64 { return float64(p.Bytes) * float64(p.Steps) }

// Read yields the datagrams, spread evenly over the stream's time. It is called once.
func (s *Stream) Read(ctx context.Context, yield func(*pcap.Datagram) error) error {
	schedule := pace.NewExactSchedule(new(big.Rat).Mul(s.Step, loop.Fraction(1e9, s.Packets)))
	var d pcap.Datagram
	send := func(place uint64, payload []byte, host, group uint64) error {
		dst, src := s.destinations[group], firstHost4
		if dst.Addr().Is6() {
			src = firstHost6
		}
		d = pcap.Datagram{Time: Start.Add(time.Duration(schedule.Due(place))), Dst: dst, Payload: payload,
			Src: netip.AddrPortFrom(endpoint.Add(src, host), sourcePort)}
		return yield(&d)
	}
	for group := 0; s.Opening != nil && group < len(s.destinations); group++ {
		if err := send(s.FirstStep*s.Packets, s.Opening(uint64(group)), 0, uint64(group)); err != nil {
			return err
		}
	}
	buffer := make([]byte, 0, s.Largest)
	for step := s.FirstStep; step < s.FirstStep+s.Steps; step++ {
		for packet := range s.Packets {
			if err := ctx.Err(); err != nil {
				return err
			}
			payload, host, group := s.Append(buffer, step, packet, s.samples)
			if err := s.file.err(); err != nil {
				return err
			}
			if err := send(step*s.Packets+packet, payload, host, group); err != nil {
				return err
			}
		}
	}
	return nil
}
