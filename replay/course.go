package replay

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/units"
)

// A basis is the running total from which a schedule gives due times.
type basis int

const (
	unpaced basis = iota
	byPackets
	byBytes
	byTime
)

// A course is what all lanes of one run share. Times are ns after its start.
type course struct {
	tape       tape
	start, end uint64 // places
	basis      basis
	schedule   pace.Schedule
	catchUp    float64
	waits      bool // for due times; not if there are none, or if the NIC paces
	hardware   bool

	lastDue  int64 // no later packet belongs to the run
	deadline int64 // when to stop, whatever is left
	// mayCutBatches is false where the counts or the counters need every packet
	// that was picked to be sent.
	mayCutBatches bool

	stop     *pace.Stop
	clock    pace.Clock // nil if the run is called off
	realTime bool
}

func (p *Player) newCourse(run *Run) (*course, error) {
	c := &course{tape: p.tape, start: p.resume, catchUp: cmp.Or(run.CatchUp, DefaultCatchUp),
		lastDue: pace.Never - 1, deadline: pace.Never, stop: new(pace.Stop),
		mayCutBatches: p.collector.advancer == nil && run.Faults.total() == 0 && run.Shard.Count <= 1}
	c.end = c.start + run.places(p.loaded.Packets)
	if p.unread {
		if run.Repeat > 1 || run.Endless && run.Repeat == 0 {
			return nil, errors.New("this pipe is larger than the memory, so it gives only one pass: leave out --repeat, raise --memory, or save it to a file")
		}
		c.end = (&Run{Packets: run.Packets, Endless: true}).places(1)
	}
	switch {
	case run.PPS > 0:
		c.basis, c.schedule = byPackets, pace.NewSchedule(run.PPS, 1e9)
	case run.Mbps > 0:
		if p.loaded.Bytes == 0 {
			return nil, errors.New("every payload is empty, so there is no bit rate: use --pps")
		}
		c.basis, c.schedule = byBytes, pace.NewSchedule(run.Mbps, 8e3)
	case run.Speed > 0:
		c.basis, c.schedule = byTime, pace.NewSchedule(run.Speed, 1)
		if err := p.announceGaps(run); err != nil {
			return nil, err
		}
	}
	if duration := min(int64(run.Duration), pace.Never/2); duration > 0 {
		c.lastDue, c.deadline = duration-1, duration
		if c.basis != unpaced { // a packet that is a little late still belongs to the run
			c.deadline += max(duration/100, int64(50*time.Millisecond))
		}
	}
	var err error
	c.hardware, err = p.paceInHardware(run)
	c.waits = c.basis != unpaced && !c.hardware
	return c, err
}

// announceGaps tells of captured times that would surprise the user.
func (p *Player) announceGaps(run *Run) error {
	t, notify := &p.loaded.timeline, p.config.Notify
	if t.now == 0 {
		if p.wire.mode == ModeFile && run.Repeat == 0 && run.Packets == 0 && run.Duration > 0 {
			return errors.New("the capture's timestamps span no time, so the duration would never pass: use --pps or --repeat")
		}
		notify("the capture's timestamps span no time, so it goes flat out")
	}
	if t.jumps > 0 {
		notify(fmt.Sprintf("the timestamps have %s of more than a day, taken for a clock being set and not waited for; --max-gap caps long gaps instead", units.Count(t.jumps, "gap")))
	}
	if t.capped > 0 {
		notify(fmt.Sprintf("--max-gap shortens %s to %v", units.Count(t.capped, "gap"), t.maxGap))
	}
	if played := time.Duration(pace.NewSchedule(run.Speed, 1).Due(uint64(t.longest))); played >= longGap {
		notify(fmt.Sprintf("the longest gap between packets will last %v; --max-gap caps it", played.Round(time.Millisecond)))
	} else if p.unread && t.maxGap == 0 {
		notify("a long gap later in this pipe cannot be announced; --max-gap caps it")
	}
	return nil
}

// paceInHardware sets or lifts the NIC's rate limit, and reports whether there is one.
func (p *Player) paceInHardware(run *Run) (bool, error) {
	demanded := run.Pacing == PacingHardware
	limiter, able := p.lanes[0].sender.(send.RateLimiter)
	able = able && p.wire.mode == ModeVerbs
	wanted := demanded || able && run.Pacing == PacingAuto && run.Mbps > 0 && run.oneWholeStream(&p.config) && !p.unread
	whole := &p.loaded
	switch {
	case !able && !wanted:
		return false, nil
	case !able:
		return false, errors.New("hardware pacing needs a raw-packet QP that carries every packet: leave out --hw-pacing")
	case !wanted:
		_, err := limiter.LimitRate(send.RateLimit{})
		return false, err
	case p.unread:
		return false, errors.New("hardware pacing needs the sizes of all packets, and this pipe is larger than the memory: leave out --hw-pacing, or save it to a file")
	case run.PPS > 0 && whole.frameBytes != whole.Packets*uint64(whole.largestFrame):
		return false, fmt.Errorf("hardware pacing counts bits, so --pps needs packets of one size, and these have %d to %d bytes: use --mbps, or leave out --hw-pacing", whole.smallest, whole.largest)
	}
	// The NIC counts whole frames, while Mbps counts payload.
	limit := send.RateLimit{BitsPerSecond: run.PPS * float64(whole.largestFrame) * 8, BurstBytes: run.BurstBytes,
		TypicalFrame: int(whole.frameBytes / whole.Packets), LargestFrame: whole.largestFrame}
	if run.Mbps > 0 {
		limit.BitsPerSecond = run.Mbps * 1e6 * float64(whole.frameBytes) / float64(whole.Bytes)
	}
	burstKept, err := limiter.LimitRate(limit)
	switch {
	case err == nil && !burstKept && run.BurstBytes > 0:
		p.config.Notify("the card has no burst control, so --burst-size has no effect")
	case err != nil && demanded:
		return false, fmt.Errorf("cannot pace in hardware: %w", err)
	case err != nil && !errors.Is(err, errors.ErrUnsupported):
		p.config.Notify(fmt.Sprintf("pacing in software, since the card refuses the rate limit: %v", err))
	}
	return err == nil, nil
}

// stats sums up the lanes, but for the totals.
func (c *course) stats(start time.Time, lanes []*lane) Stats {
	stats := Stats{HardwarePaced: c.hardware}
	began, ended, scheduled := int64(0), int64(0), int64(0)
	for i, l := range lanes {
		if i == 0 {
			began, scheduled = l.began, l.scheduled
		}
		began, ended, scheduled = min(began, l.began), max(ended, l.ended), min(scheduled, l.scheduled)
		stats.Underruns += l.underruns
		if l.picker != nil {
			stats.Dropped += l.picker.counted.dropped
			stats.Duplicated += l.picker.counted.duplicated
			stats.Reordered += l.picker.counted.reordered
		}
	}
	stats.Start = start.Add(time.Duration(began))
	if c.waits {
		began = 0 // the schedule counts from the planned start
	}
	stats.Elapsed = time.Duration(max(ended-began, 0))
	if c.basis == byPackets || c.basis == byBytes {
		scheduled = max(scheduled, 1) // an absurd rate is still a rate
	}
	if stats.Scheduled = time.Duration(scheduled); !c.hardware { // only a card can run ahead
		stats.Scheduled = min(stats.Scheduled, stats.Elapsed)
	}
	return stats
}
