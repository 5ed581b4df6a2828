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
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

// A Receiver listens from when it is opened, and makes one run. Any goroutine may call
// its methods, other than Run and Close, while it runs.
type Receiver struct {
	config    Config
	input     input
	check     payloadCheck     // nil if none was asked for
	presence  *check.Checker   // likewise
	recording *record.Recorder // likewise
	loop      *recv.Loop
	used      bool

	nextFindings atomic.Pointer[time.Time] // when CheapFindings may add them up again
}

// Open reads any expected capture, and starts to listen. What arrives before Run waits in
// the buffers. The context bounds only this call.
func Open(ctx context.Context, config Config) (_ *Receiver, err error) {
	config.normalize()
	if err := config.validate(); err != nil {
		return nil, err
	}
	r := &Receiver{config: config}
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
	if r.input.interfaces != nil {
		result.InterfaceDrops = r.input.interfaces.Drops()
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
		r.config.Notify(units.Count(counters.Bypassed, "packet") +
			" went to the kernel and not to the queue pair, and count as dropped: " +
			"they came by another port, from this host, or in fragments")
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

// findingsShare is the most of its time, as a divisor, that a receiver spends on CheapFindings.
const findingsShare = 100

// CheapFindings is Findings for a progress line. It gives nothing if there is no check, or if
// that would hold up receiving for over 1% of the time.
func (r *Receiver) CheapFindings() (findings Findings, ok bool) {
	began := time.Now()
	if next := r.nextFindings.Load(); r.check == nil || next != nil && began.Before(*next) {
		return findings, false
	}
	findings = r.Findings()
	r.nextFindings.Store(new(began.Add(min(findingsShare*time.Since(began), time.Minute))))
	return findings, true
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
