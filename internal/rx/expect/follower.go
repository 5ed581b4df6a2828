package expect

import (
	"math"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
)

// lookahead is how many packets, the doubtful one included, settle a doubt.
const lookahead = 8

// What it costs to explain an arrival in each way. The cheapest explanation of
// all the packets in view decides on the first of them.
const (
	costLost      = 10 // for each packet skipped, up to costJump
	costJump      = 30 // a burst of loss, however long
	costHop       = 15 // in an unsteady follower, a skip of up to half a pass
	costLate      = 8  // on top of the costLost of its hole
	costAlsoLate  = 2  // right after another late one
	costRepeat    = 10 // the same payload twice in a row
	costFarBehind = 31 // an old duplicate, or late by over half a pass: dearer than a jump

	maxSteadiness = 32
	unsteadyStep  = 4 // outweighs this many steady ones
)

type arrival struct {
	id        int32 // of its payload
	afterDrop bool
}

type verdict uint8

const (
	inOrder verdict = iota
	late
	repeat
	echo
)

// A cursor is how far a follower has got.
type cursor struct {
	high    int64 // the furthest position, at first -1
	last    int32 // the previous arrival's payload, at first -1
	wasLate bool
}

// A follower follows what one source sends to one destination. Order means
// something only within it.
type follower struct {
	track *track
	flow  frame.Flow
	cursor
	start      int64  // the position from which packets are due
	highIsCopy bool   // high is a guess among identical payloads
	previous   int64  // the position of the previous arrival
	unsure     uint64 // packets in the current run of late ones

	stride     int64 // the usual step: a shard sends every Nth packet
	step       int64 // the latest one
	streak     int   // how often in a row that came
	steadiness int   // positive while most steps are the stride; a shard of some flows has none

	queue   [lookahead]arrival
	waiting int
	trail   [lookahead]int64 // the positions of the explanation being tried
}

func (t *track) newFollower(flow frame.Flow) *follower {
	l := &follower{track: t, flow: flow, cursor: cursor{high: -1, last: -1}, stride: 1}
	t.followers = append(t.followers, l)
	return l
}

func (l *follower) add(a arrival) {
	l.queue[l.waiting] = a
	l.waiting++
	if l.waiting == lookahead {
		l.settle()
	}
}

// settle judges the oldest waiting arrival.
func (l *follower) settle() {
	t, id := l.track, l.queue[0].id
	p := &t.payloads[id]
	if l.high < 0 {
		l.begin()
	}
	before, position := t.around(id, l.high)
	judged := inOrder
	if position-l.high != l.stride || p.copies > 1 || t.passes == 1 && position >= t.length {
		_, judged = l.explain(0, l.cursor, math.MaxInt)
	}
	if judged == echo && t.passes == 1 && p.arrived-p.repeats-p.echoes < uint64(p.copies) {
		judged = late // an earlier copy was skipped
	}
	p.arrived++
	_, following := t.around(id, l.previous)
	step := following - l.previous
	switch {
	case judged == inOrder:
		// Packets that filled an old hole, and led on from there and not from
		// where the follower had been, were the next pass after a burst of loss.
		burst := l.unsure > 0 && l.stepCost(l.high, position, false) == costJump && (step == l.stride || l.unsure >= lookahead)
		l.closeLateRun(!burst)
		l.high, l.highIsCopy = position, p.copies > 1
		t.visits[position%t.length] = visit{l, position}
	case judged == late:
		position, l.start = before, min(l.start, before)
		t.visits[position%t.length] = visit{l, position}
		if p.copies == 1 && !l.highIsCopy {
			l.unsure++
		} else {
			t.lateCopies++
		}
	case judged == repeat && p.copies == 1:
		position = l.previous
		p.repeats++
	default:
		position = max(before, 0)
		p.echoes++
	}
	if l.last >= 0 {
		l.learn(step)
	}
	l.previous, l.last, l.wasLate = position, id, judged == late
	l.waiting = copy(l.queue[:], l.queue[1:l.waiting])
}

func (l *follower) closeLateRun(wasLate bool) {
	if wasLate || l.track.passes == 1 {
		l.track.late += l.unsure
	}
	l.unsure = 0
}

func (l *follower) flush() {
	for l.waiting > 0 {
		l.settle()
	}
	l.closeLateRun(l.unsure < lookahead || uint64((l.high+1)/l.track.length) == l.track.passes)
}

// begin takes the start and the stride from the first packets.
func (l *follower) begin() {
	t := l.track
	_, position := t.around(l.queue[0].id, -1)
	if t.passes == 0 {
		l.start = position // an endless stream may have been running before
	}
	l.previous = position
	for _, a := range l.queue[1:l.waiting] {
		_, next := t.around(a.id, position)
		l.learn(next - position)
		position = next
	}
	if l.streak > 0 && l.streak == l.waiting-1 && len(t.followers) > 1 {
		l.stride = l.step // a shard too short for learn to be sure
	}
}

// learn notes the step from one arrival to the next.
func (l *follower) learn(step int64) {
	if step != l.step {
		l.step, l.streak = step, 0
	}
	l.streak++
	if l.streak == lookahead-1 {
		l.stride = step
	}
	if step == l.stride {
		l.steadiness = min(l.steadiness+1, maxSteadiness)
	} else {
		l.steadiness = max(l.steadiness-unsteadyStep, -unsteadyStep)
	}
}

// explain finds the cheapest explanation of the arrivals from queue[i] on, and
// its verdict on that one. It returns budget if none costs less.
func (l *follower) explain(i int, at cursor, budget int) (int, verdict) {
	if i == l.waiting {
		return 0, inOrder
	}
	t, a := l.track, l.queue[i]
	best := inOrder
	try := func(v verdict, cost int, position int64) {
		if cost >= budget {
			return
		}
		l.trail[i] = position
		if rest, _ := l.explain(i+1, cursor{max(at.high, position), a.id, v == late}, budget-cost); cost+rest < budget {
			budget, best = cost+rest, v
		}
	}
	before, after := t.around(a.id, at.high)
	if t.passes != 1 || after < t.length {
		try(inOrder, l.stepCost(at.high, after, a.afterDrop), after)
	}
	if a.id == at.last {
		try(repeat, costRepeat, before)
	}
	switch {
	case before < 0:
	case l.visited(before, i):
		if l.steadiness > 0 || t.passes == 1 {
			try(echo, costFarBehind, before)
		}
	case 2*(at.high-before) > t.length && t.passes != 1:
		if l.steadiness > 0 {
			try(late, costFarBehind, before)
		}
	case at.wasLate:
		try(late, costAlsoLate, before)
	default:
		try(late, costLate, before)
	}
	return budget, best
}

func (l *follower) stepCost(from, to int64, afterDrop bool) int {
	if afterDrop || to == from+1 {
		return 0
	}
	for lost := range int64(costJump / costLost) {
		if (to-from-(lost+1)*l.stride)%l.track.length == 0 {
			return int(lost) * costLost
		}
	}
	if l.steadiness <= 0 && 2*(to-from) <= l.track.length {
		return costHop
	}
	return costJump
}

// visited reports whether position was taken before queue[i].
func (l *follower) visited(position int64, i int) bool {
	for _, taken := range l.trail[:i] {
		if taken == position {
			return true
		}
	}
	return l.track.visits[position%l.track.length] == visit{l, position}
}
