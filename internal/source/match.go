package source

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/endpoint"
	"github.com/udpreplay/udpreplay/internal/format"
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

// A picker passes a datagram if no negated match fits it and, for each field that has
// other matches, one of those does. Heaps that belong to no one source always pass.
type picker struct {
	Source
	matches     []Match
	skip, limit uint64
}

var errLimit = errors.New("the limit is reached")

func (p *picker) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	var (
		heaps                     heapMemory[bool]
		read, unmatched, matching uint64
	)
	found := make([]bool, len(p.matches))
	report, err := p.Source.Read(ctx, func(d *pcap.Datagram) error {
		passes, hasField := p.judge(d.Payload, found)
		if heap, ok := format.HeapOf(d.Payload); ok {
			verdict, isNew := heaps.find(d, &heap)
			if isNew || hasField {
				*verdict = passes || !hasField && heap.Common
			}
			passes = *verdict
		}
		if read++; !passes {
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
	switch missing := slices.Index(found, false); {
	case errors.Is(err, errLimit):
		return report, nil
	case err == nil && read > 0 && missing >= 0:
		return report, noSuchField(p.matches[missing].field.Name)
	}
	return report, err
}

// judge also notes in found which matches' fields the payload has.
func (p *picker) judge(payload []byte, found []bool) (passes, hasField bool) {
	passes = true
	for i := range p.matches {
		m := &p.matches[i]
		field, has := m.field.Find(payload)
		found[i], hasField = found[i] || has, hasField || has
		switch {
		case !has:
			passes = passes && m.negated
		case m.negated:
			passes = passes && !anyHolds(m.values, field.Get(payload))
		default:
			passes = passes && slices.ContainsFunc(p.matches, func(other Match) bool {
				return !other.negated && other.field.Name == m.field.Name && anyHolds(other.values, field.Get(payload))
			})
		}
	}
	return passes, hasField
}
