package replay

import "github.com/udpreplay/udpreplay/internal/slab"

// A regrouper sorts a batch by path, keeping the order within each. Paths that
// are maxBatch apart share a group, which costs only some merging.
type regrouper struct {
	places [maxBatch]uint16 // for each group: its size, then where its next packet goes
	groups [maxBatch]uint16 // those in the batch, in order of appearance
	copied [maxBatch]*slab.Packet
}

func (r *regrouper) sort(batch []*slab.Packet) {
	groups := r.groups[:0]
	for _, p := range batch {
		group := uint16(p.Path % maxBatch)
		if r.places[group]++; r.places[group] == 1 {
			groups = append(groups, group)
		}
	}
	if len(groups) > 1 && len(groups) < len(batch) {
		start := uint16(0)
		for _, group := range groups {
			r.places[group], start = start, start+r.places[group]
		}
		for _, p := range r.copied[:copy(r.copied[:], batch)] {
			place := &r.places[p.Path%maxBatch]
			batch[*place] = p
			*place++
		}
	}
	for _, group := range groups {
		r.places[group] = 0
	}
}
