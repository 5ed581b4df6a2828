package stream

import (
	"cmp"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Silence is a time in which a source sent nothing while others did.
type Silence struct {
	Source string
	From   time.Time
	Length time.Duration
}

// A Presence follows which sources send, and when. A source is a flow, and within that
// what the rules' formats tell apart. It is for one goroutine at a time.
type Presence struct {
	rules []Rule
	limit int64 // ns of silence that are allowed; 0 for any

	// busy is a clock that runs only while packets come. A pause of all sources counts as
	// no more than a quarter of the limit. The other two are arrival times, in Unix ns.
	busy, first, latest int64

	sources []*presentSource
	byKey   map[Key]*presentSource
	recent  *presentSource
	flows   map[frame.Flow]*presentFlow
	fields  []*describer // for each rule; nil where its format names no fields
}

type presentFlow struct {
	timed                  bool   // some source on it has a count of time
	sources, packets, most uint64 // most is the packets of its busiest source
}

// steadyTurns is how often in a row a source must take its turn to be no stray.
const steadyTurns = 3

type presentSource struct {
	key  Key
	flow *presentFlow
	// turn is the flow's count of packets at its latest one.
	packets, turn, turnsInRow uint64

	name    string
	ordinal bool
	// heard and heardBusy are the two clocks at its latest packet.
	heard, heardBusy int64
	longest          Silence
	announced        bool // the silence that it is in
}

// NewPresence returns a Presence that has seen nothing yet. There need be no rules.
func NewPresence(rules []Rule, limit time.Duration) *Presence {
	p := &Presence{rules: rules, limit: int64(limit), byKey: map[Key]*presentSource{}, flows: map[frame.Flow]*presentFlow{}, fields: make([]*describer, len(rules))}
	for i, rule := range rules {
		if traits := rule.Format.Traits(); traits.Describe != nil {
			p.fields[i] = newDescriber(traits)
		}
	}
	return p
}

// Observe takes the next datagram. It allocates only for a new source.
func (p *Presence) Observe(d *pcap.Datagram) {
	rule, h, ok := p.identify(d)
	if !ok {
		return
	}
	now := d.Time.UnixNano()
	if len(p.sources) == 0 {
		p.first, p.latest = now, now
	}
	p.busy, p.latest = p.busy+min(max(now-p.latest, 0), p.limit/4), now
	key, s := keyOf(d, &h), p.recent
	if s == nil || s.key != key {
		if s = p.byKey[key]; s == nil && len(p.sources) == MaxSubstreams {
			return
		} else if s == nil {
			s = p.add(key, rule, &h, d.Payload)
		}
	}
	if s.takeTurn(); p.hasBeenAway(s) {
		p.noteSilence(s)
	}
	p.recent, s.heard, s.heardBusy, s.announced = s, now, p.busy, false
}

func (s *presentSource) takeTurn() {
	f := s.flow
	if f.packets++; s.turnsInRow < steadyTurns && f.packets-s.turn > 2*f.sources {
		s.turnsInRow = 0
	}
	s.packets, s.turn, s.turnsInRow = s.packets+1, f.packets, s.turnsInRow+1
	f.most = max(f.most, s.packets)
}

// identify leaves out what no rule fits, and heaps that belong to no one source.
func (p *Presence) identify(d *pcap.Datagram) (rule int, h Header, ok bool) {
	for i := range p.rules {
		format := p.rules[i].Format
		if h, ok = format.ReadTime(d.Payload); !ok || !p.rules[i].appliesTo(d) {
			continue
		}
		if fields := p.fields[i]; fields != nil && fields.traits.HeapOf != nil && h.Ordinal {
			heap, _ := fields.traits.HeapOf(d.Payload)
			return i, h, heap.First && !heap.Common
		}
		return i, h, true
	}
	return -1, Header{}, len(p.rules) == 0
}

// add takes a source that comes late to have been silent from the first packet of any.
func (p *Presence) add(key Key, rule int, h *Header, payload []byte) *presentSource {
	s := &presentSource{key: key, name: FlowName(key.Flow), ordinal: h.Ordinal, heard: p.first}
	if rule >= 0 && p.fields[rule] != nil {
		s.name += p.fields[rule].label(payload)
		p.fields[rule].observe(payload)
	} else if rule >= 0 {
		if numbered := p.rules[rule].Format; numbered.Numbering().Label != nil {
			s.name += numbered.Numbering().Label(key.ID)
		}
	}
	s.flow = cmp.Or(p.flows[key.Flow], new(presentFlow))
	p.flows[key.Flow], s.flow.timed, s.flow.sources = s.flow, s.flow.timed || !h.Ordinal, s.flow.sources+1
	p.byKey[key], p.sources = s, append(p.sources, s)
	return s
}

// counts reports whether s is a source: not the heaps without timestamps beside one, and no stray.
func (p *Presence) counts(s *presentSource) bool {
	return (!s.ordinal || !s.flow.timed) && (s.turnsInRow >= steadyTurns || s.packets*strayRatio > s.flow.most)
}

func (p *Presence) hasBeenAway(s *presentSource) bool {
	return p.limit > 0 && p.busy-s.heardBusy >= p.limit
}

func (p *Presence) isSilent(s *presentSource) bool { return p.hasBeenAway(s) && p.counts(s) }

func (p *Presence) noteSilence(s *presentSource) {
	if length := time.Duration(p.latest - s.heard); length > s.longest.Length {
		s.longest = Silence{s.name, time.Unix(0, s.heard), length}
	}
}

// NewSilences lists the sources that have fallen silent since it was last called, and still are.
func (p *Presence) NewSilences() (silences []Silence) {
	for _, s := range p.sources {
		if p.isSilent(s) && !s.announced {
			s.announced, silences = true, append(silences, Silence{s.name, time.Unix(0, s.heard), time.Duration(p.latest - s.heard)})
		}
	}
	return silences
}

// Silences has the longest of each source that has been silent for the limit.
func (p *Presence) Silences() (silences []Silence) {
	for _, s := range p.sources {
		if p.isSilent(s) {
			p.noteSilence(s)
		}
		if s.longest.Length > 0 && p.counts(s) {
			silences = append(silences, s.longest)
		}
	}
	return silences
}

// Names lists the sources in the order in which they appeared.
func (p *Presence) Names() (names []string) {
	for _, s := range p.sources {
		if p.counts(s) {
			names = append(names, s.name)
		}
	}
	return names
}

// Identities has the values that the sources' fields have had.
func (p *Presence) Identities() (all []Values) {
	for _, fields := range p.fields {
		if fields != nil {
			all = append(all, fields.identities()...)
		}
	}
	return all
}
