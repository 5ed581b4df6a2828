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
	// Datagrams is how many were delivered.
	Datagrams uint64
	// UnclearCopies counts delivered datagrams that were probably captured at a second point, though the
	// file does not name its interfaces. It is 0 if they are under a tenth of those that were searched.
	UnclearCopies uint64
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
	// Format is "pcap", "modified pcap", "pcapng", "ERF", "snoop", or "raw" and the name of the frames.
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

const snaplenCure = "capture again with -s 0, or fill them with zeros with --pad"

var reasons = [reasonCount]Skipped{
	notUDP:              {Reason: "not_udp", Text: "not UDP"},
	beforeFrom:          {Reason: "before_from", Text: "left out by --from"},
	afterUntil:          {Reason: "after_until", Text: "left out by --until"},
	duplicate:           {Reason: "duplicates", Text: "captured more than once (--dedup=off keeps the copies)"},
	notMatched:          {Reason: "not_matched", Text: "not chosen by --match"},
	beforeSkip:          {Reason: "before_skip", Text: "left out by --skip"},
	duplicateFragment:   {Reason: "duplicate_fragments", Text: "duplicate fragments"},
	cutBySnaplen:        {Reason: "cut_by_snaplen", Text: "cut by snaplen (" + snaplenCure + ")", UDP: true},
	incompleteFragments: {Reason: "incomplete_fragments", Text: "incomplete fragments", UDP: true},
	malformed:           {Reason: "malformed", Text: "malformed headers or lengths", UDP: true},
	unknownMPLS:         {Reason: "unknown_mpls_payload", Text: "unknown MPLS payload", UDP: true},
	encrypted:           {Reason: "encrypted", Text: "encrypted 802.11 (airdecap-ng decrypts it)", UDP: true},
	badFCS:              {Reason: "bad_fcs", Text: "802.11 frames that were received with errors", UDP: true},
	tooManyTunnels:      {Reason: "too_many_tunnels", Text: fmt.Sprintf("inside more than %d tunnels", maxTunnels), UDP: true},
	cutByEnd:            {Reason: "cut_off", Text: "cut off by the end of the file", UDP: true},
	lostToDamage:        {Reason: "damaged", Text: "damaged (what follows it cannot be counted)", UDP: true},
}

// A tally gathers what a reading has to report.
type tally struct {
	skipped           [reasonCount]uint64
	unknownLinks      map[linkType]uint64
	warnings, notices []string
}

func (t *tally) warnf(format string, args ...any) {
	t.warnings = append(t.warnings, fmt.Sprintf(format, args...))
}

func (t *tally) noticef(format string, args ...any) {
	t.notices = append(t.notices, fmt.Sprintf(format, args...))
}

func (t *tally) skipUnknown(link linkType, packets uint64) {
	if t.unknownLinks == nil {
		t.unknownLinks = map[linkType]uint64{}
	}
	t.unknownLinks[link] += packets
}

func (t *tally) listSkipped() (list []Skipped) {
	for why, skipped := range reasons {
		skipped.Packets = t.skipped[why]
		if skipped.Packets > 0 {
			list = append(list, skipped)
		}
	}
	for _, link := range slices.Sorted(maps.Keys(t.unknownLinks)) {
		list = append(list, Skipped{
			Reason: fmt.Sprintf("unknown_link_type_%d", link), Text: fmt.Sprintf("unknown link type %d", link),
			Packets: t.unknownLinks[link], UDP: true,
		})
	}
	return list
}
