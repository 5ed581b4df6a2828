package pcap

import (
	"fmt"
	"maps"
	"slices"
)

// A Report says what a Read met besides datagrams.
type Report struct {
	// Files lists the inputs that were read, in order.
	Files []File
	// Skipped counts each packet that was read and not delivered, by reason.
	Skipped []Skipped
	// Warnings are sentences for people, each of which names its file.
	Warnings []string
}

// A File describes one input.
type File struct {
	// Name is its path, or "standard input".
	Name string
	// Format is "pcap", "modified pcap" or "pcapng".
	Format string
	// Compression is "gzip", "zstd", "xz", "lz4" or empty.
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
	notUDP
	notMatched
	beforeSkip
	duplicateFragment
	cutBySnaplen
	incompleteFragments
	malformed
	unknownMPLS
	cutByEnd
	lostToDamage
	reasonCount
)

var reasons = [reasonCount]Skipped{
	notUDP:              {Reason: "not_udp", Text: "not UDP"},
	notMatched:          {Reason: "not_matched", Text: "not chosen by --match"},
	beforeSkip:          {Reason: "before_skip", Text: "left out by --skip"},
	duplicateFragment:   {Reason: "duplicate_fragments", Text: "duplicate fragments"},
	cutBySnaplen:        {Reason: "cut_by_snaplen", Text: "cut by snaplen (capture again with -s 0)", UDP: true},
	incompleteFragments: {Reason: "incomplete_fragments", Text: "incomplete fragments", UDP: true},
	malformed:           {Reason: "malformed", Text: "malformed headers or lengths", UDP: true},
	unknownMPLS:         {Reason: "unknown_mpls_payload", Text: "unknown MPLS payload", UDP: true},
	cutByEnd:            {Reason: "cut_off", Text: "cut off by the end of the file", UDP: true},
	lostToDamage:        {Reason: "damaged", Text: "damaged (what follows it cannot be counted)", UDP: true},
}

func (r *reader) report() Report {
	report := Report{Files: r.files, Warnings: r.warnings}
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
