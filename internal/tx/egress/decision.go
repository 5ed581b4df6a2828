package egress

import (
	"errors"
	"fmt"
)

// A Decision says which back end carries the packets.
type Decision struct {
	Mode Mode // never PreferVerbs
	// Fallback says why sockets take the place of frames. It is nil if they do not.
	Fallback error
	// ToDefault says that sockets send everything to DefaultDestination, where frames
	// would have kept the captured destinations.
	ToDefault bool
}

// Notice tells the user of a fallback.
func (d Decision) Notice() string {
	notice := fmt.Sprintf("falling back to kernel sockets: %v", d.Fallback)
	if d.ToDefault {
		notice += fmt.Sprintf("; packets go to the default, localhost:%d (--use-destination keeps the captured destinations)",
			DefaultDestination.Port())
	}
	return notice
}

// An Obstacle is a reason why frames cannot be sent, where sockets might work.
type Obstacle struct{ Reason error }

func (o Obstacle) Error() string { return o.Reason.Error() }
func (o Obstacle) Unwrap() error { return o.Reason }

var errLoopback = errors.New("the destination is this host's own (loopback), which frames cannot reach: choose another with --host")

// noDestination reports whether the user has said nothing about where packets go.
func (o *Options) noDestination() bool {
	return !o.Destination.IsValid() && !o.UseDestination && len(o.Map) == 0
}

// FallBack decides what happens when frames cannot be sent for that reason: sockets,
// or an error.
func (o *Options) FallBack(reason error) (Decision, error) {
	switch {
	case o.Mode != PreferVerbs:
		return Decision{}, o.noFrames(reason)
	case o.UseSource:
		return Decision{}, fmt.Errorf("cannot use verbs (with --mode socket, sockets keep the captured source): %w", reason)
	case len(o.DestinationMAC) > 0:
		return Decision{}, fmt.Errorf("cannot use verbs, and sockets cannot choose the destination MAC: %w", reason)
	}
	return Decision{Mode: Sockets, Fallback: reason, ToDefault: o.noDestination() && !errors.Is(reason, errLoopback)}, nil
}

func (o *Options) noFrames(reason error) error {
	if o.Mode == XDP {
		return fmt.Errorf("cannot use AF_XDP: %w", reason)
	}
	return fmt.Errorf("cannot use verbs: %w", reason)
}
