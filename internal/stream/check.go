package stream

import "github.com/udpreplay/udpreplay/pcap"

// Counts are the packets of a source, and its faults. What came before its
// first packet or after its last is not missing.
type Counts struct {
	Packets    uint64
	Missing    uint64 // packets; for SPEAD, IncompleteHeaps + MissedSteps
	Duplicated uint64
	Reordered  uint64 // came after a later packet from the same socket to the same socket

	IncompleteHeaps, MissedSteps uint64 // SPEAD only
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Packets += other.Packets
	c.Missing += other.Missing
	c.Duplicated += other.Duplicated
	c.Reordered += other.Reordered
	c.IncompleteHeaps += other.IncompleteHeaps
	c.MissedSteps += other.MissedSteps
}

// Faulty reports whether anything is missing, duplicated or reordered.
func (c Counts) Faulty() bool { return c.Missing != 0 || c.Duplicated != 0 || c.Reordered != 0 }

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
	Unchecked uint64 // packets of sources beyond the limit, or with a lone wild count
}

// A Checker finds missing, duplicated and reordered packets without knowing what
// was sent. Its memory is bounded. It is for one goroutine at a time.
type Checker struct {
	rules    []Rule
	checkers []checker
	foreign  uint64
}

// NewChecker returns a Checker that has seen nothing yet.
func NewChecker(rules []Rule) *Checker {
	c := &Checker{rules: rules}
	for _, rule := range rules {
		c.checkers = append(c.checkers, rule.format.newChecker())
	}
	return c
}

// Observe takes the next datagram. It allocates only for a new source, and
// while a source's bounded list of holes grows.
func (c *Checker) Observe(d *pcap.Datagram) {
	known := false
	for _, checker := range c.checkers {
		known = checker.observe(d) || known
	}
	if !known {
		c.foreign++
	}
}

// Results lists the sources so far, rule by rule. More datagrams may follow.
func (c *Checker) Results() (results []Result) {
	for i, checker := range c.checkers {
		checker.report(func(counts Counts, describe func() (name, note string)) {
			name, note := describe()
			results = append(results, Result{c.rules[i].text, name, note, counts})
		})
	}
	return results
}

// Totals visits every source, so it is for each progress line and not for each
// packet. Missing falls again when a late packet arrives.
func (c *Checker) Totals() Totals {
	totals := Totals{Foreign: c.foreign}
	for _, checker := range c.checkers {
		checker.report(func(counts Counts, _ func() (string, string)) { totals.Add(counts) })
		totals.Unchecked += checker.unchecked()
	}
	return totals
}

type numberedChecker struct {
	format numberedFormat
	*flowTable
}

func newNumberedChecker(f numberedFormat) *numberedChecker {
	return &numberedChecker{f, newFlowTable(f.numbering())}
}

func (c *numberedChecker) observe(d *pcap.Datagram) bool {
	h, ok := c.format.read(d.Payload)
	if ok {
		c.flowTable.observe(d, &h)
	}
	return ok
}

func (c *numberedChecker) report(visit func(Counts, func() (string, string))) {
	for _, s := range c.sources(joinIfNoWorse) {
		visit(s.counts(), func() (string, string) { return c.name(&s), "" })
	}
}

func (t *flowTable) unchecked() uint64 {
	packets := t.overflown
	for _, f := range t.flows {
		packets += f.wild()
	}
	return packets
}
