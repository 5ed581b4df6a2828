package loop

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Reader visits a capture's datagrams from the start, and returns the first error of visit.
type Reader func(visit func(*pcap.Datagram) error) error

var errReadEnough = errors.New("read enough")

// A seam is where one pass ends and the next begins, under one rule. The end of a pass is
// checked while it is placed, so that the usual proof has only to read the start again.
type seam struct {
	rule     stream.Rule
	plan     *RulePlan
	advances bool   // the rule changes the datagram that was placed last
	reach    uint64 // how many datagrams are checked at the start
	endFrom  uint64 // the index at which the check of the end begins
	end      *check.Checker
	endSeen  uint64 // datagrams
}

// newSeam takes the capture's length in datagrams, and a meter that has seen them.
func newSeam(rule stream.Rule, plan *RulePlan, length uint64, meter *Meter) *seam {
	const leastReach, shareChecked, longestHeap = 32, 256, 64
	var step uint64 // enough datagrams for a count of every source
	for _, t := range meter.tracks {
		step += uint64(min(max(t.firstPackets, t.lastPackets), longestHeap))
	}
	// A datagram at the end costs less, as it is not read again.
	least := max(leastReach, length/shareChecked)
	start, end := max(least, min(step, length/32)), max(2*least, min(2*step, length/4))
	return &seam{rule: rule, plan: plan, reach: start, endFrom: stream.SaturatingSub(length, plan.Trimmed+end)}
}

func (s *seam) newChecker() *check.Checker { return check.NewChecker([]stream.Rule{s.rule}) }

// observeEnd takes the datagrams from endFrom on.
func (s *seam) observeEnd(index uint64, d *pcap.Datagram, role Role) {
	if index == s.endFrom || s.end == nil {
		s.end, s.endSeen = s.newChecker(), 0
	}
	if role == Body && s.advances {
		s.end.Observe(timeless(d))
		s.endSeen++
	}
}

// timeless hides the captured time, which starts again in each pass.
func timeless(d *pcap.Datagram) *pcap.Datagram {
	return &pcap.Datagram{Src: d.Src, Dst: d.Dst, Payload: d.Payload}
}

// ProveSeam checks the end of one pass and the start of the next, as a receiver would. It
// fails if they show more of a fault than the whole capture has. It reads least if Place has
// been given the whole capture before. Nothing else may call that meanwhile.
func (p *Plan) ProveSeam(read Reader) error {
	if slices.ContainsFunc(p.seams, func(s *seam) bool { return s.end == nil }) {
		if err := p.placeEnd(read); err != nil {
			return err
		}
	}
	for _, s := range p.seams {
		s.endFrom = math.MaxUint64
	}
	for _, s := range p.seams {
		clean, err := p.endsJoin(s, read)
		if err == nil && !clean {
			err = p.proveWholePasses(s, read)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// placeEnd skips what comes before the end, unless a plan must follow it to know what it trims.
func (p *Plan) placeEnd(read Reader) error {
	index, from := uint64(0), p.length
	for _, s := range p.seams {
		from = min(from, s.endFrom)
		if s.plan.Trimmed > 0 {
			from = 0
		}
	}
	var placed pcap.Datagram
	return read(func(d *pcap.Datagram) error {
		if index >= from {
			placed = *d
			p.Place(index, &placed)
		}
		index++
		return nil
	})
}

// endsJoin is false if the two ends alone leave a doubt.
func (p *Plan) endsJoin(s *seam, read Reader) (bool, error) {
	joined, start := s.end, s.newChecker()
	if s.endSeen == 0 {
		return false, nil
	}
	end := joined.Results()
	err := p.checkPass(s, read, 1, s.reach, joined, start)
	apart := append(end, start.Results()...)
	fault, _ := s.fault(joined.Results(), apart, apart)
	return fault == "", err
}

func (p *Plan) proveWholePasses(s *seam, read Reader) error {
	captured, looped := s.newChecker(), s.newChecker()
	checkingAll := func(visit func(*pcap.Datagram) error) error {
		return read(func(d *pcap.Datagram) error {
			captured.Observe(timeless(d))
			return visit(d)
		})
	}
	if err := p.checkPass(s, checkingAll, 0, math.MaxUint64, looped); err != nil {
		return err
	}
	onePass := looped.Results()
	if err := p.checkPass(s, read, 1, math.MaxUint64, looped); err != nil {
		return err
	}
	switch fault, onlyGaps := s.fault(looped.Results(), slices.Concat(onePass, onePass), captured.Results()); {
	case fault == "":
	case onlyGaps && s.plan.StepIsGiven:
		p.steps = append(p.steps, fault)
	default:
		return fmt.Errorf("%s; check the rule's options, or take another part of the capture with --from, --until or --match", fault)
	}
	return nil
}

// checkPass gives the checkers the first so many datagrams that the rule advances in a pass.
func (p *Plan) checkPass(s *seam, read Reader, pass, most uint64, checkers ...*check.Checker) error {
	var (
		index, checked uint64
		sent           pcap.Datagram
		payload        []byte
	)
	err := read(func(d *pcap.Datagram) error {
		if index == p.length || checked == most {
			return errReadEnough
		}
		sent = *d
		role, recipe := p.Place(index, &sent)
		index++
		if role != Body || !s.advances {
			return nil
		}
		payload = append(payload[:0], sent.Payload...)
		p.Advance(recipe, payload, nil, pass)
		sent = pcap.Datagram{Src: d.Src, Dst: d.Dst, Payload: payload}
		for _, checker := range checkers {
			checker.Observe(&sent)
		}
		checked++
		return nil
	})
	if errors.Is(err, errReadEnough) {
		return nil
	}
	return err
}

// fault describes a source whose two sides have more faults joined than apart, by more than
// the capture has of that kind. It is empty if there is none.
func (s *seam) fault(joined, apart, captured []check.Result) (fault string, onlyGaps bool) {
	apartCounts, capturedCounts := countsBySource(apart), countsBySource(captured)
	for _, r := range joined {
		describe := func(verb string, count uint64, unit, kind string) string {
			return fmt.Sprintf("%s: %s: the %s %s between passes, so a receiver would count %s as %s", s.rule.Text, r.Name,
				s.rule.Format.Numbering().CountName, verb, units.Count(count, unit), kind)
		}
		sides, own := apartCounts(r.Name), capturedCounts(r.Name)
		missing := stream.SaturatingSub(r.Missing, sides.Missing)
		duplicated, reordered := stream.SaturatingSub(r.Duplicated, sides.Duplicated), stream.SaturatingSub(r.Reordered, sides.Reordered)
		switch {
		case duplicated > own.Duplicated:
			return describe("repeats", duplicated, "packet", "duplicated"), false
		case reordered > own.Reordered:
			return describe("goes back", reordered, "packet", "reordered"), false
		case missing > own.Missing && !s.plan.HasGaps && fault == "":
			fault = describe("jumps", missing, r.Unit, "missing")
		}
	}
	return fault, true
}

// countsBySource gives the total for an unknown name, since a check of other datagrams may
// have grouped the flows differently.
func countsBySource(results []check.Result) func(name string) check.Counts {
	var total check.Counts
	sums := map[string]check.Counts{}
	for _, r := range results {
		sum := sums[r.Name]
		r.Missing += r.Ragged // a longer run would show these
		sum.Add(r.Counts)
		total.Add(r.Counts)
		sums[r.Name] = sum
	}
	return func(name string) check.Counts {
		if sum, known := sums[name]; known {
			return sum
		}
		return total
	}
}
