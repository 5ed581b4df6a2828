package format

import (
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// usualBaseYear is that from which VDIF and CODIF count their epochs, in half-years.
const usualBaseYear = 2000

func epochStart(baseYear, epoch int) time.Time {
	return time.Date(baseYear, time.Month(1+6*epoch), 1, 0, 0, 0, 0, time.UTC)
}

// halfYear gives the latest epoch, and the time at which it began. VDIF's field holds no more than 63.
func halfYear(baseYear int, at time.Time) (epoch uint8, began time.Time) {
	year, month, _ := at.UTC().Date()
	halves := min(max(2*(year-baseYear)+int(month-1)/6, 0), 63)
	return uint8(halves), epochStart(baseYear, halves)
}

// A timeLayout says where a header has its time.
type timeLayout struct {
	frames         *loop.Encoding // adds to the frame number, and carries into the seconds
	seconds, epoch stream.Field   // from the start of the header
}

// stampPresent makes a plan stamp its threads with the present, counted from the latest
// epoch. No leap second can lie between the two.
func (l timeLayout) stampPresent(p *loop.FramePlanner, threads []*loop.Thread, clock *loop.Clock, baseYear int) error {
	seconds, ticks, err := p.FirstPeriod(threads)
	if err != nil {
		return err
	}
	var epoch uint8
	clock.Stamped, clock.First = true, ticks
	clock.Epoch = func(start time.Time) *big.Rat {
		var began time.Time
		epoch, began = halfYear(baseYear, start)
		return big.NewRat(began.Unix(), 1)
	}
	restart := &loop.Encoding{Add: func(_ *loop.Edit, header []byte, _ uint64) {
		l.seconds.Add(header, -seconds)
		l.epoch.Set(header, uint64(epoch))
	}}
	for _, t := range threads {
		t.Edits = append(t.Edits, t.TimeEdit(l.frames, clock.Unit).On(loop.EachUnit),
			loop.Edit{When: loop.Once, Encoding: restart, Offset: int32(t.Substreams[0].Start), Width: int32(l.epoch.End())})
	}
	return nil
}
