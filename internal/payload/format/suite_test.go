package format_test

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// This suite holds every format to one rule: what the checker finds is what the senders did,
// or it says that it cannot know. It learns a format from a few packets of one source, and
// then uses only what stream.Format offers. So a format joins by having a generator in the table.

// A specimen is such packets.
type specimen struct {
	name, rule string
	sender     streamgen.Sender
}

// specimens adds, to the table's generators, the formats and the layouts that have none.
func specimens() []specimen {
	all := []specimen{
		{"heaps that name their source once", "spead", streamgen.SPEAD{PacketsPerHeap: 3, ItemsOnce: true}},
		{"VTP", "vdif:fps=7", streamgen.VDIF{VTP: true, FPS: 7}},
		{"audio", "rtp", streamgen.RTP{FirstNumber: 65500}},
		{"video", "rtp", streamgen.RTP{PacketsPerFrame: 3}},
		{"bare cells", "mpegts", streamgen.MPEGTS{VideoOnly: true}},
		{"cells in RTP", "mpegts", streamgen.MPEGTS{InRTP: true}},
		{"picoseconds", "vita49", streamgen.VITA49{Ticks: 3e10}},
		{"a counter", "u32le@0", streamgen.Counter{Width: 4, LittleEndian: true, Stride: 5}},
		{"messages", messageRule, streamgen.Messages{Counts: []uint16{2, 7, 1}}},
	}
	files, _ := filepath.Glob(filepath.Join(testenv.Root(), "testdata", "descriptions", "*.toml")) // the pattern is right
	for _, path := range files {
		all = append(all, specimen{filepath.Base(path), "file=" + path, streamgen.Instrument{Format: "file=" + path}})
	}
	for _, generator := range format.Generators() {
		all = append(all, specimen{name: generator.Name, sender: streamgen.Instrument{Format: generator.Name}})
	}
	return all
}

// A model makes any packet of any source, by looping a specimen.
type model struct {
	rule    stream.Rule
	plan    *loop.Plan
	steps   [][]modelPacket // of one pass; those of a step share a count
	first   stream.Header
	field   stream.SourceField // tells sources apart, unless they are anonymous
	scratch []byte
}

type modelPacket struct {
	payload  []byte
	recipe   loop.Recipe
	messages uint64
}

func newModel(t *testing.T, s specimen) *model {
	capture := s.sender.Datagrams(4)
	if s.rule == "" {
		s.rule = survey(capture).Rule
	}
	m := &model{rule: parse(t, s.rule)[0]}
	read := func(d *datagram) stream.Header {
		h, _ := m.rule.Format.Read(d.Payload)
		return h
	}
	m.first = read(&capture[slices.IndexFunc(capture, func(d datagram) bool {
		heap, _ := format.HeapOf(d.Payload)
		return !heap.Common
	})])
	capture = slices.DeleteFunc(capture, func(d datagram) bool {
		h := read(&d)
		heap, _ := format.HeapOf(d.Payload)
		return heap.Common || !h.Anonymous && h.ID != m.first.ID
	})
	m.plan = plan(t, s.rule, capture)
	var count uint64
	for i, d := range capture {
		h := read(&d)
		if len(m.steps) == 0 || m.first.Bits == 0 || h.Bits != 0 && h.Count != count {
			m.steps, count = append(m.steps, nil), h.Count
		}
		_, recipe := m.plan.Place(uint64(i), &d)
		last := &m.steps[len(m.steps)-1]
		*last = append(*last, modelPacket{d.Payload, recipe, uint64(h.Messages)})
		m.scratch = append(m.scratch, make([]byte, max(len(d.Payload)-len(m.scratch), 0))...)
	}
	for _, field := range m.rule.Format.Traits().SourceFields {
		if _, ok := field.Find(capture[0].Payload); ok && m.field.Find == nil {
			m.field = field
		}
	}
	if !m.first.Anonymous && m.field.Find == nil {
		t.Fatal("it names its sources, but has no source field")
	}
	return m
}

// An event is a packet on its way.
type event struct {
	at                   time.Duration
	source, step, packet int
	src, dst             netip.AddrPort
	corrupt              bool // its header names another source
}

func (m *model) packetOf(e event) modelPacket { return m.steps[e.step%len(m.steps)][e.packet] }

// datagram is valid until the next call.
func (m *model) datagram(e event) *datagram {
	const changing = 1400 // bytes; the rest of a larger packet is samples
	p := m.packetOf(e)
	payload := m.scratch[:len(p.payload)]
	copy(payload, p.payload[:min(len(p.payload), max(changing, m.plan.Reach(p.recipe)))])
	m.plan.Advance(p.recipe, payload, nil, uint64(e.step/len(m.steps)))
	if heap, ok := format.HeapOf(payload); ok {
		heap.Counter.Add(payload, uint64(e.source)<<36)
	}
	if !m.first.Anonymous {
		if field, ok := m.field.Find(payload); ok && e.corrupt {
			field.Add(payload, min(64, field.Most())+2*uint64(e.source))
		} else if ok {
			field.Add(payload, 2*uint64(e.source))
		}
	}
	return &datagram{Time: time.Unix(1_800_000_000, int64(e.at)), Src: e.src, Dst: e.dst, Payload: payload}
}

