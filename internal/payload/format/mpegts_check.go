package format

import (
	"hash/maphash"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// tsMemory is for how many datagrams a late or repeated one is recognised. Four bits allow no more.
const tsMemory = 4

// A tsChecker goes by RTP's sequence numbers where there are any, and else by the continuity counters.
type tsChecker struct {
	rtp    check.RuleChecker
	bare   *check.Table
	flows  []*checkedTS // for each of its substreams
	seed   maphash.Seed
	tracks int
}

type checkedTS struct {
	check.Counts
	pids                map[uint16]*continuity
	latest              *continuity
	cells, missingCells uint64           // with a payload
	recent              [tsMemory]uint64 // hashes of datagrams
}

// A continuity follows one PID.
type continuity struct {
	pid  uint16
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

func (m mpegTS) Traits() stream.Traits {
	inRTP := rtp{}.Traits()
	return stream.Traits{SourceFields: inRTP.SourceFields, Describe: inRTP.Describe, HasMagic: true, FramesPerDatagram: 7, TimeOf: m.timeOf}
}

func (mpegTS) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return &tsChecker{rtp: rtp{}.NewChecker(arrivals), bare: check.NewCheckTable(stream.Numbering{}, arrivals), seed: maphash.MakeSeed()}
}

func (k *tsChecker) Observe(d *pcap.Datagram) bool {
	start, _, ok := findCells(d.Payload)
	if !ok || start > 0 {
		return ok && k.rtp.Observe(d)
	}
	substream := k.bare.Observe(d, &stream.Header{Anonymous: true})
	if substream == nil {
		return true
	}
	if substream.Index == len(k.flows) {
		k.flows = append(k.flows, &checkedTS{pids: map[uint16]*continuity{}})
	}
	f := k.flows[substream.Index]
	f.Packets++
	hash := maphash.Bytes(k.seed, d.Payload)
	if slices.Contains(f.recent[:], hash) && !f.continues(d.Payload) {
		f.Duplicated++
		return true
	}
	f.recent[f.Packets%tsMemory] = hash
	late := false
	for cells, stride := d.Payload, cellStride(d.Payload); len(cells) > 0; cells = cells[stride:] {
		c := (*cell)(cells)
		if c.pid() == nullPID || !c.hasPayload() {
			continue
		}
		if t := k.trackOf(f, c); t != nil {
			late = f.follow(t, c) || late
		}
	}
	if late {
		f.Reordered++
	}
	return true
}

// trackOf is nil if there is no room for the cell's PID.
func (k *tsChecker) trackOf(f *checkedTS, c *cell) *continuity {
	pid := c.pid()
	if f.latest != nil && f.latest.pid == pid {
		return f.latest
	}
	f.latest = f.pids[pid]
	if f.latest == nil && k.tracks < check.MaxSubstreams {
		f.latest = &continuity{pid: pid, next: c.continuity()}
		f.pids[pid] = f.latest
		k.tracks++
	}
	return f.latest
}

// continues reports whether the first counted cell is the one that is due.
func (f *checkedTS) continues(cells []byte) bool {
	for stride := cellStride(cells); len(cells) > 0; cells = cells[stride:] {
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

func (k *tsChecker) Report() ([]check.Source, uint64) {
	sources, overflow := k.rtp.Report()
	for _, source := range k.bare.Sources() {
		f := k.flows[source.Series.Substreams[0].Index]
		source.Counts, source.Note = f.Counts, "loss is estimated from continuity counters, which wrap after 16 cells"
		if f.missingCells > 0 {
			source.Missing = max(stream.RoundedQuotient(f.missingCells*(f.Packets-f.Duplicated), f.cells), 1)
			source.MissingPackets = source.Missing
		}
		sources = append(sources, source)
	}
	return sources, overflow + k.bare.Overflow
}
