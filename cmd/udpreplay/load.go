package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/setting"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/payload/source"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// A pipe that has given less than slowPipeBytes after pipePatience may be a live capture.
const pipePatience, slowPipeBytes = 2 * time.Second, 32 << 20

// loadingGCPercent keeps the garbage of planning a loop from adding much to the peak of memory.
const loadingGCPercent = 30

// load opens a player for runs like run, and says what it left out and what advances.
// mayUnbuffer says that --unbuffered is a cure for a slow pipe.
func (s *senderFlags) load(ctx context.Context, out *console, from replay.Source, run replay.Run,
	mayUnbuffer bool,
) (*replay.Player, error) {
	if err := replay.Validate(s.config, run); err != nil {
		return nil, s.inFlags(err)
	}
	watched := &watchedSource{Source: from}
	stop := out.showProgress(func() string { return "loading: " + units.Size(watched.bytes.Load()) })
	slowPipe := time.AfterFunc(pipePatience, func() {
		if mayUnbuffer && watched.ReadsOnce() && watched.bytes.Load() < slowPipeBytes {
			out.noticef("waiting for the pipe to end before sending; --unbuffered sends packets as they come")
		}
	})
	if s.config.Unbuffered && watched.ReadsOnce() && run.Duration > 0 { // loading lasts until the first packet
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, run.Duration)
		defer cancel()
	}
	debug.SetGCPercent(loadingGCPercent)
	player, err := replay.Open(ctx, watched, s.config)
	slowPipe.Stop()
	stop()
	var empty *replay.EmptyError
	switch {
	case errors.As(err, &empty):
		reportRemarks(out, empty.Input)
		return nil, emptyCapture(empty.Input)
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return nil, fmt.Errorf("nothing to send: the pipe gave no packet in the %v of --duration", run.Duration)
	case errors.Is(err, replay.ErrInvalid):
		return nil, s.inFlags(err)
	case err != nil:
		return nil, err
	}
	contents := player.Contents()
	if !contents.OnePass { // else the report is complete only after the run
		reportInput(out, player.Input())
	}
	for _, step := range contents.Advance {
		out.noticef("%s", step)
	}
	quietenRuntime(s.config.Threads)
	return player, nil
}

// fieldFlags has the flags that set each field of replay.Config and replay.Run.
var fieldFlags = map[string][]string{
	"Mode": {"mode"}, "Peer": {"rdma"}, "File": {"write"}, "Destination": {"host", "port"}, "UseDestination": {"use-destination"},
	"Map": {"map"}, "SourcePort": {"src-port"}, "DestinationMAC": {"dst-mac"}, "CPUs": {"cpu"}, "MaxGap": {"max-gap"},
	"LoopGap": {"loop-gap"}, "KeepGoing": {"keep-going"}, "FaultRules": {"fault", "drop", "duplicate", "reorder"},
	"Speed": {"use-timestamps", "speed"}, "CatchUp": {"catch-up"}, "PacingHardware": {"hw-pacing"}, "BurstBytes": {"burst-size"},
	"BufferSize": {"buffer-size"},
}

// inFlags turns an error about settings into one about the flags that gave them. A field
// that fieldFlags lacks has the name of its flag.
func (s *senderFlags) inFlags(err error) error {
	invalid, namesFields := errors.AsType[*setting.Error](err)
	if !namesFields {
		return usageError{err}
	}
	return usagef("%s", invalid.Explain(func(field string) string {
		names := append(slices.Clip(fieldFlags[field]), strings.ToLower(field))
		given := slices.IndexFunc(names, func(name string) bool { return s.flags.given(name) })
		return "--" + names[max(given, 0)]
	}))
}

// A watchedSource shows how far a reading has come.
type watchedSource struct {
	replay.Source
	bytes atomic.Int64
}

func (w *watchedSource) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	const step = 1 << 20 // an atomic store for each packet would slow the load
	var read, shown int64
	return w.Source.Read(ctx, func(d *pcap.Datagram) error {
		read += int64(len(d.Payload))
		if read-shown >= step {
			shown = read
			w.bytes.Store(shown)
		}
		return yield(d)
	})
}

func (w *watchedSource) ReadsOnce() bool { return source.IsPipe(w.Source) }

// quietenRuntime keeps Go's runtime from interrupting the send threads. They allocate
// nothing, so the garbage collector is off until a memory limit is reached, which only
// a streamed capture's reader can do. GOMAXPROCS leaves room for the other goroutines.
func quietenRuntime(threads int) {
	const garbageAllowed = 24 << 20
	mapped := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(mapped)
	debug.SetMemoryLimit(2*int64(mapped[0].Value.Uint64()) + garbageAllowed)
	debug.SetGCPercent(-1)
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), max(threads, 1)+2))
}
