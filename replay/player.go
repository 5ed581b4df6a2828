package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/udpreplay/udpreplay/internal/memory"
	"github.com/udpreplay/udpreplay/internal/pace"
	"github.com/udpreplay/udpreplay/internal/send"
	"github.com/udpreplay/udpreplay/internal/send/verbs"
	"github.com/udpreplay/udpreplay/internal/send/xdp"
	"github.com/udpreplay/udpreplay/internal/slab"
	"github.com/udpreplay/udpreplay/internal/stream"
	"github.com/udpreplay/udpreplay/internal/units"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Player holds a loaded source and an open back end. Only Progress may be
// called while another of its methods runs.
type Player struct {
	config    Config
	wire      *wire
	store     *slab.Store
	loader    loader
	collector collector
	backend   send.Backend
	tape      tape
	lanes     []*lane

	// loaded is one pass, or as much of a streamed pipe as loading saw.
	loaded pass
	flows  int
	unread bool // the source is a streamed pipe

	// With advancing counters a run continues the one before.
	resume   uint64 // the place at which the next starts
	unclosed *Run   // the last one, while the stream is open
	spent    error  // why no further run is possible

	testClock pace.Clock // if set, it stands in for the real one

	mu     sync.Mutex  // for Progress
	before send.Totals // completed before the current run
}

// An EmptyError says that a source has no datagram to send.
type EmptyError struct {
	// Input tells what it holds instead.
	Input pcap.Report
}

func (*EmptyError) Error() string { return "there is no datagram to send" }

// Validate returns the error that Open or Run would give for settings that make
// no sense, which matches ErrInvalid. It spares a long load before such an error.
func Validate(config Config, run Run) error {
	_, err := parseRules(config.Advance)
	return cmp.Or(config.validate(), run.validate(&config), err)
}

// Open loads the source and opens the back end. It sends none of the packets.
// The context bounds only this call.
func Open(ctx context.Context, source Source, config Config) (*Player, error) {
	if config.Notify == nil {
		config.Notify = func(string) {}
	}
	p := &Player{config: config}
	if err := p.open(ctx, source); err != nil {
		_ = p.Close() // the first error is the one to tell
		return nil, err
	}
	return p, nil
}

func (p *Player) open(ctx context.Context, source Source) error {
	rules, err := parseRules(p.config.Advance)
	if err = cmp.Or(p.config.validate(), err); err != nil {
		return err
	}
	if err := checkCPUs(p.config.CPUs); err != nil {
		return err
	}
	budget, err := p.budget()
	if err != nil {
		return err
	}
	if p.wire, err = newWire(&p.config); err != nil {
		return err
	}
	p.collector = collector{source: source, wire: p.wire, flows: newFlowTable(p.wire)}
	layout := p.wire.layout()
	if len(rules) > 0 {
		if readsOnce(source) {
			p.collector.source = &spool{pipe: source, budget: budget}
		}
		steps, err := plan(ctx, p.collector.source, rules)
		if err != nil {
			return err
		}
		p.collector.advancer = &advancer{plan: steps, offset: layout.Opaque}
		layout.Opaque += advanceStateBytes
	}
	if err := p.load(ctx, budget, layout); err != nil {
		return err
	}
	return p.connect(ctx)
}

// budget is the memory for slabs, in bytes.
func (p *Player) budget() (int64, error) {
	available := memory.Available()
	// The rest is for this program's own needs, the input's pages and other programs.
	spare := available - max(available/8, min(available/2, 96<<20))
	switch {
	case spare < MinMemory:
		return 0, fmt.Errorf("only %s of memory is available: free some, or raise the cgroup's limit", units.Size(available))
	case p.config.Memory > spare:
		p.config.Notify(fmt.Sprintf("only %s of memory can be spared, not %s", units.Size(spare), units.Size(p.config.Memory)))
		return spare, nil
	}
	return cmp.Or(p.config.Memory, spare), nil
}

