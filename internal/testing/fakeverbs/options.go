package fakeverbs

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"syscall"
	"time"
)

// Options describe the emulated host. The zero value is one healthy card, fake0
// on the interface near0, with hardware pacing and timestamps.
type Options struct {
	Devices         []Device // nil means one zero Device
	NoDevices       bool     // the device list is empty
	NoKernelSupport bool     // listing devices fails with ENOSYS

	MaxDepth   int           // of a send or receive queue; default 32768
	MaxCQDepth int           // default 4194303
	Latency    time.Duration // how long a send waits before it leaves; default 20 µs

	MinRateKbps, MaxRateKbps uint32 // default 1 and 100,000,000
	NoPacing                 bool
	NoBurst                  bool // a burst or typical size gives EINVAL
	RateTableFull            bool // a rate limit gives ENOSPC

	ClockKHz      uint64 // default 156,250
	ClockMask     uint64 // default 63 bits
	ClockStart    uint64 // the ticks when the process first lists devices
	NoTimestamps  bool
	NoDropCounter bool

	MemlockBytes int64 // pinning more than this, queues included, gives ENOMEM; 0 is no limit
	RealMemlock  bool  // the process's RLIMIT_MEMLOCK is the limit, even for root

	// Faults strike a process's Nth send, counted from 1; the N-1 before it succeed.
	FailAt int // it fails, signalled or not, and the QP's later requests are flushed
	// PortDownAt raises the event and changes the port's state. As on a real card,
	// raw frames go on completing, and count as Lost. Set StallAt too to stop them.
	PortDownAt int
	StallAt    int // nothing more is sent or completed
	RefuseAt   int // the post takes the chain up to it and gives EINVAL, once

	FailReceiveAt int  // the Nth arrival fails, and the QP's other requests are flushed
	FailPolls     bool // every poll gives the provider's own error code

	// Null makes posting and polling sends do next to nothing, for benchmarks.
	// Nothing is checked or sent, and Frames is counted when the QP is closed.
	Null bool
}

// A Device is one emulated card, with one port.
type Device struct {
	Name string // default fake0, fake1 and so on
	// Interface is where its frames go and its GIDs come from; default near0,
	// near1 and so on. If there is no such interface, frames are only counted.
	Interface  string
	RawQPError syscall.Errno // such as EOPNOTSUPP or EPERM
	RoCEOff    bool          // it has no GIDs
	InfiniBand bool          // it has a LID, and no raw-packet QPs
	PortDown   bool
}

// settings returns the value of FAKEVERBS, which testdata/config.c reads.
func (o Options) settings() string {
	number := map[bool]int{true: 1}
	o.MaxRateKbps = cmp.Or(o.MaxRateKbps, 100_000_000)
	if o.NoPacing {
		o.MaxRateKbps = 0
	}
	o.ClockKHz = cmp.Or(o.ClockKHz, 156_250)
	if o.NoTimestamps {
		o.ClockKHz = 0
	}
	if o.Devices == nil && !o.NoDevices {
		o.Devices = []Device{{}}
	}
	var words strings.Builder
	add := func(format string, values ...any) { fmt.Fprintf(&words, format+" ", values...) }
	add("no_kernel=%d null=%d", number[o.NoKernelSupport], number[o.Null])
	add("max_depth=%d max_cq_depth=%d", cmp.Or(o.MaxDepth, 32768), cmp.Or(o.MaxCQDepth, 1<<22-1))
	add("latency_ns=%d", cmp.Or(o.Latency, 20*time.Microsecond))
	add("min_kbps=%d max_kbps=%d", cmp.Or(o.MinRateKbps, 1), o.MaxRateKbps)
	add("no_burst=%d rate_table_full=%d", number[o.NoBurst], number[o.RateTableFull])
	add("clock_khz=%d clock_mask=%d clock_start=%d", o.ClockKHz, cmp.Or(o.ClockMask, math.MaxInt64), o.ClockStart)
	add("no_drop_counter=%d memlock=%d real_memlock=%d", number[o.NoDropCounter], o.MemlockBytes, number[o.RealMemlock])
	add("fail_at=%d port_down_at=%d stall_at=%d", o.FailAt, o.PortDownAt, o.StallAt)
	add("refuse_at=%d fail_receive_at=%d fail_polls=%d", o.RefuseAt, o.FailReceiveAt, number[o.FailPolls])
	for i, d := range o.Devices {
		add("device=%s,%s,%d,%d,%d,%d", cmp.Or(d.Name, fmt.Sprint("fake", i)), cmp.Or(d.Interface, fmt.Sprint("near", i)),
			int(d.RawQPError), number[d.RoCEOff], number[d.InfiniBand], number[d.PortDown])
	}
	return words.String()
}
