// Package receive takes UDP datagrams, counts them, and checks what was lost.
//
// [Open] binds the endpoints, through kernel sockets, a raw-packet queue pair or an
// RDMA connection. [Receiver.Run] then receives until a limit is reached or its context
// ends. It can check the payloads against a capture or by their own counters, and
// record them. The [Result] has the counts and a verdict.
package receive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/pcap"
)

// A Mode chooses the back end.
type Mode int

// The modes.
const (
	// ModeSocket receives from the kernel's UDP sockets, and needs no privileges.
	ModeSocket Mode = iota
	// ModePreferVerbs is ModeVerbs where that can work, and else ModeSocket, with a warning.
	ModePreferVerbs
	// ModeVerbs takes frames from a raw-packet queue pair.
	ModeVerbs
	// ModeRDMA takes all frames of one sender in replay.ModeRDMA, whatever their destinations.
	ModeRDMA
)

// A Source yields datagrams, as a replay.Source does. A [*pcap.Capture] is one.
type Source interface {
	Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error)
}

// A Config says where to listen, and what to do with what comes. The zero Config
// counts what reaches a free port on 127.0.0.1.
type Config struct {
	Mode Mode
	// Endpoints are local addresses and multicast groups. One whose address is the zero
	// Addr stands for every local address, and port 0 picks a free port. ModeRDMA takes
	// one endpoint: the TCP address at which it waits for the sender.
	Endpoints []netip.AddrPort
	// Interface is where groups are joined and frames are taken. By default the routes decide.
	Interface string

	// These are for sockets.
	BufferSize int  // bytes for each; 0 asks for 128 MiB
	GRO        bool // lets the kernel merge datagrams, which makes drops and gaps approximate

	// These are for verbs.
	Depth         int  // receive slots; 0 is the default
	NoDirect      bool // as in replay.Config
	SoftwareClock bool // leaves out the card's timestamps

	// Expect has the payloads that should come: Repeat times (0 means once), or
	// without end if Endless is set.
	Expect  Source
	Repeat  uint64
	Endless bool
	// Sequence lists rules, such as "spead" or "u64be@0", for finding loss by the payloads'
	// own counters. It cannot be combined with Expect.
	Sequence []string

	// MaxSilence fails a run in which a source sent nothing for so long while others sent,
	// and MinSources one in which fewer appeared. A source is what the rules of Sequence
	// identify, or else a flow.
	MaxSilence time.Duration
	MinSources int
	// Strict fails any run in which this host dropped packets, as a check or a recording does anyway.
	// It also fails one with invalid frames, with drops at the interface, or with unknown drops.
	Strict bool

	// File is where to record the datagrams, as a pcap. It is compressed if its name ends
	// in .zst, .lz4 or .gz, and replaced only if Overwrite is set.
	File      string
	Overwrite bool
	// Output is an open file to record to, in place of File. It is not closed.
	Output *os.File
	// RotateBytes cuts the recording into files of at most that size, which have a number
	// before File's extension. If KeepFiles is set, only so many of those stay.
	RotateBytes int64
	KeepFiles   int

	// CPUs pins the receiving thread to the first, and the recording thread to any second.
	CPUs []int

	// Notify receives a line about each thing that the user should know, such as a
	// fallback, and Log one about each that is merely of interest. Both may be called
	// from several goroutines at once.
	Notify, Log func(line string)
}

// ErrInvalid matches the errors for a Config that makes no sense.
var ErrInvalid = errors.New("invalid settings")

func (c *Config) validate() error {
	var problem string
	switch {
	case c.Mode < ModeSocket || c.Mode > ModeRDMA:
		problem = "there is no such mode"
	case c.Mode == ModeRDMA && len(c.Endpoints) > 1:
		problem = "ModeRDMA takes one endpoint"
	case c.BufferSize < 0 || c.Depth < 0 || c.MaxSilence < 0 || c.MinSources < 0 || c.RotateBytes < 0 || c.KeepFiles < 0:
		problem = "a size is negative"
	case c.File != "" && c.Output != nil:
		problem = "File cannot be combined with Output"
	case c.RotateBytes > 0 && c.File == "" || c.KeepFiles > 0 && c.RotateBytes == 0:
		problem = "KeepFiles needs RotateBytes, which needs File"
	case c.Expect != nil && len(c.Sequence) > 0:
		problem = "Expect cannot be combined with Sequence"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalid, problem)
}

// Limits end a run. Zero is no limit.
type Limits struct {
	Packets  uint64
	Duration time.Duration // from the start of the run
	Idle     time.Duration // of silence after the first packet
}

// A Receiver listens from when it is opened, and makes one run. Any goroutine may call
// its methods, other than Run and Close, while it runs.
type Receiver struct {
	config    Config
	input     input
	check     check            // nil if none was asked for
	presence  *stream.Checker  // likewise
	recording *record.Recorder // likewise
	loop      *recv.Loop
	used      bool
}

