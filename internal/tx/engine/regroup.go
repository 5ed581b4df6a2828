package engine

import "github.com/udpreplay/udpreplay/internal/tx/slab"

// A regrouper sorts a batch by path, keeping the order within each. Paths that
// are maxBatch apart share a group, which costs only some merging.
type regrouper struct {
	slots  [maxBatch]uint16 // for each group: its size, then where its next packet goes
	groups [maxBatch]uint16 // those in the batch, in order of appearance
	// These are copies of what is being sorted.
	packets [maxBatch]*slab.Packet
	effects [maxBatch]effect
}

// sort moves each packet's effect with it.
func (r *regrouper) sort(batch []*slab.Packet, effects []effect) {
	groups := r.groups[:0]
	for _, p := range batch {
		group := uint16(p.Path % maxBatch)
		r.slots[group]++
		if r.slots[group] == 1 {
			groups = append(groups, group)
		}
	}
	if len(groups) > 1 && len(groups) < len(batch) {
		start := uint16(0)
		for _, group := range groups {
			r.slots[group], start = start, start+r.slots[group]
		}
		copy(r.effects[:], effects)
		for i, p := range r.packets[:copy(r.packets[:], batch)] {
			slot := &r.slots[p.Path%maxBatch]
			batch[*slot], effects[*slot] = p, r.effects[i]
			*slot++
		}
	}
	for _, group := range groups {
		r.slots[group] = 0
	}
}
