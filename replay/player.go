package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Player holds a loaded source and an open back end. Only Progress, SoFar and Command may be
// called while another of its methods runs.
type Player struct {
	config  Config
	formats []stream.Rule // Config.Advance
	faults  []fault.Rule
	sampler *fault.Sampler // nil unless there may be commands, and all packets have been seen
	router  *egress.Router
	feed    *feed.Feed
	output  *egress.Output
	engine  *engine.Engine

	stampedAt time.Time     // when a live stream was first stamped
	requests  chan *request // of commands
	unusable  error         // why no further run is possible
	testClock pace.Clock    // if set, it stands in for the real one
}

// An EmptyError says that a source has no datagram to send.
type EmptyError struct {
	// Input tells what it holds instead.
	Input pcap.Report
}

func (*EmptyError) Error() string { return "there is no datagram to send" }

// Open loads the source and opens the back end. It sends none of the packets.
// The context bounds only this call.
func Open(ctx context.Context, from Source, config Config) (*Player, error) {
	if config.Notify == nil {
		config.Notify = func(string) {}
	}
	config.Threads = cmp.Or(config.Threads, 1)
	p := &Player{config: config, requests: make(chan *request)}
	err := p.load(ctx, from)
	if err == nil {
		err = p.connect(ctx)
	}
	if err != nil {
		_ = p.Close() // the first error is the one to tell
		return nil, err
	}
	return p, nil
}

// Contents describe a loaded source.
type Contents struct {
	// Packets and Bytes (of payload) are those of one pass. For a streamed pipe
	// they are those of its first part.
	Packets, Bytes uint64
	// Streamed says that it is larger than the memory or unbuffered, and is read during each run.
	Streamed bool
	// OnePass says that it is a streamed pipe, which gives one pass in one run.
	OnePass bool
	// Advance has a line for each step by which a pass moves counters on.
	Advance []string
	// PPS is the mean rate of its own times, or 0 if it has none.
	PPS float64
	// Under Config.WholeSteps, a pass has so many places at which a run can end, and so
	// many SPEAD heaps of data.
	Steps, Heaps uint64
	// Destinations is also for Config.WholeSteps. It names the lowest, and counts the others.
	Destinations string
	// Interfaces are those by which its packets leave this host.
	Interfaces []string
}

// Contents describes what was loaded.
func (p *Player) Contents() Contents {
	f := p.feed
	contents := Contents{Packets: f.Packets, Bytes: f.Bytes, Streamed: f.Kind.Refills(), OnePass: !f.Kind.KnowsTotals(), PPS: ownPPS(f)}
	if f.Kind.KnowsTotals() { // or else its reader may still add to these
		contents.Interfaces = p.output.Interfaces()
		if p.config.WholeSteps {
			contents.Steps, contents.Heaps = f.Boundaries(), f.HeapsBefore(f.Packets)
			contents.Destinations = p.output.Destinations()
		}
	}
	if f.Counters != nil {
		contents.Advance = f.Counters.Plan.Steps()
	}
	return contents
}

// Input counts what one pass over the source leaves out, with the reasons. For a
// streamed pipe it is complete only after the run.
func (p *Player) Input() pcap.Report { return p.feed.Input() }

// Mode is the back end in use. It is never ModePreferVerbs.
func (p *Player) Mode() Mode { return Mode(p.output.Mode) }

// Progress counts what has left so far in the current run. Any goroutine may call it.
func (p *Player) Progress() (packets, bytes uint64) {
	sent := p.engine.Progress().Sent
	return sent.Packets, sent.Bytes
}

// SoFar is like Progress. Its Stats have the totals, Unsent and the lags.
func (p *Player) SoFar() Stats { return p.stats(p.engine.Progress()) }

// Close releases everything, and is safe twice. It does not call Finish.
func (p *Player) Close() (err error) {
	p.unusable = errors.New("the player is closed")
	if p.output != nil {
		err = p.output.Close()
	}
	if p.feed != nil {
		err = errors.Join(err, p.feed.Close())
	}
	if p.router != nil {
		err = errors.Join(err, p.router.Close())
	}
	return err
}
