// Package feed copies a source's datagrams into slabs, with their headers, and
// hands the slabs to the send loop.
//
// One producer fills the slabs. If the source ends before they run out, it is
// resident, and every run goes round the same slabs. Otherwise it is streamed:
// during a run, the producer refills each slab once its packets have left.
package feed

import (
	"context"
	"fmt"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/internal/tx/timing"
	"github.com/udpreplay/udpreplay/pcap"
)

// scratchSize has room for two of the largest frames.
const scratchSize = 160 << 10

// Storage is what a back end needs of the packets' memory.
type Storage struct {
	Layout   slab.Layout
	Reserved int  // bytes that the back end wants for itself, in the store's first slab
	PinsAll  bool // it pins whole slabs, however little they hold
	Copies   bool // it copies every payload, so a body that is not shared gains nothing by lying apart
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
	// ShareBodies says that neighbouring datagrams may differ only in their headers.
	ShareBodies bool
	// Mark gives every packet Marks. So do NewTargets and NewSampler, which are called for each
	// reading. They return the functions that give Marks.Targets and Marks.Sample.
	Mark                   bool
	NewTargets, NewSampler func() func(*pcap.Datagram) uint32
	Notify                 func(string)
}

// A Feed is a loaded source.
type Feed struct {
	Kind Kind
	// Pass describes one pass, or its first part unless Kind.KnowsTotals.
	Pass
	// Flows is how many flow numbers that pass uses.
	Flows int
	// These count what its Marks number, if it is Marked.
	Sources      int
	Heaps, Turns uint64

	Store *slab.Store
	// Scratch has a small empty slab for each thread, for packets that it copies.
	Scratch []*slab.Slab
	// Counters is nil unless the payloads' counters advance from pass to pass.
	Counters *Counters

	collector collector
	producer  producer
	first     tally  // of the first reading, which a pipe may continue during the run
	copies    uint64 // how many times a resident source is stored
}

// Load reads the source into memory. The result may hold no packets. The context
// bounds only this call.
func Load(ctx context.Context, from source.Reader, options Options) (*Feed, error) {
	f := &Feed{collector: newCollector(from, &options), copies: 1}
	if err := f.load(ctx, &options); err != nil {
		_ = f.Close() // the first error is the one to tell
		return nil, err
	}
	return f, nil
}

func (f *Feed) load(ctx context.Context, options *Options) (err error) {
	c, layout := &f.collector, options.Layout
	if len(options.Advance) > 0 {
		if err := f.planCounters(ctx, options); err != nil || f.Counters == nil {
			return err
		}
		layout.Opaque += packetStateBytes
	}
	if c.marks && c.rules == nil && !source.IsPipe(c.source) {
		if c.rules, err = surveyRules(ctx, c.source); err != nil {
			return err
		}
	}
	if c.marks {
		c.marksOffset = layout.Opaque
		layout.Opaque += marksBytes
	}
	slabSize := slab.SizeFor(options.Budget)
	if err := f.reserve(options, layout, slabSize); err != nil {
		return err
	}
	f.producer.init(c, f.Store, slabSize)
	if options.Unbuffered {
		if err := f.producer.unbuffer(&f.first); err != nil {
			return err
		}
	}
	if err := f.producer.load(ctx, &f.first); err != nil {
		return err
	}
	f.Kind, f.Pass, f.Flows = f.producer.kind(), f.first.pass(), c.flows.count()
	f.Sources, f.Heaps, f.Turns = len(f.first.marker.sources), uint64(f.first.marker.heaps), uint64(f.first.marker.turns)
	if f.Counters != nil && !f.Kind.KnowsTotals() {
		return pipeTooLarge(options.Budget)
	}
	if f.Counters != nil && !source.IsPipe(c.source) {
		if err := f.proveSeam(ctx); err != nil {
			return err
		}
	}
	if split := c.merged.Split(); split != "" {
		options.Notify(identify.MergedWarning(split))
	}
	if f.Kind == StreamedFile || f.Kind == StreamedPipe {
		options.Notify(fmt.Sprintf("the capture needs more than %s of memory, so it is streamed: the rate then depends on reading it",
			units.Size(options.Budget/int64(slabSize)*int64(slabSize))))
	}
	if f.Kind.KnowsTotals() && f.Packets > 0 {
		c.length = f.first.seen
		c.fitter.Settle(&f.first.times)
	}
	if f.Kind == Resident && f.Packets > 0 {
		f.refitTimes()
		f.repeatInSlab(options.Depth)
	}
	c.loading = false
	return options.Router.CheckMTU(f.first.oversize)
}

// planCounters leaves f.Counters nil for an empty source.
func (f *Feed) planCounters(ctx context.Context, options *Options) error {
	c := &f.collector
	var held *source.Held
	if source.IsPipe(c.source) {
		held = &source.Held{Pipe: c.source, Budget: options.Budget, TooLarge: pipeTooLarge(options.Budget)}
		c.source = held
	}
	plan, err := c.planCounters(ctx, options.Advance, &f.first)
	if plan == nil || err != nil {
		return err
	}
	f.Counters = &Counters{Plan: plan, offset: options.Layout.Opaque}
	if c.clock != nil && c.clock.Stamped && !c.clock.Live() {
		f.Counters.Stamp = loop.StampOf(0)
	}
	c.counters = f.Counters
	if held != nil { // loading is its last reading
		err = f.proveSeam(ctx)
		held.Spent = true
	}
	return err
}