// load makes the first reading, and every check that needs it.
func (p *Player) load(ctx context.Context, budget int64, layout slab.Layout) (err error) {
	c, size := &p.collector, slab.SizeFor(budget)
	spare := 0
	if p.wire.mode == ModeXDP {
		spare = xdp.SpareBytes(p.wire.threads())
	}
	if p.store, err = slab.NewStore(spare+int(budget), layout); err != nil {
		return err
	}
	if spare > 0 {
		if _, err := p.store.Grow(spare); err != nil {
			return err
		}
	}
	if c.advancer != nil {
		endsSize := size
		if p.wire.mode == ModeXDP { // which pins all of it, used or not
			endsSize = min(size, slab.HugePage)
		}
		if c.advancer.ends, err = p.store.Grow(endsSize); err != nil {
			return err
		}
	}
	var merged stream.MergeDetector
	c.watch = merged.Observe
	p.loader = loader{collector: c, store: p.store, slabSize: size}
	if err := p.loader.load(ctx); err != nil {
		return err
	}
	c.watch = nil
	p.loaded, p.flows = p.loader.pass, c.flows.count()
	p.unread = p.loader.overflow && readsOnce(c.source)
	if p.loaded.Packets == 0 && len(p.config.Map) == 0 || p.loaded.seen == 0 {
		return &EmptyError{p.loaded.input()}
	}
	if err := c.flows.checkMap(); err != nil {
		if p.unread {
			return fmt.Errorf("%w (in the %s of this pipe that fit in memory)", err, units.Size(budget))
		}
		return err
	}
	if p.loaded.Packets == 0 {
		return &EmptyError{p.loaded.input()}
	}
	if split := merged.Split(); split != "" {
		p.config.Notify(stream.MergedWarning(split))
	}
	if p.loader.overflow {
		p.config.Notify(fmt.Sprintf("the capture needs more than %s of memory, so it is streamed: the rate then depends on reading it", units.Size(int64(len(p.store.Memory())-spare))))
	}
	if c.advancer != nil {
		c.advancer.kept = true
	}
	return p.loaded.oversize.err(p.wire)
}

// connect opens the back end, and makes the tape and the lanes.
func (p *Player) connect(ctx context.Context) (err error) {
	slabs, copies := p.loader.slabs, uint64(1)
	if len(slabs) == 1 && !p.loader.overflow {
		copies = layOutAgain(slabs[0], &p.loaded, cmp.Or(p.config.Depth, verbs.DefaultDepth), p.collector.advancer)
	}
	backend, err := p.wire.open(ctx, cargo{p.store, p.loaded.largestFrame, p.loader.overflow, p.unread})
	if err != nil {
		return err
	}
	p.backend = backend
	switch {
	case p.unread:
		p.tape = newRing(&p.collector, slabs, backend.Attach, nil, &p.loader)
	case p.loader.overflow:
		p.tape = newRing(&p.collector, slabs, backend.Attach, &p.loaded, nil)
	default:
		p.tape = newLoop(slabs, &p.loaded, copies)
	}
	for _, sender := range backend.Senders() {
		l := &lane{sender: sender, advancer: p.collector.advancer, tickets: make([]uint64, p.tape.recycled())}
		// Only sockets gain, and only there does a path stand for a destination.
		if p.config.Regroup && p.wire.mode == ModeSocket && !p.wire.redirected {
			l.regrouper = new(regrouper)
		}
		p.lanes = append(p.lanes, l)
	}
	return nil
}

// Contents describe a loaded source.
type Contents struct {
	// Packets and Bytes (of payload) are those of one pass. For a streamed pipe
	// they are those of its first part.
	Packets, Bytes uint64
	// Streamed says that it is larger than the memory, and is read during each run.
	Streamed bool
	// OnePass says that it is a streamed pipe, which gives one pass in one run.
	OnePass bool
	// Advance has a line for each step by which a pass moves counters on.
	Advance []string
}

// Contents describes what was loaded.
func (p *Player) Contents() Contents {
	contents := Contents{Packets: p.loaded.Packets, Bytes: p.loaded.Bytes, Streamed: p.loader.overflow, OnePass: p.unread}
	if a := p.collector.advancer; a != nil {
		contents.Advance = a.plan.Steps()
	}
	return contents
}

// Input counts what one pass over the source leaves out, with the reasons. For a
// streamed pipe it is complete only after the run.
func (p *Player) Input() pcap.Report { return p.loader.pass.input() }

// Mode is the back end in use. It is never ModePreferVerbs.
func (p *Player) Mode() Mode { return p.wire.mode }

// Progress counts what has left so far in the current run. Any goroutine may call it.
func (p *Player) Progress() (packets, bytes uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		packets, bytes = packets+l.progress.packets.Load(), bytes+l.progress.bytes.Load()
	}
	return packets - p.before.Packets, bytes - p.before.Bytes
}

// Close releases everything, and is safe twice. It does not call Finish.
func (p *Player) Close() (err error) {
	p.spent = errors.New("the player is closed")
	p.loader.stop()
	if p.backend != nil {
		err = p.backend.Close()
	}
	if spooled, ok := p.collector.source.(*spool); ok {
		err = errors.Join(err, spooled.Close())
	}
	return errors.Join(err, p.wire.close(), p.store.Close())
}
