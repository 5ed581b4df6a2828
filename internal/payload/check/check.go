// Package check finds the loss, duplicates, reordering and silences that payloads show, for any format.
package check

import (
	"cmp"

	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// Counts are the packets of a source, and its faults.
type Counts struct {
	Packets uint64
	// Missing is IncompleteHeaps + MissedSteps in a format that has heaps.
	loss.Counts
	IncompleteHeaps, MissedSteps uint64
	// MissingPackets is Missing in packets. For heaps, it takes the lost ones to be like the others.
	MissingPackets uint64
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Packets += other.Packets
	c.Counts = c.Plus(other.Counts)
	c.IncompleteHeaps += other.IncompleteHeaps
	c.MissedSteps += other.MissedSteps
	c.MissingPackets += other.MissingPackets
}

// A Result is what one rule found in one source.
type Result struct {
	Rule string
	Name string // made of numbers and addresses, so safe to print
	Note string // what could not be checked, if anything
	Counts
	Unit string // of Missing and Ragged, in the singular
	// Ragged are absent where senders began or ended a little apart, and may never have been sent.
	Ragged uint64
}

// Totals sums all results. A packet that two rules fit is in Counts twice.
type Totals struct {
	Counts
	Foreign   uint64 // payloads that no rule fits
	Unchecked uint64 // packets of sources beyond the limit, of strays, or with a lone wild count
}

// A Summary is Totals, and how far they can be trusted.
type Summary struct {
	Totals
	// Unit is that of Missing and Ragged. It is "" if the sources that lack something differ in it.
	Unit   string
	Ragged uint64
	// Covered counts the packets on flows that some rule applies to, and Followed about how many of those were checked.
	Covered, Followed uint64
	Overflow          uint64 // packets of sources beyond the limit
	HasData           bool   // some source is not Empty
}

// A Checker finds missing, duplicated and reordered packets, and silent sources, without
// knowing what was sent. Its memory is bounded. It is for one goroutine at a time.
type Checker struct {
	rules            []checkedRule
	arrivals         Arrivals
	foreign, outside uint64 // outside are those of the foreign that no rule applies to
}

type checkedRule struct {
	stream.Rule
	checker  RuleChecker
	fields   []stream.SourceField
	packets  uint64
	latest   uint64 // the place of the latest packet that it fitted
	overlaps []bool // it has fitted a packet together with that earlier rule
}

// NewChecker returns a Checker that has seen nothing yet.
func NewChecker(rules []stream.Rule) *Checker {
	c := new(Checker)
	for _, rule := range rules {
		c.rules = append(c.rules, checkedRule{
			Rule: rule, checker: rule.Format.(Checkable).NewChecker(&c.arrivals),
			fields: rule.Format.Traits().SourceFields, overlaps: make([]bool, len(rules)),
		})
	}
	return c
}

// NewFlowChecker returns a Checker that reads no payload, and takes each flow for a source.
func NewFlowChecker() *Checker {
	c := new(Checker)
	c.rules = []checkedRule{{checker: flowChecker{NewCheckTable(stream.Numbering{}, &c.arrivals)}, overlaps: []bool{false}}}
	return c
}

// Observe takes the next datagram. It allocates only for a new source, and
// while its bounded memory of holes and heaps fills.
func (c *Checker) Observe(d *pcap.Datagram) {
	before := c.arrivals.arrivalTimes
	c.arrivals.tick(d.Time.UnixNano())
	covered, known := false, false
	for i := range c.rules {
		rule := &c.rules[i]
		if !rule.AppliesTo(d) {
			continue
		}
		covered = true
		if !rule.checker.Observe(d) {
			continue
		}
		rule.packets++
		rule.latest = c.arrivals.packets
		for j := 0; j < i && known; j++ {
			rule.overlaps[j] = rule.overlaps[j] || c.rules[j].latest == rule.latest
		}
		if f := c.arrivals.newest; f != nil {
			f.fields, c.arrivals.newest = rule.readFields(d.Payload), nil
		}
		known = true
	}
	if !known {
		c.arrivals.arrivalTimes = before // other traffic does not make a source silent
		c.foreign++
	}
	if !covered {
		c.outside++
	}
}

func (r *checkedRule) readFields(payload []byte) (values []namedValue) {
	for _, f := range r.fields {
		if field, ok := f.Find(payload); ok {
			values = append(values, namedValue{f.Name, field.Get(payload)})
		}
	}
	return values
}

// Results lists the sources so far, rule by rule. More datagrams may follow.
func (c *Checker) Results() (results []Result) {
	for _, rule := range c.rules {
		sources, _ := rule.checker.Report()
		for _, s := range sources {
			results = append(results, Result{rule.Text, s.name(), s.Note, s.Counts, s.Unit, s.Series.Ragged})
		}
	}
	return results
}

// Totals is that part of Summary.
func (c *Checker) Totals() Totals { return c.Summary().Totals }

// Summary visits every source, so it is for each progress line and not for each
// packet. Missing falls again when a late packet arrives.
func (c *Checker) Summary() Summary {
	sum := Summary{Totals: Totals{Foreign: c.foreign}, Covered: c.arrivals.packets + c.foreign - c.outside}
	mixed, lacking := false, false
	for _, rule := range c.rules {
		sources, overflow := rule.checker.Report()
		unchecked := rule.packets
		for _, s := range sources {
			sum.Add(s.Counts)
			sum.Ragged += s.Series.Ragged
			sum.HasData = sum.HasData || !s.Empty
			unchecked = stream.SaturatingSub(unchecked, s.Packets)
			if s.Missing+s.Series.Ragged > 0 {
				mixed = mixed || lacking && s.Unit != sum.Unit
				sum.Unit, lacking = s.Unit, true
			}
			sum.Unit = cmp.Or(sum.Unit, s.Unit)
		}
		sum.Unchecked += unchecked
		sum.Overflow += overflow
	}
	if mixed {
		sum.Unit = ""
	}
	sum.Followed = min(sum.Packets, c.arrivals.packets)
	return sum
}

// CountTable is that of a rule whose packets each show their source and their count, and else nil.
func (c *Checker) CountTable(rule int) *Table {
	if counting, ok := c.rules[rule].checker.(*countChecker); ok {
		return counting.Table
	}
	return nil
}
