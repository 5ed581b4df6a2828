package replay

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/pcap"
)

// ErrLost matches the error of a run that was stopped because its packets were being lost: a link
// went down, or a host could not be reached. Config.KeepGoing lets such a run go on.
var ErrLost = errors.New("packets were lost")

// Criteria say what a run that ended without an error must have done to pass.
type Criteria struct {
	// KeepGoing forgives known losses, as Config.KeepGoing does.
	KeepGoing bool
	// Strict forgives nothing: no rate that is 1% off, no skipped datagram and no sign of a loss.
	Strict bool
}

// Judge returns why a run fell short, or nil if it passed. input is that of [Player.Input].
func (c Criteria) Judge(s Stats, input pcap.Report) error {
	switch {
	case s.OwnDrops > 0 && !c.KeepGoing:
		return fmt.Errorf("%w in this host's interface: at least %s of this run", ErrLost, units.Count(s.OwnDrops, "datagram"))
	case s.OutOfReach:
		return errors.New("the asked rate is out of reach: the run fell short of it by over 10%")
	case !c.Strict:
		return nil
	case s.FellShort():
		return errors.New("--strict: the run fell short of its rate")
	case s.RanFast():
		return errors.New("--strict: the run was faster than its rate")
	case s.Unsent > 0:
		return errors.New("--strict: some packets could not be sent")
	case s.Unconfirmed > 0:
		return errors.New("--strict: the link went down")
	case s.InterfaceDrops > 0:
		return errors.New("--strict: this host's interface dropped packets")
	case s.NoNeighbour:
		return errors.New("--strict: a next hop did not answer, so the kernel discarded its packets")
	case slices.ContainsFunc(input.Skipped, func(skipped pcap.Skipped) bool { return skipped.UDP }):
		return errors.New("--strict: some UDP packets could not be replayed")
	}
	return nil
}

// An effort says how the time of a run was spent.
type effort struct {
	spare    time.Duration // waiting for packets to be due
	linkWait time.Duration // waiting for a full buffer or queue
	cpu      time.Duration // of the whole process
	// linkShare is the rate on the wire over the speed that the links claim, or 0 if that is no guide.
	linkShare float64
	livePipe  bool // the input has a pace of its own
}

func (e effort) linkWasFull(s Stats) bool {
	return e.linkWait > (s.Elapsed-s.Scheduled)/2 || e.linkShare > 0.9
}

// hadTimeToSpare holds for a sender that was not too slow, but stalled.
func (e effort) hadTimeToSpare(s Stats) bool { return e.spare > s.Elapsed/10 }

func (e effort) outOfReach(s Stats) bool {
	isShort := func(took time.Duration) bool { return s.Scheduled < took-took/10 }
	switch {
	case s.Elapsed < time.Second || !isShort(s.Elapsed):
		return false
	case e.linkWasFull(s):
		return true
	case e.hadTimeToSpare(s):
		return false
	case s.Underruns > 0:
		return !e.livePipe
	}
	return isShort(e.cpu) // or else it was stalled while it sent
}

// explain says why a run fell short, if it did.
func (p *Player) explain(s *Stats, e effort) {
	if !s.FellShort() {
		return
	}
	if speed := p.output.LinkBitsPerSecond(); speed > 0 && p.output.Mode != egress.Sockets { // a frame's sender spins
		e.linkShare = s.WireMbps() * 1e6 / speed
	}
	e.livePipe = p.feed.Kind == feed.UnbufferedPipe
	s.OutOfReach = e.outOfReach(*s)
	switch {
	case e.linkWasFull(*s):
		s.Advice = fmt.Sprintf("the link was full at %s on the wire: check its speed, its pause frames and `tc qdisc`",
			units.Rate(s.WireMbps()*1e6, "b/s"))
	case s.HardwarePaced:
		s.Advice = "the card kept the rate, and --sw-pacing keeps it in software"
	case s.Underruns > 0: // those have their own advice
	case e.hadTimeToSpare(*s):
		s.Advice = "the sender stalled, and could not make that up within the catch-up limit: " +
			"give it an idle core with --cpu, try --realtime, or raise --catch-up"
	case p.gainsByRegrouping() && !p.config.Regroup && !p.config.NoGSO && p.output.Paths.Len() > 1:
		s.Advice = "packets go to several destinations, and --regroup is faster if only the order for each matters"
	}
}

func cpuTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // every kernel has this clock
	return time.Duration(used.Nano())
}
