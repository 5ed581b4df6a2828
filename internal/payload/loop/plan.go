// Package loop makes each pass over a capture go on where the last one ended, for any format.
// A Planner infers a Plan from one reading, and proves its seam. The send loop runs its recipes.
package loop

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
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

// A Plan makes each pass over a capture go on where the last one ended. One goroutine
// may call Place while others call Advance.
type Plan struct {
	steps  []string
	seams  []*seam // one for each rule, with its plan
	length uint64  // of the capture, in datagrams
	clock  *Clock

	// Each Recipe is an earlier one with one more edit. It is an index of recipes, which
	// only grows.
	recipes  atomic.Pointer[[]recipe]
	extended map[extension]Recipe
	// latest are the edits of the datagram placed last, which the next is likely to share.
	edits, latest []Edit
	latestRecipe  Recipe
}

type extension struct {
	base Recipe
	edit Edit
}

type recipe struct {
	words  []wordEdit
	others []Edit
	stamps []Edit // those that are not made in each pass
	// These move its time by a step.
	forward, backward []Edit
	end               int // of the last field
}

// A wordEdit is the quick form of the usual edit: one load and one store, of the
// eight bytes that end with a big-endian counter.
type wordEdit struct {
	start      int
	mask, step uint64
}

func newPlan(seams []*seam, steps []string, length uint64) *Plan {
	p := &Plan{seams: seams, steps: steps, length: length, extended: map[extension]Recipe{}}
	p.recipes.Store(&[]recipe{{}})
	for _, s := range seams {
		if s.plan.Clock.rank() > p.clock.rank() {
			p.clock = s.plan.Clock
		}
	}
	return p
}

// Clock is that of the rule which best tells the time of a pass. It may be nil.
func (p *Plan) Clock() *Clock { return p.clock }

// Steps returns lines that say what each pass adds, and what is left out.
func (p *Plan) Steps() []string { return p.steps }

// Place says when to send a datagram, and how it advances. The index counts
// datagrams from 0, in the order in which the Planner saw them. Each reading of the
// capture must place them all in that order, as far as it goes.
func (p *Plan) Place(index uint64, d *pcap.Datagram) (role Role, _ Recipe) {
	p.edits = p.edits[:0]
	for _, s := range p.seams {
		ruleRole, edits := s.plan.Place(p.edits, index, d)
		role, s.advances, p.edits = max(role, ruleRole), len(edits) > len(p.edits), edits
	}
	for _, s := range p.seams {
		if index >= s.endFrom {
			s.observeEnd(index, d, role)
		}
	}
	if role == Trimmed {
		return Trimmed, 0
	}
	if !slices.Equal(p.edits, p.latest) {
		p.latest, p.edits, p.latestRecipe = p.edits, p.latest, 0
		for _, e := range p.latest {
			p.latestRecipe = p.extend(p.latestRecipe, e)
		}
	}
	return role, p.latestRecipe
}

func (p *Plan) extend(base Recipe, e Edit) Recipe {
	number, known := p.extended[extension{base, e}]
	if known {
		return number
	}
	recipes := *p.recipes.Load()
	r := recipes[base]
	r.end = max(r.end, e.End())
	switch {
	case e.When == EachStep:
		r.forward, r.backward = append(slices.Clip(r.forward), e), append(slices.Clip(r.backward), e.reversed())
	case e.When != EachPass:
		r.stamps = append(slices.Clip(r.stamps), e)
	case e.Encoding == BigEndian && e.End() >= 8:
		r.words = append(slices.Clip(r.words), wordEdit{e.End() - 8, stream.LowBits(math.MaxUint64, uint8(8*e.Width)), e.Step})
	default:
		r.others = append(slices.Clip(r.others), e)
	}
	p.extended[extension{base, e}] = Recipe(len(recipes))
	p.recipes.Store(new(append(recipes, r)))
	return Recipe(len(recipes))
}

// Reach is how many bytes at the start of a payload a recipe may read or change.
func (p *Plan) Reach(number Recipe) int { return (*p.recipes.Load())[number].end }

// Advance adds a number of passes to a payload, in place, and amends its UDP checksum
// if one is given. Advancing by a and then by b equals advancing by a+b. A payload that
// is too short for the recipe is left as it is.
func (p *Plan) Advance(number Recipe, payload []byte, checksum *[2]byte, passes uint64) {
	r := &(*p.recipes.Load())[number]
	if len(payload) < r.end {
		return
	}
	var change frame.Change
	for i := range r.words {
		w := &r.words[i]
		word := (*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(payload)), w.start))
		old := binary.BigEndian.Uint64(word[:])
		advanced := old ^ (old^(old+w.step*passes))&w.mask
		binary.BigEndian.PutUint64(word[:], advanced)
		change = change.With(w.start, old, advanced)
	}
	if len(r.others) > 0 {
		change = r.advanceOthers(change, payload, passes)
	}
	if checksum != nil {
		change.Amend(checksum)
	}
}

func (r *recipe) advanceOthers(change frame.Change, payload []byte, passes uint64) frame.Change {
	for i := range r.others {
		change = r.others[i].apply(change, payload, passes)
	}
	return change
}

func (e *Edit) apply(change frame.Change, payload []byte, times uint64) frame.Change {
	if e.Encoding.Apply != nil {
		return e.Encoding.Apply(e, change, payload, times)
	}
	field := payload[e.Offset:e.End()]
	before := frame.Sum(field)
	e.Encoding.Add(e, field, times)
	return change.With(int(e.Offset), uint64(before), uint64(frame.Sum(field)))
}

// A Stamp says how far a stream's times have been moved from the captured ones. The
// zero Stamp is not at all.
type Stamp uint64

// StampOf is the Stamp after the edits that are made Once, and so many units.
func StampOf(units uint64) Stamp { return Stamp(units + 1) }

// Units is how many of the clock's units the Stamp has added.
func (s Stamp) Units() uint64 { return stream.SaturatingSub(uint64(s), 1) }

// Restamp moves a payload from one Stamp to a later one. It is otherwise like Advance,
// and the two may come in any order.
func (p *Plan) Restamp(number Recipe, payload []byte, checksum *[2]byte, from, to Stamp) {
	r := &(*p.recipes.Load())[number]
	if len(payload) < r.end {
		return
	}
	var change frame.Change
	for i := range r.stamps {
		if e := &r.stamps[i]; e.When == EachUnit {
			change = e.apply(change, payload, to.Units()-from.Units())
		} else if from == 0 {
			change = e.apply(change, payload, 1)
		}
	}
	if checksum != nil {
		change.Amend(checksum)
	}
}

// StepList gathers a line for each source, and one for all that agree.
type StepList struct {
	order   []string
	sources map[string][]string // by what is said of them
}

func (l *StepList) Add(source, step string) {
	if l.sources == nil {
		l.sources = map[string][]string{}
	}
	if l.sources[step] == nil {
		l.order = append(l.order, step)
	}
	l.sources[step] = append(l.sources[step], source)
}

func (l *StepList) Lines() (lines []string) {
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
