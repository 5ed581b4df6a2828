package pcap

import (
	"net/netip"

	"github.com/google/gopacket/layers"

	"github.com/udpreplay/udpreplay/internal/packet/checksum"
)

// A sender uses each IP ID again and again. After a fragment is lost, the rest of its datagram
// must not be joined to the next one with that ID. Distances count the sender's later datagrams.
const (
	// nearDistance is as far as reordering goes. Linux's ipfrag_max_dist is the same.
	nearDistance = 64
	// maxDistance is as far apart as fragments are joined with no checksum to prove it.
	maxDistance = 1024
)

type senderKey struct{ src, dst netip.Addr }

// A sender is what the fragments from one address to another have shown so far.
type sender struct {
	begun uint64 // datagrams
	// checksumsHold is false where there are none, and where rewritten addresses have spoilt them all.
	checksumsHold bool
	repeatsID     bool // different datagrams in a row had the same

	// These describe its latest whole datagram.
	hasWhole       bool
	id             uint32
	openedWithLast bool // fragment
	summed         bool
	payloadSum     uint16
}

// reusesID reports whether p begins another datagram, though it has the ID of a and does not contradict it.
func (s *sender) reusesID(a *assembly, p *ipPacket) bool {
	distance := s.begun - a.ordinal
	opens := p.offset == 0
	if s.openedWithLast {
		opens = !p.more
	}
	return opens && (distance > nearDistance || s.repeatsID && !a.holds(p)) || distance > maxDistance && !s.checksumsHold
}

// accepts reports whether a whole assembly is one datagram, and learns from it. Most are
// beyond doubt, and are not summed: their fragments came in order, with nothing between.
func (s *sender) accepts(a *assembly) bool {
	sameID := s.hasWhole && a.key.id == s.id
	doubtful := !s.hasWhole || sameID || a.disordered || s.begun != a.ordinal
	summed := doubtful && a.protocol == layers.IPProtocolUDP && a.fault == accepted && len(a.data) >= udpHeaderSize
	var payloadSum uint16
	if summed {
		payloadSum = checksum.Sum(a.data[udpHeaderSize:])
		if be.Uint16(a.data[6:]) != 0 {
			holds := a.checksumHolds(payloadSum)
			if !holds && s.checksumsHold {
				return false
			}
			s.checksumsHold = holds
		}
	}
	s.repeatsID = sameID && (s.repeatsID || summed && s.summed && payloadSum != s.payloadSum)
	s.hasWhole, s.id, s.openedWithLast = true, a.key.id, a.openedWithLast
	s.summed, s.payloadSum = summed, payloadSum
	return true
}

func (a *assembly) checksumHolds(payloadSum uint16) bool {
	sum := uint64(layers.IPProtocolUDP) + uint64(len(a.data)) + uint64(checksum.Sum(a.data[:udpHeaderSize])) + uint64(payloadSum)
	for _, addr := range [...]netip.Addr{a.key.src, a.key.dst} {
		bytes := addr.As16() // the ffff before an IPv4 address adds nothing to a one's complement sum
		sum += uint64(checksum.Sum(bytes[:]))
	}
	return checksum.Fold(sum) == 0xffff
}
