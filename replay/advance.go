package replay

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/udpreplay/udpreplay/internal/slab"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// advanceState follows the sender's opaque bytes in each packet of a stream
// whose counters advance.
type advanceState struct {
	passes uint64 // how many have been added to the payload since it was stored
	ticket uint64 // when its sender has completed this many packets, it is not in flight
	recipe stream.Recipe
}

const advanceStateBytes = int(unsafe.Sizeof(advanceState{}))

// An advancer makes each pass continue the counters of the one before.
type advancer struct {
	plan   *stream.Plan
	offset int // of the advanceState in a packet's opaque bytes

	// The packets that are sent once, before the first pass and after the last.
	opening, closing []*slab.Packet
	ends             *slab.Slab // holds them
	kept             bool       // they are all there, so later readings pass them over
}

func parseRules(texts []string) ([]stream.Rule, error) {
	rules := make([]stream.Rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = stream.ParseRule(text); err != nil {
			return nil, fmt.Errorf("%w: advance rule %q: %w", ErrInvalid, text, err)
		}
	}
	return rules, nil
}

// plan reads the source once to infer the steps. An empty source gives no plan.
func plan(ctx context.Context, source Source, rules []stream.Rule) (*stream.Plan, error) {
	planner, empty := stream.NewPlanner(rules), true
	report, err := source.Read(ctx, func(d *pcap.Datagram) error {
		planner.Observe(d)
		empty = false
		return nil
	})
	if err != nil {
		return nil, err
	}
	if empty {
		return nil, &EmptyError{report}
	}
	return planner.Plan()
}

func (a *advancer) state(p *slab.Packet) *advanceState {
	return (*advanceState)(unsafe.Add(p.Opaque(), a.offset))
}

// keep stores a packet that opens or closes the stream.
func (a *advancer) keep(c *collector, role stream.Role, f *flow, payload []byte, recipe stream.Recipe) error {
	if a.kept {
		return nil
	}
	packet := c.store(a.ends, f, payload, recipe, 0)
	switch {
	case packet == nil:
		return errors.New("the capture's start and stop packets do not fit in one slab: raise --memory, or choose fewer flows with --match")
	case role == stream.Opening:
		a.opening = append(a.opening, packet)
	default:
		a.closing = append(a.closing, packet)
	}
	return nil
}

// add moves a packet's counters on. The packet must not be in flight.
func (a *advancer) add(p *slab.Packet, passes uint64) {
	recipe, payload := a.state(p).recipe, p.Payload()
	if p.Head == 0 {
		a.plan.Advance(recipe, payload, passes)
		return
	}
	a.plan.AdvanceSummed(recipe, payload, unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(p.Data()), -2)), 2), passes)
}
