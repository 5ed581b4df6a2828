package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A sound capture may have a few odd packets: it can begin and end inside fragmented datagrams.
const fewPackets, manyPackets = 10, 100

// spoiltUDP are the reasons that mean UDP for certain, unlike an unknown link type or encryption.
var spoiltUDP = []string{"cut_by_snaplen", "incomplete_fragments", "malformed"}

// A Sound source fails if what it gives is not the captured stream, or may well not be.
type Sound struct {
	Source
	Salvage bool // forgives any loss
}

// Read implements Source.
func (s Sound) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	report, err := s.Source.Read(ctx, yield)
	switch {
	case err != nil:
	case report.UnclearCopies > fewPackets:
		err = fmt.Errorf("%s seems to hold %d packets more than once, but does not name their interfaces: "+
			"give --dedup if capturing made the copies, or --dedup=off if the sender did", FileNames(report), report.UnclearCopies)
	case !s.Salvage:
		err = CheckLoss(report)
	}
	return report, err
}

// CheckLoss refuses a capture that has lost over half of its UDP and more than a few packets, or over
// a tenth and many. It passes one with no datagram at all, which is the caller's to explain.
func CheckLoss(report pcap.Report) error {
	whole, lost := report.Datagrams, uint64(0)
	var spoilt []pcap.Skipped
	for _, s := range report.Skipped {
		if slices.Contains(spoiltUDP, s.Reason) {
			lost += s.Packets
			spoilt = append(spoilt, s)
		} else if s.Reason == "before_skip" {
			whole += s.Packets
		}
	}
	tooMuch := lost > fewPackets && lost > whole || lost > manyPackets && 10*lost > whole+lost
	if !tooMuch || report.Datagrams == 0 {
		return nil
	}
	return fmt.Errorf("too much of %s cannot be sent: %s; --salvage takes the other %d, or --match can choose other flows",
		FileNames(report), DescribeSkipped(spoilt...), report.Datagrams)
}

// DescribeSkipped gives each count with its reason.
func DescribeSkipped(list ...pcap.Skipped) string {
	var texts []string
	for _, skipped := range list {
		texts = append(texts, units.Count(skipped.Packets, "packet")+": "+skipped.Text)
	}
	return strings.Join(texts, "; ")
}

// FileNames names a capture in a sentence.
func FileNames(report pcap.Report) string {
	var names []string
	for _, file := range report.Files {
		names = append(names, file.Name)
	}
	if len(names) > 3 {
		return fmt.Sprintf("%s and %d more files", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}
