package pace

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Slack is how late a packet may be before that counts as a stall. Less than
// this is how batches form at high rates. It is also the most of the schedule
// that goes out in one burst.
const Slack = int64(200 * time.Microsecond)

// window is the span over which the catch-up limit holds, bursts included.
const window = int64(20 * time.Millisecond)

// A Pacer follows a schedule, and after a stall catches up with it at a limited
// speed, since a burst would fail the receiver under test.
type Pacer struct {
	speed float64
	// While behind, a token is a nanosecond of the schedule that may be played.
	tokens *rate.Limiter
	behind bool
	played int64 // due time of the last packet let through
	paidAt int64 // when it was let through
}

// NewPacer catches up at no more than limit times the schedule's own speed,
// which is 1 or more.
func NewPacer(limit float64) *Pacer {
	// The steady speed leaves room for a burst, but keeps half of a narrow margin.
	speed := max(limit-float64(Slack)/float64(window), (1+limit)/2)
	return &Pacer{speed: speed, tokens: rate.NewLimiter(rate.Limit(speed*1e9), 0)}
}

// OnTime reports whether a packet may go now because it is due, and the run is not behind.
func (p *Pacer) OnTime(now, due int64) bool { return !p.behind && uint64(now-due) <= uint64(Slack) }

// Admit is given the due time of the next packet. Packets due up to horizon may
// go now. If the next is not among them, ask again at wake.
func (p *Pacer) Admit(now, next int64) (horizon, wake int64) {
	if !p.behind {
		if now-next <= Slack {
			return now, next
		}
		p.behind, p.played, p.paidAt = true, next, now
		p.tokens.SetBurstAt(instant(now), 0) // what a stall saved up is forfeit
	}
	// The gap before the next packet must fit in the bucket, however long it is.
	p.tokens.SetBurstAt(instant(p.paidAt), int(max(next-p.played, 0)+Slack))
	horizon = p.played + int64(p.tokens.TokensAt(instant(now)))
	if horizon >= now && now-next <= Slack {
		p.behind = false
		return now, next
	}
	return min(horizon, now), max(next, now+int64(math.Ceil(float64(next-horizon)/p.speed)))
}

// Behind reports whether the run is catching up. Only then does Played matter.
func (p *Pacer) Behind() bool { return p.behind }

// Played says that the packets up to the one due at last went out, as Admit
// allowed at now.
func (p *Pacer) Played(now, last int64) {
	if p.behind && last > p.played {
		p.tokens.AllowN(instant(now), int(last-p.played))
		p.played, p.paidAt = last, now
	}
}

func instant(ns int64) time.Time { return time.Unix(0, ns) }
