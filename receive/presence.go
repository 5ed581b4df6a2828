package receive

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

// namedSources is how many a message names.
const namedSources = 4

// A Silence is a time in which a source sent nothing while others did.
type Silence struct {
	Source string    // made of addresses and numbers
	From   time.Time // of its last packet, or of the run's first if it had sent none
	Length time.Duration
}

func (s Silence) describe() string {
	return fmt.Sprintf("%s was silent for %v from %s", s.Source, s.Length.Round(time.Millisecond), s.From.UTC().Format(time.RFC3339Nano))
}

// watchSources is called once the check has passed the rules.
func (r *Receiver) watchSources() recv.Consumer {
	rules, _ := format.ParseRules(r.config.Sequence)
	r.presence = stream.NewPresence(rules, r.config.MaxSilence)
	return func(batch []recv.Packet) error {
		for i := range batch {
			r.presence.Observe(&batch[i].Datagram)
		}
		return nil
	}
}

func (r *Receiver) announceSilences() {
	silences := r.presence.NewSilences()
	for i, s := range silences {
		if i == namedSources {
			r.config.Notify(fmt.Sprintf("and so are %s", units.Count(len(silences)-i, "more source")))
			break
		}
		r.config.Notify(fmt.Sprintf("%s has been silent since %s", s.Source, s.From.UTC().Format(time.RFC3339Nano)))
	}
}

// judgePresence also gives the result its silences. It returns what has failed.
func (r *Receiver) judgePresence(result *Result) (failures []string) {
	for _, s := range r.presence.Silences() {
		result.Silences = append(result.Silences, Silence(s))
	}
	slices.SortStableFunc(result.Silences, func(a, b Silence) int { return a.From.Compare(b.From) })
	if n := len(result.Silences); n > 1 {
		failures = append(failures, fmt.Sprintf("%s, as were %s", result.Silences[0].describe(), units.Count(n-1, "more source")))
	} else if n == 1 {
		failures = append(failures, result.Silences[0].describe())
	}
	names := r.presence.Names()
	if len(r.config.Sequence) > 0 { // these join the flows over which a source is dealt
		names = nil
		for _, s := range result.Sources {
			names = append(names, s.Name)
		}
	}
	if len(names) < r.config.MinSources {
		failures = append(failures, fmt.Sprintf("only %d of %d sources had appeared by %s%s",
			len(names), r.config.MinSources, time.Now().UTC().Format(time.RFC3339), describePresent(names, r.presence.Identities())))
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
		if seen = append(seen, list(field.Name, field.Values)); len(gapsIn(field.Values)) > 0 {
			absent = append(absent, list(field.Name, gapsIn(field.Values)))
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
