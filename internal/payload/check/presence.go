package check

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A Silence is a time in which a source sent nothing while others did.
type Silence struct {
	Source string
	From   time.Time
	Length time.Duration
}

// Arrivals is the clock that all rules of a Checker share.
type Arrivals struct {
	arrivalTimes
	limit   int64 // ns of silence that are allowed; 0 for any
	watched []*presence
	newest  *Substream // until the Checker has read its fields
}

type arrivalTimes struct {
	packets    uint64
	first, now int64 // Unix ns
	// busy runs only while packets come. A pause of all sources counts as no more than a quarter of the limit.
	busy int64
}

func (a *Arrivals) tick(now int64) {
	if a.packets == 0 {
		a.first, a.now = now, now
	}
	a.packets++
	a.busy += min(max(now-a.now, 0), a.limit/4)
	a.now = now
}

// welcome takes a source that comes late to have been silent from the first packet of any.
func (a *Arrivals) welcome(f *Substream) {
	f.presence = presence{firstHeard: a.now, heardAt: a.first, firstPlace: a.packets, lastPlace: a.packets}
	a.newest = f
	a.watch(&f.presence)
}

func (a *Arrivals) watch(p *presence) {
	if a.limit > 0 {
		a.watched = append(a.watched, p)
	}
}

// A presence says when a possible source has sent.
type presence struct {
	heard               uint64 // packets, with a count or without
	firstHeard, heardAt int64  // Unix ns
	heardBusy           int64
	// A place is a number among all packets. These are of its first and its latest count.
	firstPlace, lastPlace uint64
	longestWait           uint64 // in places, from one count to the next

	silentFrom, silentFor int64 // its longest silence that has ended
	noticed, announced    bool  // the silence that it is in
}

func (p *presence) isSilent(a *Arrivals) bool { return a.limit > 0 && a.busy-p.heardBusy >= a.limit }

func (p *presence) hear(a *Arrivals) {
	if p.isSilent(a) {
		p.silentFrom, p.silentFor = p.longestSilence(a)
		p.noticed, p.announced = false, false
	}
	p.heard++
	p.heardAt, p.heardBusy = a.now, a.busy
}

func (p *presence) longestSilence(a *Arrivals) (from, length int64) {
	if p.isSilent(a) && a.now-p.heardAt > p.silentFor {
		return p.heardAt, a.now - p.heardAt
	}
	return p.silentFrom, p.silentFor
}

// cover widens p's times to take in another's.
func (p *presence) cover(other *presence) {
	p.firstHeard, p.heardAt = min(p.firstHeard, other.firstHeard), max(p.heardAt, other.heardAt)
	p.firstPlace, p.lastPlace = min(p.firstPlace, other.firstPlace), max(p.lastPlace, other.lastPlace)
	p.longestWait = max(p.longestWait, other.longestWait)
}

// WatchSilence is called before the first datagram. A source may then be silent for less than limit.
func (c *Checker) WatchSilence(limit time.Duration) { c.arrivals.limit = int64(limit) }

// senders lists each source once. Where several rules fit the same packets, the one
// that tells most sources apart on a flow speaks for that flow.
func (c *Checker) senders() (senders []Source) {
	byRule, onFlow := make([][]Source, len(c.rules)), make([]map[frame.Flow]int, len(c.rules))
	for i := range c.rules {
		sources, _ := c.rules[i].checker.Report()
		byRule[i], onFlow[i] = slices.DeleteFunc(sources, func(s Source) bool { return s.Auxiliary }), map[frame.Flow]int{}
		for _, s := range byRule[i] {
			for _, f := range s.Series.Substreams {
				onFlow[i][f.Key.Flow]++
			}
		}
	}
	for i, sources := range byRule {
		for j := range c.rules {
			if !c.rules[i].overlaps[j] && !c.rules[j].overlaps[i] {
				continue
			}
			sources = slices.DeleteFunc(sources, func(s Source) bool {
				flow := s.Series.Substreams[0].Key.Flow
				return cmp.Or(cmp.Compare(onFlow[j][flow], onFlow[i][flow]), cmp.Compare(i, j)) > 0
			})
		}
		senders = append(senders, sources...)
	}
	return senders
}

// NewSilences lists the sources that have fallen silent since it was last called, and still are.
func (c *Checker) NewSilences() (silences []Silence) {
	a, news := &c.arrivals, false
	for _, p := range a.watched {
		if p.isSilent(a) && !p.noticed {
			p.noticed, news = true, true
		}
	}
	if !news { // listing the senders costs far more
		return nil
	}
	for _, s := range c.senders() {
		if p := &s.Series.presence; p.isSilent(a) && !p.announced {
			p.announced = true
			silences = append(silences, Silence{s.name(), time.Unix(0, p.heardAt), time.Duration(a.now - p.heardAt)})
		}
	}
	return silences
}

// A Roll is the sources that have appeared, each one once.
type Roll struct {
	Names      []string
	Silences   []Silence       // the longest of each source that has been silent for the limit
	Identities []stream.Values // that their fields have had
}

type namedValue struct {
	name  string
	value uint64
}

// Roll lists the sources so far.
func (c *Checker) Roll() (roll Roll) {
	values := map[string]map[uint64]bool{}
	for _, s := range c.senders() {
		roll.Names = append(roll.Names, s.name())
		if from, length := s.Series.longestSilence(&c.arrivals); length > 0 {
			roll.Silences = append(roll.Silences, Silence{s.name(), time.Unix(0, from), time.Duration(length)})
		}
		for _, field := range s.Series.Substreams[0].fields {
			if values[field.name] == nil {
				values[field.name] = map[uint64]bool{}
				roll.Identities = append(roll.Identities, stream.Values{Name: field.name})
			}
			values[field.name][field.value] = true
		}
	}
	for i, field := range roll.Identities {
		roll.Identities[i].Values = slices.Sorted(maps.Keys(values[field.Name]))
	}
	return roll
}
