// Package feed copies a source's datagrams into slabs, with their headers, and
// hands the slabs to the send loop.
//
// One producer fills the slabs. If the source ends before they run out, it is
// resident, and every run goes round the same slabs. Otherwise it is streamed:
// during a run, the producer refills each slab once its packets have left.
package feed

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// scratchSize has room for two of the largest frames.
const scratchSize = 160 << 10

// A Source is a replay.Source.
type Source interface {
	Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error)
}

// IsPipe reports whether a source can be read only once.
func IsPipe(source Source) bool {
	pipe, ok := source.(interface{ ReadsOnce() bool })
	return ok && pipe.ReadsOnce()
}

// Storage is what a back end needs of the packets' memory.
type Storage struct {
	Layout   slab.Layout
	Reserved int  // bytes that the back end wants for itself, in the store's first slab
	PinsAll  bool // it pins whole slabs, however little they hold
	Depth    int  // the most packets that one sender has in flight
}

// Options say how to store a source.
type Options struct {
	Storage
	Router  Router
	Budget  int64 // bytes of memory for packets
	Threads int
	MaxGap  time.Duration // caps each gap between captured times, unless it is 0
	// NoSeam leaves no time between the last packet of a pass and the first of the next.
	NoSeam bool
	// Unbuffered streams a pipe from its first packet on. It excludes Advance.
	Unbuffered bool
	Advance    []stream.Rule
	// NewMarker, if it is set, is called for each reading.
	NewMarker func() Marker
	Notify    func(string)
}

// A Feed is a loaded source.
type Feed struct {
	// Pass describes one pass. For a streamed pipe it covers the part that fitted in memory.
	Pass
	// Flows is how many flow numbers that pass uses.
	Flows int
	// Streamed says that the source is larger than the memory. OnePass says that it
	// is also a pipe, so that it gives one pass in one run.
	Streamed, OnePass bool
	// Unbuffered says that it is OnePass, and that Pass covers only the first packet.
	Unbuffered bool

	Store *slab.Store
	// Scratch has a small empty slab for each thread, for packets that it copies.
	Scratch []*slab.Slab
	// Counters is nil unless the payloads' counters advance from pass to pass.
	Counters *Counters

	collector collector
	producer  producer
	first     tally  // of the first reading, which goes on during the run if OnePass
	copies    uint64 // how many times a resident source is stored
	spool     *spool
}

// Load reads the source into memory. The result may hold no packets. The context
// bounds only this call.
func Load(ctx context.Context, source Source, options Options) (*Feed, error) {
	f := &Feed{collector: newCollector(source, &options), copies: 1}
	if err := f.load(ctx, &options); err != nil {
		_ = f.Close() // the first error is the one to tell
		return nil, err
	}
	return f, nil
}

func (f *Feed) load(ctx context.Context, options *Options) error {
	c, layout := &f.collector, options.Layout
	if len(options.Advance) > 0 {
		if IsPipe(c.source) {
			f.spool = &spool{pipe: c.source, budget: options.Budget}
			c.source = f.spool
		}
		plan, err := c.planCounters(ctx, options.Advance, &f.first)
		if plan == nil {
			return err
		}
		f.Counters = &Counters{Plan: plan, offset: layout.Opaque}
		if c.clock != nil && c.clock.Stamped && !c.clock.Live() {
			f.Counters.Stamp = stream.StampOf(0)
		}
		c.counters, layout.Opaque = f.Counters, layout.Opaque+packetStateBytes
	}
	if c.newMarker != nil {
		c.marksOffset, layout.Opaque = layout.Opaque, layout.Opaque+marksBytes
	}
	slabSize := slab.SizeFor(options.Budget)
	if err := f.reserve(options, layout, slabSize); err != nil {
		return err
	}
	f.producer.init(c, f.Store, slabSize)
	if f.Unbuffered = options.Unbuffered; f.Unbuffered {
		if err := f.producer.unbuffer(&f.first); err != nil {
			return err
		}
	}
	if err := f.producer.load(ctx, &f.first); err != nil {
		return err
	}
	f.Pass, f.Flows = f.first.pass(), c.flows.count()
	f.Streamed = f.producer.outOfSlabs
	f.OnePass = f.Streamed && IsPipe(c.source)
	if f.OnePass && f.Counters != nil {
		return pipeTooLarge(options.Budget)
	}
	if split := c.merged.Split(); split != "" {
		options.Notify(stream.MergedWarning(split))
	}
	f.fitTimes()
	segments := f.producer.segments
	if f.Streamed && !f.Unbuffered {
		options.Notify(fmt.Sprintf("the capture needs more than %s of memory, so it is streamed: the rate then depends on reading it",
			units.Size(options.Budget/int64(slabSize)*int64(slabSize))))
	} else if !f.Streamed && len(segments) == 1 && f.Packets > 0 {
		f.copies = f.repeatInSlab(segments[0].Slab, options.Depth)
	}
	c.finishLoading(&f.first, f.OnePass)
	return options.Router.CheckMTU(f.first.oversize)
}

