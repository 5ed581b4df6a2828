package socket

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestABufferSettlesAtTheLinksPace(t *testing.T) {
	full := func(size int) *buffer { return &buffer{size: size, fullQueued: size} }
	for _, bytesPerSecond := range []float64{10e6, 125e6, 2.5e9} {
		for _, size := range []int{smallestBuffer, largestBuffer} {
			for range 6 {
				size = full(size).nextSize(size/2, time.Duration(float64(size/2)/bytesPerSecond*1e9))
			}
			if holds := float64(size) / bytesPerSecond; holds < 0.0019 || holds > 0.0021 {
				t.Errorf("at %g bytes a second, the buffer holds %g s", bytesPerSecond, holds)
			}
		}
	}
	for name, c := range map[string]struct {
		*buffer
		queued int
		took   time.Duration
		want   int
	}{
		"a driver that reports late": {full(10000), 0, 5 * time.Millisecond, 20000},
		"a thread that woke late":    {full(10000), 0, time.Second, 20000},
		"a lucky moment":             {full(10000), 4000, 0, 40000},
		"a GSO buffer on a slow link": {&buffer{size: 5000, fullQueued: 100_000, seenFull: 127 * time.Millisecond}, 0,
			128 * time.Millisecond, 5000},
	} {
		if got := c.nextSize(c.queued, c.took); got != c.want {
			t.Errorf("%s: %d bytes, want %d", name, got, c.want)
		}
	}
}

func TestABufferGrowsForAFastLink(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 9000)
	testenv.Shape(t, link.Near.Name, "rate 100mbit burst 10k limit 10m")
	options, batch := dealt(t, 1000, make([]uint32, 1000), link.Far.IPv4+":7148")
	options.Shaped = true
	link.Listen(7148)
	backend, err := Open(options)
	testenv.Must(t, err)
	defer backend.Close()
	s := backend.senders[0]
	sizes := []int{grantedBuffer(s.sockets[0].fd)}
	// A sender that is starved of CPU time may need several passes to fill its buffer.
	for pass := 0; pass < 100 && slices.Max(sizes) < 4*smallestBuffer; pass++ {
		for rest := batch; len(rest) > 0; {
			n, err := s.Send(rest)
			testenv.Must(t, err)
			rest, sizes = rest[n:], append(sizes, grantedBuffer(s.sockets[0].fd))
		}
	}
	if sizes[0] > 2*smallestBuffer || slices.Max(sizes) < 4*smallestBuffer {
		t.Errorf("the buffer began with %d bytes, and grew to %d", sizes[0], slices.Max(sizes))
	}
}

func TestOnlyAFullQueueExplainsADrop(t *testing.T) {
	for errno, want := range map[unix.Errno]uint64{unix.EAGAIN: 0, unix.ENOBUFS: 2} {
		r, refusals := newRig(t), 0
		r.backend.options.Paths.At(0).Kind = route.Unicast
		r.refuse(func(_, size int) unix.Errno { // in a short call, and then in a call of its own
			if size != 200 || refusals == 2 {
				return 0
			}
			refusals++
			return errno
		})
		r.deliver(0, []int{100, 100, 200})
		if got := r.backend.TakeFeedback(); got.Retried != want || got.Outbound != 3 {
			t.Errorf("after %v: %+v, want %d retried", errno, got, want)
		}
	}
}
