package verbs

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	// A queue that has stood still for this long is slow, so polling may sleep.
	pollSpin = 500 * time.Microsecond
	// settleTime is how long the completions that follow a failure may take.
	settleTime = 100 * time.Millisecond
	// Asking whether the port is still up takes a system call. While frames
	// complete, that is done after this many of them or this much time.
	confirmFrames   = 4096
	confirmInterval = time.Millisecond
	pollBatch       = 64
)

// A sender keeps the totals of one QP, and handles its failures.
type sender struct {
	backend *Backend
	qp      *ibv.QP
	cq      *ibv.CQ
	queue   queue
	limits  ibv.Attributes

	depth, batch      int // less than the backend's under a low rate limit
	posted, completed send.Totals
	// A card may complete sends as successes while its port is down. confirmed is
	// what had completed when the port was last seen to be up, at confirmedAt.
	confirmed   send.Totals
	confirmedAt time.Time
	signalled   uint64 // frames up to the end of the last whole chain
	// These two are indexed by a frame's number, modulo their length.
	frames      []*slab.Packet
	bytesBefore []uint64 // the payload before that frame; kept only where a chain begins

	failed    bool
	frameTime time.Duration // the longest that the rate limit holds one frame
	watchdog  send.Watchdog
}

func (b *Backend) addSender() *sender {
	length := 1 << bits.Len(uint(b.options.Depth))
	s := &sender{backend: b, depth: b.options.Depth, batch: b.options.Batch,
		frames: make([]*slab.Packet, length), bytesBefore: make([]uint64, length)}
	b.senders = append(b.senders, s)
	return s
}

func (s *sender) openQueue() (err error) {
	if s.backend.direct == nil {
		s.queue, err = newLibraryQueue(s.qp, s.cq, s.batch, s.backend.options.Bodies)
		return err
	}
	direct, err := mlx5.Take(s.qp, *s.backend.direct, pollBatch)
	if err == nil {
		s.queue = directQueue{direct}
	}
	return err
}

func (s *sender) inFlight() int { return int(s.posted.Packets - s.completed.Packets) }

// Send implements send.Sender. It polls only when the queue is full, so that one
// call collects many completions.
func (s *sender) Send(batch []*slab.Packet) (int, error) {
	if len(batch) == 1 && s.inFlight() < s.depth { // as in a paced run, where each step of the long way shows
		s.frames[s.posted.Packets&uint64(len(s.frames)-1)] = batch[0]
		accepted, err := s.queue.post(batch)
		s.note(accepted, err)
		if err != nil {
			err = s.settle(err)
		}
		return int(accepted.Packets), err
	}
	taken := 0
	for taken < len(batch) {
		left := batch[taken:]
		if s.inFlight()+min(len(left), s.batch) > s.depth {
			if err := s.collect(false); err != nil || s.inFlight()+min(len(left), s.batch) > s.depth {
				return taken, err
			}
		}
		if room := s.depth - s.inFlight(); len(left) > room {
			left = left[:room-room%s.batch]
		}
		n, err := s.post(left)
		taken += n
		if err != nil {
			return taken, s.settle(err)
		}
	}
	return taken, nil
}

// post sends packets for which there is room, in chains.
func (s *sender) post(packets []*slab.Packet) (taken int, err error) {
	before, mask := s.posted.Packets, uint64(len(s.frames)-1)
	copy(s.frames, packets[copy(s.frames[before&mask:], packets):])
	for len(packets) > 0 && err == nil {
		chain := packets[:min(len(packets), s.batch)]
		var accepted send.Totals
		accepted, err = s.queue.post(chain)
		s.note(accepted, err)
		packets = packets[len(chain):]
	}
	return int(s.posted.Packets - before), err
}

// note counts what the queue accepted of a chain.
func (s *sender) note(accepted send.Totals, err error) {
	s.posted = s.posted.Plus(accepted)
	if err == nil {
		s.signalled, s.bytesBefore[s.posted.Packets&uint64(len(s.bytesBefore)-1)] = s.posted.Packets, s.posted.Bytes
	}
}

// Poll implements send.Sender. It is idle only once the port is known to have been up throughout.
func (s *sender) Poll() (idle bool, err error) {
	switch {
	case s.inFlight() > 0:
		err = s.collect(time.Since(s.confirmedAt) > confirmInterval)
	case s.confirmed != s.completed:
		err = s.judge(nil)
	}
	return s.confirmed == s.posted, err
}

// collect polls once, while frames are in flight.
func (s *sender) collect(overdue bool) error {
	moved, err := s.reap()
	var stuck time.Duration
	if moved {
		s.watchdog.Moved()
	} else {
		stuck = s.watchdog.Stuck()
	}
	if err != nil || stuck > pollSpin || moved && (overdue || s.completed.Packets-s.confirmed.Packets >= confirmFrames) {
		if err := s.judge(err); err != nil {
			return err
		}
	}
	switch {
	case stuck > send.Patience+time.Duration(s.inFlight())*s.frameTime:
		return s.settle(s.blame(fmt.Errorf("no send has completed for %v on %s, with %d in flight: "+
			"look for pause frames, a stopped receiver or errors in dmesg",
			stuck.Round(time.Second), s.backend.description, s.inFlight())))
	case stuck > pollSpin:
		pace.RawNap(50e3)
	}
	return nil
}

// judge asks the back end for trouble, and returns what ends the run, if
// anything does. failure is the error of the last poll.
func (s *sender) judge(failure error) error {
	switch trouble := s.backend.health(); {
	case trouble != nil && errors.Is(trouble, errPortDown):
		s.completed, s.failed = s.confirmed, true
		_ = s.qp.Abort() // Close stops it at the latest
		return fmt.Errorf("%w; %d more packets may not have left, and count as not sent", trouble, s.inFlight())
	case failure != nil:
		s.failed = true
		if trouble != nil {
			failure = fmt.Errorf("%w (%w)", trouble, failure)
		}
		return s.blame(failure)
	case trouble != nil:
		return s.settle(s.blame(trouble))
	}
	s.confirmed, s.confirmedAt = s.completed, time.Now()
	return nil
}

func (s *sender) blame(err error) error {
	if s.backend.direct == nil {
		return err
	}
	return mlx5.Blame(err)
}

// reap counts what the completions say has left. After an error the QP is dead.
func (s *sender) reap() (moved bool, err error) {
	completions, err := s.queue.Poll()
	mask := uint64(len(s.frames) - 1)
	for i := range completions {
		c := &completions[i]
		if c.Status != ibv.StatusSuccess {
			for s.completed.Packets < min(c.ID, s.posted.Packets) { // the part of its chain before it has left
				s.completed = s.completed.Plus(send.Totals{Packets: 1, Bytes: uint64(s.frames[s.completed.Packets&mask].Size)})
			}
			return true, fmt.Errorf("send packet %d on %s: %w", c.ID+1, s.backend.description, c.Err())
		}
		s.completed = send.Totals{Packets: c.ID + 1, Bytes: s.bytesBefore[(c.ID+1)&mask]}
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
