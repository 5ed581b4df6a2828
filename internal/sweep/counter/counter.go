// Package counter reads a receiver's running totals from Prometheus pages and shell commands.
//
// Commands and URLs may hold secrets, and what they answer may repeat those. So no text
// of this package has any part of a command or of its output, and of a URL only its address and path.
package counter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// Settings say where the counters are. Every metric is looked for on every page.
type Settings struct {
	URLs []string
	// Metrics and Commands count what was received, and are added up.
	Metrics  []Selector
	Commands []string
	// LossMetrics and LossCommands count loss, and are kept apart.
	LossMetrics  []Selector
	LossCommands []string
	Timeout      time.Duration // for one reading
	Notify       func(notice string)
}

// LossNames has a name for each loss counter, in the order of Rise.Lost.
func (s Settings) LossNames() (names []string) {
	for _, metric := range s.LossMetrics {
		names = append(names, metric.String())
	}
	for i := range s.LossCommands {
		names = append(names, numbered("loss command", i, len(s.LossCommands)))
	}
	return names
}

func numbered(name string, index, count int) string {
	if count == 1 {
		return name
	}
	return fmt.Sprint(name, " ", index+1)
}

// A source is a page or a command.
type source interface {
	fmt.Stringer
	read(ctx context.Context) (Reading, error)
}

// A Set is all counters of a receiver.
type Set struct {
	settings Settings
	pages    []*page
	sources  []source // the pages too
	summed   int      // the most series that have been added up
}

// New checks the settings, and reads nothing yet.
func New(settings Settings) (*Set, error) {
	set := &Set{settings: settings, summed: 1}
	if err := cmp.Or(checkTexts("--counter-url", settings.URLs), checkTexts("--counter-cmd", settings.Commands),
		checkTexts("--loss-cmd", settings.LossCommands)); err != nil {
		return nil, err
	}
	for i, text := range settings.URLs {
		address, err := parseURL(text)
		if err != nil {
			return nil, fmt.Errorf("--counter-url: %w", err)
		}
		name := numbered("page", i, len(settings.URLs)) + " at " + PublicURL(text)
		set.pages = append(set.pages, &page{name: name, address: address, metrics: settings.Metrics, lossMetrics: settings.LossMetrics})
		set.sources = append(set.sources, set.pages[i])
	}
	for i, text := range settings.Commands {
		set.sources = append(set.sources, &command{name: numbered("counter command", i, len(settings.Commands)), text: text})
	}
	for i, text := range settings.LossCommands {
		index := len(settings.LossMetrics) + i
		set.sources = append(set.sources, &command{name: settings.LossNames()[index], text: text, loss: 1 + index})
	}
	return set, nil
}

func checkTexts(flag string, texts []string) error {
	for i, text := range texts {
		if strings.TrimSpace(text) == "" {
			return errors.New(flag + " is empty")
		}
		if slices.Contains(texts[:i], text) {
			return errors.New("the same " + flag + " is given twice, so it would count twice")
		}
	}
	return nil
}

// Read asks all pages and commands at once.
func (s *Set) Read(ctx context.Context) (Reading, error) {
	bounded, cancel := context.WithTimeout(ctx, s.settings.Timeout)
	defer cancel()
	readings, failures := make([]Reading, len(s.sources)), make([]error, len(s.sources))
	var reading sync.WaitGroup
	for i, source := range s.sources {
		reading.Go(func() {
			var err error
			readings[i], err = source.read(bounded)
			if bounded.Err() != nil {
				err = fmt.Errorf("no answer within %v (--counter-timeout allows more)", s.settings.Timeout)
			}
			if err != nil {
				failures[i] = fmt.Errorf("read %s: %w", source, err)
			}
		})
	}
	reading.Wait()
	if err := cmp.Or(ctx.Err(), cmp.Or(failures...)); err != nil {
		return Reading{}, err
	}
	all := Reading{Totals: map[Series]uint64{}}
	for _, one := range readings {
		maps.Copy(all.Totals, one.Totals)
		all.MayBeRounded = cmp.Or(all.MayBeRounded, one.MayBeRounded)
	}
	if err := checkMatches(s.pages); err != nil {
		return Reading{}, err
	}
	s.tellOfSum(all)
	return all, nil
}

func (s *Set) tellOfSum(reading Reading) {
	var names []string
	for series := range reading.Totals {
		if series.Loss == 0 {
			names = append(names, series.String())
		}
	}
	if len(names) > s.summed {
		s.summed = len(names)
		s.settings.Notify(fmt.Sprintf("adding up %d series: %s", len(names), some(names)))
	}
}

// wholeCount converts a total that came as a float.
func wholeCount(value float64) (uint64, error) {
	if value < 0 || value > 1<<53 || value != math.Trunc(value) {
		return 0, fmt.Errorf("%v is not an exact count", value)
	}
	return uint64(value), nil
}

// some lists the first few names.
func some(names []string) string {
	const most = 3
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
