package pcap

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