// Open reads any expected capture, and starts to listen. What arrives before Run waits in
// the buffers. The context bounds only this call.
func Open(ctx context.Context, config Config) (_ *Receiver, err error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	for _, say := range []*func(string){&config.Notify, &config.Log} {
		if *say == nil {
			*say = func(string) {}
		}
	}
	r := &Receiver{config: config}
	r.config.Endpoints = normalize(config.Endpoints)
	consumers, err := r.openChecks(ctx)
	if err != nil {
		return nil, err
	}
	if err := thread.CheckCPUs(config.CPUs); err != nil {
		return nil, err
	}
	if r.input, err = openInput(&r.config); err != nil {
		return nil, err
	}
	if config.records() { // last, so that no other failure costs the file that it replaces
		if err := r.startRecording(ctx); err != nil {
			return nil, errors.Join(err, r.input.Close())
		}
		consumers = append(consumers, r.record)
	}
	r.loop = recv.NewLoop(r.input, consumers...)
	return r, nil
}

// Endpoints are those of the Config, with the ports that were picked for port 0.
func (r *Receiver) Endpoints() []netip.AddrPort { return r.input.endpoints }

// Mode is the back end in use. It is never ModePreferVerbs.
func (r *Receiver) Mode() Mode { return r.input.mode }

// String says where it listens, and through what.
func (r *Receiver) String() string { return r.input.description }

// Run receives until a limit is reached, the context ends, or the sender of ModeRDMA has
// finished. None of those is an error. Unless it has had its number of packets, it then
// takes what is still queued. The Result is true after an error too.
func (r *Receiver) Run(ctx context.Context, limits Limits) (Result, error) {
	if r.used {
		return Result{}, errors.New("a receiver can run only once, and not after Close")
	}
	r.used = true
	if r.recording != nil {
		defer r.limitStalls(ctx, limits.Duration)()
	}
	r.loop.EachSecond = r.eachSecond
	err := r.runLoop(ctx, limits)
	result := Result{Totals: r.Progress(), Clock: r.input.Clock(), Gaps: (*Gaps)(r.loop.Gaps())}
	if r.recording != nil {
		err = cmp.Or(err, r.recording.Close())
		result.Recorded = r.recording.Count()
	}
	if ctx.Err() != nil { // the duration has not passed
		limits.Duration = 0
	}
	result.Verdict = r.judge(&result, limits)
	r.explainDrops(r.loop.Totals().Counters)
	return result, err
}

// runLoop gives the loop a thread of its own if that is to be pinned.
func (r *Receiver) runLoop(ctx context.Context, limits Limits) error {
	if len(r.config.CPUs) == 0 {
		return r.loop.Run(ctx, recv.Limits(limits))
	}
	result := make(chan error)
	go func() {
		err := thread.Dedicate(r.config.CPUs, 0)
		if err == nil {
			err = r.loop.Run(ctx, recv.Limits(limits))
		}
		result <- err
	}()
	return <-result
}

func (r *Receiver) eachSecond() error {
	if r.presence != nil {
		r.announceSilences()
	}
	if r.recording == nil {
		return nil
	}
	return r.recording.Flush() // so that a slow stream shows in the file
}

func (r *Receiver) explainDrops(counters recv.Counters) {
	if counters.Bypassed > 0 {
		r.config.Notify(fmt.Sprintf("%s went to the kernel and not to the queue pair, and count as dropped: they came by another port, from this host, or in fragments",
			units.Count(counters.Bypassed, "packet")))
	}
	if counters.Dropped > counters.Bypassed && r.input.dropAdvice != "" {
		r.config.Log(r.input.dropAdvice)
	}
}

// Progress has the totals so far.
func (r *Receiver) Progress() Totals {
	t := r.loop.Totals()
	return Totals{Packets: t.Packets, Bytes: t.Bytes, Span: t.Span,
		Dropped: t.Dropped, DropsUnknown: r.input.dropsUnknown, Invalid: t.Invalid, Sleeps: t.Sleeps}
}

// Findings has what the check has found so far. It holds up receiving while it adds up
// all sources. A late packet takes back a missing one, so the counts may fall again.
func (r *Receiver) Findings() (findings Findings) {
	if r.check != nil {
		r.loop.Between(func() { findings = r.check.soFar() })
	}
	return findings
}

// Sources is like Findings, for each source of Config.Sequence.
func (r *Receiver) Sources() (sources []SourceFindings) {
	if check, ok := r.check.(sequenceCheck); ok {
		r.loop.Between(func() { sources = check.sources() })
	}
	return sources
}

// Close releases everything, and is safe twice.
func (r *Receiver) Close() (err error) {
	if !r.used && r.recording != nil {
		err = r.recording.Close()
	}
	r.used = true
	return errors.Join(err, r.input.Close())
}
