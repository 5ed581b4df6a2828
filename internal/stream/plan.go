package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/frame"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Role says when a datagram is sent.
type Role uint8

const (
	Body    Role = iota // in every pass
	Opening             // once, before the first pass
	Closing             // once, after the last pass, and advanced as that was
	Trimmed             // never
)

// A Recipe names the fields of a payload that advance, and their steps. The
// zero Recipe changes nothing.
type Recipe uint32

// A Plan makes each pass over a capture go on where the last one ended. It
// never changes, so any number of goroutines may use it.
type Plan struct {
	steps  []string
	rules  []*rulePlan
	fields []field // two for each rule
}

// A field owns some bits of a Recipe, which pick one of its edits.
type field struct {
	shift, mask uint32
	edits       []edit     // the first changes nothing
	words       []wordEdit // beside edits
	numbers     map[edit]uint32
}

// A wordEdit is the quick form of the usual edit: one load and one store, of the
// eight bytes that end with a big-endian counter. Other edits have the mask 0.
type wordEdit struct {
	start      int
	mask, step uint64
}

func (e edit) word() wordEdit {
	if e.kind != bigEndianEdit || e.end() < 8 {
		return wordEdit{}
	}
	return wordEdit{e.end() - 8, lowBits(math.MaxUint64, uint8(8*e.width)), e.step}
}

func (f *field) pick(r Recipe) *edit { return &f.edits[uint32(r)>>f.shift&f.mask] }

func newPlan(rules []*rulePlan) (*Plan, error) {
	plan, used := &Plan{rules: rules}, 0
	for _, rule := range rules {
		for _, edits := range rule.edits {
			f := field{shift: uint32(used), edits: []edit{{}}, numbers: map[edit]uint32{{}: 0}}
			for _, e := range edits {
				if _, known := f.numbers[e]; !known {
					f.numbers[e] = uint32(len(f.edits))
					f.edits = append(f.edits, e)
				}
			}
			for _, e := range f.edits {
				f.words = append(f.words, e.word())
			}
			width := bits.Len(uint(len(f.edits) - 1))
			f.mask = 1<<width - 1
			used += width
			plan.fields = append(plan.fields, f)
		}
	}
	if used > 32 {
		return nil, errors.New("the rules need too many different steps; pass fewer rules, or give counters a step, as in u32le@12+100")
	}
	return plan, nil
}

// Steps returns lines that say what each pass adds, and what is left out.
func (p *Plan) Steps() []string { return p.steps }

// Place says when to send a datagram, and how it advances. The index counts
// datagrams from 0, in the order in which the Planner saw them.
func (p *Plan) Place(index uint64, d *pcap.Datagram) (role Role, recipe Recipe) {
	for i, rule := range p.rules {
		ruleRole, edits := rule.place(index, d)
		role = max(role, ruleRole)
		for j, e := range edits {
			if f := &p.fields[2*i+j]; e.kind != noEdit {
				recipe |= Recipe(f.numbers[e] << f.shift)
			}
		}
	}
	if role == Trimmed {
		return Trimmed, 0
	}
	return role, recipe
}

// Advance adds a number of passes to a payload, in place, and amends its UDP checksum
// if one is given. Advancing by a and then by b equals advancing by a+b. Fields beyond
// the payload's end are left.
func (p *Plan) Advance(r Recipe, payload []byte, checksum *[2]byte, passes uint64) {
	var before, after uint64 // sums of the 32-bit words that change
	for i := range p.fields {
		f := &p.fields[i]
		if w := &f.words[uint32(r)>>(f.shift&31)&f.mask]; w.mask != 0 && w.start+8 <= len(payload) {
			word := (*[8]byte)(payload[w.start : w.start+8])
			old := binary.BigEndian.Uint64(word[:])
			advanced := old&^w.mask | (old+w.step*passes)&w.mask
			if binary.BigEndian.PutUint64(word[:], advanced); w.start&1 != 0 {
				old, advanced = bits.RotateLeft64(old, 8), bits.RotateLeft64(advanced, 8)
			}
			before, after = before+old>>32+old&math.MaxUint32, after+advanced>>32+advanced&math.MaxUint32
		} else if e := f.pick(r); e.kind != noEdit && e.end() <= len(payload) {
			sumBefore, sumAfter := e.applySummed(payload, passes)
			before, after = before+uint64(sumBefore), after+uint64(sumAfter)
		}
	}
	if checksum != nil {
		frame.Amend(checksum[:], before, after)
	}
}

// stepList gathers a line for each source, and one for all that agree.
type stepList struct {
	order   []string
	sources map[string][]string // by what is said of them
}

func (l *stepList) add(source, step string) {
	if l.sources == nil {
		l.sources = map[string][]string{}
	}
	if l.sources[step] == nil {
		l.order = append(l.order, step)
	}
	l.sources[step] = append(l.sources[step], source)
}

func (l *stepList) lines() (lines []string) {
	const mostNamed, mostSteps = 4, 16
	for i, step := range l.order {
		sources := l.sources[step]
		switch {
		case i == mostSteps:
			return append(lines, "and "+units.Count(len(l.order)-i, "other step"))
		case len(sources) > mostNamed:
			lines = append(lines, fmt.Sprintf("%s and %d more sources: %s", sources[0], len(sources)-1, step))
		default:
			for _, source := range sources {
				lines = append(lines, source+": "+step)
			}
		}
	}
	return lines
}
