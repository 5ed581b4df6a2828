// Package ping measures round trips over an rc.Conn.
//
// A round trip runs from a reading of the clock just before a probe is posted to
// the arrival of its reply, less the time that the server held it. The stamp of
// the probe's own completion would not do for the start: on a reliable queue
// pair that comes with the acknowledgement, a whole round trip later.
package ping

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

// SmallestSize is that of a probe without padding, in bytes.
const SmallestSize = 16

// A probe is also its own reply.
type probe struct {
	sequence   uint64
	turnaround time.Duration // in a reply
}

func (p probe) put(buffer []byte) {
	binary.BigEndian.PutUint64(buffer, p.sequence)
	binary.BigEndian.PutUint64(buffer[8:], uint64(p.turnaround))
}

func parse(data []byte) (probe, error) {
	if len(data) < SmallestSize || binary.BigEndian.Uint64(data[8:]) > math.MaxInt64 {
		return probe{}, fmt.Errorf("the peer sent a malformed probe of %d bytes", len(data))
	}
	return probe{binary.BigEndian.Uint64(data), time.Duration(binary.BigEndian.Uint64(data[8:]))}, nil
}

// Answer returns each probe to its sender, for which conn must be able to send
// as much as it receives. It returns nil when the client leaves.
func Answer(conn *rc.Conn, patience time.Duration) error {
	for {
		if err := answerOne(conn, time.Now().Add(patience)); errors.Is(err, rc.ErrPeerGone) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func answerOne(conn *rc.Conn, deadline time.Time) error {
	got, err := conn.Receive(deadline)
	if err != nil {
		return err
	}
	p, err := parse(got.Data)
	if err != nil {
		return err
	}
	reply, err := conn.Reserve(deadline)
	if err != nil {
		return err
	}
	size := copy(reply, got.Data)
	if err := conn.Release(); err != nil {
		return err
	}
	now, err := conn.Now()
	if err != nil {
		return err
	}
	p.turnaround = conn.Between(got.Arrived, now)
	p.put(reply)
	return conn.Send(size)
}
