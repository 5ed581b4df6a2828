package stream

import (
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/pcap"
)

// Counts are the packets of a source, and its faults. What came before its
// first packet or after its last is not missing.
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
}

// Totals sums all results. A packet that two rules fit is in Counts twice.
type Totals struct {
	Counts
	Foreign   uint64 // payloads that no rule fits
	Unchecked uint64 // packets of sources beyond the limit, of strays, or with a lone wild count
}

// A Checker finds missing, duplicated and reordered packets without knowing what
// was sent. Its memory is bounded. It is for one goroutine at a time.
type Checker struct {
	rules    []Rule
	checkers []RuleChecker
	foreign  uint64
}

// NewChecker returns a Checker that has seen nothing yet.
func NewChecker(rules []Rule) *Checker {
	c := &Checker{rules: rules}
	for _, rule := range rules {
		c.checkers = append(c.checkers, rule.Format.NewChecker())
	}
	return c
}

// Observe takes the next datagram. It allocates only for a new source, and
// while a source's bounded list of holes grows.
func (c *Checker) Observe(d *pcap.Datagram) {
	known := false
	for i, checker := range c.checkers {
		known = c.rules[i].appliesTo(d) && checker.Observe(d) || known
	}
	if !known {
		c.foreign++
	}
}

// Results lists the sources so far, rule by rule. More datagrams may follow.
func (c *Checker) Results() (results []Result) {
	for i, checker := range c.checkers {
		checker.Report(func(counts Counts, describe func() (name, note string)) {
			name, note := describe()
			results = append(results, Result{c.rules[i].Text, name, note, counts})
		})
	}
	return results
}

// Totals visits every source, so it is for each progress line and not for each
// packet. Missing falls again when a late packet arrives.
func (c *Checker) Totals() Totals {
	totals := Totals{Foreign: c.foreign}
	for _, checker := range c.checkers {
		checker.Report(func(counts Counts, _ func() (string, string)) { totals.Add(counts) })
		totals.Unchecked += checker.Unchecked()
	}
	return totals
}

type numberedChecker struct {
	format NumberedFormat
	*Table
}

// NewNumberedChecker finds loss by the count in each packet.
func NewNumberedChecker(f NumberedFormat) RuleChecker {
	return &numberedChecker{f, NewCheckTable(f.Numbering())}
}

func (c *numberedChecker) Observe(d *pcap.Datagram) bool {
	h, ok := c.format.Read(d.Payload)
	if ok {
		c.Table.Observe(d, &h)
	}
	return ok
}

func (c *numberedChecker) Report(visit func(Counts, func() (string, string))) {
	for _, s := range c.CheckedSeries() {
		visit(s.Counts(), func() (string, string) { return c.Name(&s), "" })
	}
}
