package source

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Match chooses datagrams by a source field.
type Match struct {
	field   format.SourceField
	values  []valueRange
	negated bool
}

// ParseMatch reads FIELD=VALUES or FIELD!=VALUES, such as engine=0-3,8.
func ParseMatch(text string) (m Match, err error) {
	name, values, negated := endpoint.CutMatch(text)
	if m.field, err = format.ParseSourceField(name); err != nil {
		return m, err
	}
	for part := range strings.SplitSeq(values, ",") {
		r, err := parseRange(part)
		if err != nil {
			return m, err
		}
		m.values = append(m.values, r)
	}
	m.negated = negated
	return m, nil
}

// A Matcher passes a datagram if no negated match fits it and, for each field that has
// other matches, one of those does. It is for one reading of a capture, in order.
type Matcher struct {
	matches []Match
	heaps   HeapMemory[bool]
	found   []bool // for each match: some datagram had its field
	// passesCommon lets through the heaps that belong to no one source.
	passesCommon bool
	passedOwn    bool // some other datagram has passed
}

// NewMatcher returns a Matcher that has seen nothing yet.
func NewMatcher(matches []Match) *Matcher {
	return &Matcher{matches: matches, found: make([]bool, len(matches))}
}

// Passes treats all packets of a heap alike.
func (x *Matcher) Passes(d *pcap.Datagram) bool {
	passes, hasField := x.judge(d.Payload)
	heap, isHeap := format.HeapOf(d.Payload)
	x.passedOwn = x.passedOwn || passes
	if !isHeap {
		return passes
	}
	verdict, isNew := x.heaps.Find(d, &heap)
	if isNew || hasField {
		*verdict = passes || !hasField && heap.Common && x.passesCommon
	}
	return *verdict
}

// A picker takes what its matches pass, and the heaps that belong to no one source.
type picker struct {
	Source
	matches     []Match
	skip, limit uint64
}

var errLimit = errors.New("the limit is reached")

func (p *picker) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	var read, unmatched, matching uint64
	matcher := NewMatcher(p.matches)
	matcher.passesCommon = true
	report, err := p.Source.Read(ctx, func(d *pcap.Datagram) error {
		if read++; !matcher.Passes(d) {
			unmatched++
			return nil
		}
		if matching++; matching <= p.skip {
			return nil
		}
		if err := yield(d); err != nil || matching-p.skip != p.limit {
			return err
		}
		return errLimit
	})
	skip(&report, pcap.Skipped{Reason: "not_matched", Text: "not chosen by --match", Packets: unmatched})
	skip(&report, pcap.Skipped{Reason: "before_skip", Text: "left out by --skip", Packets: min(matching, p.skip)})
	switch missing := slices.Index(matcher.found, false); {
	case errors.Is(err, errLimit):
		return report, nil
	case err == nil && read > 0 && missing >= 0:
		return report, noSuchField(p.matches[missing].field.Name)
	case err == nil && matching > 0 && !matcher.passedOwn:
		return report, errors.New("no source in the capture fits --match: `udpreplay info` lists them")
	}
	return report, err
}

func (x *Matcher) judge(payload []byte) (passes, hasField bool) {
	passes = true
	for i := range x.matches {
		m := &x.matches[i]
		field, has := m.field.Find(payload)
		x.found[i], hasField = x.found[i] || has, hasField || has
		switch {
		case !has:
			passes = passes && m.negated
		case m.negated:
			passes = passes && !anyHolds(m.values, field.Get(payload))
		default:
			passes = passes && slices.ContainsFunc(x.matches, func(other Match) bool {
				return !other.negated && other.field.Name == m.field.Name && anyHolds(other.values, field.Get(payload))
			})
		}
	}
	return passes, hasField
}
