package loop

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// Timing is what a rule says of the stream's time.
type Timing struct {
	Rate     *big.Rat // timestamps a second
	Sync     *big.Rat // the instant of timestamp 0, in Unix seconds
	Now      bool     // like Sync, for packets that carry their sync time or have a fixed one
	Start    uint64   // the first timestamp
	HasStart bool
}

// Live reports whether the stream is to be stamped with the present.
func (t *Timing) Live() bool { return t.Sync != nil || t.Now }

// Stamps reports whether the rule sets the first timestamp.
func (t *Timing) Stamps() bool { return t.Live() || t.HasStart }

// Options are those that set it.
func (t *Timing) Options() stream.Options {
	return stream.Options{"rate": stream.Frequency(&t.Rate), "sync": t.parseSync, "now": stream.Switch(&t.Now), "start": t.parseStart}
}

// Check refuses options that do not go together.
func (t *Timing) Check() error {
	if t.HasStart && t.Live() || t.Now && t.Sync != nil {
		return errors.New("start, sync and now each set the first timestamp: give only one")
	}
	return nil
}

func (t *Timing) parseSync(text string) error {
	var ok bool
	t.Sync, ok = units.ParseExact(text)
	if !ok || t.Sync.Cmp(big.NewRat(1<<40, 1)) > 0 {
		return errors.New("want the time of timestamp 0 in Unix seconds, such as 1790000000 or 1790000000.25")
	}
	return nil
}

func (t *Timing) parseStart(text string) (err error) {
	if t.Start, err = stream.ParseNumber(text); err != nil {
		return errors.New("want a whole number of 0 or more")
	}
	t.HasStart = true
	return nil
}

// SetFirst gives a clock of plain timestamps the rule's start, or for a live stream the given phase.
func (t *Timing) SetFirst(clock *Clock, phase uint64, together bool) error {
	switch {
	case t.Live() && !together:
		return ErrClocksDiffer
	case t.Start>>clock.Bits != 0:
		return fmt.Errorf("start=%d does not fit in %d bits", t.Start, clock.Bits)
	case t.Live():
		clock.First = phase
	default:
		clock.First = t.Start
	}
	clock.Stamped = true
	return nil
}
