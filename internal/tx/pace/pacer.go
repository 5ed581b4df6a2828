package pace

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Slack is how late a packet may be before that counts as a stall. Less than
// this is how batches form at high rates. It is also the most of the schedule
// that goes out in one burst, unless stalls recur.
const Slack = int64(200 * time.Microsecond)

// All of these are in ns.
const (
	// window is the span over which the catch-up limit holds, bursts included.
	window = int64(20 * time.Millisecond)
	// A stall recurs if one as long came within recurrence before it. It is then made up over about repayment.
	recurrence = int64(time.Second)
	repayment  = int64(150 * time.Millisecond)
)

// mostStalled is the largest share of the time whose loss is made up.
const mostStalled = 0.9

// A Pacer follows a schedule, and after a stall catches up with it at a limited
// speed, since a burst would fail the receiver under test.
type Pacer struct {
	speed, usualSpeed float64
	stalls            *stallMeter // nil if the limit is hard
	// While behind, a token is a nanosecond of the schedule that may be played.
	tokens  *rate.Limiter
	behind  bool
	played  int64 // due time of the last packet let through
	paidAt  int64 // when it was let through
	askedAt int64 // when Admit was last called
	stall   int64 // that it then found
}

// NewPacer catches up at no more than limit times the schedule's own speed, which is 1 or
// more. Unless the limit is hard, it goes as much faster as stalls that recur make necessary.
func NewPacer(limit float64, hard bool) *Pacer {
	// The steady speed leaves room for a burst, but keeps half of a narrow margin.
	speed := max(limit-float64(Slack)/float64(window), (1+limit)/2)
	p := &Pacer{speed: speed, usualSpeed: speed, tokens: rate.NewLimiter(rate.Limit(speed*1e9), 0)}
	if !hard {
		p.stalls = new(stallMeter)
	}
	return p
}

// OnTime reports whether a packet may go now because it is due, and the run is not behind.
func (p *Pacer) OnTime(now, due int64) bool { return !p.behind && uint64(now-due) <= uint64(Slack) }

// Admit is given the due time of the next packet. Packets due up to horizon may
// go now. If the next is not among them, ask again at wake.
func (p *Pacer) Admit(now, next int64) (horizon, wake int64) {
	gap := max(next-p.played, 0)
	stall := now - max(p.paidAt+int64(float64(gap)/p.speed), p.askedAt)
	if !p.behind {
		if now-next <= Slack {
			p.stall = 0
			return now, next
		}
		p.behind, p.played, p.paidAt = true, next, now
		gap, stall = 0, now-next
		p.tokens.SetBurstAt(instant(now), 0) // what a stall saved up is forfeit
	}
	// The gap before the next packet must fit in the bucket, however long it is. The rest grows
	// with the speed, or a thread that sleeps between its bursts could not reach that.
	p.tokens.SetBurstAt(instant(p.paidAt), int(gap)+int(float64(Slack)*(p.speed/p.usualSpeed)))
	p.adapt(now, stall)
	p.askedAt, p.stall = now, stall
	horizon = p.played + int64(p.tokens.TokensAt(instant(now)))
	if horizon >= now && now-next <= Slack {
		p.behind = false
		return now, next
	}
	return min(horizon, now), max(next, now+int64(math.Ceil(float64(next-horizon)/p.speed)))
}

// adapt sets the speed at which the time between stalls holds the mean rate, with half the usual margin.
func (p *Pacer) adapt(now, stall int64) {
	if p.stalls == nil {
		return
	}
	stalled := p.stalls.share(now, stall)
	if speed := max(p.usualSpeed, 1/(1-stalled)+(p.usualSpeed-1)/2); speed != p.speed {
		p.speed = speed
		p.tokens.SetLimitAt(instant(p.paidAt), rate.Limit(speed*1e9))
	}
}

// Stall is how much later than it could have been Admit was last called, if the run is behind.
func (p *Pacer) Stall() int64 { return p.stall }

// Behind reports whether the run is catching up. Only then does Played matter.
func (p *Pacer) Behind() bool { return p.behind }

// Played says that the packets up to the one due at last went out, as Admit
// allowed at now.
func (p *Pacer) Played(now, last int64) {
	if p.behind && last >= p.played {
		p.tokens.AllowN(instant(now), int(last-p.played))
		p.played, p.paidAt = last, now
	}
}

func instant(ns int64) time.Time { return time.Unix(0, ns) }

// A stallMeter follows the share of the time that is lost to stalls that recur.
type stallMeter struct {
	longest, longestAt int64 // of the recent stalls
	lost               float64
	lostAt             int64
}

// share is also given the length of a stall that ends now, which may be none.
func (m *stallMeter) share(now, stall int64) float64 {
	m.lost *= math.Exp(-float64(max(now-m.lostAt, 0)) / float64(repayment))
	m.lostAt = now
	if stall > Slack {
		if now-stall-m.longestAt > recurrence {
			m.longest = 0
		}
		m.lost += float64(min(stall, m.longest))
		if stall >= m.longest/2 {
			m.longest, m.longestAt = max(stall, m.longest), now
		}
	}
	return min(m.lost/float64(repayment), mostStalled)
}
