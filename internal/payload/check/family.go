package check

import (
	"math"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// One count may be spread over several flows: a sender deals it to groups, sends from several
// sockets or hosts, or starts anew with another port. Or the flows may each have a count of
// their own, or be copies. So a Table follows the count in each substream and in each family
// of them, and Series chooses at the end.
//
//	                   a substream's family            and that family's
//	planning           its identity from one host      none
//	checking, named    its identity to one address     its identity
//	checking, unnamed  all from one host               all

// A family is substreams that may share a count. Joined is kept only once it has two members.
type family struct {
	Joined     Sequence
	substreams []*Substream
	branches   []*family // its members, unless those are its substreams
	parent     *family
	// certain says that the payloads name one source, at one destination.
	certain bool
	// collisions are packets that it has had before, but from another substream. Those that
	// are unplaced may instead be late, and belong to a hole that it has forgotten.
	collisions, unplaced uint64
}

type familyKey struct {
	id     stream.Identity
	host   netip.Addr
	to     netip.AddrPort
	group  uint16
	isRoot bool
}

// A share is the positions that a substream has had in a family.
type share struct {
	family    *family
	low, high int64
}

func (k *family) members() int {
	if k.branches != nil {
		return len(k.branches)
	}
	return len(k.substreams)
}

// whole is the sequence that has all the family's packets.
func (k *family) whole() *Sequence {
	switch {
	case k.members() > 1:
		return &k.Joined
	case k.branches != nil:
		return k.branches[0].whole()
	}
	return &k.substreams[0].Sequence
}

// extentIn gives the lowest and highest positions that f has had in a sequence.
func (f *Substream) extentIn(s *Sequence) (low, high int64) {
	for _, share := range f.shares {
		if &share.family.Joined == s {
			return share.low, share.high
		}
	}
	return f.Low, f.High
}

func (t *Table) family(key familyKey) (k *family, isNew bool) {
	k = t.families[key]
	if k != nil {
		return k, false
	}
	k = &family{certain: key.to.IsValid()}
	t.families[key] = k
	return k, true
}

// adopt gives a new substream its families.
func (t *Table) adopt(f *Substream) {
	key := familyKey{id: f.Key.ID, host: f.Key.Src.Addr()}
	if t.checks && !f.anonymous {
		key = familyKey{id: f.Key.ID, to: f.Key.Dst, group: f.Key.group}
	}
	kin, isNewKin := t.family(key)
	if isNewKin && t.checks {
		root, isNewRoot := t.family(familyKey{id: f.Key.ID, isRoot: true})
		if isNewRoot {
			t.roots = append(t.roots, root)
		}
		t.makeRoom(root)
		kin.parent, root.branches = root, append(root.branches, kin)
	} else if isNewKin {
		t.roots = append(t.roots, kin)
	}
	t.makeRoom(kin)
	for k := kin; k != nil; k = k.parent {
		k.substreams = append(k.substreams, f)
		if k.members() > 1 {
			f.shares = append(f.shares, share{k, math.MaxInt64, math.MinInt64})
		}
	}
	f.Family, f.Line = kin, f.Index
	if kin.certain {
		f.Line = kin.substreams[0].Index
	}
}

// makeRoom starts the sequence of a family that is about to get its second member.
func (t *Table) makeRoom(k *family) {
	if k.members() != 1 {
		return
	}
	only := k.whole()
	for _, f := range k.substreams {
		low, high := f.extentIn(only)
		f.shares = append(f.shares, share{k, low, high})
	}
	k.Joined = only.clone()
	t.arrivals.watch(&k.Joined.presence)
}

// hopeless reports whether the members have shown beyond doubt that each has its own count.
func (k *family) hopeless() bool {
	return !k.certain && k.collisions-k.unplaced > 4096+k.Joined.originals/2
}

// share gives a substream's packet to one of its families.
func (t *Table) share(s *share, h *stream.Header, newToSubstream bool) {
	k := s.family
	if k.hopeless() {
		return
	}
	at, isNew := t.take(&k.Joined, h)
	s.low, s.high = min(s.low, at), max(s.high, at+max(int64(h.Messages)-1, 0))
	if newToSubstream && !isNew {
		k.collisions++
		if k.Joined.mayBeForgotten(at) {
			k.unplaced++
		}
	}
}
