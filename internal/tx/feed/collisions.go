package feed

import (
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// collisionSample is how many datagrams are checked at the start, and after a flow has joined another's path.
const collisionSample = 1 << 14

// A collisionFinder notices sources that only their addresses tell apart, and that leave by
// one path. It checks the datagrams twice: with each captured flow apart, and as they will be sent.
type collisionFinder struct {
	firstOnPath    map[uint32]frame.Flow
	flows          int // how many have been seen
	toCheck        int // datagrams
	captured, sent *check.Checker
	readdressed    pcap.Datagram

	sourcesJoin, destinationsJoin bool
}

func newCollisionFinder(rules []stream.Rule) *collisionFinder {
	return &collisionFinder{firstOnPath: map[uint32]frame.Flow{}, toCheck: collisionSample,
		captured: check.NewChecker(rules), sent: check.NewChecker(rules)}
}

func (c *collisionFinder) observe(d *pcap.Datagram, f *flow) {
	if f.Reason != NotSkipped {
		return
	}
	if int(f.number) == c.flows {
		c.addFlow(frame.Flow{Src: d.Src, Dst: d.Dst}, f.Path)
	}
	if c.toCheck == 0 {
		return
	}
	c.toCheck--
	if heap, ok := format.HeapOf(d.Payload); ok && heap.Common { // every destination gets a copy
		return
	}
	c.readdressed = *d
	c.readdressed.Dst = netip.AddrPortFrom(d.Dst.Addr(), f.number) // a checker always keeps destinations apart
	c.captured.Observe(&c.readdressed)
	first := c.firstOnPath[f.Path]
	c.readdressed.Src, c.readdressed.Dst = first.Src, first.Dst
	c.sent.Observe(&c.readdressed)
}

func (c *collisionFinder) addFlow(captured frame.Flow, path uint32) {
	c.flows++
	first, shared := c.firstOnPath[path]
	if !shared {
		c.firstOnPath[path] = captured
		return
	}
	c.toCheck = collisionSample
	c.sourcesJoin = c.sourcesJoin || first.Src != captured.Src
	c.destinationsJoin = c.destinationsJoin || first.Dst != captured.Dst
}

// refusal is nil unless sending would make duplicates that the capture does not have.
func (c *collisionFinder) refusal() error {
	if c.sent.Totals().Duplicated <= c.captured.Totals().Duplicated {
		return nil
	}
	flags := "--use-source or --use-destination"
	if !c.destinationsJoin {
		flags = "--use-source"
	} else if !c.sourcesJoin {
		flags = "--use-destination"
	}
	return fmt.Errorf("some sources differ only in their addresses, so sent as one flow they would arrive as duplicates; "+
		"keep them apart with %s, pick one with --match, or give a counter's rule a key=", flags)
}
