package source

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Match chooses datagrams by a source field.
type Match struct {
	field   format.SourceField
	values  []valueRange
	negated bool
}

// ParseMatch reads FIELD=VALUES or FIELD!=VALUES, such as engine=0-3,8. Rules may bring more names of fields.
func ParseMatch(text string, rules ...stream.Rule) (m Match, err error) {
	name, values, negated := endpoint.CutMatch(text)
	if m.field, err = format.ParseSourceField(name, rules...); err != nil {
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
		read++
		if matcher.Passes(d) == 0 {
			unmatched++
			return nil
		}
		matching++
		if matching <= p.skip {
			return nil
		}
		if err := yield(d); err != nil || matching-p.skip != p.limit {
			return err
		}
		return errLimit
	})
	skip(&report, pcap.Skipped{Reason: "not_matched", Text: "not chosen by --match", Packets: unmatched})
	skip(&report, pcap.Skipped{Reason: "before_skip", Text: "left out by --skip", Packets: min(matching, p.skip)})
	missing := slices.IndexFunc(matcher.fields, func(f fieldTest) bool { return !f.found })
	switch {
	case errors.Is(err, errLimit):
		return report, nil
	case err == nil && read > 0 && missing >= 0:
		return report, noSuchField(matcher.fields[missing].Name)
	case err == nil && matching > 0 && !matcher.passedOwn:
		return report, errors.New("no source in the capture fits --match: `udpreplay info` lists them")
	}
	return report, err
}
