package feed

import (
	"slices"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/timing"
	"github.com/udpreplay/udpreplay/pcap"
)

// A SkipReason says why a datagram that the source gave is not sent.
type SkipReason int

// The reasons that a Router can give, and the collector's own.
const (
	NotSkipped SkipReason = iota
	Unmapped
	Unaddressable
	tooLong
	trimmed
	skipReasons
)

var skipTexts = [skipReasons]pcap.Skipped{
	Unmapped:      {Reason: "unmapped", Text: "no --map rule matches (--use-destination would send them as captured)"},
	Unaddressable: {Reason: "bad_destination", Text: "addressed to port 0 or to no host", UDP: true},
	tooLong:       {Reason: "too_long", Text: "longer than a datagram to the destination can be", UDP: true},
	trimmed:       {Reason: "trimmed", Text: "trimmed by --advance, so that the passes join"},
}

// Sizes count the packets that a reading of the source gave for sending.
type Sizes struct {
	send.Totals
	Smallest, Largest int    // payloads
	FrameBytes        uint64 // with headers and padding, also where the kernel adds them
	LargestFrame      int
}

// A Pass describes one reading of the source.
type Pass struct {
	Sizes
	timing.Times
}

// Oversize counts the frames that exceed their path's MTU, and names the longest.
type Oversize struct {
	Packets uint64
	Needs   int // the MTU
	Path    uint32
}

func (o *Oversize) add(path uint32, needs int) {
	o.Packets++
	if needs > o.Needs {
		o.Needs, o.Path = needs, path
	}
}

// A tally is the running account of one reading.
type tally struct {
	Sizes
	times    timing.Reading
	marker   marker
	oversize Oversize
	seen     uint64 // datagrams from the source, sent or not
	skipped  [skipReasons]uint64
	report   pcap.Report
}

func (t *tally) count(route *Route, size int) {
	headers := frame.EthernetHeader + frame.IPOverhead(route.Dst)
	if route.Template != nil {
		headers = route.Template.Len()
	}
	length := max(headers+size, frame.MinLength)
	t.Packets++
	t.Bytes += uint64(size)
	t.FrameBytes += uint64(length)
	t.Smallest, t.Largest, t.LargestFrame = min(t.Smallest, size), max(t.Largest, size), max(t.LargestFrame, length)
}

func (t *tally) pass() Pass { return Pass{t.Sizes, t.times.Times} }

// input is the source's report, with what the collector itself left out.
func (t *tally) input() pcap.Report {
	report := t.report
	report.Skipped = slices.Clone(report.Skipped)
	for reason, packets := range t.skipped {
		if skipped := skipTexts[reason]; packets > 0 {
			skipped.Packets = packets
			report.Skipped = append(report.Skipped, skipped)
		}
	}
	return report
}
