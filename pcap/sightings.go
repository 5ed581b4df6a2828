package pcap

import (
	"slices"
	"time"
)

const (
	// maxSightings is the most datagrams that are remembered.
	maxSightings = 1 << 16
	bucketCount  = maxSightings
)

// A sighting is the latest original of some datagram.
type sighting struct {
	key      uint64
	previous uint32 // the number of the sighting before it in its bucket

	file          uint32
	copies        uint8 // at the same point
	seenElsewhere bool
	repeating     bool
	point         capturePoint
	at, last      int64 // in ns: of the original, and of its latest copy at the same point
}

// sightings is a hash table that forgets its oldest entry to make room. Unlike a map's,
// its entries are written one after another, which keeps the reading fast.
type sightings struct {
	ring     []sighting           // by number, modulo its length, which is a power of 2
	buckets  *[bucketCount]uint32 // the number of the latest in each
	latest   uint32               // numbers wrap
	count    uint32
	keepsOld bool // even if they are older than copyWindow
}

// find returns the latest sighting with that key, or nil. It is valid until the next add.
func (s *sightings) find(key uint64) *sighting {
	if s.buckets == nil {
		return nil
	}
	// Ages rise along a chain. One that does not belongs to a number from before they wrapped.
	number := s.buckets[key%bucketCount]
	for leastAge := uint32(0); ; {
		age := s.latest - number
		if age < leastAge || age >= s.count {
			return nil
		}
		seen := s.numbered(number)
		if seen.key == key {
			return seen
		}
		number, leastAge = seen.previous, age+1
	}
}

// add returns a sighting with only its times, which hides any other with that key. It takes the
// place of the oldest, unless a copy of that may still come and the ring can grow.
func (s *sightings) add(key uint64, at int64) *sighting {
	full := s.count == uint32(len(s.ring)) && s.count > 0
	if !full || s.count < maxSightings && (s.keepsOld || time.Duration(at-s.numbered(s.latest+1).at).Abs() <= copyWindow) {
		s.makeRoom()
	}
	s.latest++
	added, bucket := s.numbered(s.latest), &s.buckets[key%bucketCount]
	*added = sighting{}
	added.key, added.previous, added.at, added.last = key, *bucket, at, at
	*bucket = s.latest
	return added
}

func (s *sightings) numbered(number uint32) *sighting { return &s.ring[number&uint32(len(s.ring)-1)] }

func (s *sightings) makeRoom() {
	switch {
	case s.ring == nil:
		s.ring, s.buckets = make([]sighting, sampleDatagrams), new([bucketCount]uint32)
	case s.count == uint32(len(s.ring)):
		s.ring = slices.Repeat(s.ring, min(16, maxSightings/len(s.ring))) // so each is at its place under the longer mask too
	}
	s.count++
}

// rename gives a sighting another key.
func (s *sightings) rename(old *sighting, key uint64) {
	moved := *old
	old.key = ^old.key
	added := s.add(key, moved.at)
	moved.key, moved.previous = key, added.previous
	*added = moved
}
