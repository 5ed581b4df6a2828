package engine

import (
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// An outlet is one thread's sender, with the totals of its life.
type outlet struct {
	sender send.Sender
	outage *outageSender // the same, if it rides out a link that is down; else nil
	taken  uint64        // packets that the sender has taken

	// Other goroutines may read these.
	packets, bytes, unsent atomic.Uint64
	published              uint64 // packets that had completed when those were stored
}

func newOutlet(sender send.Sender, link Link) *outlet {
	if link == nil {
		return &outlet{sender: sender}
	}
	outage := &outageSender{Sender: sender, link: link}
	return &outlet{sender: outage, outage: outage}
}

// send takes exactly the first n packets.
func (o *outlet) send(packets []*slab.Packet) (n int, err error) {
	n, err = o.sender.Send(packets)
	o.taken += uint64(n)
	return n, err
}

func (o *outlet) completed() uint64 { return o.sender.Completed().Packets }

// discarded reports whether the packets that it took last were not sent, since the link is down.
func (o *outlet) discarded() bool { return o.outage != nil && o.outage.discarded }

// drain returns when all packets have left.
func (o *outlet) drain() error {
	for {
		if idle, err := o.sender.Poll(); idle || err != nil {
			return err
		}
	}
}

// publish stores the totals, and returns how many packets have completed.
func (o *outlet) publish() uint64 {
	sent := o.sender.Completed()
	if sent.Packets == o.published { // a store costs as much as a post
		return o.published
	}
	o.published = sent.Packets
	if o.outage != nil {
		sent = sent.Minus(o.outage.unsent)
		o.unsent.Store(o.outage.unsent.Packets - o.outage.unsentCopies)
	}
	o.packets.Store(sent.Packets)
	o.bytes.Store(sent.Bytes)
	return o.published
}
