package stream

import (
	"slices"
)

// MostValues bounds each list in Details.
const MostValues = 1 << 16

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
	if at, known := slices.BinarySearch(d.Items, id); !known && len(d.Items) < MostValues {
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

// Values are those that a source field takes.
type Values struct {
	Name   string
	Values []uint64 // rising
}
