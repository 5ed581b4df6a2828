package described

import (
	"math/big"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/pcap"
)

// A move is an edit, before it is known where a packet has the fields.
type move struct {
	of        part
	when      loop.Occasion
	ticks     *big.Int
	seconds   int64   // instead of ticks, if it is not 0
	halfYears *uint64 // if it is not nil, what that field becomes
}

type part uint8

const (
	theTime part = iota
	theCounter
	theSerial
	theCount = theCounter // which is the time in a layout that has no counter
)

// An editor turns moves into edits, for each shape of packet.
type editor struct {
	*planner
	threads   []*thread // by substream
	edits     map[editsKey][]loop.Edit
	encodings map[encodingKey]*loop.Encoding // threads that move alike then share a recipe
	weights   map[*crc]*[]weight
}

type shape struct {
	*layout
	size        int
	hasChecksum bool
}

type editsKey struct {
	*thread
	shape
}

type encodingKey struct {
	shape
	of        part
	cycle     cycle
	halfYears *uint64
}

func (p *planner) newEditor(threads []*thread) *editor {
	e := &editor{p, make([]*thread, len(p.cycles)), map[editsKey][]loop.Edit{}, map[encodingKey]*loop.Encoding{}, map[*crc]*[]weight{}}
	for _, t := range threads {
		e.threads[t.Substreams[0].Index] = t
	}
	return e
}

func (e *editor) edit(edits []loop.Edit, own *loop.Thread, payload []byte) []loop.Edit {
	t := e.threads[own.Substreams[0].Index]
	if s := (shape{find(e.layouts, payload), len(payload), t.hasChecksum}); s != t.latest {
		t.latest, t.edits = s, e.editsOf(t, s)
	}
	return append(edits, t.edits...)
}

func (e *editor) editsOf(t *thread, s shape) []loop.Edit {
	edits, known := e.edits[editsKey{t, s}]
	if known {
		return edits
	}
	for _, m := range t.moves {
		d, c := s.time, t.time
		switch m.of {
		case theSerial:
			d = &dial{ticks: s.serial, repeat: 1}
		case theCounter:
			d, c = s.count, t.count
		}
		if d.ticks.exists() {
			edits = append(edits, e.editOf(m, d, c, s))
		}
	}
	e.edits[editsKey{t, s}] = edits
	return edits
}

func (e *editor) editOf(m move, d *dial, c cycle, s shape) loop.Edit {
	edit := d.edit(m.ticks, c).On(m.when)
	if m.seconds != 0 {
		edit.Step, edit.Period = uint64(m.seconds), 1
	}
	d, end := d.in(s.size)
	hasChecksum := s.hasChecksum && s.crc != nil
	halfYears := s.halfYears.in(s.size)
	if m.halfYears != nil {
		end = max(end, halfYears.at+window)
	}
	var amender *crcAmender
	if hasChecksum {
		if e.weights[s.crc] == nil {
			e.weights[s.crc] = new([]weight)
		}
		amender = s.crc.amender(s.size, e.weights[s.crc])
		end = max(end, amender.at.at+window)
	}
	key := encodingKey{s, m.of, c, m.halfYears}
	switch {
	case e.encodings[key] != nil:
	case d.isPlain() && d.repeat == 1 && !d.spansSeconds(c) && !hasChecksum && m.halfYears == nil:
		e.encodings[key] = &loop.Encoding{Apply: d.addPlainly}
	default:
		e.encodings[key] = &loop.Encoding{Apply: func(edit *loop.Edit, change frame.Change, payload []byte, times uint64) frame.Change {
			w := writer{payload: payload, change: change, crc: amender}
			if m.halfYears != nil {
				w.set(&halfYears, *m.halfYears)
			}
			d.add(&w, edit, times, c)
			return w.finish()
		}}
	}
	edit.Encoding, edit.Width = e.encodings[key], int32(end)
	return edit
}

// followUncounted moves the times of uncounted packets with the lead's, and trims those that outlast a pass.
func (e *editor) followUncounted(plan *loop.RulePlan, lead *thread) {
	if len(e.uncounted) == 0 || lead == nil || lead.perTick == nil {
		return
	}
	follower, pass := &thread{time: lead.time}, lead.timeIn(lead.Window.Span).Int64()
	for _, m := range lead.moves {
		if m.of == theTime || m.of == theCount && e.layout.count == e.layout.time {
			follower.moves = append(follower.moves, move{theTime, m.when, m.ticks, m.seconds, m.halfYears})
		}
	}
	place, firsts := plan.Place, map[frame.Flow]reading{}
	plan.Place = func(edits []loop.Edit, index uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		l := find(e.uncounted, d.Payload)
		if l == nil || e.Recognises(d.Payload) {
			return place(edits, index, d)
		}
		flow, at := frame.Flow{Src: d.Src, Dst: d.Dst}, l.time.read(d.Payload, lead.time)
		first, seen := firsts[flow]
		if !seen && len(firsts) < check.MaxSubstreams {
			firsts[flow] = at
		}
		if seen && !l.time.hasSeconds() && l.time.ticksBetween(first, at) >= pass {
			return loop.Trimmed, edits
		}
		return loop.Body, append(edits, e.editsOf(follower, shape{l, len(d.Payload), l.crc.isRight(d.Payload)})...)
	}
}
