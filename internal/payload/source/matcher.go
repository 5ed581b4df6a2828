package source

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/pcap"
)

// Filters is a set of a Matcher's filters: bit i is for filter i.
type Filters uint32

// A Matcher applies up to 32 filters, and reads each field of a datagram once for all of them.
// A filter passes a datagram if none of its negated matches fits it and, for each field that has
// other matches, one of those does. A Matcher is for one reading of a capture, in order.
type Matcher struct {
	all    Filters
	fields []fieldTest
	heaps  HeapMemory[Filters]
	// passesCommon lets through the heaps that belong to no one source.
	passesCommon bool
	passedOwn    bool // some other datagram has passed
}

// A fieldTest is all that the filters ask of one field.
type fieldTest struct {
	format.SourceField
	asked  verdict // the filters that have matches of each kind
	values map[uint64]verdict
	ranges []rangeTest
	found  bool // some datagram had the field
}

type rangeTest struct {
	valueRange
	verdict
}

// A verdict has the filters whose plain matches fit a value, and those whose negated ones do.
type verdict struct{ wanted, refused Filters }

func (v verdict) with(other verdict) verdict {
	return verdict{v.wanted | other.wanted, v.refused | other.refused}
}

// NewMatcher returns a Matcher that has seen nothing yet.
func NewMatcher(filters ...[]Match) *Matcher {
	x := &Matcher{all: 1<<len(filters) - 1}
	for i, matches := range filters {
		for _, m := range matches {
			x.add(m, 1<<i)
		}
	}
	return x
}

func (x *Matcher) add(m Match, filter Filters) {
	i := slices.IndexFunc(x.fields, func(f fieldTest) bool { return f.Name == m.field.Name })
	if i < 0 {
		i = len(x.fields)
		x.fields = append(x.fields, fieldTest{SourceField: m.field, values: map[uint64]verdict{}})
	}
	f, fits := &x.fields[i], verdict{wanted: filter}
	if m.negated {
		fits = verdict{refused: filter}
	}
	f.asked = f.asked.with(fits)
	for _, r := range m.values {
		if r.first == r.last {
			f.values[r.first] = f.values[r.first].with(fits)
		} else {
			f.ranges = append(f.ranges, rangeTest{r, fits})
		}
	}
}

// Passes returns the filters that pass a datagram. It treats all packets of a heap alike.
func (x *Matcher) Passes(d *pcap.Datagram) Filters {
	if len(x.fields) == 0 {
		return x.all
	}
	passed, haveField := x.judge(d.Payload)
	x.passedOwn = x.passedOwn || passed != 0
	heap, isHeap := format.HeapOf(d.Payload)
	if !isHeap {
		return passed
	}
	if heap.Common && x.passesCommon {
		passed |= x.all &^ haveField
	}
	kept, isNew := x.heaps.Find(d, &heap)
	if isNew {
		*kept = passed
	}
	*kept = *kept&^haveField | passed&haveField
	return *kept
}

// judge looks at one payload alone. It also returns the filters that found a field of theirs in it.
func (x *Matcher) judge(payload []byte) (passed, haveField Filters) {
	passed = x.all
	for i := range x.fields {
		f := &x.fields[i]
		var fits verdict
		if field, has := f.Find(payload); has {
			f.found = true
			haveField |= f.asked.wanted | f.asked.refused
			fits = f.judge(field.Get(payload))
		}
		passed &^= f.asked.wanted&^fits.wanted | fits.refused
	}
	return passed, haveField
}

func (f *fieldTest) judge(value uint64) verdict {
	fits := f.values[value]
	for _, r := range f.ranges {
		if r.holds(value) {
			fits = fits.with(r.verdict)
		}
	}
	return fits
}
