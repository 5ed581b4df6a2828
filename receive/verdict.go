package receive

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// judge gives the result its findings and its silences, and returns the verdict.
func (r *Receiver) judge(result *Result, limits Limits) error {
	var uncovered, absent []string
	if r.check != nil {
		r.loop.Between(func() { uncovered = r.check.finish(result) })
	}
	checked := r.check != nil || r.presence != nil
	dropped := r.judgeDrops(result, (checked || r.config.records()) && !r.hadAllItAskedFor(limits))
	switch {
	case result.Packets > 0:
	case result.Invalid > 0 && (limits.Duration != 0 || checked):
		return errors.New("only invalid frames arrived, such as IP fragments")
	case limits.Duration != 0:
		return fmt.Errorf("nothing arrived within %v", limits.Duration)
	case checked:
		return errors.New("nothing arrived, so the check failed")
	}
	if r.presence != nil {
		absent = r.judgePresence(result)
	}
	failures := strings.Join(slices.Concat(judgeFindings(result.Findings), absent, dropped, uncovered), "; ")
	switch {
	case failures == "":
		return nil
	case !checked && r.config.records():
		return fmt.Errorf("the recording may be incomplete: %s", failures)
	}
	return fmt.Errorf("the check failed: %s", failures)
}

func judgeFindings(f Findings) []string {
	var found []string
	if f.Missing > 0 {
		found = append(found, f.DescribeMissing())
	}
	for i, count := range [...]uint64{f.Duplicated, f.Reordered, f.Unexpected} {
		if count > 0 {
			found = append(found, units.Count(count, [...]string{"duplicated", "reordered", "unexpected"}[i]+" packet"))
		}
	}
	if found == nil {
		return nil
	}
	return []string{strings.Join(found, ", ")}
}

// hadAllItAskedFor reports whether any drops came only after the last packet of Limits.Packets.
// Only a lone socket shows that.
func (r *Receiver) hadAllItAskedFor(limits Limits) bool {
	t := r.loop.Totals()
	return r.input.mode == ModeSocket && len(r.input.endpoints) == 1 && limits.Packets > 0 &&
		t.Packets == limits.Packets && t.AfterDrops == 0
}

// judgeDrops lets a plain count pass with drops, since a sweep overloads one on purpose.
func (r *Receiver) judgeDrops(t *Result, needsAll bool) (failures []string) {
	strict := r.config.Strict
	if t.Dropped > 0 && (needsAll || strict) {
		failures = append(failures, "this host dropped "+units.Count(t.Dropped, "packet"))
	}
	if t.InterfaceDrops > 0 && strict {
		failures = append(failures, "this host's interfaces dropped "+units.Count(t.InterfaceDrops, "packet")+", of any program")
	}
	if t.DropsUnknown && strict {
		failures = append(failures, "this device does not count its drops")
	}
	if t.Invalid > 0 && strict {
		failures = append(failures, "this host received "+units.Count(t.Invalid, "invalid frame"))
	}
	return failures
}
