package feed

// A Kind says how a feed gets its packets during a run.
type Kind int

// The kinds.
const (
	// Resident packets are all in memory.
	Resident Kind = iota
	// A StreamedFile is larger than the memory, and is read again in each pass.
	StreamedFile
	// A StreamedPipe is larger than the memory too, and gives one pass in one run.
	StreamedPipe
	// An UnbufferedPipe is streamed from its first packet on, as the packets come.
	UnbufferedPipe
)

// Refills reports whether slabs are filled again during a run.
func (k Kind) Refills() bool { return k != Resident }

// KnowsTotals reports whether loading saw the whole source. If not, the feed's totals
// cover only its first part, and more flows may turn up during its one run.
func (k Kind) KnowsTotals() bool { return k <= StreamedFile }
