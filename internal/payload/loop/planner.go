package loop

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Planner reads a capture once, to infer the steps of a Plan. Its memory
// grows with the number of sources, and not with the length of the capture.
type Planner struct {
	rules    []plannedRule
	all      stream.Volume
	foreign  stream.Volume   // of no rule's format
	outside  stream.Volume   // of those, the ones on flows that no rule applies to
	overlaps map[[2]int]bool // pairs of rules that read the same bytes of some payload
}

type plannedRule struct {
	stream.Rule
	planner  RulePlanner
	meter    *Meter
	splitter stream.Splitter // nil if the format has none
	matched  uint64
	merged   int            // the size of the first datagram in a merged payload, if there was one
	fields   []stream.Range // what it changes in the latest payload
}

// NewPlanner returns a Planner that has seen nothing yet.
func NewPlanner(rules []stream.Rule) *Planner {
	p := &Planner{overlaps: map[[2]int]bool{}}
	for _, rule := range rules {
		split, _ := rule.Format.(stream.Splitter)
		p.rules = append(p.rules, plannedRule{Rule: rule, planner: rule.Format.(Loopable).NewPlanner(), meter: NewMeter(rule.Format), splitter: split})
	}
	return p
}

// Observe takes the capture's next datagram.
func (p *Planner) Observe(d *pcap.Datagram) {
	known, outside := false, true
	for i := range p.rules {
		rule := &p.rules[i]
		rule.fields = rule.fields[:0]
		if !rule.AppliesTo(d) {
			continue
		}
		outside = false
		if rule.splitter != nil {
			if size := rule.splitter.FirstLength(d.Payload); size < len(d.Payload) {
				rule.merged = size
			}
		}
		if rule.planner.Observe(p.all.Datagrams, d) {
			known = true
			rule.matched++
			rule.meter.Observe(d)
			if len(p.rules) > 1 {
				p.noteOverlaps(i, d.Payload)
			}
		}
	}
	p.all.Add(d)
	if !known {
		p.foreign.Add(d)
	}
	if outside {
		p.outside.Add(d)
	}
}

func (p *Planner) noteOverlaps(latest int, payload []byte) {
	rule := &p.rules[latest]
	rule.fields = rule.Format.AppendFields(rule.fields, payload)
	for i := range latest {
		for _, a := range p.rules[i].fields {
			for _, b := range rule.fields {
				if a.From < b.To && b.From < a.To {
					p.overlaps[[2]int{i, latest}] = true
				}
			}
		}
	}
}

// Plan is called once, after the last datagram. Its error says what to pass.
func (p *Planner) Plan() (*Plan, error) {
	if err := p.checkFormats(); err != nil {
		return nil, err
	}
	var (
		seams    []*seam
		steps    []string
		stamping string // the rule that sets the first timestamp
	)
	for _, rule := range p.rules {
		plan, err := rule.planner.Plan(rule.meter)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", rule.Text, err)
		}
		if plan.Clock != nil && plan.Clock.Stamped {
			if stamping != "" {
				return nil, fmt.Errorf("%s and %s both set the stream's time; play them in separate runs, with --match",
					stamping, rule.Text)
			}
			stamping = rule.Text
		}
		seams = append(seams, newSeam(rule.Rule, limit(&rule.Rule, plan), p.all.Datagrams, rule.meter))
		for _, step := range plan.Steps {
			steps = append(steps, rule.Text+": "+step)
		}
	}
	if len(p.rules) > 0 && p.foreign.Datagrams > 0 {
		steps = append(steps, "sent unchanged: "+units.Count(p.foreign.Datagrams, "datagram")+" that no rule fits")
	}
	return newPlan(seams, steps, p.all.Datagrams), nil
}

// limit keeps a plan to the rule's flows.
func limit(r *stream.Rule, plan *RulePlan) *RulePlan {
	if len(r.Flows) == 0 {
		return plan
	}
	place := plan.Place
	plan.Place = func(edits []Edit, index uint64, d *pcap.Datagram) (Role, []Edit) {
		if !r.AppliesTo(d) {
			return Body, edits
		}
		return place(edits, index, d)
	}
	return plan
}

func (p *Planner) checkFormats() error {
	const advice = "`udpreplay info` suggests a rule"
	for i, rule := range p.rules {
		if rule.merged > 0 {
			return fmt.Errorf("%s: some records hold several datagrams; pass --split %s", rule.Text, stream.SplitValue(rule.splitter, rule.merged))
		}
		if rule.matched == 0 && len(rule.Flows) > 0 {
			return fmt.Errorf("%s: no payload on those flows is %v; `udpreplay info` lists the flows", rule.Text, rule.Format)
		}
		if rule.matched == 0 {
			return fmt.Errorf("%s: no payload of the %d is %v; %s", rule.Text, p.all.Datagrams, rule.Format, advice)
		}
		for j := range i {
			if p.overlaps[[2]int{j, i}] {
				return fmt.Errorf("%s and %s overlap: they advance the same bytes; pass only one of them", p.rules[j].Text, rule.Text)
			}
		}
	}
	misfits := stream.Volume{Datagrams: p.foreign.Datagrams - p.outside.Datagrams, Bytes: p.foreign.Bytes - p.outside.Bytes}
	if 2*misfits.Datagrams > p.all.Datagrams-p.outside.Datagrams && 2*misfits.Bytes > p.all.Bytes-p.outside.Bytes {
		return fmt.Errorf("%s: %d payloads of the %d are not %v; leave them out with --match, or see whether %s",
			p.rules[0].Text, misfits.Datagrams, p.all.Datagrams-p.outside.Datagrams, p.rules[0].Format, advice)
	}
	return nil
}
