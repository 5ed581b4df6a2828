// Package source changes a capture's datagrams on their way to a reader, by what their
// payloads say. In order, it picks sources, moves them to other destinations, and
// clones them. Every reading gives the same datagrams.
package source

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Reader yields datagrams, as a replay.Source does.
type Reader interface {
	Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error)
}

// A Source is a Reader that says whether it is a pipe.
type Source interface {
	Reader
	ReadsOnce() bool
}

// IsPipe reports whether a reader can be read only once.
func IsPipe(r Reader) bool {
	source, says := r.(Source)
	return says && source.ReadsOnce()
}

// Options say what to make of a capture. Skip and Limit count datagrams after Fields
// has picked them, and before they are cloned.
type Options struct {
	pcap.Options
	Fields []Match
	// Destinations, if there are any, take the place of the captured ones.
	Destinations []netip.AddrPort
	Clones       []Clone
}

// Open reads nothing yet. CheckClones must have passed the clones.
func Open(options Options, paths ...string) (source Source, err error) {
	picker := &picker{matches: options.Fields, skip: options.Skip, limit: options.Limit}
	if len(options.Fields) > 0 {
		options.Skip, options.Limit = 0, 0
	}
	if source, err = pcap.Open(options.Options, paths...); err != nil {
		return nil, err
	}
	if len(options.Fields) > 0 {
		picker.Source, source = source, picker
	}
	if len(options.Destinations)+len(options.Clones) > 0 && source.ReadsOnce() {
		budget := memory.Available() / 4
		const tooLarge = "--clone and a range of hosts read the capture twice, and this pipe holds more than %s: save it to a file"
		source = &Held{Pipe: source, Budget: budget, TooLarge: fmt.Errorf(tooLarge, units.Size(budget))}
	}
	if len(options.Destinations) > 0 {
		source = &spreader{Source: source, destinations: options.Destinations}
	}
	if len(options.Clones) > 0 {
		source = newCloner(source, options.Clones)
	}
	return source, nil
}

// skip adds to a report's count for a reason.
func skip(report *pcap.Report, more pcap.Skipped) {
	if more.Packets == 0 {
		return
	}
	report.Skipped = slices.Clone(report.Skipped)
	if i := slices.IndexFunc(report.Skipped, func(s pcap.Skipped) bool { return s.Reason == more.Reason }); i >= 0 {
		report.Skipped[i].Packets += more.Packets
	} else {
		report.Skipped = append(report.Skipped, more)
	}
}

func noSuchField(name string) error {
	return fmt.Errorf("no datagram has the field %s: `udpreplay info` shows those that tell the capture's sources apart", name)
}
