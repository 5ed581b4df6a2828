package source

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// recorded is what a cloner must know of the whole capture before it copies any of it.
type recorded struct {
	// lowest has each field's lowest value. Where a capture has several, every clone keeps
	// their distances from that.
	lowest [mostClones]uint64
	fall   [mostClones]uint64 // how far below that its lowest clone lies
	// hostStride is the distance from the source addresses of one clone to those of the next.
	hostStride uint64
	// A heap counter modulo modulus tells its engine. residues gives that for each cloned
	// engine, and is nil if engines are not cloned, so that counters keep their own.
	modulus  uint64
	residues map[uint64]uint64
}

// A fieldSurvey gathers the values of one field.
type fieldSurvey struct {
	values map[uint64]bool
	most   uint64 // that fits in every payload
}

// A counterSurvey finds the stride that the heap counters of every engine have.
type counterSurvey struct {
	first   map[check.Key]uint64
	stride  uint64
	engines map[uint64]bool
}

func (c *cloner) learn(ctx context.Context) (_ *recorded, report pcap.Report, err error) {
	var (
		fields          [mostClones]fieldSurvey
		lowest, highest netip.Addr // sources
	)
	counters := counterSurvey{first: map[check.Key]uint64{}, engines: map[uint64]bool{}}
	engine, _ := format.ParseSourceField("engine")
	report, err = c.Source.Read(ctx, func(d *pcap.Datagram) error {
		if src := d.Src.Addr(); !lowest.IsValid() || src.Less(lowest) {
			lowest = src
		}
		if src := d.Src.Addr(); highest.Less(src) {
			highest = src
		}
		counters.observe(d, &engine)
		for i := range c.clones {
			if err := fields[i].observe(d.Payload, &c.clones[i].field); err != nil {
				return err
			}
		}
		return nil
	})
	r := &recorded{hostStride: addressSpan(lowest, highest), modulus: max(counters.stride, 1)}
	if counters.stride == 0 {
		r.modulus = uint64(max(len(counters.engines), 1))
	}
	for i := 0; i < len(c.clones) && err == nil && lowest.IsValid(); i++ {
		var values []uint64
		r.lowest[i], values, err = fields[i].cloned(&c.clones[i])
		if err == nil && c.clones[i].field.NamesEngine() {
			r.modulus, r.residues = engineResidues(values)
		}
		r.fall[i] = stream.SaturatingSub(r.lowest[i], slices.Min(c.clones[i].values))
	}
	return r, report, err
}

func (s *fieldSurvey) observe(payload []byte, source *format.SourceField) error {
	field, has := source.Find(payload)
	if !has {
		return nil
	}
	if s.values == nil {
		s.values, s.most = map[uint64]bool{}, field.Most()
	}
	s.values[field.Get(payload)] = true
	s.most = min(s.most, field.Most())
	if len(s.values) > check.MaxSubstreams {
		return fmt.Errorf("%s has more than %d values in the capture, which is too many for a field that identifies sources",
			source.Name, check.MaxSubstreams)
	}
	return nil
}

// cloned returns the lowest recorded value, and all that the copies will have, rising.
func (s *fieldSurvey) cloned(c *Clone) (lowest uint64, values []uint64, _ error) {
	name, captured := c.field.Name, slices.Sorted(maps.Keys(s.values))
	if len(captured) == 0 {
		return 0, nil, noSuchField(name)
	}
	if span := captured[len(captured)-1] - captured[0]; slices.Max(c.values) > s.most-span {
		return 0, nil, fmt.Errorf("--clone %s: the field holds no value above %d", name, s.most)
	}
	if len(captured)*len(c.values) <= 4*mostCopies {
		for _, value := range c.values {
			for _, own := range captured {
				values = append(values, value+own-captured[0])
			}
		}
		slices.Sort(values)
	}
	values = slices.Compact(values)
	if len(values) < len(captured)*len(c.values) {
		list := FormatValues(captured)
		return 0, nil, fmt.Errorf("--clone %s: the capture already has %d values (%s), and each clone keeps them all, "+
			"so two would share one: pick one with --match %[1]s=%[4]d, or give a stride of %d",
			name, len(captured), strings.Join(list[:min(len(list), 8)], ","), captured[0], captured[len(captured)-1]-captured[0]+1)
	}
	return captured[0], values, nil
}

func (s *counterSurvey) observe(d *pcap.Datagram, engine *format.SourceField) {
	heap, isHeap := format.HeapOf(d.Payload)
	if !isHeap || !heap.First {
		return
	}
	field, has := engine.Find(d.Payload)
	if !has {
		return
	}
	key, counter := check.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: heap.ID}, heap.Counter.Get(d.Payload)
	if first, seen := s.first[key]; seen {
		s.stride = stream.GCD(s.stride, stream.Magnitude(int64(counter-first)))
	} else if len(s.first) < check.MaxSubstreams {
		s.first[key], s.engines[field.Get(d.Payload)] = counter, true
	}
}

// engineResidues numbers the engines from 0. Where they are the upper part of an array,
// as 32 to 63 are, their own numbers serve for the part and for the whole.
func engineResidues(engines []uint64) (modulus uint64, residues map[uint64]uint64) {
	count, top := uint64(len(engines)), engines[len(engines)-1]
	ownNumbers := top < check.MaxSubstreams && (top+1)%count == 0 && top-engines[0] == count-1
	modulus, residues = count, map[uint64]uint64{}
	for index, engine := range engines {
		residues[engine] = uint64(index)
		if ownNumbers {
			residues[engine], modulus = engine, top+1
		}
	}
	return modulus, residues
}

// addressSpan is how many addresses lie from one to the other, or 1 if they are far apart.
func addressSpan(lowest, highest netip.Addr) uint64 {
	a, b := lowest.As16(), highest.As16()
	if [14]byte(a[:]) != [14]byte(b[:]) {
		return 1
	}
	last := stream.Field{Offset: 14, Width: 2}
	return last.Get(b[:]) - last.Get(a[:]) + 1
}
