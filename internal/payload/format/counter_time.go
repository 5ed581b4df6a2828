package format

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// checksumSamples is how many of the first packets are searched for a known checksum.
const checksumSamples = 16

// A timedCounter adds the rule's timing to a counter's plan, and refuses one that would spoil a checksum.
type timedCounter struct {
	loop.RulePlanner
	rule      counter
	packets   uint64
	first     uint64 // the lowest count near the start
	guardedBy string // the rule of a format whose checksum covers the counter
}

func (p *timedCounter) Observe(index uint64, d *pcap.Datagram) bool {
	if !p.RulePlanner.Observe(index, d) {
		return false
	}
	p.packets++
	if p.packets > checksumSamples {
		return true
	}
	if count := p.rule.field.Get(d.Payload); p.packets == 1 || stream.Difference(count, p.first, p.rule.bits) < 0 {
		p.first = count
	}
	if rule, mend := known().checksumOf(d.Payload); mend != nil {
		advanced := bytes.Clone(d.Payload)
		p.rule.field.Add(advanced, 1)
		if _, stillRight := known().checksumOf(advanced); stillRight == nil {
			p.guardedBy = rule
		}
	}
	return true
}

func (p *timedCounter) Plan(meter *loop.Meter) (*loop.RulePlan, error) {
	if p.guardedBy != "" {
		return nil, fmt.Errorf("a checksum covers that number, and would be wrong in every later pass; pass %s, which keeps it right", p.guardedBy)
	}
	plan, err := p.RulePlanner.Plan(meter)
	c := p.rule
	if err != nil || c.Rate == nil && !c.Stamps() {
		return plan, err
	}
	clock := plan.Clock
	if clock.Ticks == 0 {
		return nil, errors.New("the sources advance by different amounts, so they have no time in common; pick one with --match")
	}
	if c.Rate != nil {
		clock.Tick, clock.Ordinal = new(big.Rat).Inv(c.Rate), false
	}
	if !c.Stamps() {
		return plan, nil
	}
	clock.Bits, clock.Step = c.bits, clock.Unit
	if err := c.SetFirst(clock, p.first%clock.Unit, true); err != nil {
		return nil, err
	}
	if c.Live() {
		clock.Epoch = func(time.Time) *big.Rat { return c.Sync }
	}
	clock.TickOf = func(d *pcap.Datagram) (uint64, bool) {
		h, ok := c.Read(d.Payload)
		tick := stream.LowBits(h.Count-p.first, c.bits)
		return tick, ok && tick < clock.Ticks
	}
	place := plan.Place
	once, unit := loop.EditOf(c.field, clock.First-p.first).On(loop.Once), loop.EditOf(c.field, clock.Unit).On(loop.EachUnit)
	plan.Place = func(edits []loop.Edit, index uint64, d *pcap.Datagram) (loop.Role, []loop.Edit) {
		role, own := place(edits, index, d)
		if len(own) > len(edits) {
			own = append(own, once, unit)
		}
		return role, own
	}
	return plan, nil
}
