package receive

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/rx/expect"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

// A payloadCheck judges what arrives. Nothing else may call it while Add runs.
type payloadCheck interface {
	Add(batch []recv.Packet) error
	soFar() Findings
	// finish gives the result its findings, and says what the check could not cover.
	finish(result *Result) (failures []string)
}

// openChecks starts those that the Config asks for, and lists what must see each packet.
func (r *Receiver) openChecks(ctx context.Context) (consumers []recv.Consumer, err error) {
	c := &r.config
	watches := c.MaxSilence > 0 || c.MinSources > 0
	var counters *check.Checker
	switch {
	case len(c.Sequence) > 0:
		rules, err := format.ParseRules(c.Sequence)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		counters = check.NewChecker(rules)
		r.check = sequenceCheck{counters}
	case watches:
		counters = check.NewFlowChecker()
	}
	if counters != nil {
		counters.WatchSilence(c.MaxSilence)
		consumers = append(consumers, sequenceCheck{counters}.Add)
	}
	if watches {
		r.presence = counters
	}
	if c.Expect != nil {
		if r.check, err = newExpectCheck(ctx, c); err != nil {
			return nil, err
		}
		consumers = append(consumers, r.check.Add)
	}
	return consumers, nil
}

type expectCheck struct{ *expect.Checker }

func newExpectCheck(ctx context.Context, config *Config) (payloadCheck, error) {
	var capture expect.Capture
	if _, err := config.Expect.Read(ctx, capture.Add); err != nil {
		return nil, err
	}
	if capture.Len() == 0 {
		return nil, errors.New("nothing to expect: the capture has no datagram")
	}
	// A receiver that listens on every captured destination wants each payload at its own.
	destinations := capture.Destinations()
	isElsewhere := func(d netip.AddrPort) bool { return !slices.Contains(config.Endpoints, d) }
	addressed := len(destinations) > 1 && !slices.ContainsFunc(destinations, isElsewhere)
	passes := max(config.Repeat, 1)
	if config.Endless {
		passes = 0
	}
	checker := capture.NewChecker(passes, addressed)
	if alike := checker.Alike(); alike > 0 {
		config.Log(fmt.Sprintf("%d of the %d payloads equal another: among those, a loss and a duplicate can cancel, and order is a guess",
			alike, capture.Len()))
	}
	return expectCheck{checker}, nil
}

func expected(f expect.Findings) Findings {
	return Findings{Missing: f.Missing, Unit: "packet", Duplicated: f.Duplicated, Reordered: f.Reordered, Unexpected: f.Unexpected}
}

func (c expectCheck) soFar() Findings { return expected(c.SoFar()) }

func (c expectCheck) finish(result *Result) []string {
	result.Findings = expected(c.Finish())
	return nil
}

type sequenceCheck struct{ *check.Checker }

func (c sequenceCheck) Add(batch []recv.Packet) error {
	for i := range batch {
		c.Observe(&batch[i].Datagram)
	}
	return nil
}

func followed(c check.Counts, unit string, ragged uint64) Findings {
	return Findings{
		Missing: c.Missing, Unit: unit, Duplicated: c.Duplicated, Reordered: c.Reordered, Ragged: ragged,
		Checked: c.Packets, IncompleteHeaps: c.IncompleteHeaps, MissedSteps: c.MissedSteps, MissingPackets: c.MissingPackets,
	}
}

func summed(sum check.Summary) Findings {
	findings := followed(sum.Counts, sum.Unit, sum.Ragged)
	findings.Foreign, findings.Unchecked = sum.Foreign, sum.Unchecked
	return findings
}

func (c sequenceCheck) soFar() Findings { return summed(c.Summary()) }

func (c sequenceCheck) finish(result *Result) []string {
	const advice = "(udpreplay info suggests a rule for a capture)"
	sum := c.Summary()
	result.Findings, result.Sources = summed(sum), c.sources()
	switch {
	case sum.Followed == 0:
		return []string{"no packet fits --sequence, so nothing was checked " + advice}
	case !sum.HasData:
		return []string{"only descriptors or control heaps arrived, and no data"}
	case sum.Overflow > 0:
		return []string{fmt.Sprintf("%s came from sources beyond the first %d, and went unchecked",
			units.Count(sum.Overflow, "packet"), MaxSources)}
	case 2*sum.Followed < sum.Covered:
		return []string{fmt.Sprintf("only %d of %s could be checked by --sequence %s",
			sum.Followed, units.Count(sum.Covered, "packet"), advice)}
	}
	return nil
}

func (c sequenceCheck) sources() (sources []SourceFindings) {
	for _, r := range c.Results() {
		sources = append(sources, SourceFindings{r.Name, r.Rule, r.Note, followed(r.Counts, r.Unit, r.Ragged)})
	}
	return sources
}
