package send

import (
	"errors"

	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// Mixed is a Backend for a capture with some destinations on this host, which no
// frame can reach. Packets with headers go to Frames, and the others to Sockets.
type Mixed struct{ Frames, Sockets Backend }

// Attach implements Backend.
func (m Mixed) Attach(s *slab.Slab) error { return m.Frames.Attach(s) }

// Describe implements Backend.
func (m Mixed) Describe() string {
	return m.Frames.Describe() + ", and kernel sockets for this host's own addresses"
}

// Close implements Backend.
func (m Mixed) Close() error { return errors.Join(m.Frames.Close(), m.Sockets.Close()) }

// Senders implements Backend.
func (m Mixed) Senders() (senders []Sender) {
	for i, frames := range m.Frames.Senders() {
		senders = append(senders, &mixedSender{frames, m.Sockets.Senders()[i]})
	}
	return senders
}

type mixedSender struct{ frames, sockets Sender }

func (m *mixedSender) Send(batch []*slab.Packet) (int, error) {
	framed, alike := batch[0].Headers > 0, 1
	for alike < len(batch) && (batch[alike].Headers > 0) == framed {
		alike++
	}
	if framed {
		return m.frames.Send(batch[:alike])
	}
	// Completions count in order, so the frames before these must have left.
	if idle, err := m.frames.Poll(); !idle || err != nil {
		return 0, err
	}
	return m.sockets.Send(batch[:alike])
}

func (m *mixedSender) Poll() (bool, error) { return m.frames.Poll() }

func (m *mixedSender) Completed() Totals { return m.frames.Completed().Plus(m.sockets.Completed()) }
