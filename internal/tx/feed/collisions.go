package feed

import (
	"context"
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
// one path. It counts the duplicates in one reading: as it will be sent, or with each captured flow apart.
type collisionFinder struct {
	rules       []stream.Rule
	asSent      bool
	firstOnPath map[uint32]frame.Flow
	flows       int            // how many have been seen
	toCheck     int            // datagrams
	checker     *check.Checker // nil between samples, since it is large
	duplicates  uint64         // in earlier samples
	readdressed pcap.Datagram

	sourcesJoin, destinationsJoin bool
}

func newCollisionFinder(rules []stream.Rule, asSent bool) *collisionFinder {
	return &collisionFinder{rules: rules, asSent: asSent, firstOnPath: map[uint32]frame.Flow{}, toCheck: collisionSample}
}

func (c *collisionFinder) observe(d *pcap.Datagram, f *flow) {
	if f.Reason != NotSkipped {
		return
	}
	if int(f.number) == c.flows {
		c.addFlow(frame.Flow{Src: d.Src, Dst: d.Dst}, f.Path)
	}
	if c.toCheck == 0 {
		c.endSample()
		return
	}
	c.toCheck--
	if heap, ok := format.HeapOf(d.Payload); ok && heap.Common { // every destination gets a copy
		return
	}
	c.readdressed = *d
	c.readdressed.Dst = netip.AddrPortFrom(d.Dst.Addr(), f.number) // a checker always keeps destinations apart
	if c.asSent {
		first := c.firstOnPath[f.Path]
		c.readdressed.Src, c.readdressed.Dst = first.Src, first.Dst
	}
	if c.checker == nil {
		c.checker = check.NewChecker(c.rules)
	}
	c.checker.Observe(&c.readdressed)
}

func (c *collisionFinder) endSample() {
	if c.checker != nil {
		c.duplicates += c.checker.Totals().Duplicated
		c.checker = nil
	}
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

// refuseCollisions is given the finder of a reading as it will be sent. If that had duplicates, it
// reads the source again to learn whether the capture has them too.
func (c *collector) refuseCollisions(ctx context.Context, sent *collisionFinder) error {
	sent.endSample()
	if sent.duplicates == 0 || !sent.sourcesJoin && !sent.destinationsJoin {
		return nil
	}
	captured := newCollisionFinder(sent.rules, false)
	_, err := c.source.Read(ctx, func(d *pcap.Datagram) error {
		f, err := c.flows.find(ctx, d)
		if err == nil {
			captured.observe(d, f)
		}
		return err
	})
	captured.endSample()
	if err != nil || sent.duplicates <= captured.duplicates {
		return err
	}
	flags := "--use-source or --use-destination"
	if !sent.destinationsJoin {
		flags = "--use-source"
	} else if !sent.sourcesJoin {
		flags = "--use-destination"
	}
	return fmt.Errorf("some sources differ only in their addresses, so sent as one flow they would arrive as duplicates; "+
		"keep them apart with %s, pick one with --match, or give a counter's rule a key=", flags)
}
