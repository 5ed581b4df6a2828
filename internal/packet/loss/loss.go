// Package loss has the counts of what can go wrong with a stream of packets. The
// sender's faults and the receiver's checks share them.
package loss

// Counts are numbers of packets.
type Counts struct {
	Missing    uint64 `json:"missing"`
	Duplicated uint64 `json:"duplicated"` // copies after the first
	Reordered  uint64 `json:"reordered"`  // came after a later packet of their flow
}

// Plus is the sum of c and other.
func (c Counts) Plus(other Counts) Counts {
	return Counts{c.Missing + other.Missing, c.Duplicated + other.Duplicated, c.Reordered + other.Reordered}
}

// Any reports whether anything went wrong.
func (c Counts) Any() bool { return c != Counts{} }
