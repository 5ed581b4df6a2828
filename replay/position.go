package replay

import (
	"errors"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

// A Position says how far a stream whose counters advance has come, so that another
// program can go on with it. The zero Position is a new stream.
type Position struct {
	Place uint64 // how many packets of the schedule lie before it
	// Stamp and StampedAt say how its timestamps were moved to the present, if they were.
	Stamp     uint64
	StampedAt time.Time
}

// Position is where the next run would go on.
func (p *Player) Position() Position {
	if p.feed.Counters == nil {
		return Position{}
	}
	return Position{Place: p.engine.Place(), Stamp: uint64(p.feed.Counters.Stamp), StampedAt: p.stampedAt}
}

// Seek makes a player that has not run yet go on with the stream that another left open, with
// the same source and rules. It does not send the packets that open the stream, but does close it.
func (p *Player) Seek(to Position) error {
	switch {
	case to.Place == 0 || p.feed.Counters == nil:
		return nil
	case p.engine.Place() > 0:
		return errors.New("only a player that has not run can seek")
	case p.feed.Clock().Live():
		p.stampedAt = to.StampedAt
		if _, _, err := p.feed.Clock().Present(to.StampedAt, 0, 0); err != nil { // this fixes the epoch
			return err
		}
	}
	p.feed.Counters.Stamp = loop.Stamp(to.Stamp)
	p.engine.Seek(to.Place)
	return nil
}
