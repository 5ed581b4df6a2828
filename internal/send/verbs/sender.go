package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/slab"
)

const (
	// A queue that has stood still for this long is slow, so polling may sleep.
	pollSpin = 500 * time.Microsecond
	// settleTime is how long the completions that follow a failure may take.
	settleTime = 100 * time.Millisecond
)

// A sender numbers its frames from 0, and a request's ID is its frame's number.
// So any completion, even a failed unsignalled one, tells how many have left.
type sender struct {
	backend *Backend
	qp      *ibv.QP
	cq      *ibv.CQ
	limits  ibv.Attributes

	depth, batch      int // less than the backend's under a low rate limit
	posted, completed send.Totals
	signalled         uint64   // frames up to the end of the last whole chain
	bytesUpTo         []uint64 // for a count of frames, modulo the length: their payload bytes

	failed    bool
	frameTime time.Duration // the longest that the rate limit holds one frame
	watchdog  send.Watchdog
}

func (b *Backend) addSender() *sender {
	s := &sender{backend: b, depth: b.options.Depth, batch: b.options.Batch,
		bytesUpTo: make([]uint64, 1<<bits.Len(uint(b.options.Depth)))}
	b.senders = append(b.senders, s)
	return s
}

func (s *sender) inFlight() int { return int(s.posted.Packets - s.completed.Packets) }

// Send implements send.Sender. It polls only when the queue is full, so that one
// call collects many completions.
func (s *sender) Send(batch []*slab.Packet) (int, error) {
	taken := 0
	for taken < len(batch) {
		chain := batch[taken:min(taken+s.batch, len(batch))]
		if s.inFlight()+len(chain) > s.depth {
			if err := s.collect(); err != nil || s.inFlight()+len(chain) > s.depth {
				return taken, err
			}
		}
		n, err := s.post(chain)
		taken += n
		if err != nil {
			return taken, s.settle(err)
		}
	}
	return taken, nil
}

// post chains the requests, and signals the last. Posting copies them, so they
// may be chained anew while their frames are in flight.
func (s *sender) post(chain []*slab.Packet) (int, error) {
	number, bytes, mask := s.posted.Packets, s.posted.Bytes, uint64(len(s.bytesUpTo)-1)
	var last *ibv.SendRequest
	for _, p := range chain {
		r := request(p)
		if r == last { // a request has one successor, so its repeat starts the next chain
			break
		}
		if last != nil {
			last.SetNext(r)
		}
		r.SetID(number)
		r.SetSignalled(false)
		number, bytes, last = number+1, bytes+uint64(p.Size), r
		s.bytesUpTo[number&mask] = bytes
	}
	last.SetNext(nil)
	last.SetSignalled(true)
	taken, err := s.qp.PostSend(request(chain[0]))
	s.posted = s.totalsOf(s.posted.Packets + uint64(taken))
	if err == nil {
		s.signalled = number
	}
	return taken, err
}

func (s *sender) totalsOf(frames uint64) send.Totals {
	return send.Totals{Packets: frames, Bytes: s.bytesUpTo[frames&uint64(len(s.bytesUpTo)-1)]}
}

// Poll implements send.Sender.
func (s *sender) Poll() (bool, error) {
	if s.inFlight() == 0 {
		return true, nil
	}
	err := s.collect()
	return s.inFlight() == 0, err
}

// collect polls once, while frames are in flight.
func (s *sender) collect() error {
	sure := s.completed
	moved, err := s.reap()
	var stuck time.Duration
	if moved {
		s.watchdog.Moved()
	} else {
		stuck = s.watchdog.Stuck()
	}
	var trouble error
	if moved || err != nil || stuck > pollSpin {
		trouble = s.backend.health()
	}
	switch {
	case trouble != nil && errors.Is(trouble, errPortDown):
		// A card may complete sends as successes while its port is down.
		s.completed, s.failed = sure, true
		_ = s.qp.Abort() // Close stops it at the latest
		return fmt.Errorf("%w; %d more packets were with the card, and count as not sent", trouble, s.inFlight())
	case err != nil:
		s.failed = true
		if trouble != nil {
			return fmt.Errorf("%w (%w)", trouble, err)
		}
		return err
	case trouble != nil:
		return s.settle(trouble)
	case stuck > send.Patience+time.Duration(s.inFlight())*s.frameTime:
		return s.settle(fmt.Errorf("no send has completed for %v on %s, with %d in flight: look for pause frames, a stopped receiver or errors in dmesg",
			stuck.Round(time.Second), s.backend.description, s.inFlight()))
	case stuck > pollSpin:
		pace.Nap(50e3)
	}
	return nil
}

// reap counts what the completions say has left. After an error the QP is dead.
func (s *sender) reap() (moved bool, err error) {
	completions, err := s.cq.Poll()
	for i := range completions {
		c := &completions[i]
		if c.Status != ibv.StatusSuccess {
			s.completed = s.totalsOf(c.ID)
			return true, fmt.Errorf("send packet %d on %s: %w", c.ID+1, s.backend.description, c.Err())
		}
		s.completed = s.totalsOf(c.ID + 1)
	}
	return len(completions) > 0, err
}

// settle stops the QP after cause, and makes the totals true: the first request
// that is flushed is the first that did not leave.
func (s *sender) settle(cause error) error {
	s.failed = true
	if s.qp.Abort() != nil {
		return cause
	}
	for deadline := time.Now().Add(settleTime); s.inFlight() > 0 && time.Now().Before(deadline); {
		if _, err := s.reap(); err != nil {
			return cause
		}
	}
	if s.completed.Packets == s.signalled {
		s.completed = s.posted // the unsignalled part of a broken chain, none of it flushed
	}
	return cause
}

// Completed implements send.Sender.
func (s *sender) Completed() send.Totals { return s.completed }
