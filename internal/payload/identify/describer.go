package identify

import (
	"maps"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A describer gathers the Details of one format.
type describer struct {
	stream.Details
	traits stream.Traits
	values []map[uint64]struct{} // for each source field
}

func newDescriber(traits stream.Traits) *describer {
	d := &describer{traits: traits}
	for range traits.SourceFields {
		d.values = append(d.values, map[uint64]struct{}{})
	}
	return d
}

func (d *describer) observe(payload []byte) {
	d.traits.Describe(payload, &d.Details)
	for i := range d.values {
		if field, ok := d.traits.SourceFields[i].Find(payload); ok && len(d.values[i]) < stream.MostValues {
			d.values[i][field.Get(payload)] = struct{}{}
		}
	}
}

func (d *describer) finish(meter *loop.Meter) stream.Details {
	details := d.Details
	for i, field := range d.traits.SourceFields {
		if values := slices.Sorted(maps.Keys(d.values[i])); len(values) > 0 {
			details.Identities = append(details.Identities, stream.Values{Name: field.Name, Values: values})
		}
	}
	if details.HasTimestamps {
		details.FirstTimestamp, details.LastTimestamp, details.Step = meter.Timestamps()
	}
	perCount := meter.Time(func(_ check.Key, ordinal bool) uint64 {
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
