package receive

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// MaxSources is how many a Receiver can follow under each rule.
const MaxSources = check.MaxSubstreams

// namedSources is how many a message names.
const namedSources = 4

// A Silence is a time in which a source sent nothing while others did.
type Silence struct {
	Source string    // made of addresses and numbers
	From   time.Time // of its last packet, or of the run's first if it had sent none
	Length time.Duration
}

func (s Silence) describe() string {
	return fmt.Sprintf("%s was silent for %v from %s", s.Source, s.Length.Round(time.Millisecond), units.Instant(s.From))
}

func (r *Receiver) announceSilences() {
	var silences []check.Silence
	r.loop.Between(func() { silences = r.presence.NewSilences() })
	for i, s := range silences {
		if i == namedSources {
			r.config.Notify(fmt.Sprintf("and so are %s", units.Count(len(silences)-i, "more source")))
			break
		}
		r.config.Notify(fmt.Sprintf("%s has been silent since %s", s.Source, units.Instant(s.From)))
	}
}

// judgePresence also gives the result its silences. It returns what has failed.
func (r *Receiver) judgePresence(result *Result) (failures []string) {
	var roll check.Roll
	r.loop.Between(func() { roll = r.presence.Roll() })
	for _, s := range roll.Silences {
		result.Silences = append(result.Silences, Silence(s))
	}
	slices.SortStableFunc(result.Silences, func(a, b Silence) int { return a.From.Compare(b.From) })
	if n := len(result.Silences); n > 1 {
		failures = append(failures, fmt.Sprintf("%s, as were %s", result.Silences[0].describe(), units.Count(n-1, "more source")))
	} else if n == 1 {
		failures = append(failures, result.Silences[0].describe())
	}
	if len(roll.Names) < r.config.MinSources {
		present := describePresent(roll.Names, roll.Identities)
		if unchecked := result.Unchecked; unchecked > 0 {
			present += fmt.Sprintf(", not counting %s that could not be followed", units.Count(unchecked, "packet"))
		}
		failures = append(failures, fmt.Sprintf("only %d of %d sources had appeared by %s%s",
			len(roll.Names), r.config.MinSources, time.Now().UTC().Format(time.RFC3339), present))
	}
	return failures
}

// describePresent names the values that are absent from within a field's range, and else what was seen.
func describePresent(names []string, fields []stream.Values) string {
	var absent, seen []string
	list := func(name string, values []uint64) string {
		parts := source.FormatValues(values)
		if len(parts) > 2*namedSources {
			parts = append(parts[:2*namedSources], "...")
		}
		return name + "=" + strings.Join(parts, ",")
	}
	for _, field := range fields {
		seen = append(seen, list(field.Name, field.Values))
		if gaps := gapsIn(field.Values); len(gaps) > 0 {
			absent = append(absent, list(field.Name, gaps))
		}
	}
	switch {
	case len(absent) > 0:
		return fmt.Sprintf(": nothing came from %s", strings.Join(absent, " or "))
	case len(seen) > 0:
		return ": they are " + strings.Join(seen, " and ")
	case len(names) > namedSources:
		return ": they are " + strings.Join(names[:namedSources], ", ") + " and more"
	case len(names) > 0:
		return ": they are " + strings.Join(names, ", ")
	}
	return ""
}

// gapsIn finds the values that rising ones lack, if most of a regular range is there.
func gapsIn(values []uint64) (gaps []uint64) {
	var stride uint64
	for _, value := range values {
		stride = stream.GCD(stride, value-values[0])
	}
	if stride == 0 || (values[len(values)-1]-values[0])/stride >= 2*uint64(len(values)) {
		return nil
	}
	for i := 1; i < len(values); i++ {
		for value := values[i-1] + stride; value < values[i]; value += stride {
			gaps = append(gaps, value)
		}
	}
	return gaps
}
