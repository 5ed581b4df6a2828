package receive

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/rx/expect"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

// A check judges what arrives. Nothing else may call it while Add runs.
type check interface {
	Add(batch []recv.Packet) error
	soFar() Findings
	finish() (Findings, []SourceFindings)
}

// newCheck returns nil if none was asked for.
func newCheck(ctx context.Context, config *Config) (check, error) {
	switch {
	case config.Expect != nil:
		return newExpectCheck(ctx, config)
	case len(config.Sequence) == 0:
		return nil, nil
	}
	rules, err := format.ParseRules(config.Sequence)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return sequenceCheck{stream.NewChecker(rules)}, nil
}

type expectCheck struct{ *expect.Checker }

func newExpectCheck(ctx context.Context, config *Config) (check, error) {
	var capture expect.Capture
	if _, err := config.Expect.Read(ctx, capture.Add); err != nil {
		return nil, err
	}
	if capture.Len() == 0 {
		return nil, errors.New("nothing to expect: the capture has no datagram")
	}
	// A receiver that listens on every captured destination wants each payload at its own.
	destinations := capture.Destinations()
	addressed := len(destinations) > 1 && !slices.ContainsFunc(destinations, func(d netip.AddrPort) bool { return !slices.Contains(config.Endpoints, d) })
	passes := max(config.Repeat, 1)
	if config.Endless {
		passes = 0
	}
	checker := capture.NewChecker(passes, addressed)
	if alike := checker.Alike(); alike > 0 {
		config.Log(fmt.Sprintf("%d of the %d payloads equal another: among those, a loss and a duplicate can cancel, and order is a guess", alike, capture.Len()))
	}
	return expectCheck{checker}, nil
}

func expected(f expect.Findings) Findings {
	return Findings{Missing: f.Missing, Duplicated: f.Duplicated, Reordered: f.Reordered, Unexpected: f.Unexpected}
}

func (c expectCheck) soFar() Findings                      { return expected(c.SoFar()) }
func (c expectCheck) finish() (Findings, []SourceFindings) { return expected(c.Finish()), nil }

type sequenceCheck struct{ *stream.Checker }

func (c sequenceCheck) Add(batch []recv.Packet) error {
	for i := range batch {
		c.Observe(&batch[i].Datagram)
	}
	return nil
}

func followed(c stream.Counts) Findings {
	return Findings{Missing: c.Missing, Duplicated: c.Duplicated, Reordered: c.Reordered,
		Checked: c.Packets, IncompleteHeaps: c.IncompleteHeaps, MissedSteps: c.MissedSteps, MissingPackets: c.MissingPackets}
}

func (c sequenceCheck) soFar() Findings {
	totals := c.Totals()
	findings := followed(totals.Counts)
	findings.Foreign, findings.Unchecked = totals.Foreign, totals.Unchecked
	return findings
}

func (c sequenceCheck) finish() (Findings, []SourceFindings) { return c.soFar(), c.sources() }

func (c sequenceCheck) sources() (sources []SourceFindings) {
	for _, r := range c.Results() {
		sources = append(sources, SourceFindings{r.Name, r.Rule, r.Note, followed(r.Counts)})
	}
	return sources
}
