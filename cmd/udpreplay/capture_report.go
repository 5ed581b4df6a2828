package main

import (
	"cmp"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
)

// reportInput prints the reader's warnings and the packets that it skipped. Under --quiet it
// leaves out skipped packets that are not UDP.
func reportInput(out *console, report pcap.Report) {
	reportRemarks(out, report)
	for _, skipped := range report.Skipped {
		say := out.noticef
		if skipped.UDP {
			say = out.warnf
		}
		say("skipped %s", source.DescribeSkipped(skipped))
	}
}

// reportRemarks prints the reader's notices and warnings.
func reportRemarks(out *console, report pcap.Report) {
	for _, notice := range report.Notices {
		out.noticef("%s", notice)
	}
	for _, warning := range report.Warnings {
		out.warnf("%s", warning)
	}
}

// emptyCapture is the error for a capture that gave no datagram. It names the
// files and the cause.
func emptyCapture(report pcap.Report) error {
	causes := cmp.Or(source.DescribeSkipped(report.Skipped...), "it holds no packets")
	return fmt.Errorf("nothing to send in %s: %s", source.FileNames(report), causes)
}

// A skipSummary is the part of a JSON summary that counts skipped packets.
type skipSummary struct {
	Skipped         uint64            `json:"skipped"`
	SkippedByReason map[string]uint64 `json:"skipped_by_reason"`
}

func summarizeSkips(report pcap.Report) skipSummary {
	summary := skipSummary{SkippedByReason: map[string]uint64{}}
	for _, skipped := range report.Skipped {
		summary.Skipped += skipped.Packets
		summary.SkippedByReason[skipped.Reason] += skipped.Packets
	}
	return summary
}