// fitTimes settles the time of a pass, once it has been read, and brings resident packets
// into line. A streamed file is read again before it is played.
func (f *Feed) fitTimes() {
	c, segments := &f.collector, f.producer.segments
	switch timing := &c.timing; {
	case f.OnePass || f.Packets == 0:
		return
	case c.noSeam:
		timing.period = pace.NewExactSchedule(big.NewRat(int64(f.Span), 1))
	case timing.live:
		timing.Crowded, timing.lastStep, timing.packets = f.first.step.overfull, f.first.step, f.Packets
	default:
		*timing = fittedTiming(c.clock, &f.Pass, &c.gaps, c.maxGap)
	}
	if f.Streamed {
		return
	}
	var gaps gapCap
	for i := 0; i < len(segments) && c.timing.Counted; i++ {
		for k := range segments[i].Slab.Len() {
			switch packet, index := segments[i].Slab.At(k), segments[i].Base.Packets+uint64(k); {
			case !c.timing.live:
				packet.Time = c.timing.place(&gaps, packet.Time)
			case c.timing.Crowded && index >= c.timing.lastStep.packet:
				packet.Time = c.timing.inCrowdedStep(index)
			}
		}
	}
	last := &segments[len(segments)-1]
	f.first.latest = last.Slab.At(last.Slab.Len() - 1).Time
	last.gapAfter = c.seam(&f.first)
}

// Timing says how captured times are played.
func (f *Feed) Timing() Timing { return f.collector.timing }

// reserve makes the store, and the slabs that come before those of the passes.
func (f *Feed) reserve(options *Options, layout slab.Layout, slabSize int) (err error) {
	// The slabs of the passes start on a huge page.
	scratch := options.Threads * scratchSize
	front := (options.Reserved + scratch + slab.HugePage) / slab.HugePage * slab.HugePage
	if f.Store, err = slab.NewStore(front+int(options.Budget), layout); err != nil {
		return err
	}
	if _, err := f.Store.Grow(front - scratch); err != nil {
		return err
	}
	for range options.Threads {
		s, err := f.Store.Grow(scratchSize)
		if err != nil {
			return err
		}
		s.Refilled, f.Scratch = true, append(f.Scratch, s)
	}
	if f.Counters != nil {
		if options.PinsAll {
			slabSize = min(slabSize, slab.HugePage)
		}
		f.Counters.slab, err = f.Store.Grow(slabSize)
	}
	return err
}

// repeatInSlab stores a short pass several times, and returns how many. Then
// batches are long, neighbours touch for GSO, and a packet whose counters
// advance has left the queue before its next turn.
func (f *Feed) repeatInSlab(s *slab.Slab, depth int) (copies uint64) {
	// Few enough bytes that they can be pinned under the usual 8 MiB memlock limit.
	const packetsWanted, bytesAllowed = 1024, 3 << 20
	count, taken := s.Len(), len(s.Memory())-s.Free()
	wanted := (max(packetsWanted, 2*depth) + count - 1) / count
	// Padding to a boundary can at most double what a copy takes.
	copies = uint64(max(min(wanted, bytesAllowed/taken, s.Free()/(2*taken)), 1))
	timing := &f.collector.timing
	if timing.passStart(1) > 1<<62/copies {
		return 1
	}
	for n := uint64(1); n < copies; n++ {
		for i := range count {
			original := s.At(i)
			again := s.AppendCopy(original, original.Frame())
			again.Time, again.Bytes = original.Time+int64(timing.passStart(n)), original.Bytes+n*f.Bytes
			if f.Marked() {
				*f.Marks(again) = *f.Marks(original)
			}
			if c := f.Counters; c != nil {
				*c.State(again) = *c.State(original)
				c.Add(again, n)
			}
		}
	}
	return copies
}

// Slabs lists the slabs that hold packets.
func (f *Feed) Slabs() []*slab.Slab { return f.Store.Slabs()[1+len(f.Scratch):] }

// Constant is the memory whose payloads are never written again: none if slabs are
// refilled or counters advance, and never the scratch slabs.
func (f *Feed) Constant() []byte {
	if f.Streamed || f.Counters != nil {
		return nil
	}
	memory := f.Store.Memory()
	for _, s := range f.Store.Slabs()[:1+len(f.Scratch)] {
		memory = memory[len(s.Memory()):]
	}
	return memory
}

// Input counts what one pass leaves out, with the reasons. For a streamed pipe it
// is complete only after the run.
func (f *Feed) Input() pcap.Report { return f.first.input() }

// SourceIsEmpty reports whether the source gave no datagram at all.
func (f *Feed) SourceIsEmpty() bool { return f.first.seen == 0 }

// FlowGoesOn reports whether a flow may have a packet after the one at place, in
// a run that stops before end. For a streamed pipe that is always so.
func (f *Feed) FlowGoesOn(flow uint16, place, end uint64) bool {
	if f.OnePass {
		return true
	}
	index := place % f.Packets
	return index < f.collector.lastOfFlow[flow] || place-index+f.Packets < end
}

// Reroute asks the router again about every flow, since its answers have changed.
// That affects only packets that are stored from now on.
func (f *Feed) Reroute(ctx context.Context) error { return f.collector.flows.reroute(ctx) }

// Close ends any reading and frees the memory, which no sender may still read.
// It is safe twice.
func (f *Feed) Close() (err error) {
	_ = f.producer.Stop() // its run has reported any error
	if f.spool != nil {
		err = f.spool.store.Close()
	}
	return errors.Join(err, f.Store.Close())
}
