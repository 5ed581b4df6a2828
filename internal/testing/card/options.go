package card

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
)

// A Mode says how much of a card's work is done.
type Mode int

// The modes. Only Wire checks sends, keeps a rate limit and injects faults. In
// the others, Report counts the frames when their QP is destroyed.
const (
	// Wire puts frames on the interface.
	Wire Mode = iota
	// Null completes sends on the card's thread, without reading their frames.
	Null
	// Instant does the same on the thread that polls an empty CQ, which therefore
	// never waits. A program with direct queues needs the build tag instantcard.
	Instant
)

// Options describe the emulated host. The zero value is one healthy ConnectX-5,
// mlx5_0 on the interface near0, with hardware pacing and timestamps.
type Options struct {
	Devices []Device // up to four; nil means one zero Device
	Mode    Mode
	// Feed names a pcap file. In Instant mode its frames arrive once, as fast as
	// receives are posted. Only the bytes in the file are written, and no checksum is checked.
	Feed string

	InlineHeaders bool          // a frame's first 18 bytes must be in its WQE, as on a ConnectX-4
	NoLibmlx5     bool          // the program cannot open libmlx5.so.1, though the provider works
	MaxDepth      int           // of a send or receive queue, a power of two; default 32768
	Latency       time.Duration // how long a send waits before it leaves; default 20 µs
	MemlockBytes  int64         // a limit that binds even root; by default the kernel's rule applies

	MaxRateKbps   uint32 // default 100,000,000
	NoPacing      bool
	NoBurst       bool // a burst or typical size gives EINVAL
	RateTableFull bool // a rate limit gives ENOSPC
	RatePercent   int  // the real rate, as a share of the limit; default 100

	NoTimestamps  bool
	ClockErrorPPM int // how much faster the clock runs than it claims
	NoDropCounter bool

	// Faults strike a process's Nth send, counted from 1; the N-1 before it succeed.
	FailAt  int // it fails, signalled or not, and the QP's later requests are flushed
	StallAt int // nothing more is sent or completed
	// PortDownAt raises the event and changes the port's state. As on a real card,
	// frames go on completing, and count as Lost. Set StallAt too to stop them.
	PortDownAt int
	// BadEntryAt gives a completion entry that is neither a success nor an error,
	// so that the poll fails. Nothing more is sent.
	BadEntryAt    int
	FailReceiveAt int // the Nth arrival fails, and the QP's other receives are flushed

	// Lenient makes mistakes give the errors of a real card, and no violation.
	Lenient bool
}

// A Device is one card, with one port. They are named mlx5_0, mlx5_1 and so on.
type Device struct {
	Interface  string        // where its frames go; default near0, near1 and so on
	RawQPError syscall.Errno // such as EPERM
	RoCEOff    bool          // it has no GIDs
	PortDown   bool
}

func (d Device) interfaceName(index int) string {
	return cmp.Or(d.Interface, fmt.Sprint("near", index))
}

// settings returns the value of CARD, which testdata/config.c reads.
func (o Options) settings() string {
	flag := emulation.Flag
	var words strings.Builder
	add := func(format string, values ...any) { fmt.Fprintf(&words, format+" ", values...) }
	add("mode=%d inline_headers=%d no_libmlx5=%d lenient=%d", o.Mode, flag(o.InlineHeaders), flag(o.NoLibmlx5), flag(o.Lenient))
	add("max_depth=%d latency_ns=%d memlock=%d", cmp.Or(o.MaxDepth, 32768), cmp.Or(o.Latency, 20*time.Microsecond), o.MemlockBytes)
	add("max_kbps=%d rate_percent=%d", int(cmp.Or(o.MaxRateKbps, 100_000_000))*flag(!o.NoPacing), cmp.Or(o.RatePercent, 100))
	add("no_burst=%d rate_table_full=%d", flag(o.NoBurst), flag(o.RateTableFull))
	add("no_timestamps=%d clock_error_ppm=%d", flag(o.NoTimestamps), o.ClockErrorPPM)
	add("fail_at=%d stall_at=%d port_down_at=%d", o.FailAt, o.StallAt, o.PortDownAt)
	add("bad_entry_at=%d fail_receive_at=%d", o.BadEntryAt, o.FailReceiveAt)
	if o.Feed != "" {
		add("feed=%s", o.Feed)
	}
	for i, d := range o.Devices {
		add("device=%s,%d,%d", d.interfaceName(i), int(d.RawQPError), flag(d.PortDown))
	}
	return words.String()
}
