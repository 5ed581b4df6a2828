package fault

import (
	"errors"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/splitmix"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// mostSampleBytes bounds the memory of a Sampler. Each sample takes about sampleOverhead beside its payload.
const mostSampleBytes, sampleOverhead = 256 << 20, 256

// A Sampler lets a rule that comes after loading find its packets. Of the datagrams of one reading
// that agree in their addresses and in every named field, it keeps the first.
type Sampler struct {
	fields  []format.SourceField // nil once the samples are too many
	numbers map[sampleKey]uint32
	samples []pcap.Datagram
	bytes   int
}

type sampleKey struct {
	frame.Flow
	fields uint64 // a hash of their values
}

// NewSampler knows the fields that Parse knows, given the same formats.
func NewSampler(formats ...stream.Rule) *Sampler {
	s := &Sampler{numbers: map[sampleKey]uint32{}}
	for _, name := range format.SourceFieldNames(formats...) {
		field, _ := format.ParseSourceField(name, formats...) // the name is known
		s.fields = append(s.fields, field)
	}
	return s
}

// Number gives that of the sample which stands for a datagram.
func (s *Sampler) Number(d *pcap.Datagram) uint32 {
	key := sampleKey{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}}
	for i := range s.fields {
		if field, has := s.fields[i].Find(d.Payload); has {
			key.fields = splitmix.At(key.fields, uint64(i+1)) ^ field.Get(d.Payload)
		}
	}
	number, known := s.numbers[key]
	if known {
		return number
	}
	number = uint32(len(s.samples))
	sample := pcap.Datagram{Src: d.Src, Dst: d.Dst}
	if key.fields != 0 {
		sample.Payload = slices.Clone(d.Payload)
	}
	s.numbers[key], s.samples = number, append(s.samples, sample)
	s.bytes += len(sample.Payload) + sampleOverhead
	if s.bytes > mostSampleBytes { // from now on, only addresses tell samples apart
		s.fields = nil
	}
	return number
}

// Aim sets a rule's Samples, and returns the share of them that it aims at. The sampler is nil
// if it has not seen all packets.
func (s *Sampler) Aim(r *Rule) (share float64, _ error) {
	switch {
	case r.Target == "":
		return 1, nil
	case strings.Contains(r.Target, "@"):
		return 0, errors.New("a command can aim at addresses and named fields: give a fault on a field such as u8@0 with --fault")
	case s == nil || s.fields == nil && len(r.fields) > 0:
		return 0, errors.New("a command cannot aim at the sources of a pipe that is not read to its end, or at so many: use --fault")
	}
	targets, hits := NewTargets([]Rule{*r}), 0
	r.Samples = make([]bool, len(s.samples))
	for i := range s.samples {
		if targets(&s.samples[i]) != 0 {
			r.Samples[i] = true
			hits++
		}
	}
	if hits == 0 {
		return 0, errors.New("it matches no packet: `udpreplay info` lists the flows and sources")
	}
	return float64(hits) / float64(len(s.samples)), nil
}
