package stream

import (
	"maps"
	"slices"
)

// mostValues bounds each list in Details.
const mostValues = 1 << 16

// Details are what one checks against an interface document. What a format lacks is zero.
type Details struct {
	Items                     []uint64 // IDs, rising
	SmallestHeap, LargestHeap uint64   // bytes
	// HasTimestamps says that time is a plain number, which the next three describe.
	HasTimestamps                       bool
	FirstTimestamp, LastTimestamp, Step uint64
	CountsPackets                       bool // that number is a packet counter
	// SamplesPerCount is how many samples one count of time stands for.
	SamplesPerCount float64
	SampleRate      float64 // in Hz, as the captured times imply it
	Identities      []Values
}

// AddItem adds an ID to Items, if it is new.
func (d *Details) AddItem(id uint64) {
	if at, known := slices.BinarySearch(d.Items, id); !known && len(d.Items) < mostValues {
		d.Items = slices.Insert(d.Items, at, id)
	}
}

// AddHeap notes the size of a heap.
func (d *Details) AddHeap(bytes uint64) {
	if d.LargestHeap == 0 || bytes < d.SmallestHeap {
		d.SmallestHeap = bytes
	}
	d.LargestHeap = max(d.LargestHeap, bytes)
}

// A describer gathers the Details of one format.
type describer struct {
	Details
	traits Traits
	values []map[uint64]struct{} // for each source field
}

func newDescriber(traits Traits) *describer {
	d := &describer{traits: traits}
	for range traits.SourceFields {
		d.values = append(d.values, map[uint64]struct{}{})
	}
	return d
}

func (d *describer) observe(payload []byte) {
	d.traits.Describe(payload, &d.Details)
	for i := range d.values {
		if field, ok := d.traits.SourceFields[i].Find(payload); ok && len(d.values[i]) < mostValues {
			d.values[i][field.Get(payload)] = struct{}{}
		}
	}
}

func (d *describer) identities() (all []Values) {
	for i, field := range d.traits.SourceFields {
		if len(d.values[i]) > 0 {
			all = append(all, Values{field.Name, slices.Sorted(maps.Keys(d.values[i]))})
		}
	}
	return all
}

func (d *describer) finish(meter *Meter) Details {
	details := d.Details
	details.Identities = d.identities()
	if details.HasTimestamps {
		details.FirstTimestamp, details.LastTimestamp, details.Step = meter.timestamps()
	}
	perCount := meter.Time(func(_ Key, ordinal bool) uint64 {
		if ordinal {
			return 0
		}
		return 1
	})
	if perCount > 0 {
		details.SampleRate = details.SamplesPerCount * 1e9 / perCount
	}
	return details
}
