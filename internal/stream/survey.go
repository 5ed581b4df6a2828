package stream

import (
	"strings"

	"github.com/udpreplay/udpreplay/pcap"
)

// A Survey finds out what format a capture holds. The zero value is ready.
type Survey struct {
	merges     MergeDetector
	candidates []candidate
	all        volume
	piece      pcap.Datagram // here, so that it is not allocated anew
}

type candidate struct {
	format  format
	checker checker
	volume
}

// Findings are what a Survey found. Rule and Format are "" if it knows neither.
type Findings struct {
	Format string // such as "SPEAD"
	Rule   string // for ParseRule
	// Needs is an option that advancing needs and the capture does not show, as
	// a rule with the value left open, such as "vdif:fps=N". It is mostly "".
	Needs   string
	Split   string   // for ParseSplit; "" unless the capture looks merged
	Sources []Result // with the gaps that the capture already has
	Totals  Totals
}

// Observe takes the capture's next datagram. Merged records of a known format
// are cut apart, so that they do not show as gaps.
func (s *Survey) Observe(d *pcap.Datagram) {
	if s.candidates == nil {
		// Those with a magic number come first.
		for _, f := range []format{spead{item: speadTimestampItem}, codif{}, psr{}, vdif{}, rtp{}} {
			s.candidates = append(s.candidates, candidate{format: f})
		}
	}
	s.merges.Observe(d)
	for i := range s.candidates {
		if s.offer(&s.candidates[i], d) {
			return
		}
	}
	s.all.add(d)
}

func (s *Survey) offer(c *candidate, whole *pcap.Datagram) (taken bool) {
	s.piece = *whole
	d := &s.piece
	split, splits := c.format.(splitter)
	for rest := d.Payload; len(rest) > 0; rest = rest[len(d.Payload):] {
		if d.Payload = rest; splits {
			d.Payload = rest[:split.firstLength(rest)]
		}
		if !c.format.recognises(d.Payload) {
			break
		}
		if c.checker == nil {
			c.checker = c.format.newChecker()
		}
		c.checker.observe(d)
		c.add(d)
		s.all.add(d)
		taken = true
	}
	return taken
}

// Findings names the format of most datagrams, or of most bytes.
func (s *Survey) Findings() Findings {
	findings := Findings{Split: s.merges.Split()}
	for _, c := range s.candidates {
		if 2*c.datagrams <= s.all.datagrams && 2*c.bytes <= s.all.bytes {
			continue
		}
		if numbered, ok := c.checker.(*numberedChecker); ok {
			var running uint64
			for _, source := range numbered.sources(joinIfNoWorse) {
				if runsOn(&source) {
					running += source.distinct + source.duplicated
				}
				if source.rate.guessed {
					findings.Needs = numbered.rateOption
				}
			}
			if _, isRTP := c.format.(rtp); isRTP && 2*running <= c.datagrams {
				continue
			}
		}
		findings.Format, findings.Rule = c.format.String(), strings.ToLower(c.format.String())
		checker := Checker{[]Rule{{findings.Rule, c.format}}, []checker{c.checker}, s.all.datagrams - c.datagrams}
		findings.Sources, findings.Totals = checker.Results(), checker.Totals()
		break
	}
	return findings
}
