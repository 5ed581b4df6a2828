package check

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Checkable format is one that a Checker can follow, as every rule's is.
type Checkable interface {
	stream.Format
	NewChecker(*Arrivals) RuleChecker
}

// A RuleChecker finds the faults that one rule shows.
type RuleChecker interface {
	// Observe reports whether the datagram is of the format.
	Observe(d *pcap.Datagram) bool
	// Report lists the sources so far, and counts the packets of those that there was no room for.
	Report() (sources []Source, overflow uint64)
}

// A Source is what a RuleChecker has found in one series.
type Source struct {
	Counts
	Series *Series
	Unit   string // of Missing, in the singular
	Note   string // what could not be checked, if anything
	// Auxiliary says that it sends no data of its own, and so is not expected to be heard.
	Auxiliary bool
	Empty     bool // it has sent only descriptors and the like
	table     *Table
}

// name is costly, so it is made on demand.
func (s *Source) name() string { return s.table.Name(s.Series) }

// Sources has one for each of CheckedSeries.
func (t *Table) Sources() []Source {
	series := t.CheckedSeries()
	sources := make([]Source, len(series))
	for i := range series {
		s := &series[i]
		if slices.ContainsFunc(s.Substreams, (*Substream).endsInJump) {
			s.Missing++ // whether the count is right or wrong, the one that was due did not come
			s.doubt = "its last count jumps ahead, so it is corrupted or more is missing"
		}
		if s.doubt == "" && s.mayLoseEndsOfPeriods() {
			s.doubt = "it pauses before each frame 0, so the last frames may be lost unseen: pass " + t.RateOption
		}
		sources[i] = Source{Counts: s.Counts(), Series: s, Unit: "packet", Note: s.doubt, table: t}
		if t.CountsMessages {
			perPacket := max(float64(s.Distinct)/float64(s.originals), 1)
			sources[i].Unit = "message"
			sources[i].MissingPackets = max(uint64(float64(s.Missing)/perPacket+0.5), min(uint64(len(s.holes)), s.Missing))
		}
	}
	return sources
}

// Report is that of a RuleChecker.
func (t *Table) Report() ([]Source, uint64) { return t.Sources(), t.Overflow }

// A countChecker serves every format in which a packet shows its source and its count.
type countChecker struct {
	format stream.Format
	*Table
}

// NewCountChecker finds loss by the count in each packet.
func NewCountChecker(f stream.Format, arrivals *Arrivals) RuleChecker {
	return &countChecker{f, NewCheckTable(f.Numbering(), arrivals)}
}

func (c *countChecker) Observe(d *pcap.Datagram) bool {
	h, ok := c.format.Read(d.Payload)
	if ok {
		c.Table.Observe(d, &h)
	}
	return ok
}

// A flowChecker takes every datagram, and counts nothing.
type flowChecker struct{ *Table }

func (c flowChecker) Observe(d *pcap.Datagram) bool {
	c.Table.Observe(d, &stream.Header{Anonymous: true})
	return true
}
