package pcap

import (
	"hash/maphash"
	"math/bits"
	"time"
)

const (
	// copyWindow is how long after a datagram its copy may be captured at another point.
	copyWindow = 10 * time.Millisecond
	// samePointWindow is the same where nothing shows that the point is another.
	samePointWindow = time.Millisecond
	// maxSamePointCopies is exceeded only by a sender that repeats one datagram.
	maxSamePointCopies = 7
	// endSize is how much of each end of a payload tells it from others, until two are alike in that.
	endSize = 128

	// Where no copy can be proven, only the start of a capture is searched for likely ones.
	sampleDatagrams, sampleBytes = 1 << 10, 1 << 20
)

// An envelope is what the headers around a datagram say.
type envelope struct {
	link     linkType
	header   []byte // of that link, which is the innermost
	id       uint32
	ttl      uint8
	isCut    bool   // by the snaplen
	checksum uint16 // UDP's, if it is cut
}

// A capturePoint is all that shows where on its way a packet was captured.
type capturePoint struct {
	device   uint64 // the interface and direction, as the link header gives them
	header   uint64 // a hash of the link header, where that holds nothing else that changes
	port     uint32
	follower uint32 // tells apart the files that are read at once
	ttl      uint8
	// ambiguous is true on links that record several interfaces and may not say which.
	ambiguous bool
}

func (l linkType) namesInterfaces() bool {
	return l == linkSLL || l == linkSLL2 || l == linkPKTAP || l == linkUser2
}

// device is for a record that holds a datagram, so its link header is whole.
func (r *record) device() uint64 {
	switch {
	case r.link == linkSLL:
		return uint64(be.Uint32(r.frame)) // the direction and the kind of hardware
	case r.link == linkSLL2:
		return be.Uint64(r.frame[4:]) // those, and the interface's index
	case r.link.namesInterfaces() && isPKTAP(r.frame):
		return be.Uint64(r.frame[12:]) ^ be.Uint64(r.frame[20:]) // the interface's name
	}
	return 0
}

// A verdict says how sure it is that a datagram is a copy.
type verdict uint8

const (
	original verdict = iota
	likelyCopy
	provenCopy // it was captured on another interface
)

// A copyFinder tells the copies that capturing made from what a sender repeats. A copy has
// the addresses, IP ID and payload of its original, and comes soon after it.
type copyFinder struct {
	dropsLikely, dropsProven bool
	seeksEverywhere          bool
	// thorough says that whole payloads are hashed, and not just their ends.
	thorough  bool
	seed      maphash.Seed
	sightings sightings

	datagrams, bytes, likely int
	unclear                  int // the likely copies that may be from another point in the same file
	evidence                 int // 1 for an original with likely copies, 2 if those are from another point
}

func newCopyFinder(options *Options) copyFinder {
	return copyFinder{
		dropsLikely: options.Dedup && !options.KeepCopies, dropsProven: !options.KeepCopies,
		seeksEverywhere: !options.KeepCopies, thorough: options.Dedup, seed: maphash.MakeSeed(),
		sightings: sightings{keepsOld: options.Dedup},
	}
}

func (f *copyFinder) seeksIn(r *record) bool {
	return f.seeksEverywhere || r.manyInterfaces && f.dropsProven
}

// leavesOutPlain is leavesOut for the direct path, whose link header has that size. It is quicker
// for a datagram that is like no earlier one, as all are in a capture without copies.
func (f *copyFinder) leavesOutPlain(d *Datagram, r *record, headerSize int) bool {
	header, ip := r.frame[:headerSize], (*[ipv4HeaderSize + udpHeaderSize]byte)(r.frame[headerSize:])
	if !f.seeksEverywhere && !f.thorough {
		key := hashHeaders(be.Uint32(ip[ipv4HeaderSize:]), 0, len(d.Payload), uint32(be.Uint16(ip[4:])), be.Uint64(ip[12:]))
		if len(d.Payload) <= 2*endSize {
			key = mix(key, maphash.Bytes(f.seed, d.Payload))
		} else {
			key = f.hashEnds(key, d.Payload)
		}
		if f.sightings.find(key) == nil {
			f.datagrams++
			added := f.sightings.add(key, d.Time.UnixNano())
			added.file = r.file
			point := &added.point
			point.header, point.port, point.follower, point.ttl = hashHeader(header), r.port, r.follower(), ip[8]
			if r.link != linkEthernet {
				point.device, point.ambiguous = r.device(), r.link == linkSLL
			}
			return false
		}
	}
	return f.leavesOut(d, r, &envelope{link: r.link, header: header, id: uint32(be.Uint16(ip[4:])), ttl: ip[8]})
}

func (r *record) follower() uint32 {
	if r.follows {
		return r.file + 1
	}
	return 0
}

