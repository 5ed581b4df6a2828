package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
)

// A sound capture may have a few odd packets: it can begin and end inside fragmented datagrams.
const fewPackets, manyPackets = 10, 100

// spoiltUDP are the reasons that mean UDP for certain, unlike an unknown link type or encryption.
var spoiltUDP = []string{"cut_by_snaplen", "incomplete_fragments", "malformed"}

// A soundCapture fails if what it gives is not the captured stream, or may well not be.
type soundCapture struct {
	source.Source
	salvage bool
}

func (c soundCapture) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	report, err := c.Source.Read(ctx, yield)
	switch {
	case err != nil:
	case report.UnclearCopies > fewPackets:
		err = fmt.Errorf("%s seems to hold %d packets more than once, but does not name their interfaces: "+
			"give --dedup if capturing made the copies, or --dedup=off if the sender did", fileNames(report), report.UnclearCopies)
	case !c.salvage:
		err = checkLoss(report)
	}
	return report, err
}

// checkLoss refuses a capture that has lost over half of its UDP and more than a few packets, or over a tenth and many.
// One with no datagram at all is for emptyCapture.
func checkLoss(report pcap.Report) error {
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
	tooMuch := lost > fewPackets && lost > whole || lost > manyPackets && 10*lost > whole+lost
	if !tooMuch || report.Datagrams == 0 {
		return nil
	}
	return fmt.Errorf("too much of %s cannot be sent: %s; --salvage takes the other %d, or --match can choose other flows",
		fileNames(report), strings.Join(causes, "; "), report.Datagrams)
}
