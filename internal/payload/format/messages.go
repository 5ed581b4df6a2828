package format

import (
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A messageCounter numbers messages, not packets: the counter has the number of a packet's
// first message, and a second field says how many it holds.
type messageCounter struct {
	counter
	count stream.Field
}

func (m messageCounter) Read(payload []byte) (stream.Header, bool) {
	h, ok := m.counter.Read(payload)
	if !ok {
		return h, false
	}
	if count := m.count.Get(payload); count != m.count.Most() && count <= stream.MaxPayload { // all ones end a MoldUDP session
		h.Messages = uint16(count)
	}
	return h, true
}

func (m messageCounter) Numbering() stream.Numbering {
	numbering := m.counter.Numbering()
	numbering.Step, numbering.CountsMessages = 1, true
	return numbering
}

func (m messageCounter) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(m, arrivals)
}
