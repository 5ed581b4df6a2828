package pcap

import (
	"hash/maphash"
	"net/netip"
	"time"
)

const (
	// copyWindow is how long after a datagram its copy may be captured at another point.
	copyWindow = 10 * time.Millisecond
	// samePointWindow is the same where nothing shows that the point is another.
	samePointWindow = time.Millisecond
	// maxSamePointCopies is exceeded only by a sender that repeats one datagram.
	maxSamePointCopies = 7
	// generationSize is the least number of datagrams that are remembered.
	generationSize = 1 << 16

	// Without Dedup, only the start of a capture is searched for copies.
	sampleDatagrams, sampleBytes, sampleRecords = 1 << 10, 1 << 20, 1 << 16
)

// A capturePoint is all that shows where on its way a packet was captured.
type capturePoint struct {
	port   uint64 // the file and its interface
	header uint64 // a hash of the link header, where that holds nothing else that changes
	ttl    uint8
	// ambiguous is true on links that record several interfaces and do not say which.
	ambiguous bool
}

// A sighting is the latest original of some datagram.
type sighting struct {
	point         capturePoint
	at, last      int64 // in ns: of the original, and of its latest copy at the same point
	copies        uint8 // at the same point
	seenElsewhere bool
	repeating     bool
}

// A copyFinder tells the copies that capturing made from what a sender repeats. A copy has
// the addresses, IP ID and payload of its original, and comes soon after it.
type copyFinder struct {
	seed     maphash.Seed
	new, old map[uint64]sighting

	datagrams, bytes, copies int
	evidence                 int // 1 for an original with copies, 2 if those are from another point
}

func (f *copyFinder) isCopy(d *Datagram, id uint32, checksum uint16, point capturePoint, now time.Time) bool {
	if f.new == nil {
		f.new = make(map[uint64]sighting, sampleDatagrams)
	} else if len(f.new) == generationSize {
		if f.new, f.old = f.old, f.new; f.new == nil {
			f.new = make(map[uint64]sighting, generationSize)
		}
		clear(f.new)
	}
	type identity struct {
		src, dst netip.AddrPort
		id       uint32
		checksum uint16
		payload  uint64
	}
	key := maphash.Comparable(f.seed, identity{d.Src, d.Dst, id, checksum, maphash.Bytes(f.seed, d.Payload)})
	seen, known := f.new[key]
	if !known {
		seen, known = f.old[key]
	}
	f.datagrams, f.bytes = f.datagrams+1, f.bytes+len(d.Payload)
	at := now.UnixNano()
	isCopy := known && f.judge(&seen, id, point, at)
	if isCopy {
		f.copies++
	} else {
		seen = sighting{point: point, at: at, last: at, repeating: seen.repeating && time.Duration(at-seen.last).Abs() <= copyWindow}
	}
	f.new[key] = seen
	return isCopy
}

// judge reports whether a datagram is a copy of the one that was seen, and notes it there.
func (f *copyFinder) judge(seen *sighting, id uint32, point capturePoint, at int64) bool {
	switch {
	case time.Duration(at-seen.at).Abs() > copyWindow:
		return false
	case point != seen.point:
		seen.seenElsewhere, f.evidence = true, f.evidence+2
		return true
	case seen.repeating || time.Duration(at-seen.last).Abs() > samePointWindow:
		return false
	case id == 0 && (!point.ambiguous || seen.seenElsewhere): // a true repeat has that ID too
		return false
	case seen.copies == maxSamePointCopies:
		seen.repeating, f.copies, f.evidence = true, f.copies-maxSamePointCopies, f.evidence-1
		return false
	case seen.copies == 0:
		f.evidence++
	}
	seen.copies, seen.last = seen.copies+1, at
	return true
}

func (f *copyFinder) sampleIsFull() bool {
	return f.datagrams >= sampleDatagrams || f.bytes >= sampleBytes
}

// foundMany reports whether the copies are too many to be a sender's chance repeats.
func (f *copyFinder) foundMany() bool { return f.evidence >= 2 && f.copies*10 >= f.datagrams }
