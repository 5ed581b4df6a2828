package fakeverbs

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
)

// Options describe the emulated host. The zero value is one healthy RoCE device,
// fake0 on the interface near0, with timestamps and no raw-packet QPs.
type Options struct {
	Devices         []Device // nil means one zero Device
	NoDevices       bool     // the device list is empty
	NoKernelSupport bool     // listing devices fails with ENOSYS

	MaxDepth   int           // of a send or receive queue; default 32768
	MaxCQDepth int           // default 4194303
	MaxInline  int           // bytes; default 512
	Latency    time.Duration // how long a send waits before it leaves; default 20 µs

	ClockKHz     uint64 // default 156,250
	ClockMask    uint64 // default 63 bits
	ClockStart   uint64 // the ticks when the process first lists devices
	NoTimestamps bool

	MemlockBytes int64 // pinning more than this, queues included, gives ENOMEM; 0 is no limit

	// Faults strike a process's Nth send, counted from 1; the N-1 before it succeed.
	FailAt     int // it fails, signalled or not, and the QP's later requests are flushed
	PortDownAt int // the event is raised, and the port's state changes
	RefuseAt   int // the post takes the chain up to it and gives EINVAL, once

	FailPolls bool // every poll gives the provider's own error code
}

// A Fabric is the kind of network that a Device is on.
type Fabric int

// The fabrics.
const (
	RoCE       Fabric = iota
	InfiniBand        // it has a LID, and the partition keys 0xffff and 0x8001
	IWARP             // Ethernet; its GID is a MAC address, and QPs connect only through librdmacm
	EFA               // it has no link layer and no reliable QPs
)

// A Device is one emulated device, with one port.
type Device struct {
	Name      string // default fake0, fake1 and so on
	Interface string // where its GIDs come from; default near0, near1 and so on
	Fabric    Fabric
	// RawQPs gives it raw-packet QPs whose frames are only counted, and flow rules for IPv4 alone.
	RawQPs   bool
	PortDown bool
}

// settings returns the value of FAKEVERBS, which testdata/config.c reads.
func (o Options) settings() string {
	flag := emulation.Flag
	o.ClockKHz = cmp.Or(o.ClockKHz, 156_250)
	if o.NoTimestamps {
		o.ClockKHz = 0
	}
	if o.Devices == nil && !o.NoDevices {
		o.Devices = []Device{{}}
	}
	var words strings.Builder
	add := func(format string, values ...any) { fmt.Fprintf(&words, format+" ", values...) }
	add("no_kernel=%d memlock=%d latency_ns=%d", flag(o.NoKernelSupport), o.MemlockBytes, cmp.Or(o.Latency, 20*time.Microsecond))
	add("max_depth=%d max_cq_depth=%d max_inline=%d", cmp.Or(o.MaxDepth, 32768), cmp.Or(o.MaxCQDepth, 1<<22-1), cmp.Or(o.MaxInline, 512))
	add("clock_khz=%d clock_mask=%d clock_start=%d", o.ClockKHz, cmp.Or(o.ClockMask, math.MaxInt64), o.ClockStart)
	add("fail_at=%d port_down_at=%d refuse_at=%d fail_polls=%d", o.FailAt, o.PortDownAt, o.RefuseAt, flag(o.FailPolls))
	for i, d := range o.Devices {
		add("device=%s,%s,%d,%d,%d", cmp.Or(d.Name, fmt.Sprint("fake", i)), cmp.Or(d.Interface, fmt.Sprint("near", i)),
			d.Fabric, flag(d.RawQPs), flag(d.PortDown))
	}
	return words.String()
}
