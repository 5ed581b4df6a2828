package expect

import (
	"math"
	"slices"
	"time"
)

// In an endless run, a new source after this much silence replaces the old ones.
const restartSilence = int64(time.Second)

// A track is the sequence of payloads that is expected at one destination, or
// at all of them. A position counts from its start, on through the passes.
type track struct {
	length   int64
	passes   uint64
	byHash   map[uint64]int32 // indices of payloads
	payloads []payload
	places   []int32 // where each payload is in a pass, ascending
	visits   []visit // the latest to each place

	late, lateCopies uint64 // the second where identical payloads had a part

	followers []*follower
	heard     int64    // when the last packet came
	earlier   Findings // of the senders before a restart
}

// A payload stands for all datagrams that have the same bytes.
type payload struct {
	first, copies int32 // its part of track.places

	arrived uint64
	repeats uint64 // came twice in a row, and is in the capture once
	echoes  uint64 // looked like a duplicate in some less certain way
}

type visit struct {
	follower *follower
	position int64
}

func newTrack(hashes []uint64, passes uint64) *track {
	t := &track{
		length: int64(len(hashes)), passes: passes, byHash: map[uint64]int32{},
		places: make([]int32, len(hashes)), visits: make([]visit, len(hashes)),
	}
	for _, hash := range hashes {
		id, known := t.byHash[hash]
		if !known {
			id = int32(len(t.payloads))
			t.byHash[hash], t.payloads = id, append(t.payloads, payload{})
		}
		t.payloads[id].copies++
	}
	var end int32
	for id := range t.payloads {
		end += t.payloads[id].copies
		t.payloads[id].first = end
	}
	for place, hash := range slices.Backward(hashes) {
		p := &t.payloads[t.byHash[hash]]
		p.first--
		t.places[p.first] = int32(place)
	}
	return t
}

func (t *track) placesOf(p *payload) []int32 { return t.places[p.first:][:p.copies] }

// around returns the payload's last position up to position, which is negative
// if there is none, and its first one after it.
func (t *track) around(id int32, position int64) (before, after int64) {
	places := t.placesOf(&t.payloads[id])
	place := (position + 1) % t.length
	pass := position + 1 - place
	switch i, _ := slices.BinarySearch(places, int32(place)); i {
	case 0:
		return pass - t.length + int64(places[len(places)-1]), pass + int64(places[0])
	case len(places):
		return pass + int64(places[i-1]), pass + t.length + int64(places[0])
	default:
		return pass + int64(places[i-1]), pass + int64(places[i])
	}
}

// quota is how often the whole run should bring p.
func (t *track) quota(p *payload) uint64 {
	if t.passes == 0 || t.passes > math.MaxInt64/uint64(t.length) {
		return math.MaxInt64 / uint64(t.length) * uint64(p.copies)
	}
	return t.passes * uint64(p.copies)
}

// due is how often p should have come by now, going by the slowest sender.
func (t *track) due(p *payload) (due uint64) {
	for _, place := range t.placesOf(p) {
		below := func(position int64) int64 { return (position + t.length - 1 - int64(place)) / t.length }
		var least int64
		for i, l := range t.followers {
			if passed := below(l.high+1) - below(l.start); i == 0 || passed < least {
				least = passed
			}
		}
		due += uint64(least)
	}
	return min(due, t.quota(p))
}

func (t *track) flush() {
	for _, l := range t.followers {
		l.flush()
	}
}

func (t *track) restart() {
	t.flush()
	t.earlier, t.followers = t.findings(false), nil
	t.late, t.lateCopies = 0, 0
	for id, p := range t.payloads {
		t.payloads[id] = payload{first: p.first, copies: p.copies}
	}
}

func (t *track) findings(ended bool) Findings {
	// If every payload came as often as it should, in whatever order, mere
	// echoes are no evidence of a duplicate and a loss that cancel out.
	balanced := ended && !slices.ContainsFunc(t.payloads, func(p payload) bool { return p.arrived-p.repeats != t.quota(&p) })
	// With several senders, nobody knows whose turn one of several copies was.
	alone := len(t.followers) == 1
	found := t.earlier
	found.Reordered += t.late
	if alone {
		found.Reordered += t.lateCopies
	}
	for id := range t.payloads {
		p := &t.payloads[id]
		duplicates := p.repeats
		if !balanced && (p.copies == 1 || alone) {
			duplicates += p.echoes
		}
		distinct, due := min(p.arrived-duplicates, t.quota(p)), t.quota(p)
		if !ended {
			due = t.due(p)
		}
		found.Duplicated += p.arrived - distinct
		found.Missing += due - min(distinct, due)
	}
	return found
}
