// Package identify finds out which format a capture holds, and whether its records are merged.
package identify

import (
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Survey finds out what format a capture holds.
type Survey struct {
	merges     *MergeDetector
	candidates []candidate
	all        stream.Volume
	piece      pcap.Datagram // here, so that it is not allocated anew
	streak     streak
}

// A streak is the latest datagrams, as long as one candidate took them and they had one flow and size.
type streak struct {
	streakKey
	length int
}

type streakKey struct {
	flow            frame.Flow
	size, candidate int
}

// After a streak of this length its candidate is asked first, since each other format costs a cache miss.
const convincingStreak = 64

type candidate struct {
	stream.Rule
	checker   *check.Checker
	meter     *loop.Meter
	describer *describer // nil if the format has no identities
	stream.Volume
}

// Findings are what a Survey found. Rule and Format are "" if it knows neither.
type Findings struct {
	Format string // its name in a sentence
	Rule   string // the text that names it
	// Needs is an option that advancing needs and the capture does not show, as
	// a rule with the value left open. It is mostly "".
	Needs   string
	Split   string         // for --split; "" unless the capture looks merged
	Sources []check.Result // with the gaps that the capture already has
	Totals  check.Totals
	Details stream.Details
	// Seconds is how long the format's payloads take at the rate of its whole steps, or 0
	// if it has none.
	Seconds float64
}

// NewSurvey tries each payload against the rules, in their order.
func NewSurvey(rules []stream.Rule) *Survey {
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
	key := streakKey{frame.Flow{Src: d.Src, Dst: d.Dst}, len(d.Payload), s.streak.candidate}
	if s.streak.length >= convincingStreak && key == s.streak.streakKey && s.offer(&s.candidates[key.candidate], d) {
		return
	}
	for key.candidate = range s.candidates {
		if s.offer(&s.candidates[key.candidate], d) {
			s.streak.extend(key)
			return
		}
	}
	s.streak = streak{}
	s.all.Add(d)
}

func (s *streak) extend(key streakKey) {
	if key != s.streakKey {
		*s = streak{streakKey: key}
	}
	s.length++
}

func (s *Survey) offer(c *candidate, whole *pcap.Datagram) (taken bool) {
	s.piece = *whole
	d := &s.piece
	split, splits := c.Format.(stream.Splitter)
	for rest := d.Payload; len(rest) > 0; rest = rest[len(d.Payload):] {
		d.Payload = rest
		if splits {
			d.Payload = rest[:split.FirstLength(rest)]
		}
		if !c.Format.Recognises(d.Payload) {
			break
		}
		if c.checker == nil {
			c.checker, c.meter = check.NewChecker([]stream.Rule{c.Rule}), loop.NewMeter(c.Format)
			if traits := c.Format.Traits(); traits.Describe != nil {
				c.describer = newDescriber(traits)
			}
		}
		c.checker.Observe(d)
		c.meter.Observe(d)
		if c.describer != nil {
			c.describer.observe(d.Payload)
		}
		c.Add(d)
		s.all.Add(d)
		taken = true
	}
	return taken
}

// Findings names the format of most datagrams, or of most bytes.
func (s *Survey) Findings() Findings {
	findings := Findings{Split: s.merges.Split()}
	for _, c := range s.candidates {
		if 2*c.Datagrams <= s.all.Datagrams && 2*c.Bytes <= s.all.Bytes {
			continue
		}
		if numbered := c.checker.CountTable(0); numbered != nil {
			var running, outOfStep uint64
			for _, source := range numbered.Series(check.JoinIfNoWorse) {
				if source.RunsOn() {
					running += source.Distinct + source.Duplicated
				}
				if numbered.Step != 0 && source.Stride != numbered.Step {
					outOfStep += source.Distinct
				}
				if source.Rate.Guessed {
					findings.Needs = numbered.RateOption
				}
			}
			if numbered.MustRunOn && 2*running <= c.Datagrams || 2*outOfStep > c.Datagrams {
				continue
			}
		}
		findings.Format, findings.Rule = c.Format.String(), c.Text
		findings.Sources, findings.Totals, findings.Seconds = c.checker.Results(), c.checker.Totals(), c.meter.Seconds()
		findings.Totals.Foreign = s.all.Datagrams - c.Datagrams
		if c.describer != nil {
			findings.Details = c.describer.finish(c.meter)
		}
		break
	}
	return findings
}
