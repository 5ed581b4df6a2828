// Package send is the contract between the send loop and the back ends below
// it. Back ends know nothing of pacing.
package send

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// Patience is how long a sender lets its queue stand still, beyond what a
// hardware rate limit explains, before it gives up.
const Patience = 5 * time.Second

// Totals count packets and their payload bytes.
type Totals struct{ Packets, Bytes uint64 }

// Plus is the sum of t and other.
func (t Totals) Plus(other Totals) Totals {
	return Totals{t.Packets + other.Packets, t.Bytes + other.Bytes}
}

// Minus is what t has over earlier.
func (t Totals) Minus(earlier Totals) Totals {
	return Totals{t.Packets - earlier.Packets, t.Bytes - earlier.Bytes}
}

// A Sender is one thread's queue. It sends in order, allocates nothing, and
// blocks for no more than some milliseconds. After an error that is no Outage,
// only Completed may be called, and it is true.
type Sender interface {
	// Send takes exactly the first n packets; a retry goes on from there. n is 0
	// while the queue is full. A packet may be sent again while it is in flight.
	Send(batch []*slab.Packet) (n int, err error)
	// Poll collects completions, and reports whether none is outstanding.
	// Polling again and again always ends in that or in an error.
	Poll() (idle bool, err error)
	// Completed counts the packets that have left, over the sender's life. Only
	// their memory may be changed or reused. A failure may take back the latest.
	Completed() Totals
}

// outages are the errors with which the kernel says that there is no way out for now.
var outages = []error{unix.ENETDOWN, unix.ENETUNREACH, unix.EHOSTUNREACH, unix.ENODEV, unix.ENXIO, unix.EADDRNOTAVAIL, unix.ENOBUFS}

// An Outage is an error after which a sender can be tried again.
type Outage struct{ error }

// Unwrap returns the cause.
func (o Outage) Unwrap() error { return o.error }

// AsOutage marks a socket's error as an Outage, if it is one.
func AsOutage(err error) error {
	if slices.ContainsFunc(outages, func(outage error) bool { return errors.Is(err, outage) }) {
		return Outage{err}
	}
	return err
}

// IsOutage reports whether a sender's error is one.
func IsOutage(err error) bool { return err != nil && errors.As(err, new(Outage)) }

// A Backend owns the senders, and whatever lets them read the slabs.
type Backend interface {
	// Attach readies a filled slab for sending. It is called again after each
	// refill, from a goroutine other than the senders'.
	Attach(s *slab.Slab) error
	// Senders has one for each thread.
	Senders() []Sender
	// Describe completes "through ...", for people.
	Describe() string
	// Close is safe twice. After it nothing reads the slabs.
	Close() error
}

// A RateLimit is what a NIC is asked to keep to.
type RateLimit struct {
	BitsPerSecond float64 // of frames, without FCS or preamble; 0 lifts the limit
	BurstBytes    int     // 0 for the device's default
	TypicalFrame  int     // bytes
	LargestFrame  int     // bytes
}

// A RateLimiter is a Backend whose hardware may be able to pace.
type RateLimiter interface {
	// LimitRate is called while the senders are idle, and limits the first. After an error there is no
	// limit. A card may take the rate but not the burst size.
	LimitRate(limit RateLimit) (burstKept bool, err error)
}
