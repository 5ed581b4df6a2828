package ibv

import (
	"math"
	"math/bits"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Clock describes the counter that stamps a device's completions.
type Clock struct {
	KHz  uint64
	Mask uint64 // the bits that count; beyond them it wraps
}

// Between returns the time from one reading to a later one, also if the counter
// has wrapped once between them. The zero Clock gives 0.
func (c Clock) Between(earlier, later uint64) time.Duration {
	if c.KHz == 0 {
		return 0
	}
	high, low := bits.Mul64((later-earlier)&c.Mask, uint64(time.Millisecond))
	if high >= c.KHz {
		return math.MaxInt64
	}
	nanoseconds, _ := bits.Div64(high, low, c.KHz)
	return time.Duration(min(nanoseconds, math.MaxInt64))
}

// Ticks reads the counter that stamps completions. A success allocates nothing.
func (d *Device) Ticks() (uint64, error) {
	d.clock.Lock()
	defer d.clock.Unlock()
	values, query := &d.clock.values, d.extension(extQueryRTValues)
	*values = cValuesEx{compMask: valuesMaskRawClock}
	var err error
	if d.context == 0 {
		err = errClosed
	} else if query == 0 {
		err = unix.EOPNOTSUPP
	} else if status := int32(d.clock.args.Call(query, d.context, uintptr(unsafe.Pointer(values)), 0)); status != 0 {
		err = errnoOf(status)
	} else if values.compMask&valuesMaskRawClock == 0 {
		err = unsupported("the device has none")
	}
	if err != nil {
		return 0, failed("read the clock of "+d.name, err)
	}
	return values.rawClock.tvSec*1e9 + values.rawClock.tvNsec, nil
}
