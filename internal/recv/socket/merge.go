package socket

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// refill starts a round: it reads each socket whose messages have all been handed on.
func (s *Source) refill() error {
	s.round++
	several := len(s.queues) > 1
	if several { // one call spares a read of each silent socket
		var now unix.Timespec
		_, err := unix.Ppoll(s.polls, &now, nil)
		if errors.Is(err, unix.EINTR) {
			several = false
		} else if err != nil {
			return fmt.Errorf("look for packets: %w", err)
		}
	}
	for i, q := range s.queues {
		if !q.empty() {
			continue
		}
		if several && s.polls[i].Revents == 0 {
			q.drainedIn = s.round
		} else if err := q.read(s.round); err != nil {
			return err
		}
	}
	return nil
}

// merge moves messages to the batch, oldest first. It stops at one that an unread
// message could precede: for each other socket it must hold a later message,
// or have seen that socket's end in a round after the one that read this one.
func (s *Source) merge() {
	s.holding = s.holding[:0]
	drainedIn := uint64(math.MaxUint64) // the earliest among the queues that hold nothing
	for _, q := range s.queues {
		if q.empty() {
			drainedIn = min(drainedIn, q.drainedIn)
		} else {
			s.holding = append(s.holding, q)
		}
	}
	for len(s.holding) > 0 && len(s.batch) < cap(s.batch) {
		oldest := 0
		for i, q := range s.holding {
			if o := s.holding[oldest]; q.messages[q.next].Time < o.messages[o.next].Time {
				oldest = i
			}
		}
		q := s.holding[oldest]
		if q.readIn >= drainedIn {
			return
		}
		if s.split(&q.messages[q.next]) {
			q.next++
		}
		if q.empty() {
			drainedIn = min(drainedIn, q.drainedIn)
			s.holding = slices.Delete(s.holding, oldest, oldest+1)
		}
	}
}

// split moves m's datagrams to the batch, and reports whether all had room.
func (s *Source) split(m *message) bool {
	for len(s.batch) < cap(s.batch) {
		s.batch = append(s.batch, m.Packet)
		if m.segment == 0 || len(m.Payload) <= m.segment {
			return true
		}
		s.batch[len(s.batch)-1].Payload = m.Payload[:m.segment]
		m.Payload, m.AfterDrop = m.Payload[m.segment:], false
	}
	return false
}
