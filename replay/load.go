package replay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/pcap"
)

// unbufferedMemory can be pinned under the usual memlock limit of 8 MiB.
const unbufferedMemory = 4 << 20

// load reads the source, and makes every check that needs it.
func (p *Player) load(ctx context.Context, from Source) error {
	c := &p.config
	if err := c.validate(); err != nil {
		return err
	}
	p.formats, _ = format.ParseRules(c.Advance)
	p.faults, _ = fault.ParseRules(c.FaultRules, p.formats...)
	if err := thread.CheckCPUs(c.CPUs); err != nil {
		return err
	}
	if c.Realtime {
		if err := thread.CheckRealtime(c.Threads, c.CPUs); err != nil {
			return err
		}
	}
	c.Unbuffered = c.Unbuffered && source.IsPipe(from)
	if c.Unbuffered {
		c.Memory = cmp.Or(c.Memory, unbufferedMemory)
	}
	budget, err := p.budget()
	if err != nil {
		return err
	}
	if p.router, err = egress.NewRouter(c.egress(), egress.ThisHost); err != nil {
		return err
	}
	if err := p.loadFeed(ctx, from, budget); err != nil {
		return err
	}
	switch err := p.router.CheckMap(); {
	case err != nil && p.feed.Kind == feed.UnbufferedPipe && p.feed.Packets > 0: // a later datagram may still match
	case err != nil && p.feed.Kind == feed.StreamedPipe:
		return fmt.Errorf("%w (in the %s of this pipe that fit in memory)", err, units.Size(budget))
	case err != nil && !p.feed.SourceIsEmpty():
		return err
	case p.feed.Packets == 0:
		return &EmptyError{p.feed.Input()}
	}
	return p.checkTargets()
}

func (p *Player) loadFeed(ctx context.Context, from Source, budget int64) (err error) {
	c := &p.config
	options := feed.Options{Storage: p.router.Storage(), Router: p.router, Budget: budget, Threads: c.Threads,
		MaxGap: c.MaxGap, NoSeam: c.LoopGap > 0, Unbuffered: c.Unbuffered, ShareBodies: c.ShareBodies, Notify: c.Notify,
		Mark: c.WholeSteps || c.WholeSources || c.Threads > 1 && c.ThreadsBy == DivideWhole}
	if len(c.Advance) > 0 { // or else the feed finds the format by itself
		options.Advance = p.formats
	}
	if len(p.faults) > 0 {
		options.NewTargets = func() func(*pcap.Datagram) uint32 { return fault.NewTargets(p.faults) }
	}
	var first *fault.Sampler // later readings of a streamed file number the samples alike
	if c.Control {
		options.NewSampler = func() func(*pcap.Datagram) uint32 {
			sampler := fault.NewSampler(p.formats...)
			first = cmp.Or(first, sampler)
			return sampler.Number
		}
	}
	p.feed, err = feed.Load(ctx, from, options)
	if err == nil && p.feed.Kind.KnowsTotals() {
		p.sampler = first
	}
	return err
}

// budget is the memory for packets, in bytes.
func (p *Player) budget() (int64, error) {
	available := memory.Available()
	// The rest is for this program's own needs, the input's pages and other programs.
	spare := available - max(available/8, min(available/2, 96<<20))
	// A capture from a pipe may have to be stored twice.
	addresses := memory.SpareAddresses(p.config.Threads)
	spare = min(spare, addresses/2)
	switch {
	case addresses/2 < MinMemory:
		return 0, fmt.Errorf("the limit on address space is %s too low for %s: raise `ulimit -v`, or use fewer threads",
			units.Size(2*MinMemory-addresses), units.Count(p.config.Threads, "thread"))
	case spare < MinMemory:
		return 0, fmt.Errorf("only %s of memory is available: free some, or raise the cgroup's limit", units.Size(available))
	case p.config.Memory > spare:
		p.config.Notify(fmt.Sprintf("only %s of memory can be spared, not %s", units.Size(spare), units.Size(p.config.Memory)))
		return spare, nil
	}
	return cmp.Or(p.config.Memory, spare), nil
}

// connect opens the back end, and makes the engine.
func (p *Player) connect(ctx context.Context) error {
	output, err := p.router.Open(ctx, p.feed)
	if err != nil {
		return err
	}
	p.output = output
	p.engine = engine.New(p.engineOptions())
	if output.Fallback != nil && p.feed.Kind.Refills() { // what is read from now on needs no headers
		return p.feed.Reroute(ctx)
	}
	return nil
}

// gainsByRegrouping holds for sockets with GSO, while each path has a destination of its own.
func (p *Player) gainsByRegrouping() bool {
	return p.output.Mode == egress.Sockets && !p.output.Shaped && !p.output.ToDefault && !p.config.UseSource && len(p.config.SourceMap) == 0
}

func (p *Player) engineOptions() engine.Options {
	regroup := p.config.Regroup && p.gainsByRegrouping()
	options := engine.Options{Feed: p.feed, Backend: p.output.Backend, Paths: p.output.Paths,
		Regroup: regroup, CPUs: p.config.CPUs, Realtime: p.config.Realtime}
	if p.config.KeepGoing {
		options.Link = &p.output.Link
	}
	return options
}