const (
	trialSteps = 160
	stepTime   = 10 * time.Millisecond
	// Faults stay so many steps from the ends, where a check cannot see them.
	margin = 30
)

// A trial is an arrangement of senders, and one kind of fault.
type trial struct {
	Sources, Groups, Shards int
	Copies                  bool // each group gets every packet, and not every so many steps
	Lag                     int  // steps by which each shard is behind the one before
	RestartAt               int  // a step, or 0
	Fault                   string
	Seed                    uint64
}

func (m *model) drawTrial(t *rapid.T) trial {
	r := trial{Sources: upTo(t, 3, "sources"), Groups: upTo(t, 3, "groups"), Shards: upTo(t, 3, "shards"), Copies: coin(t, "copies"),
		Lag: upTo(t, 4, "lag") - 1, Seed: rapid.Uint64().Draw(t, "seed")}
	if coin(t, "restarts") {
		r.RestartAt = margin + upTo(t, trialSteps-2*margin, "restart")
	}
	faults := []string{"none", "drop", "duplicate", "reorder", "outage", "long outage"}
	if r.Sources > 1 {
		faults = append(faults, "dies", "starts late")
	}
	if r.Sources > 1 && m.first.Bits != 0 && m.sharesClock() {
		faults = append(faults, "every second")
	}
	if !m.first.Anonymous {
		faults = append(faults, "corrupt")
	}
	r.Fault = rapid.SampledFrom(faults).Draw(t, "fault")
	if m.first.Bits == 0 { // only a count can put together what is dealt
		r.Copies = true
	}
	if m.first.Anonymous && (r.Copies && r.Groups > 1 || m.first.Bits == 0) {
		r.Shards = 1
	}
	return r
}

func (m *model) sharesClock() bool { return m.rule.Format.Numbering().SharesClock }

// An account is what the senders know that they did.
type account struct{ Missing, Duplicated, Reordered uint64 }

