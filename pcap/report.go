package pcap

import (
	"fmt"
	"maps"
	"slices"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A Report says what a Read met besides datagrams.
type Report struct {
	// Files lists the inputs that were read, in order.
	Files []File
	// Skipped counts each packet that was read and not delivered, by reason.
	Skipped []Skipped
	// Warnings are sentences for people, each of which names its file.
	Warnings []string
	// Notices are sentences that tell how the capture was read, where that is not obvious.
	Notices []string
}

// A File describes one input.
type File struct {
	// Name is its path, or "standard input".
	Name string
	// Format is "pcap", "modified pcap", "pcapng", "ERF" or "snoop".
	Format string
	// Compression is "gzip", "zstd", "xz", "lz4", "bzip2" or empty.
	Compression string
	// Links names the link types that it declares.
	Links []string
	// Records is the number of packet records that were read from it.
	Records uint64
}

// Skipped counts the packets that were left out for one reason.
type Skipped struct {
	// Reason is a stable key in snake_case, such as "not_udp".
	Reason string
	// Text says the same to people.
	Text string
	// Packets is how many there were.
	Packets uint64
	// UDP is true if they were, or may have been, UDP that could not be
	// delivered. It is false for other protocols and for what Options left out.
	UDP bool
}

// A reason says why a packet is not delivered.
type reason uint8

const (
	accepted    reason = iota
	tooShort           // counted as cutBySnaplen or malformed
	unknownLink        // counted by link type
	aggregate          // several packets in one frame, which are decoded one by one
	notUDP
	beforeFrom
	afterUntil
	notMatched
	beforeSkip
	duplicate
	duplicateFragment
	cutBySnaplen
	incompleteFragments
	malformed
	unknownMPLS
	encrypted
	badFCS
	tooManyTunnels
	cutByEnd
	lostToDamage
	reasonCount
)

var reasons = [reasonCount]Skipped{
	notUDP:              {Reason: "not_udp", Text: "not UDP"},
	beforeFrom:          {Reason: "before_from", Text: "left out by --from"},
	afterUntil:          {Reason: "after_until", Text: "left out by --until"},
	duplicate:           {Reason: "duplicates", Text: "copies left out by --dedup"},
	notMatched:          {Reason: "not_matched", Text: "not chosen by --match"},
	beforeSkip:          {Reason: "before_skip", Text: "left out by --skip"},
	duplicateFragment:   {Reason: "duplicate_fragments", Text: "duplicate fragments"},
	cutBySnaplen:        {Reason: "cut_by_snaplen", Text: "cut by snaplen (capture again with -s 0, or fill them with zeros with --pad)", UDP: true},
	incompleteFragments: {Reason: "incomplete_fragments", Text: "incomplete fragments", UDP: true},
	malformed:           {Reason: "malformed", Text: "malformed headers or lengths", UDP: true},
	unknownMPLS:         {Reason: "unknown_mpls_payload", Text: "unknown MPLS payload", UDP: true},
	encrypted:           {Reason: "encrypted", Text: "encrypted 802.11 (airdecap-ng decrypts it)", UDP: true},
	badFCS:              {Reason: "bad_fcs", Text: "802.11 frames that were received with errors", UDP: true},
	tooManyTunnels:      {Reason: "too_many_tunnels", Text: fmt.Sprintf("inside more than %d tunnels", maxTunnels), UDP: true},
	cutByEnd:            {Reason: "cut_off", Text: "cut off by the end of the file", UDP: true},
	lostToDamage:        {Reason: "damaged", Text: "damaged (what follows it cannot be counted)", UDP: true},
}

func (r *reader) report() Report {
	report := Report{Files: r.files, Warnings: r.warnings, Notices: r.notices}
	if !r.options.Dedup && r.copies.foundMany() {
		report.Warnings = append(report.Warnings, fmt.Sprintf(
			"%s seems to hold packets more than once, as a capture on `any`, a bond or a bridge does: %d of the first %d are copies; --dedup leaves copies out",
			r.files[0].Name, r.copies.copies, r.copies.datagrams))
	}
	for _, name := range slices.Sorted(maps.Keys(r.unopened)) {
		report.Notices = append(report.Notices, fmt.Sprintf("found %s, taken whole; --decap takes the datagrams inside", units.Count(r.unopened[name], name+" packet")))
	}
	if r.padded > 0 {
		report.Notices = append(report.Notices, fmt.Sprintf("filled %s with zeros where the snaplen cut", units.Count(r.padded, "datagram")))
	}
	for why, skipped := range reasons {
		if skipped.Packets = r.skipped[why]; skipped.Packets > 0 {
			report.Skipped = append(report.Skipped, skipped)
		}
	}
	for _, link := range slices.Sorted(maps.Keys(r.unknownLinks)) {
		report.Skipped = append(report.Skipped, Skipped{
			Reason: fmt.Sprintf("unknown_link_type_%d", link), Text: fmt.Sprintf("unknown link type %d", link),
			Packets: r.unknownLinks[link], UDP: true,
		})
	}
	return report
}
