package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
)

// A sound capture may lack a few packets: it can begin and end inside fragmented datagrams.
const fewLost, manyLost = 10, 100

// spoiltUDP are the reasons that mean UDP for certain, unlike an unknown link type or encryption.
var spoiltUDP = []string{"cut_by_snaplen", "incomplete_fragments", "malformed"}

// A soundCapture fails if so much of its UDP is left out that the rest is not the captured stream.
type soundCapture struct{ source.Source }

func (c soundCapture) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	report, err := c.Source.Read(ctx, yield)
	if err != nil {
		return report, err
	}
	return report, checkSound(report)
}

// checkSound refuses a capture that has lost over half of its UDP and more than a few packets, or over a tenth and many.
// One with no datagram at all is for emptyCapture.
func checkSound(report pcap.Report) error {
	skipped := summarizeSkips(report).SkippedByReason
	whole := report.Datagrams + skipped["before_skip"]
	var lost uint64
	var causes []string
	for _, s := range report.Skipped {
		if slices.Contains(spoiltUDP, s.Reason) {
			lost += s.Packets
			causes = append(causes, describeSkipped(s))
		}
	}
	tooMuch := lost > fewLost && lost > whole || lost > manyLost && 10*lost > whole+lost
	if !tooMuch || report.Datagrams == 0 {
		return nil
	}
	return fmt.Errorf("too much of %s cannot be sent: %s; --salvage takes the other %d, or --match can choose other flows",
		fileNames(report), strings.Join(causes, "; "), report.Datagrams)
}
