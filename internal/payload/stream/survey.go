package stream

import (
	"github.com/udpreplay/udpreplay/pcap"
)

// A Survey finds out what format a capture holds.
type Survey struct {
	merges     *MergeDetector
	candidates []candidate
	all        volume
	piece      pcap.Datagram // here, so that it is not allocated anew
}

type candidate struct {
	Rule
	checker   *Checker
	meter     *Meter
	describer *describer // nil if the format has no identities
	volume
}

// Findings are what a Survey found. Rule and Format are "" if it knows neither.
type Findings struct {
	Format string // its name in a sentence
	Rule   string // the text that names it
	// Needs is an option that advancing needs and the capture does not show, as
	// a rule with the value left open. It is mostly "".
	Needs   string
	Split   string   // for --split; "" unless the capture looks merged
	Sources []Result // with the gaps that the capture already has
	Totals  Totals
	Details Details
	// Seconds is how long the format's payloads take at the rate of its whole steps, or 0
	// if it has none.
	Seconds float64
}

// NewSurvey tries each payload against the rules, in their order.
func NewSurvey(rules []Rule) *Survey {
	s := &Survey{merges: NewMergeDetector(rules)}
	for _, rule := range rules {
		s.candidates = append(s.candidates, candidate{Rule: rule})
	}
	return s
}

// Observe takes the capture's next datagram. Merged records of a known format
// are cut apart, so that they do not show as gaps.
func (s *Survey) Observe(d *pcap.Datagram) {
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
	split, splits := c.Format.(Splitter)
	for rest := d.Payload; len(rest) > 0; rest = rest[len(d.Payload):] {
		d.Payload = rest
		if splits {
			d.Payload = rest[:split.FirstLength(rest)]
		}
		if !c.Format.Recognises(d.Payload) {
			break
		}
		if c.checker == nil {
			c.checker, c.meter = NewChecker([]Rule{c.Rule}), newMeter(c.Format)
			if traits := c.Format.Traits(); traits.Describe != nil {
				c.describer = newDescriber(traits)
			}
		}
		c.checker.Observe(d)
		c.meter.observe(d)
		if c.describer != nil {
			c.describer.observe(d.Payload)
		}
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
		if numbered, ok := c.checker.rules[0].checker.(*countChecker); ok {
			var running uint64
			for _, source := range numbered.Series(JoinIfNoWorse) {
				if source.RunsOn() {
					running += source.Distinct + source.Duplicated
				}
				if source.Rate.guessed {
					findings.Needs = numbered.RateOption
				}
			}
			if numbered.MustRunOn && 2*running <= c.datagrams {
				continue
			}
		}
		findings.Format, findings.Rule = c.Format.String(), c.Text
		findings.Sources, findings.Totals, findings.Seconds = c.checker.Results(), c.checker.Totals(), c.meter.seconds()
		findings.Totals.Foreign = s.all.datagrams - c.datagrams
		if c.describer != nil {
			findings.Details = c.describer.finish(c.meter)
		}
		break
	}
	return findings
}
