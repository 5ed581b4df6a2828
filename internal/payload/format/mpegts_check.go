package format

import (
	"hash/maphash"
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// tsMemory is for how many datagrams a late or repeated one is recognised. Four bits allow no more.
const tsMemory = 4

// A tsChecker goes by RTP's sequence numbers where there are any, and else by the continuity counters.
type tsChecker struct {
	rtp       stream.RuleChecker
	seed      maphash.Seed
	flows     map[frame.Flow]*checkedTS
	order     []*checkedTS
	tracks    int
	unchecked uint64
}

type checkedTS struct {
	frame.Flow
	stream.Counts
	pids                map[uint16]*continuity
	cells, missingCells uint64           // with a payload
	recent              [tsMemory]uint64 // hashes of datagrams
}

// A continuity follows one PID.
type continuity struct {
	next uint8
	tail [8]byte // of its last cell, which a multiplexer may send twice
	// The latest gap may yet be filled.
	gapFrom, gapCells uint8
	gapAt             uint64 // the number of the datagram that showed it
}

// Read gives RTP's header, if there is one. Bare cells have neither a source nor a count of packets.
func (mpegTS) Read(payload []byte) (stream.Header, bool) {
	start, _, ok := findCells(payload)
	if start > 0 {
		return rtp{}.Read(payload)
	}
	return stream.Header{Anonymous: true}, ok
}

func (mpegTS) Numbering() stream.Numbering { return rtp{}.Numbering() }

func (mpegTS) Traits() stream.Traits {
	traits := rtp{}.Traits()
	traits.HeaderSize = nil
	return traits
}

func (mpegTS) NewChecker() stream.RuleChecker {
	return &tsChecker{rtp: rtp{}.NewChecker(), seed: maphash.MakeSeed(), flows: map[frame.Flow]*checkedTS{}}
}

func (k *tsChecker) Observe(d *pcap.Datagram) bool {
	start, _, ok := findCells(d.Payload)
	if !ok || start > 0 {
		return ok && k.rtp.Observe(d)
	}
	key := frame.Flow{Src: d.Src, Dst: d.Dst}
	f := k.flows[key]
	if f == nil && k.tracks+len(k.flows) >= stream.MaxSubstreams {
		k.unchecked++
		return true
	} else if f == nil {
		f = &checkedTS{Flow: key, pids: map[uint16]*continuity{}}
		k.flows[key], k.order = f, append(k.order, f)
	}
	f.Packets++
	hash := maphash.Bytes(k.seed, d.Payload)
	if slices.Contains(f.recent[:], hash) && !f.continues(d.Payload) {
		f.Duplicated++
		return true
	}
	f.recent[f.Packets%tsMemory] = hash
	late := false
	for cells := d.Payload; len(cells) > 0; cells = cells[cellSize:] {
		c := (*cell)(cells)
		if c.pid() == nullPID || !c.hasPayload() {
			continue
		}
		if f.pids[c.pid()] == nil && k.tracks < stream.MaxSubstreams {
			f.pids[c.pid()] = &continuity{next: c.continuity()}
			k.tracks++
		}
		if t := f.pids[c.pid()]; t != nil {
			late = f.follow(t, c) || late
		}
	}
	if late {
		f.Reordered++
	}
	return true
}

// continues reports whether the first counted cell is the one that is due.
func (f *checkedTS) continues(cells []byte) bool {
	for ; len(cells) > 0; cells = cells[cellSize:] {
		if c := (*cell)(cells); c.hasPayload() && f.pids[c.pid()] != nil {
			return f.pids[c.pid()].next == c.continuity()
		}
	}
	return true
}

// follow counts a cell, and reports whether it is late.
func (f *checkedTS) follow(t *continuity, c *cell) (late bool) {
	f.cells++
	tail := [8]byte(c[cellSize-8:])
	switch gap := (c.continuity() - t.next) & 15; {
	case gap == 0 || c.announcesDiscontinuity():
	case t.gapCells > 0 && c.continuity() == t.gapFrom && f.Packets-t.gapAt <= tsMemory:
		t.gapFrom, t.gapCells, f.missingCells = (t.gapFrom+1)&15, t.gapCells-1, f.missingCells-1
		return true
	case gap == 15 && tail == t.tail:
	default:
		t.gapFrom, t.gapCells, t.gapAt, f.missingCells = t.next, gap, f.Packets, f.missingCells+uint64(gap)
	}
	t.next, t.tail = (c.continuity()+1)&15, tail
	return false
}

func (k *tsChecker) Report(visit func(stream.Counts, func() (name, note string))) {
	k.rtp.Report(visit)
	for _, f := range k.order {
		counts, note := f.Counts, ""
		if f.missingCells > 0 {
			counts.Missing = max(stream.RoundedQuotient(f.missingCells*(f.Packets-f.Duplicated), f.cells), 1)
			counts.MissingPackets, note = counts.Missing, "the loss is estimated from continuity counters, which wrap after 16 cells"
		}
		visit(counts, func() (string, string) { return stream.FlowName(f.Flow), note })
	}
}

func (k *tsChecker) Unchecked() uint64 { return k.unchecked + k.rtp.Unchecked() }
