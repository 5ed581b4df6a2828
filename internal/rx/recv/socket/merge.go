package socket

import (
	"container/heap"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// oldestFirst is a heap of the queues that hold messages, by the time of the next one.
type oldestFirst []*queue

func (h oldestFirst) Len() int      { return len(h) }
func (h oldestFirst) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h oldestFirst) Less(i, j int) bool {
	return h[i].messages[h[i].next].Time.Before(h[j].messages[h[j].next].Time)
}
func (h *oldestFirst) Push(q any) { *h = append(*h, q.(*queue)) }
func (h *oldestFirst) Pop() any {
	q := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return q
}

// watchAll makes the descriptor that tells which of several sockets have had new packets.
// It is edge-triggered, so that a round costs nothing for the sockets that have had none.
func (b *Backend) watchAll() (err error) {
	if b.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("watch the sockets: %w", err)
	}
	b.events = make([]unix.EpollEvent, len(b.queues))
	for i, q := range b.queues {
		event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(i)}
		if err := unix.EpollCtl(b.epoll, unix.EPOLL_CTL_ADD, q.fd, &event); err != nil {
			return fmt.Errorf("watch the sockets: %w", err)
		}
	}
	return nil
}

// refill starts a round: it reads each socket that may have packets, and whose messages
// have all been handed on.
func (b *Backend) refill() error {
	b.round++
	if len(b.queues) == 1 {
		b.markUnread(b.queues[0])
	} else if err := b.findNewPackets(); err != nil {
		return err
	}
	for _, q := range b.toRead {
		if err := q.read(b.round); err != nil {
			return err
		}
		if !q.empty() {
			heap.Push(&b.holding, q)
		}
	}
	b.toRead = b.toRead[:0]
	return nil
}

func (b *Backend) findNewPackets() error {
	n, err := unix.EpollWait(b.epoll, b.events, 0)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.EpollWait(b.epoll, b.events, 0)
	}
	if err != nil {
		return fmt.Errorf("look for packets: %w", err)
	}
	for _, event := range b.events[:n] {
		b.markUnread(b.queues[event.Fd])
	}
	return nil
}

func (b *Backend) markUnread(q *queue) {
	if !q.unread && q.empty() {
		b.toRead = append(b.toRead, q)
	}
	q.unread = true
}

// merge moves messages to the batch, oldest first. It stops at one that an unread
// message could precede: for each other socket it must hold a later message,
// or have seen that socket's end in a round after the one that read this one.
func (b *Backend) merge() {
	drainedIn := b.round // the earliest among the queues that hold nothing
	if len(b.holding) == len(b.queues) {
		drainedIn = math.MaxUint64
	}
	for len(b.holding) > 0 && len(b.batch) < cap(b.batch) && b.holding[0].readIn < drainedIn {
		q := b.holding[0]
		if b.split(&q.messages[q.next]) {
			q.next++
		}
		if !q.empty() {
			if len(b.holding) > 1 {
				heap.Fix(&b.holding, 0)
			}
			continue
		}
		heap.Pop(&b.holding)
		drainedIn = min(drainedIn, b.round)
		if q.unread {
			drainedIn, b.toRead = min(drainedIn, q.drainedIn), append(b.toRead, q)
		}
	}
}

// split moves m's datagrams to the batch, and reports whether all had room.
func (b *Backend) split(m *message) bool {
	for len(b.batch) < cap(b.batch) {
		b.batch = append(b.batch, m.Packet)
		if m.segment == 0 || len(m.Payload) <= m.segment {
			return true
		}
		b.batch[len(b.batch)-1].Payload = m.Payload[:m.segment]
		m.Payload, m.AfterDrop = m.Payload[m.segment:], false
	}
	return false
}
