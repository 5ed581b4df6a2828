// Package expect compares received payloads with those of a looped capture.
//
// Two things are kept apart. Each payload's arrivals are counted, which no order
// of arrival can upset, and missing follows from those counts. Each sender is
// also followed through the capture, but only to tell a duplicate or a late
// packet from the next pass's copy.
package expect

import (
	"fmt"
	"math"
	"net/netip"

	"github.com/zeebo/xxh3"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/pcap"
)

// Findings count packets. Once a run with an end has finished,
// received = expected - Missing + Duplicated + Unexpected.
type Findings struct {
	loss.Counts
	Unexpected uint64
}

// A Capture holds a hash of each payload, and its destination. The zero Capture is empty.
type Capture struct {
	hashes       []uint64
	sentTo       []int32 // indices of destinations
	destinations []netip.AddrPort
	index        map[netip.AddrPort]int32
}

// Add takes the capture's next datagram.
func (c *Capture) Add(d *pcap.Datagram) error {
	if len(c.hashes) == math.MaxInt32 {
		return fmt.Errorf("expect: more than %d datagrams", math.MaxInt32)
	}
	index, known := c.index[d.Dst]
	if !known {
		if c.index == nil {
			c.index = map[netip.AddrPort]int32{}
		}
		index = int32(len(c.destinations))
		c.index[d.Dst], c.destinations = index, append(c.destinations, d.Dst)
	}
	c.hashes, c.sentTo = append(c.hashes, xxh3.Hash(d.Payload)), append(c.sentTo, index)
	return nil
}

// Len is the number of datagrams in one pass.
func (c *Capture) Len() int { return len(c.hashes) }

// Destinations are the captured ones, each once.
func (c *Capture) Destinations() []netip.AddrPort { return c.destinations }

// A Checker checks one run. Its memory does not grow with the run's length.
type Checker struct {
	tracks        []*track
	byDestination map[netip.AddrPort]*track // nil if there is one track for all
	followers     map[frame.Flow]*follower
	lastFlow      frame.Flow
	lastFollower  *follower
	passes        uint64
	unexpected    uint64
}

// maxFollowers bounds the memory that ever new sources can take.
const maxFollowers = 1 << 16

// NewChecker expects the capture that many times, or endlessly if passes is 0.
// If addressed is set, a payload counts only at its captured destination.
func (c *Capture) NewChecker(passes uint64, addressed bool) *Checker {
	checker := &Checker{followers: map[frame.Flow]*follower{}, passes: passes}
	if !addressed {
		checker.tracks = []*track{newTrack(c.hashes, passes)}
		return checker
	}
	hashes := make([][]uint64, len(c.destinations))
	for i, to := range c.sentTo {
		hashes[to] = append(hashes[to], c.hashes[i])
	}
	checker.byDestination = map[netip.AddrPort]*track{}
	for to, destination := range c.destinations {
		checker.tracks = append(checker.tracks, newTrack(hashes[to], passes))
		checker.byDestination[destination] = checker.tracks[to]
	}
	return checker
}

// Alike is the number of a pass's datagrams that cannot be told from another.
func (c *Checker) Alike() (alike int) {
	for _, t := range c.tracks {
		for _, p := range t.payloads {
			if p.copies > 1 {
				alike += int(p.copies)
			}
		}
	}
	return alike
}

// Add is a recv.Consumer. It allocates only for a new pair of addresses.
func (c *Checker) Add(batch []recv.Packet) error {
	for i := range batch {
		p := &batch[i]
		t := c.tracks[0]
		if c.byDestination != nil {
			t = c.byDestination[p.Dst]
			if t == nil {
				c.unexpected++
				continue
			}
		}
		if id, known := t.byHash[xxh3.Hash(p.Payload)]; known {
			c.follower(t, p).add(arrival{id, p.AfterDrop})
			t.heard = p.Time.UnixNano()
		} else {
			c.unexpected++
		}
	}
	return nil
}

func (c *Checker) follower(t *track, p *recv.Packet) *follower {
	key := frame.Flow{Src: p.Src, Dst: p.Dst}
	if key == c.lastFlow && c.lastFollower != nil {
		return c.lastFollower
	}
	l := c.followers[key]
	if l == nil && c.passes == 0 && p.Time.UnixNano()-t.heard > restartSilence {
		for _, old := range t.followers {
			delete(c.followers, old.flow)
		}
		t.restart()
	}
	if l == nil && len(c.followers) >= maxFollowers && len(t.followers) > 0 {
		l = t.followers[0]
	}
	if l == nil {
		l = t.newFollower(key)
		c.followers[key] = l
	}
	c.lastFlow, c.lastFollower = key, l
	return l
}

// SoFar counts as missing only what the senders have gone past. It leaves out
// each sender's last few packets, which are not judged yet.
func (c *Checker) SoFar() Findings { return c.findings(false) }

// Finish judges the whole run.
func (c *Checker) Finish() Findings {
	for _, t := range c.tracks {
		t.flush()
	}
	return c.findings(c.passes != 0)
}

func (c *Checker) findings(ended bool) Findings {
	total := Findings{Unexpected: c.unexpected}
	// A destination that has had nothing is judged by the slowest of the others.
	laps := int64(-1)
	for _, t := range c.tracks {
		for _, l := range t.followers {
			if own := max(l.high+1-l.start, 0) / t.length; laps < 0 || own < laps {
				laps = own
			}
		}
	}
	for _, t := range c.tracks {
		found := t.findings(ended)
		if !ended && len(t.followers) == 0 {
			found.Missing += uint64(max(laps, 0) * t.length)
		}
		total.Counts = total.Plus(found.Counts)
	}
	return total
}
