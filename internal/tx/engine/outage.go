package engine

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// refusalPause is how long nothing is tried after the kernel has said that there is no way out.
const refusalPause = 10 * time.Millisecond

// A Link tells whether the way out is up. It must not block.
type Link interface {
	Up() bool
}

// An outageSender takes packets also while the link is down, and counts those as unsent.
// To the loop they have completed, so its schedule goes on.
type outageSender struct {
	send.Sender
	link    Link
	paced   bool
	retryAt time.Time // zero unless the kernel has refused a packet

	unsent       send.Totals
	unsentCopies uint64 // of those, the duplicates that a fault had added
	discarded    bool   // the last batch
}

// Send implements send.Sender.
func (s *outageSender) Send(batch []*slab.Packet) (int, error) {
	if !s.retryAt.IsZero() && time.Now().After(s.retryAt) {
		s.retryAt = time.Time{}
	}
	s.discarded = !s.link.Up() || !s.retryAt.IsZero()
	if !s.discarded {
		n, err := s.Sender.Send(batch)
		if send.IsOutage(err) {
			s.retryAt, err = time.Now().Add(refusalPause), nil
		}
		return n, err
	}
	// Completions count in order, so those in flight must have ended.
	if idle, err := s.Poll(); !idle || err != nil {
		return 0, err
	}
	for _, p := range batch {
		s.unsent = s.unsent.Plus(send.Totals{Packets: 1, Bytes: uint64(p.Size)})
	}
	if !s.paced { // or the counters would race ahead
		pace.RawNap(int64(time.Millisecond))
	}
	return len(batch), nil
}

// discount is given the effects of a batch that was discarded, and leaves only the drops.
func (s *outageSender) discount(effects []effect) {
	for i := range effects {
		s.unsentCopies += uint64(effects[i] / duplicated & 1)
		effects[i] &^= oneDrop - 1
		if effects[i]%oneHeap == 0 {
			effects[i] = 0
		}
	}
}

// Completed implements send.Sender.
func (s *outageSender) Completed() send.Totals { return s.Sender.Completed().Plus(s.unsent) }
