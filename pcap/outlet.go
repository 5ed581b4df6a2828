package pcap

import "github.com/udpreplay/udpreplay/internal/base/units"

// looksPerLength is how many of every 256 payloads of one length are tried for a merge, until one is found.
// That finds the first, since merging makes a length that single datagrams of the stream do not have.
const looksPerLength = 2

// An outlet cuts merged datagrams apart, applies Skip and Limit, and calls yield.
type outlet struct {
	yield              func(*Datagram) error
	split, segmentSize func(payload []byte) int
	tally              *tally

	toSkip, limit, delivered uint64

	// lengths counts the payloads of each length, modulo 256. It is nil if none or all are to be cut.
	lengths        *[maxIPLength + 1]uint8
	cutsAll        bool
	merged, pieces uint64 // by segmentSize
}

func newOutlet(options *Options, tally *tally, yield func(*Datagram) error) outlet {
	o := outlet{yield: yield, split: options.Split, segmentSize: options.SegmentSize, tally: tally}
	o.toSkip, o.limit, o.cutsAll = options.Skip, options.Limit, options.Split != nil
	if o.split == nil && o.segmentSize != nil {
		o.lengths = new([maxIPLength + 1]uint8)
	}
	return o
}

// mayBeMerged says whether a datagram goes to cut, or straight to emit.
func (o *outlet) mayBeMerged(d *Datagram) bool {
	if o.lengths == nil {
		return o.cutsAll && len(d.Payload) > 0
	}
	count := &o.lengths[uint16(len(d.Payload))]
	*count++
	return *count-1 < looksPerLength
}

func (o *outlet) cut(d *Datagram) error {
	if o.split != nil {
		return o.emitPieces(d, o.split)
	}
	size := o.segmentSize(d.Payload)
	if size < 1 || size >= len(d.Payload) {
		return o.emit(d)
	}
	o.lengths, o.cutsAll = nil, true
	o.merged++
	o.pieces += uint64((len(d.Payload) + size - 1) / size)
	return o.emitPieces(d, func([]byte) int { return size })
}

func (o *outlet) emitPieces(d *Datagram, firstLength func(payload []byte) int) error {
	for rest := *d; len(rest.Payload) > 0; {
		size := firstLength(rest.Payload)
		if size < 1 || size > len(rest.Payload) {
			size = len(rest.Payload)
		}
		*d = rest // yield may have changed it
		d.Payload, rest.Payload = rest.Payload[:size:size], rest.Payload[size:]
		if err := o.emit(d); err != nil {
			return err
		}
	}
	return nil
}

func (o *outlet) emit(d *Datagram) error {
	if o.toSkip > 0 {
		o.toSkip--
		o.tally.skipped[beforeSkip]++
		return nil
	}
	if err := o.yield(d); err != nil {
		return err
	}
	o.delivered++
	if o.delivered == o.limit {
		return errLimit
	}
	return nil
}

func (o *outlet) remark() {
	if o.merged > 0 {
		o.tally.noticef("split %s that offload had merged into %d datagrams (--split off keeps them whole)",
			units.Count(o.merged, "record"), o.pieces)
	}
}