// leavesOut reports whether a datagram of that record is a copy, as surely as was asked for.
func (f *copyFinder) leavesOut(d *Datagram, r *record, e *envelope) bool {
	f.datagrams++
	f.bytes += len(d.Payload)
	if !f.dropsLikely && (f.datagrams >= sampleDatagrams || f.bytes >= sampleBytes) {
		f.seeksEverywhere = false
	}
	point := capturePoint{device: r.device(), port: r.port, follower: r.follower(), ttl: e.ttl}
	point.ambiguous = e.link == linkSLL || e.link == linkNFLOG || e.link == linkPKTAP || e.link == linkUser2
	if e.link == linkEthernet || e.link == linkSLL || e.link == linkSLL2 {
		point.header = hashHeader(e.header)
	}
	var checksum uint16
	if e.isCut && e.id == 0 { // then little else tells datagrams apart, and nothing proves a copy at the same point
		checksum, point.ambiguous = e.checksum, false
	}
	at := d.Time.UnixNano()
	key, seen := f.find(d, e.id, checksum)
	found, repeating := original, false
	if seen != nil {
		likelyBefore := f.likely
		found = f.judge(seen, e.id, point, at)
		if seen.file == r.file && (point.ambiguous || point != seen.point) {
			f.unclear += f.likely - likelyBefore
		}
		repeating = seen.repeating && time.Duration(at-seen.last).Abs() <= copyWindow
	}
	if found == original {
		added := f.sightings.add(key, at)
		added.point, added.file, added.repeating = point, r.file, repeating
	}
	return found == provenCopy || found == likelyCopy && f.dropsLikely
}

// find returns a datagram's key, and the latest sighting of it if there is one.
// Hashing whole payloads would slow the reading of the many captures that have no copies.
func (f *copyFinder) find(d *Datagram, id uint32, checksum uint16) (key uint64, seen *sighting) {
	payload := d.Payload
	headers := hashHeaders(uint32(d.Src.Port())<<16|uint32(d.Dst.Port()), checksum, len(payload), id, hashAddresses(d))
	if len(payload) <= 2*endSize {
		key = mix(headers, maphash.Bytes(f.seed, payload))
		return key, f.sightings.find(key)
	}
	key = f.hashEnds(headers, payload)
	byEnds := f.sightings.find(key)
	if byEnds == nil && !f.thorough {
		return key, nil
	}
	f.thorough = true
	key = mix(headers, maphash.Bytes(f.seed, payload))
	if byEnds != nil { // it stands for this payload from now on, and for no other with those ends
		f.sightings.rename(byEnds, key)
	}
	return key, f.sightings.find(key)
}

func hashHeaders(ports uint32, checksum uint16, length int, id uint32, addresses uint64) uint64 {
	return mix(mix(uint64(ports)<<32|uint64(checksum)<<16|uint64(length), uint64(id)), addresses)
}

// hashAddresses gives two IPv4 addresses as their header has them.
func hashAddresses(d *Datagram) uint64 {
	src, dst := d.Src.Addr().As16(), d.Dst.Addr().As16()
	if d.Src.Addr().Is4() {
		return uint64(be.Uint32(src[12:]))<<32 | uint64(be.Uint32(dst[12:]))
	}
	return mix(mix(mix(le.Uint64(src[:8]), le.Uint64(src[8:])), le.Uint64(dst[:8])), le.Uint64(dst[8:]))
}

func (f *copyFinder) hashEnds(headers uint64, payload []byte) uint64 {
	return mix(mix(headers, maphash.Bytes(f.seed, payload[:endSize])), maphash.Bytes(f.seed, payload[len(payload)-endSize:]))
}

// mix adds a word to a hash.
func mix(hash, word uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(hash, odd)
	return high ^ low ^ word
}

// hashHeader takes at least 8 bytes. For so few, it is faster than maphash.
func hashHeader(header []byte) uint64 {
	hash := le.Uint64(header[len(header)-8:])
	for ; len(header) > 8; header = header[8:] {
		hash = mix(hash, le.Uint64(header))
	}
	return hash
}

// judge says whether a datagram is a copy of the one that was seen, and notes it there.
func (f *copyFinder) judge(seen *sighting, id uint32, point capturePoint, at int64) verdict {
	switch {
	case time.Duration(at-seen.at).Abs() > copyWindow:
		return original
	case point.device != seen.point.device || point.port != seen.point.port:
		seen.seenElsewhere = true
		return provenCopy
	case point != seen.point:
		seen.seenElsewhere = true
		f.likely, f.evidence = f.likely+1, f.evidence+2
		return likelyCopy
	case seen.repeating || time.Duration(at-seen.last).Abs() > samePointWindow:
		return original
	case id == 0 && (!point.ambiguous || seen.seenElsewhere): // a true repeat has that ID too
		return original
	case seen.copies == maxSamePointCopies:
		seen.repeating = true
		f.likely, f.evidence = f.likely-maxSamePointCopies, f.evidence-1
		return original
	case seen.copies == 0:
		f.evidence++
	}
	seen.copies, seen.last = seen.copies+1, at
	f.likely++
	return likelyCopy
}

func (f *copyFinder) unclearCopies() uint64 {
	if f.dropsLikely || f.unclear*10 < f.datagrams {
		return 0
	}
	return uint64(f.unclear)
}

// remark warns of likely copies that were kept, if they are too many to be a sender's chance repeats.
func (f *copyFinder) remark(t *tally, name string) {
	if !f.dropsLikely && f.evidence >= 2 && f.likely*10 >= f.datagrams {
		t.warnf("%s seems to hold packets more than once, as a capture on `any` or a mirror port can: "+
			"%d of the first %d look like copies; --dedup leaves those out", name, f.likely, f.datagrams)
	}
}