// send deals whole sources to the shards if there are enough, and else whole steps.
func (m *model) send(r trial, skipFrom, skipped int) (events []event) {
	address := func(host, port int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(1 + host)}), uint16(port))
	}
	for n := range trialSteps {
		step := n
		if n >= skipFrom {
			step += skipped
		}
		for source := range r.Sources {
			shard, port := step/r.Groups%r.Shards, 4000
			if r.Sources >= r.Shards || m.first.Anonymous && r.Sources > 1 {
				shard = source % r.Shards
			}
			if r.RestartAt > 0 && n >= r.RestartAt {
				port++
			}
			src := address(shard, port)
			if m.first.Anonymous {
				src = address(shard+10*source, port)
			}
			for packet := range m.steps[step%len(m.steps)] {
				for group := range r.Groups {
					if r.Copies || group == step%r.Groups {
						at := time.Duration(step+shard*r.Lag) * stepTime
						events = append(events,
							event{at: at, source: source, step: step, packet: packet, src: src, dst: address(0, 7000+group)})
					}
				}
			}
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return events
}

// run sends a trial's packets, with its fault.
func (m *model) run(r trial) (events []event, did account) {
	random := rand.New(rand.NewPCG(r.Seed, 0))
	from := cmp.Or(r.RestartAt, margin+random.IntN(trialSteps-2*margin))
	amount := func(e event) uint64 { return max(m.packetOf(e).messages, 1) }
	if r.Fault == "long outage" {
		passes := []int{16, 40_000, 65_536}[random.IntN(3)] / len(m.steps)
		for _, step := range m.steps {
			for _, p := range step {
				did.Missing += max(p.messages, 1) * uint64(passes*r.Sources)
			}
		}
		if r.Copies {
			did.Missing *= uint64(r.Groups)
		}
		return m.send(r, from, passes*len(m.steps)), did
	}
	sent, length := m.send(r, trialSteps, 0), 1+random.IntN(20)
	hit := map[[2]int]bool{} // each step of a source has at most one fault
	for i := 0; i < len(sent); i++ {
		e := sent[i]
		chosen := e.step >= margin && e.step < trialSteps-margin && !hit[[2]int{e.source, e.step}] && random.IntN(20) == 0
		if chosen {
			hit[[2]int{e.source, e.step}], hit[[2]int{e.source, e.step + 1}] = true, true
		}
		switch lost := e.source == 0; {
		case r.Fault == "drop" && chosen,
			r.Fault == "outage" && e.step >= from && e.step < from+length,
			r.Fault == "dies" && lost && e.step >= trialSteps/2,
			r.Fault == "starts late" && lost && e.step < trialSteps/2,
			r.Fault == "every second" && lost && e.step%2 == from%2:
			did.Missing += amount(e)
			continue
		case r.Fault == "duplicate" && chosen:
			events = append(events, e)
			did.Duplicated++
		case r.Fault == "corrupt" && e.step == from && e.packet == 0:
			e.corrupt = true
		case r.Fault == "reorder" && chosen && did.Reordered < 5:
			next := slices.IndexFunc(sent[i+1:], func(o event) bool { return o.source == e.source && o.src == e.src && o.dst == e.dst })
			if next >= 0 {
				other := &sent[i+1+next]
				e.step, e.packet, other.step, other.packet = other.step, other.packet, e.step, e.packet
				hit[[2]int{e.source, e.step}] = true
				did.Reordered++
			}
		}
		events = append(events, e)
	}
	return events, did
}

// judge reports whether the checker knew.
func (m *model) judge(t *rapid.T, r trial) (knew bool) {
	events, did := m.run(r)
	checker := check.NewChecker([]stream.Rule{m.rule})
	checker.WatchSilence(trialSteps / 4 * stepTime)
	for _, e := range events {
		checker.Observe(m.datagram(e))
	}
	sum, results, roll := checker.Summary(), checker.Results(), checker.Roll()
	found := account{sum.MissingPackets, sum.Duplicated, sum.Reordered}
	if sum.Unit == "message" {
		found.Missing = sum.Missing
	}
	fail := func(what string) {
		t.Fatalf("%+v: %s: the senders did %+v, and it finds %+v in %+v, %+v", r, what, did, found, results, roll)
	}

	sources := r.Sources
	if r.Copies {
		sources *= r.Groups
	}
	stops := r.Fault == "dies" || r.Fault == "starts late"
	if !m.first.Anonymous && len(roll.Names) != sources {
		fail("the sources are miscounted")
	}
	if silent := len(roll.Silences) > 0; stops && !silent || !stops && silent && !m.first.Anonymous && r.Fault != "long outage" {
		fail("the silences are wrong")
	}
	switch {
	case r.Fault == "corrupt":
		if found == (account{}) {
			fail("a corrupted packet passes")
		}
		return true
	case stops && !m.sharesClock(): // such sources may come and go, and the silence has told of it
		did.Missing = 0
	case sum.Packets != uint64(len(events)):
		fail("packets went unchecked")
	}
	doubts := slices.ContainsFunc(results, func(r check.Result) bool { return r.Note != "" })
	if r.Fault == "every second" { // this reaches the ends of the run
		unknown := sum.Ragged * uint64(len(m.steps[0]))
		did.Missing = max(min(found.Missing, did.Missing), stream.SaturatingSub(did.Missing, unknown))
	}
	if found != did && (!doubts || r.Fault == "none") {
		fail("the accounts differ")
	}
	return found == did
}

func TestEveryFormatAgreesWithItsSenders(t *testing.T) {
	untried := format.Names()
	for _, s := range specimens() {
		m := newModel(t, s)
		untried = slices.DeleteFunc(untried, func(name string) bool { return parse(t, name)[0].Format.String() == m.rule.Format.String() })
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var trials, known int
			rapid.Check(t, func(t *rapid.T) {
				trials++
				if m.judge(t, m.drawTrial(t)) {
					known++
				}
			})
			t.Logf("it knew in %d of %d trials", known, trials)
			if m.first.Bits != 0 && 10*known < 8*trials {
				t.Error("it doubts too often")
			}
		})
	}
	if len(untried) > 0 {
		t.Errorf("%q need a generator in the table, or else a specimen", untried)
	}
}

func TestAWrongBitInACountCostsLittleInAnyFormat(t *testing.T) {
	for _, s := range specimens() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			m := newModel(t, s)
			m.flipEachBit(t, 100)
			isPlain := m.first.Time.Bits == 0 && m.first.Bits >= 8 && m.first.Messages == 0
			// The first packets of these do not show how long a step or a frame is.
			if isPlain && s.name != "velodyne" && s.name != "ouster" {
				m.flipEachBit(t, 0)
				m.flipEachBit(t, 5)
			}
		})
	}
}

// flipEachBit corrupts the advancing fields of one step's first packet.
func (m *model) flipEachBit(t *testing.T, step int) {
	const believed = 33 // steps
	var received datagrams
	var victim []byte
	for _, e := range m.send(trial{Sources: 1, Groups: 1, Shards: 1}, trialSteps, 0) {
		d := *m.datagram(e)
		d.Payload = slices.Clone(d.Payload)
		if received = append(received, d); e.step == step && e.packet == 0 {
			victim = d.Payload
		}
	}
	perStep := uint64(len(m.steps[step%len(m.steps)]))
	mostMissing := 2 * perStep
	if step < believed || m.first.Bits < 8 { // it may fall just before the start, or cost a lap of the count
		mostMissing = believed * perStep
	}
	for _, field := range m.rule.Format.AppendFields(nil, victim) {
		for bit := 8 * field.From; bit < 8*field.To; bit++ {
			victim[bit/8] ^= 1 << (bit % 8)
			got := checked(t, m.rule.Text, received).Totals()
			victim[bit/8] ^= 1 << (bit % 8)
			if got.MissingPackets > mostMissing || got.Reordered > 2*believed*perStep || got.Unchecked > 2*perStep {
				t.Errorf("in step %d, bit %d of byte %d gives %+v", step, bit%8, bit/8, got)
			}
		}
	}
}