// proveSeam refuses a loop in which a receiver would find faults between the passes.
func (f *Feed) proveSeam(ctx context.Context) error {
	return f.Counters.Plan.ProveSeam(func(visit func(*pcap.Datagram) error) error {
		_, err := f.collector.source.Read(ctx, visit)
		return err
	})
}

func pipeTooLarge(budget int64) error {
	const text = "advancing counters needs the whole capture first, and this pipe needs more than %s: raise --memory, or save it to a file"
	return fmt.Errorf(text, units.Size(budget))
}

// refitTimes brings resident packets into line with the settled length of a pass. A streamed
// file is read again before it is played.
func (f *Feed) refitTimes() {
	fitter, segments := f.collector.fitter, f.producer.segments
	if refit := fitter.Refit(&f.first.times); refit != nil {
		for _, segment := range segments {
			for i := range segment.Slab.Len() {
				packet := segment.Slab.At(i)
				packet.Time = refit(packet.Time)
			}
		}
	}
	segments[len(segments)-1].gapAfter = fitter.Seam(&f.first.times)
}

// Timing says how captured times are played.
func (f *Feed) Timing() *timing.Fit { return &f.collector.fitter.Fit }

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
		s.Refilled = true
		f.Scratch = append(f.Scratch, s)
	}
	if f.Counters != nil {
		if options.PinsAll {
			slabSize = min(slabSize, slab.HugePage)
		}
		f.Counters.slab, err = f.Store.Grow(slabSize)
	}
	return err
}

// repeatInSlab stores a short pass several times. Then batches are long, neighbours touch
// for GSO, and a packet whose counters advance has left the queue before its next turn.
func (f *Feed) repeatInSlab(depth int) {
	// Few enough bytes that they can be pinned under the usual 8 MiB memlock limit.
	const packetsWanted, bytesAllowed = 1024, 3 << 20
	s, fit := f.producer.segments[0].Slab, f.Timing()
	if len(f.producer.segments) > 1 || s.Len() >= max(packetsWanted, 2*depth) {
		return
	}
	count, taken := s.Len(), 0
	for i := range count {
		taken += s.Footprint(s.At(i))
	}
	wanted := (max(packetsWanted, 2*depth) + count - 1) / count
	// Padding to a boundary can at most double what a copy takes, and the last block may be partly empty.
	const lastBlock = 32 << 10
	copies := uint64(max(min(wanted, bytesAllowed/taken, (s.Free()-lastBlock)/(2*taken)), 1))
	if fit.PassStart(1) > 1<<62/copies {
		return
	}
	f.copies = copies
	for n := uint64(1); n < copies; n++ {
		for i := range count {
			original := s.At(i)
			again := s.AppendAgain(original)
			again.Time, again.Bytes = original.Time+int64(fit.PassStart(n)), original.Bytes+n*f.Bytes
			if f.Marked() {
				marks := *f.Marks(original)
				heap, turn := f.After(&marks, n)
				marks.Heap, marks.Turn = uint32(heap), uint32(turn)
				*f.Marks(again) = marks
			}
			if c := f.Counters; c != nil {
				*c.State(again) = *c.State(original)
				c.Add(again, n)
			}
		}
	}
}

// Slabs lists the slabs that hold packets.
func (f *Feed) Slabs() []*slab.Slab { return f.Store.Slabs()[1+len(f.Scratch):] }

// Constant is the memory whose payloads are never written again, but for the heads of those
// whose counters advance. That is none if slabs are refilled, and never the scratch slabs.
func (f *Feed) Constant() []byte {
	if f.Kind.Refills() {
		return nil
	}
	memory := f.Store.Memory()
	for _, s := range f.Store.Slabs()[:1+len(f.Scratch)] {
		memory = memory[len(s.Memory()):]
	}
	return memory
}

// HasBodies reports whether senders may meet packets that are in two pieces.
func (f *Feed) HasBodies() bool {
	c := &f.collector
	return c.layout.MinBody > 0 && (c.counters != nil || c.sharesBodies) &&
		(f.Largest > c.layout.MinBody || !f.Kind.KnowsTotals() || f.Counters.hasBodies())
}

// Input counts what one pass leaves out, with the reasons. For a streamed pipe it
// is complete only after the run.
func (f *Feed) Input() pcap.Report { return f.first.input() }

// SourceIsEmpty reports whether the source gave no datagram at all.
func (f *Feed) SourceIsEmpty() bool { return f.first.seen == 0 }

// FlowGoesOn reports whether a flow may have a packet after the one at place, in
// a run that stops before end. For a streamed pipe that is always so.
func (f *Feed) FlowGoesOn(flow uint16, place, end uint64) bool {
	if !f.Kind.KnowsTotals() {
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
func (f *Feed) Close() error {
	_ = f.producer.Stop() // its run has reported any error
	return f.Store.Close()
}
